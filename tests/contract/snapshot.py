"""Flattens interfaces into properties, and compares them with a recorded snapshot."""

import json
import os
from pathlib import Path

from tests.contract.intended_changes import INTENDED_CHANGES, REMOVED

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
IS_RECORDING = bool(os.environ.get("TEST_CONTRACT_RECORD"))
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")


def load_snapshot(name):
    return json.loads((SNAPSHOT_DIRECTORY / f"{name}.json").read_text())


def assert_compatible(name, properties):
    if IS_RECORDING:
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(properties.items()))
        (SNAPSHOT_DIRECTORY / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    incompatibilities = find_incompatibilities(
        load_snapshot(name), properties, INTENDED_CHANGES.get(name, {})
    )
    assert not incompatibilities, "\n".join(incompatibilities)


def find_incompatibilities(expected, actual, intended_changes):
    """Describe each property of `expected` that `actual` lacks or changes. A looser bound is compatible."""
    incompatibilities = []
    for key, expected_value in expected.items():
        actual_value, keyword = actual.get(key, REMOVED), key.rpartition(" ")[2]
        if keyword in _UPPER_BOUNDS:
            is_compatible = actual_value == REMOVED or actual_value >= expected_value
        elif keyword in _LOWER_BOUNDS:
            is_compatible = actual_value == REMOVED or actual_value <= expected_value
        else:
            is_compatible = actual_value == expected_value
        if not is_compatible and actual_value != intended_changes.get(key, expected_value):
            incompatibilities.append(f"{key}: was {expected_value!r}, is {actual_value!r}")
    return incompatibilities


def flatten_schema(schema, path, resolve_reference, *, is_input):
    """Return the properties of a JSON Schema. Only an input has defaults, bounds and required fields."""
    properties = {}

    def flatten_child(child, child_path):
        properties.update(flatten_schema(child, child_path, resolve_reference, is_input=is_input))

    if "$ref" in schema:
        flatten_child(resolve_reference(schema["$ref"]), path)
    for variant in schema.get("anyOf", ()):
        flatten_child(variant, path)
    if "type" in schema:
        properties[f"{path} type {schema['type']}"] = True
    for choice in schema.get("enum", [schema["const"]] if "const" in schema else ()):
        properties[f"{path} enum {choice}"] = True
    if is_input:
        keywords = ("default", "pattern", *_UPPER_BOUNDS, *_LOWER_BOUNDS)
        properties |= {f"{path} {keyword}": schema[keyword] for keyword in keywords if keyword in schema}
        if "$ref" in schema and isinstance(schema.get("default"), dict):
            del properties[f"{path} default"]  # Each field of the table has its own.
        if "properties" in schema:
            properties[f"{path} required"] = sorted(schema.get("required", ()))
    for name, child in schema.get("properties", {}).items():
        flatten_child(child, f"{path}.{name}")
    for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            flatten_child(schema[keyword], path + suffix)
    return properties


def flatten_shape(value, path):
    """Return the fields of a JSON value with their types. The elements of a list are merged."""
    properties = {path: True}
    if isinstance(value, dict):
        for name, child in value.items():
            properties |= flatten_shape(child, f"{path}.{name}")
    elif isinstance(value, list):
        for child in value:
            properties |= flatten_shape(child, f"{path}[]")
    elif value is not None:
        type_name = {bool: "boolean", str: "string"}.get(type(value), "number")
        properties[f"{path} type {type_name}"] = True
    return properties
