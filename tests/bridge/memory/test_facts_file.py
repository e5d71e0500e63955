import io
import json
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.bridge.memory import facts_file
from tests.support.memory import make_fact_record

FACTS = [
    make_fact_record(0, value='a "{" and \u2028 a ]'),
    make_fact_record(1),
    make_fact_record(2, value=2.5),
]
LINES = [json.dumps(item, ensure_ascii=False) for item in FACTS]


def read_ids(text):
    data = text if isinstance(text, bytes) else text.encode()
    return [(line, getattr(result, "id", result)) for line, result in facts_file.read_facts(io.BytesIO(data))]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
        json.dumps(FACTS),
        json.dumps(FACTS).replace('"value": ', '"value":\n'),
        json.dumps(FACTS, indent=2),
        json.dumps(FACTS, indent=0),
        "[\n" + ",\n".join(LINES) + ",\n]",
        "\n".join(json.dumps(item, indent="\t") for item in FACTS),
        json.dumps({"total": 3, "facts": FACTS, "cursor": None, "tombstone_notices": [{"a": 1}]}, indent=1),
        json.dumps({"facts": FACTS[:1], "cursor": "x"}) + "\n" + json.dumps({"facts": FACTS[1:]}),
    ],
)
def test_each_layout_yields_same_facts(text, monkeypatch):
    expected = read_ids(text)
    monkeypatch.setattr(facts_file, "MAX_RECORD_CHARS", 300)
    for chunk_bytes in range(1, 200, 7):
        monkeypatch.setattr(facts_file, "CHUNK_BYTES", chunk_bytes)
        assert read_ids(text) == expected
    assert [result for _, result in read_ids(text)] == ["f0", "f1", "f2"]


@pytest.mark.parametrize(
    ("record", "expected_message"),
    [
        (LINES[1][:40], "not valid JSON"),
        (LINES[1][:-1], "not valid JSON"),
        (LINES[1][: LINES[1].index('"value"') + 8], "not valid JSON"),
        (LINES[1].replace('"', "'"), "not valid JSON"),
        (LINES[1].replace("},", "}},"), "not valid JSON"),
        ("entity,relation,value", "not a fact"),
        ('{"entity": "a", "value": 1}', "relation: is missing"),
        (json.dumps(make_fact_record(entity=" ")), "entity: is empty"),
        (json.dumps(make_fact_record(scope="world")), "scope: "),
        (json.dumps(make_fact_record(confidence=90)), "confidence: must be a number from 0 to 1"),
        (json.dumps(make_fact_record(value={"type": "boolean", "v": "false"})), "must be a JSON boolean"),
        (json.dumps(make_fact_record(value={"type": "string", "value": "x"})), '"v" is missing'),
        (json.dumps(make_fact_record(value=float("nan"))), "finite"),
        ('{"value": ' + "9" * 5000 + "}", "longer than 1,000 digits"),
        (json.dumps(make_fact_record(value="\ud800")), "value: "),
        (json.dumps(make_fact_record(value="x" * 300_000)), "longer than"),
        (json.dumps(make_fact_record(valid_until="01/02/2031")), "ISO 8601"),
        (json.dumps(make_fact_record(timestamp="01/02/2031")), "timestamp: must be an ISO 8601"),
        (json.dumps(make_fact_record(Scope="local")), "given twice"),
        ('{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "nested too deeply"),
    ],
    ids=lambda text: text[-24:],
)
@pytest.mark.parametrize("layout", ["\n{}\n{}\n{}\n", "[\n  {},\n  {},\n  {}\n]"], ids=["lines", "list"])
def test_invalid_record_is_reported_by_line_and_affects_no_other(record, expected_message, layout):
    first, (line, message), last = read_ids(layout.format(LINES[0], record, LINES[2]))
    assert (first, line, last) == ((2, "f0"), 3, (4, "f2"))
    assert expected_message in message


def test_field_names_scope_and_type_are_case_insensitive():
    ((_, result),) = facts_file.read_facts(
        io.BytesIO(b'{"Entity": "a", "Relation": "b", "Value": {"Type": "Number", "V": 1}, "SCOPE": "Local"}')
    )
    assert (result.scope, result.value.type) == ("local", "number")


def test_undecodable_or_oversized_file_is_rejected_before_first_record(monkeypatch):
    with pytest.raises(ValueError, match="line 2 is not UTF-8"):
        read_ids(b'{}\n{"entity": "caf\xe9"}')
    monkeypatch.setattr(facts_file, "MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="larger than"):
        read_ids(" " * 101)


@given(st.integers(1, len(LINES[1]) - 1))
def test_truncated_line_affects_no_other(length):
    result = read_ids("\n".join([LINES[0], LINES[1][:length], LINES[2]]))
    assert [line for line, _ in result] == [1, 2, 3]
    assert (result[0][1], result[2][1]) == ("f0", "f2")


def test_utf16_file_is_read():
    assert read_ids("\r\n".join(LINES).encode("utf-16")) == [(1, "f0"), (2, "f1"), (3, "f2")]


def test_pipe_is_read():
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, "\n".join(LINES).encode())
    os.close(write_descriptor)
    with open(read_descriptor, "rb") as pipe:
        assert [fact.id for _, fact in facts_file.read_facts(pipe)] == ["f0", "f1", "f2"]


@pytest.mark.parametrize("row_count", [2, 100_000])
def test_csv_is_rejected_with_one_error(row_count):
    records = facts_file.read_facts(io.BytesIO(b"entity,relation,value\n" + b'a,"b",c\n' * row_count))
    with pytest.raises(facts_file.FactsFileError, match=r"line 1 is not a JSON object.*CSV"):
        next(records)


def test_title_line_before_records_is_one_invalid_record():
    (line_number, message), *facts = read_ids("\n".join(["Facts, as exported", *LINES]))
    assert (line_number, "not a fact" in message, len(facts)) == (1, True, 3)


@pytest.mark.parametrize(
    "filler", ['"' + "x" * 2000 + '"', "[" * 2000, " " * 2000 + "1"], ids=["text", "nesting", "spaces"]
)
def test_oversized_record_stops_the_reader_with_its_line_number(filler, monkeypatch):
    monkeypatch.setattr(facts_file, "MAX_RECORD_CHARS", 300)
    monkeypatch.setattr(facts_file, "CHUNK_BYTES", 50)
    with pytest.raises(facts_file.FactsFileError, match="line 2: the record is longer than 300"):
        read_ids(f'{LINES[0]}\n{{"value": {filler}}}\n{LINES[2]}')


@pytest.mark.parametrize("separator", ["\n", ","], ids=["json_lines", "one_line"])
def test_memory_use_is_independent_of_file_size(separator, monkeypatch):
    monkeypatch.setattr(facts_file, "MAX_RECORD_CHARS", 20_000)
    monkeypatch.setattr(facts_file, "CHUNK_BYTES", 20_000)
    data = separator.join([json.dumps(make_fact_record(value="x" * 10_000))] * 400).encode()
    file = io.BytesIO(data)
    tracemalloc.start()
    try:
        assert sum(result.id == "f0" for _, result in facts_file.read_facts(file)) == 400
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(data) / 8
