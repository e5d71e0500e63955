import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roomside.bridge.letta.text_filter import ModelTextFilter

CALL = '{"name": "lamp", "arguments": {"label": "a } \\" b", "on": [true]}}'
FILTERED_CASES = [
    ("<think>Is it 4?</think>Four.", "Four."),
    ("A<THINKING>x</Thinking>B[THINK]y[/THINK]C◁think▷z◁/think▷D", "ABCD"),
    ("Well.<think>Cut off by the token limit", "Well."),
    ("Done.<|im_end|>", "Done."),
    ("Done.<|im_en", "Done."),
    ("<|im_start|>assistant\nHello.<|eot_id|></s><end_of_turn>", "Hello."),
    ("<|start_header_id|>assistant<|end_header_id|>Hi.<\uff5cend▁of▁sentence\uff5c>", "Hi."),
    (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>",
        "Yes.",
    ),
    (f"One moment.{CALL} Done.", "One moment. Done."),
    (f"```json\n{CALL}\n```Done.", "Done."),
    (f"[\n {CALL}, {CALL}]", ""),
    ('{"arguments": {"on": true}, "name": "lamp"}', ""),
    ('{"type": "function", "function": {"name": "lamp", "parameters": {}}}', ""),
    ("{'tool': 'lamp', 'args': {'on': True}}", ""),
    ('Now. {"name": "lamp", "arguments": {"on": tr', "Now. "),
    (f"<tool_call>\n{CALL}\n</tool_call>Done.", "Done."),
    ("<function=lamp><parameter=on>true</parameter></function>Done.", "Done."),
    ('Sure.[TOOL_CALLS]lamp[ARGS]{"on": true}', "Sure."),
    ("<|python_tag|>lamp.call(on=True)<|eom_id|>", ""),
    ("```tool_code\nlamp(on=True)\n```Done.", "Done."),
    ('{"note": "kept<|im_end|>"}', '{"note": "kept"}'),
    ("A\ud83dB\x9b\x1b\tC", "AB\tC"),
]
ORDINARY_TEXTS = [
    "5 < 6 and 7 > 2, <3, a <b>tag</b> and x<y",
    "See [1], [NOTE], [a link](http://example.test) and {braces}.",
    'The record is {"name": "Sam", "age": 7}.',
    "Run `ls`, or:\n```sh\nls -l\n```\nI think so <",
    'An open {"brace stays',
]


def filter_deltas(deltas, **options):
    """Return the spoken text and the reasoning."""
    text_filter = ModelTextFilter(**options)
    segments = [segment for delta in deltas for segment in text_filter.feed(delta)] + text_filter.flush()
    return tuple(
        "".join(segment.text for segment in segments if segment.is_reasoning == is_reasoning)
        for is_reasoning in (False, True)
    )


@pytest.mark.parametrize(("text", "expected"), FILTERED_CASES + [(text, text) for text in ORDINARY_TEXTS])
def test_spoken_text_is_the_same_for_every_split(text, expected):
    splits = [[text[:index], text[index:]] for index in range(len(text))]
    assert {filter_deltas(deltas)[0] for deltas in [*splits, list(text)]} == {expected}


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([text for text, _ in FILTERED_CASES] + ORDINARY_TEXTS), max_size=4), st.data()
)
def test_concatenated_cases_do_not_depend_on_token_boundaries(texts, data):
    text = "".join(texts)
    indexes = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    deltas = [text[start:end] for start, end in zip([0, *indexes], [*indexes, len(text)], strict=True)]
    options = {"expects_unopened_reasoning": True}
    assert filter_deltas(deltas, **options) == filter_deltas([text], **options)


def test_ordinary_text_is_not_delayed():
    text_filter = ModelTextFilter()
    for delta in ("It is ", "5 < 6, ", "see [1]."):
        assert "".join(segment.text for segment in text_filter.feed(delta)) == delta


def test_think_block_becomes_reasoning():
    assert filter_deltas("<think>Is it 4?</think>Four.") == ("Four.", "Is it 4?")


def test_unopened_reasoning_is_removed_from_whole_text_or_when_expected():
    text = "Is it 4?</think>Four."
    assert filter_deltas([text]) == ("Four.", "Is it 4?")
    assert filter_deltas(text, expects_unopened_reasoning=True) == ("Four.", "Is it 4?")
    assert filter_deltas("Four.", expects_unopened_reasoning=True) == ("Four.", "")


@pytest.mark.timeout(20)
@pytest.mark.parametrize("unit", ["<", "[ ", '{"', "`", "<think>"])
def test_long_markup_takes_linear_time(unit):
    text = unit * (50_000 // len(unit))
    assert filter_deltas([text])[0] == ("" if unit == "<think>" else text)
