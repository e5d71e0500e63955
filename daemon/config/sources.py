"""Reads raw config values. Environment variables override systemd credentials, which override the file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from roomside.daemon.config.errors import ConfigError

MAX_FILE_CHARS = 1_000_000
ENVIRONMENT_VARIABLES = {
    "LETTA_URL": "letta.url",
    "LETTA_TOKEN": "letta.token",
    "LETTA_AGENT": "letta.agent",
    "STIGMEM_URL": "memory.stigmem.url",
    "STIGMEM_API_KEY": "memory.stigmem.api_key",
    "STIGMEM_SOURCE_ENTITY": "memory.stigmem.source_entity",
    "ZEP_API_KEY": "memory.zep.api_key",
    "ZEP_BASE_URL": "memory.zep.base_url",
}
CREDENTIALS = {
    "letta_token": "letta.token",
    "stigmem_api_key": "memory.stigmem.api_key",
    "zep_api_key": "memory.zep.api_key",
    "stt_api_key": "stt.api_key",
    "tts_api_key": "tts.api_key",
    "sip_password": "sip.password",
}
_MODEL_KEYS = ("word", "wake_word", "voice", "model")
MODEL_SUFFIXES = (".json", ".tflite", ".onnx")


def read_config_values(path: Path | None, relative_to: Path | None = None) -> dict[str, Any]:
    """Merge the file at `path`, the credentials and ENVIRONMENT_VARIABLES. Raises ConfigError.

    Relative paths in the file are resolved against `relative_to`, which defaults to the file's directory.
    """
    values = parse_config_file(path) if path else {}
    if path:
        locations = _find_model_paths(values)
        if isinstance(values.get("state_dir"), str):
            locations.append((values, "state_dir"))
        for container, key in locations:
            container[key] = str((relative_to or path.absolute().parent) / os.path.expanduser(container[key]))
    if credentials_directory := os.environ.get("CREDENTIALS_DIRECTORY"):
        for name, key in CREDENTIALS.items():
            if os.access(credential_path := Path(credentials_directory, name), os.R_OK):
                _override_value(values, key, read_text_file(credential_path))
    for name, key in ENVIRONMENT_VARIABLES.items():
        _override_value(values, key, os.environ.get(name, ""))
    return values


def read_text_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_FILE_CHARS:
        raise ConfigError(f"{path}: larger than {MAX_FILE_CHARS:,} characters")
    return text


def parse_config_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text_file(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    except ValueError:  # int() limits the length of its input.
        raise ConfigError(f"{path}: a number has more than 4,300 digits") from None


def list_model_paths(values: dict[str, Any]) -> list[str]:
    """Return the paths of the custom models in `values`, as they are written."""
    return [container[key] for container, key in _find_model_paths(values)]


def _find_model_paths(values: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Return the table or list, and the key or index, of each value that is the path of a model."""
    tables = [values.get(name) for name in ("wake", "stt", "tts")]
    for name in ("agents", "rooms"):
        if isinstance(named_tables := values.get(name), dict):
            tables += named_tables.values()
    extra_words = tables[0].get("extra_words") if isinstance(tables[0], dict) else None
    locations: list[tuple[Any, Any]] = []
    if isinstance(extra_words, list):
        tables += extra_words
        locations += [(extra_words, index) for index in range(len(extra_words))]
    for table in tables:
        if isinstance(table, dict):
            locations += [(table, key) for key in _MODEL_KEYS if key in table]
    return [(container, key) for container, key in locations if _is_model_path(container[key])]


def _is_model_path(value: object) -> bool:
    return isinstance(value, str) and (
        value.partition("#")[0].endswith(MODEL_SUFFIXES) or value.startswith((".", "~"))
    )


def _override_value(values: dict[str, Any], dotted_key: str, value: str) -> None:
    if not value.strip():
        return
    *table_names, key = dotted_key.split(".")
    for table_name in table_names:
        values = values.setdefault(table_name, {})
        if not isinstance(values, dict):
            raise ConfigError(f"{table_name} must be a table: write [{table_name}]")
    values[key] = value.strip()
