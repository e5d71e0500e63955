from hypothesis import given
from hypothesis import strategies as st

from roomside.audio.stt.hallucination_filters import strip_captions, truncate_repetition


@given(
    st.lists(st.integers(0, 9), unique=True),
    st.lists(st.integers(10, 19), unique=True, min_size=1),
    st.data(),
)
def test_repetition_is_truncated_to_one_period(prefix, period, data):
    looped = (prefix + period * 9)[
        : data.draw(st.integers(len(prefix + period * 2), len(prefix + period * 9)))
    ]
    assert truncate_repetition(looped) == prefix + period


def test_captions_are_stripped():
    assert [strip_captions(text) for text in (" [coughs]", "♪ ...", "*laughs* Go on.")] == [
        "",
        "",
        "Go on.",
    ]
