import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.formats import format_message, format_passage, parse_passage
from tests.support.memory import make_fact_record

special_text = st.lists(
    st.sampled_from(["\n", "\u2028", "\0", " ", "\\", '"', "value_type:null", "escaped:value", "null", "é"])
    | st.text(max_size=4),
    max_size=6,
).map("".join)
names = special_text.filter(str.strip)
values = st.one_of(
    st.fixed_dictionaries(
        {"type": st.sampled_from(["string", "text", "ref"]), "v": special_text | st.none()}
    ),
    st.fixed_dictionaries({"type": st.just("number"), "v": st.integers() | st.floats(-1e300, 1e300)}),
    st.fixed_dictionaries({"type": st.just("boolean"), "v": st.booleans()}),
    st.just({"type": "null"}),
)


def test_plain_fact_matches_published_format():
    plain = Fact.from_record(
        make_fact_record(
            1, entity="user:alice", value="cook", confidence=0.996, valid_until="2099-02-01T00:00:00Z"
        )
    )
    assert format_passage(plain) == (
        "[stigmem]\nentity:user:alice\nrelation:memory:role\nvalue:cook\nvalue_type:string\nsource:agent:test\n"
        "scope:team\nconfidence:0.996\nstigmem_id:f1\nvalid_until:2099-02-01T00:00:00Z"
    )
    assert (
        format_message(plain)[0] == "[STIGMEM] user:alice | memory:role: cook (scope=team, confidence=1.00)"
    )


@pytest.mark.parametrize(
    ("value", "text"), [(3, "3"), (3.5, "3.5"), (True, "True"), (None, "null"), ("a: b | [c]", "a: b | [c]")]
)
def test_plain_values_match_published_spelling(value, text):
    plain = Fact.from_record(make_fact_record(value=value))
    assert f"\nvalue:{text}\n" in format_passage(plain)
    assert f": {text} (scope" in format_message(plain)[0]


@given(names, names, values, special_text, special_text)
def test_passage_round_trip_preserves_fact(entity, relation, value, source, fact_id):
    original = Fact.from_record(
        make_fact_record(entity=entity, relation=relation, value=value, source=source, id=fact_id)
    )
    text = format_passage(original)
    assert "\0" not in text
    assert len(text.splitlines()) in (9, 10)
    assert parse_passage(text) == original
    assert parse_passage(text).fingerprint == original.fingerprint
    assert len(format_message(original)[0].splitlines()) == 1


def test_unescaped_line_breaks_in_value_cannot_inject_fields():
    value = "one\nentity:user:bob\nvalue_type:null\nvalid_until:2000-01-01"
    parsed = parse_passage(
        format_passage(Fact.from_record(make_fact_record(value="VALUE"))).replace("VALUE", value)
    )
    assert (parsed.entity, parsed.value.v, parsed.valid_until) == ("user:person-0", value, None)


def test_fingerprint_ignores_id_and_spelling():
    one = make_fact_record(value=3, confidence=1, valid_until="2099-01-01T05:30:00+05:30")
    other = make_fact_record(value=3.0, id="other", valid_until="2099-01-01 00:00Z")
    assert (
        Fact.from_record(one).fingerprint
        == Fact.from_record(other).fingerprint
        != Fact.from_record(one | {"value": "3"}).fingerprint
    )


@given(st.integers(0, 140), special_text)
def test_corrupt_passage_never_raises(position, inserted_text):
    text = format_passage(Fact.from_record(make_fact_record(value=3, source=" padded")))
    parsed = parse_passage(text[:position] + inserted_text + text[position + 2 :])
    assert parsed is None or parsed.entity


def test_assertion_time_is_one_line_appended_to_published_format():
    untimed = Fact.from_record(make_fact_record())
    timed = Fact.from_record(make_fact_record(timestamp="2027-01-02T06:55:02.510123+01:00"))
    assert format_passage(timed) == format_passage(untimed) + "\nasserted_at:2027-01-02T05:55:02.510Z"
    assert parse_passage(format_passage(timed)) == timed
    assert timed.fingerprint == untimed.fingerprint


def test_fingerprint_matches_the_one_that_release_0_1_0_stored():
    assert Fact.from_record(make_fact_record(1)).fingerprint == "93345cb328c9cf46d9e0d0c759e0e20b"


@pytest.mark.parametrize("name", ["confidence", "scope", "id", "source", "timestamp", "sanitizer_warnings"])
def test_null_optional_field_takes_its_default(name):
    required = {"entity": "user:sam", "relation": "memory:drink", "value": "tea"}
    assert Fact.from_record(required | {name: None}) == Fact.from_record(required)
