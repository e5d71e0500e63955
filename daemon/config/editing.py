"""Edits a config file in place, preserving its comments and its other keys."""

import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from roomside.daemon.config.files import CREDENTIALS_DIRECTORY_NAME, SERVICE_GROUP

type ConfigChanges = dict[tuple[str, ...], dict[str, Any]]
"""Maps the path of a table, such as `("agents", "Frita")`, to the keys to set in it."""

PRIVATE_MODE = 0o600
DEFAULT_CONFIG_MODE = 0o640


def update_config_file(
    path: Path, changes: ConfigChanges, *, token: str | None = None, for_service: bool = False
) -> None:
    """Apply `changes`. `token` goes to the service's credential, or else to the file, with mode 0600."""
    path = path.resolve()
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    for table_path, values in changes.items():
        _update_table(document, table_path, values)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else DEFAULT_CONFIG_MODE
    if token and for_service:
        credential_path = path.parent / CREDENTIALS_DIRECTORY_NAME / "letta_token"
        write_file_atomically(credential_path, token, PRIVATE_MODE)
        document["letta"].pop("token", None)
    elif token:
        _update_table(document, ("letta",), {"token": token})
        mode = PRIVATE_MODE
    write_file_atomically(path, tomlkit.dumps(document), mode, SERVICE_GROUP if for_service else None)


def _update_table(parent: Any, table_path: tuple[str, ...], values: Mapping[str, Any]) -> None:
    if not table_path:
        parent.update(values)
        return
    name, *child_path = table_path
    if name not in parent:
        is_inline = isinstance(parent, tomlkit.items.InlineTable)
        parent[name] = tomlkit.inline_table() if is_inline else tomlkit.table(bool(child_path))
    _update_table(parent[name], tuple(child_path), values)


def write_file_atomically(path: Path, text: str, mode: int, group: str | None = None) -> None:
    """Replace `path`, so that a power failure leaves either the old or the new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        with temporary_path.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.chmod(mode)
        if path.exists() and os.geteuid() == 0:
            os.chown(temporary_path, path.stat().st_uid, path.stat().st_gid)
        if group:
            shutil.chown(temporary_path, group=group)
        temporary_path.replace(path)
