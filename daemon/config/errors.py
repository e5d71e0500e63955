"""Formats a validation error as one line that names the key and the closest valid choice."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

NAME_PLACEHOLDER = "NAME"
"""Represents a table name that the user chooses, as in `[agents.NAME]`."""
SECRET_KEYS = {"token", "api_key", "url", "base_url", "options"}
MAX_QUOTED_CHARS = 80
MIN_TYPO_SIMILARITY = 0.8
_LOGIN_OR_TAG = "a Tailscale login such as ada@example.com, or a tag such as tag:name"
_EXPECTED_FORMS = {
    "name": "1 to 64 letters, digits, spaces, periods, hyphens or underscores",
    "language": "a language code such as en or de",
    "admin.operators": _LOGIN_OR_TAG,
    "admin.viewers": _LOGIN_OR_TAG,
    "admin.origins": "an origin in lower case and with no path, such as https://dash.example.ts.net",
    "satellites.allow": _LOGIN_OR_TAG,
}
"""By key. These replace pydantic's message, which quotes the regular expression."""


class ConfigError(Exception):
    """The config is invalid. The message is one line that names the cause and contains no secret."""


def _get_similarity(word: str, choice: str) -> float:
    return SequenceMatcher(None, word[:MAX_QUOTED_CHARS].lower(), choice.lower()).ratio()


def find_closest_match(word: str, choices: Iterable[str]) -> str:
    return max(choices, key=lambda choice: _get_similarity(word, choice))


def list_config_keys(
    model: type[BaseModel], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Yield the path and field of every key and table under `model`, recursively."""
    for name, field in model.model_fields.items():
        yield (*path, name), field
        table_type, table_path = field.annotation, (*path, name)
        if get_origin(table_type) is dict:
            table_type, table_path = get_args(table_type)[1], (*table_path, NAME_PLACEHOLDER)
        if isinstance(table_type, type) and issubclass(table_type, BaseModel):
            yield from list_config_keys(table_type, table_path)


def format_validation_error(error: ValidationError, model: type[BaseModel]) -> str:
    """Describe the first error, preferring an unknown key, and count the others."""
    errors = error.errors()
    first = next((details for details in errors if details["type"] == "extra_forbidden"), errors[0])
    path = [str(part)[:MAX_QUOTED_CHARS] for part in first["loc"]]
    key, value = ".".join(path), first["input"]
    if first["type"] == "extra_forbidden":
        line = f"unknown key {key}; did you mean {_find_closest_key(path, model)}?"
    elif first["type"] == "value_error":
        line = f"{key}: {first['ctx']['error']}".removeprefix(": ")
    elif first["type"] == "too_long":
        line = f"{key} must have at most {first['ctx']['max_length']:,} entries, got {len(value):,}"
    elif first["type"] in ("model_type", "dict_type"):
        line = f"{key} must be a table: write [{key}]"
    else:
        subject = key if SECRET_KEYS.intersection(path) else _format_assignment(key, value)
        expected = 'should be a list, such as ["a"]' if first["type"] == "tuple_type" else first["msg"]
        line = f"{subject}: {expected.removeprefix('Input ')}"
        if first["type"] == "literal_error" and (choices := re.findall("'(.*?)'", first["ctx"]["expected"])):
            word = value if isinstance(value, str) else ""
            line += f"; did you mean {find_closest_match(word, choices)!r}?"
        elif first["type"] == "string_pattern_mismatch" and (form := _EXPECTED_FORMS.get(".".join(path[:2]))):
            line = f"{subject}: should be {form}"
        elif first["type"].startswith("bool"):
            line = f"{subject}: should be true or false"
    suffix = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    return " ".join(f"{line}{suffix}".split())


def _format_assignment(key: str, value: object) -> str:
    # repr() raises ValueError for an integer of over 4,300 digits.
    if isinstance(value, dict | list) or (isinstance(value, int) and abs(value) > 10**MAX_QUOTED_CHARS):
        return key
    return f"{key} = {value!r:.{MAX_QUOTED_CHARS}}"


def _find_closest_key(path: Sequence[str], model: type[BaseModel]) -> str:
    """Return the closest spelling in the same table or, unless that is close, the key in another table."""
    known_keys = [key for key, _ in list_config_keys(model)]
    sibling_names = [
        key[-1]
        for key in known_keys
        if len(key) == len(path)
        and all(known in (actual, NAME_PLACEHOLDER) for known, actual in zip(key[:-1], path, strict=False))
    ]
    closest_name = find_closest_match(path[-1], sibling_names)
    # A top-level `agent` is a misplaced `letta.agent`, not a misspelt `[agents]`.
    is_typo = _get_similarity(path[-1], closest_name) >= MIN_TYPO_SIMILARITY and closest_name != "agents"
    key_in_other_table = next((key for key in known_keys if key[-1] == path[-1]), None)
    return ".".join(key_in_other_table if key_in_other_table and not is_typo else (*path[:-1], closest_name))
