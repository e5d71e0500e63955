"""A streaming reader for JSON and JSON Lines files of facts. An invalid record affects no other record."""

import codecs
import io
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, Literal

from roomside.bridge.memory.facts import Fact

MAX_FILE_BYTES = 64 * 2**20
MAX_RECORD_CHARS = 4 * 2**20
"""It fits the longest valid value with every character escaped as a surrogate pair."""
MAX_INTEGER_DIGITS = 1000
MAX_LEADING_NON_JSON_LINES = 100
CHUNK_BYTES = 2**20

_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[{}\[\]]|\n|[^\s,"{}\[\]][^\n,"{}\[\]]*')
_FACTS_KEY = re.compile(r'"facts"\s*:\s*\[', re.IGNORECASE)
_TRAILING_FIELDS = re.compile(r'[\s,]*+["}]')
_TRAILING_FIELDS_ON_LINE = re.compile(r'[ \t,]*+["}]')
_RECORD_START = re.compile(r'([ \t]*+)\{(?!\s*"(?:type|v)"\s*:)')
_WORD_BOUNDARY = re.compile(r"[ -]|(?<=[a-z])(?=[A-Z])")
_DEPTH_CHANGE = {"{": 1, "[": 1, "}": -1, "]": -1}


class FactsFileError(ValueError):
    """The file as a whole, or the rest of it, cannot be read."""


def read_facts(file: IO[bytes]) -> Iterator[tuple[int, Fact | str]]:
    """Yield each record's line number with its fact or an error message, in constant memory.

    Raises FactsFileError before the first record if the file is too large, wrongly encoded or not JSON, and
    on reaching a record longer than MAX_RECORD_CHARS.
    """
    with ExitStack() as stack:
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            file.writelines(_read_chunks(pipe))
            file.seek(0)
        text_stream = io.TextIOWrapper(file, _validate_encoding(file))
        stack.callback(text_stream.detach)
        last_error_line = 0
        for line_number, source in _reject_non_json(_split_records(text_stream)):
            if not source.startswith("{"):
                if last_error_line != line_number:
                    yield line_number, "not a fact: expected a JSON object with entity, relation and value"
                last_error_line = line_number
                continue
            try:
                yield line_number, _parse_fact(source)
            except json.JSONDecodeError as error:
                last_error_line = line_number + error.lineno - 1
                yield last_error_line, f"not valid JSON: {error.msg.removesuffix(' at')}"
            except RecursionError:
                yield line_number, "nested too deeply"
            except ValueError as error:
                yield line_number, str(error)


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    byte_count = 0
    while chunk := file.read(CHUNK_BYTES):
        if (byte_count := byte_count + len(chunk)) > MAX_FILE_BYTES:
            raise FactsFileError(f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB; split it")
        yield chunk


def _validate_encoding(file: IO[bytes]) -> str:
    """Decode the whole of `file`, restore its position and return the encoding's name."""
    start_offset = file.tell()
    encoding = json.detect_encoding(file.read(4))
    file.seek(start_offset)
    line_number = 1
    try:
        for text in codecs.iterdecode(_read_chunks(file), encoding):
            line_number += text.count("\n")
    except UnicodeDecodeError as error:
        line_number += error.object.count(b"\n", 0, error.start)
        raise FactsFileError(f"line {line_number} is not UTF-8; save the file as UTF-8") from None
    file.seek(start_offset)
    return encoding


def _reject_non_json(records: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Raise one error for a file in another format, such as CSV, in place of one error for each line."""
    leading_lines: list[int] = []
    for line_number, source in records:
        if source.startswith("{"):
            yield from ((leading_line, "") for leading_line in leading_lines)
            yield line_number, source
            yield from records
            return
        if line_number not in leading_lines[-1:]:
            leading_lines.append(line_number)
        if len(leading_lines) > MAX_LEADING_NON_JSON_LINES:
            break
    if leading_lines:
        raise FactsFileError(
            f"line {leading_lines[0]} is not a JSON object; the file must be JSON or JSON Lines (CSV is not"
            ' supported), with records such as {"entity": "user:sam", "relation": "drink", "value": "tea"}'
        )


def _split_records(stream: IO[str]) -> Iterator[tuple[int, str]]:
    """Yield each record's first line number and source text, by matching brackets without parsing.

    Records may be at the top level, in a list, or in the "facts" list of a Stigmem response. Each token
    outside a record is yielded too.
    """
    buffer, is_exhausted = "", False
    position = line_start = record_start = record_column = 0
    line_number = record_line = 1
    depth = response_depth = 0
    context: Literal["top_level", "response", "facts_list"] = "top_level"
    while True:
        # The buffer holds the current record and MAX_RECORD_CHARS of lookahead, so no valid token is split.
        if not is_exhausted and len(buffer) - position <= MAX_RECORD_CHARS:
            consumed = record_start if depth else position
            chunk = stream.read(MAX_RECORD_CHARS + CHUNK_BYTES)
            buffer, is_exhausted = buffer[consumed:] + chunk, not chunk
            position, line_start, record_start = position - consumed, line_start - consumed, 0
            continue
        token = _TOKEN.search(buffer, position)
        if not token and is_exhausted:
            break
        position = token.end() if token else len(buffer)
        if not token:
            continue
        if position - (record_start if depth else token.start()) > MAX_RECORD_CHARS:
            raise FactsFileError(
                f"line {record_line if depth else line_number}: the record is longer than"
                f" {MAX_RECORD_CHARS:,} characters; the rest of the file was not read"
            )
        symbol = token[0]
        if symbol == "\n":
            line_number, line_start = line_number + 1, position
            # A truncated record ends where another starts at the same or a smaller indentation.
            if depth and (match := _RECORD_START.match(buffer, position)) and len(match[1]) <= record_column:
                yield record_line, buffer[record_start:position].rstrip()
                depth = 0
        elif depth == 1 and context == "top_level" and _FACTS_KEY.match(buffer, token.start()):
            depth, context, response_depth = 0, "response", 0
        elif depth:
            depth += _DEPTH_CHANGE.get(symbol, 0)
            if not depth:
                # After an extra closing bracket, the prefix could parse as a fact that lacks its scope.
                pattern = _TRAILING_FIELDS_ON_LINE if line_number == record_line else _TRAILING_FIELDS
                yield record_line, buffer[record_start : (pattern.match(buffer, position) or token).end()]
        elif context == "response" and not response_depth:
            context = "facts_list" if symbol == "[" else context
        elif context == "response":
            response_depth += _DEPTH_CHANGE.get(symbol, 0)
            context = context if response_depth else "top_level"
        elif symbol == "]" and context == "facts_list":
            context, response_depth = "response", 1
        elif symbol == "{":
            depth, record_start, record_line = 1, token.start(), line_number
            record_column = record_start - line_start
        elif symbol not in ("[", "]"):
            yield line_number, symbol
    if depth:
        yield record_line, buffer[record_start:].rstrip()


def _normalize_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Convert keys to snake case. An ignored "Scope" would export a fact under the wider default scope."""
    fields = {_WORD_BOUNDARY.sub("_", name.strip()).lower(): value for name, value in pairs}
    if len(fields) < len(pairs):
        raise ValueError("a field is given twice")
    return fields


def _parse_integer(text: str) -> int:
    if len(text) > MAX_INTEGER_DIGITS:
        raise ValueError(f"a number is longer than {MAX_INTEGER_DIGITS:,} digits")
    return int(text)


_DECODER = json.JSONDecoder(object_pairs_hook=_normalize_keys, parse_int=_parse_integer)


def _parse_fact(source: str) -> Fact:
    record = _DECODER.decode(source)
    for fields, name in ((record, "scope"), (record.get("value"), "type")):
        if isinstance(fields, dict) and isinstance(fields.get(name), str):
            fields[name] = fields[name].strip().lower()
    fact = Fact.from_record(record)
    for name, parsed_time in (("valid_until", fact.expires_at), ("timestamp", fact.timestamp)):
        if record.get(name) and parsed_time is None:
            raise ValueError(
                f"{name}: must be an ISO 8601 time, such as 2027-01-31T18:00:00Z, got {record[name]!r:.60}"
            )
    return fact
