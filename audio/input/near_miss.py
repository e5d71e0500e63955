"""A candidate correction of a transcript. It imports no audio library, because the intents use it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class NearMiss(NamedTuple):
    text: str
    log_prior: float
    """It is accepted if its log probability is at most this far below the transcript's."""


type ListNearMisses = Callable[[str, bool], Sequence[NearMiss]]
"""Returns what may have been said in place of a transcript, given whether it was spoken over playback."""
