"""Finds the secrets in config values, for redaction and for backups."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

_SECRET_OPTION = re.compile(r"key|token|secret|password|credential|authori[sz]ation", re.IGNORECASE)
_SECRET_KEY = re.compile(r"^(token|api_key|password|pin)$")
_URL_PASSWORD = re.compile(r"\w+://[^/:]*:(.+)@", re.DOTALL)
_COMMENTED_SECRET = re.compile(r"^[ \t]*#[ \t#]*[\w.]*(token|api_key|password|pin)[ \t]*=.*\n?", re.MULTILINE)


def list_secrets(value: object, key: str = "", *, in_options: bool = False) -> Iterator[str]:
    """Yield each `SecretStr`, URL password and credential-like Pipecat option under `value`."""
    match value:
        case SecretStr():
            yield value.get_secret_value()
        case BaseModel() | Mapping():
            for child_key, child in dict(value).items():
                yield from list_secrets(child, child_key, in_options=in_options or key == "options")
        case str() if in_options and _SECRET_OPTION.search(key):
            yield value
        case str() if url_match := _URL_PASSWORD.match(value):
            yield from {url_match[1], unquote(url_match[1])}


def strip_secrets(config_text: str) -> tuple[str, list[str]]:
    """Return `config_text` without its secrets, even commented-out ones, and the affected dotted keys."""
    import tomlkit

    document = tomlkit.parse(config_text)
    stripped_keys = list(_strip_table(document, ()))
    return _COMMENTED_SECRET.sub("", tomlkit.dumps(document)), stripped_keys


def _strip_table(table: Any, path: tuple[str, ...]) -> Iterator[str]:
    secret_key_pattern = _SECRET_OPTION if "options" in path else _SECRET_KEY
    for key, value in list(table.items()):
        if isinstance(value, Mapping):
            yield from _strip_table(value, (*path, key))
        elif isinstance(value, str) and secret_key_pattern.search(key):
            del table[key]
            yield ".".join((*path, key))
        elif isinstance(value, str) and (url_match := _URL_PASSWORD.match(value)):
            table[key] = f"{value.partition('://')[0]}://{value[url_match.end() :]}"
            yield f"the password in {'.'.join((*path, key))}"
