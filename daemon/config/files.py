"""Locates the config file. Its imports are light, for commands that only call a running daemon."""

import os
from pathlib import Path

SERVICE_CONFIG_PATH = Path("/etc/roomside/config.toml")
SERVICE_GROUP = "roomside"
CREDENTIALS_DIRECTORY_NAME = "credentials"
"""The service's credential files are in this directory, next to its config."""


def get_user_config_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "roomside/config.toml"


def find_config(path: Path | None) -> Path | None:
    """Return `path`, or else ROOMSIDE_CONFIG, or else the first default location that exists."""
    if explicit_path := path or os.environ.get("ROOMSIDE_CONFIG"):
        return Path(explicit_path)
    candidates = (Path("roomside.toml"), get_user_config_path(), SERVICE_CONFIG_PATH)
    return next((candidate for candidate in candidates if os.path.exists(candidate)), None)
