"""Selects the answer from a run's events.

Text before a tool call is indistinguishable from an answer until the next event. Each segment of text is
therefore a draft, which is released when the run ends with no later text, or earlier if `speak` allows.
"""

from collections.abc import Callable, Iterator
from typing import Literal

from roomside.audio.output.speech_handle import MAX_SPEECH_CHARACTERS
from roomside.bridge.agent import AgentEvent, AssistantText, Phase, Status, ToolCall, TurnFinished
from roomside.daemon.agent.frames import (
    AnswerEndFrame,
    AnswerFrame,
    AnswerStartFrame,
    AnswerTextFrame,
    DraftTextFrame,
)

type SpeakMode = Literal["auto", "final", "eager"]


class ResponseAggregator:
    """`get_release_threshold` returns the draft length above which `auto` releases, or None to hold."""

    def __init__(
        self, generation: int, speak: SpeakMode, get_release_threshold: Callable[[], int | None]
    ) -> None:
        self._generation = generation
        self._speak = speak
        self._get_release_threshold = get_release_threshold
        self._draft_parts: list[str] = []
        self._character_count = 0
        self._is_segment_open = False
        self._is_released = False

    def process_event(self, event: AgentEvent) -> Iterator[AnswerFrame]:
        match event:
            case AssistantText():
                yield from self._add_text(event.text)
            case ToolCall():
                yield from self._close_segment(is_retracted=self._speak == "auto")
            case Status(phase=Phase.ANSWERED) | TurnFinished(cancelled=False, failure=None):
                yield from self._release_draft()
                yield from self._close_segment()
            case TurnFinished():
                yield from self._close_segment()

    def _add_text(self, text: str) -> Iterator[AnswerFrame]:
        is_first = not self._is_segment_open
        if is_first:
            if not text.strip():
                return
            self._draft_parts, self._character_count, self._is_segment_open = [], 0, True
        if not (text := text[: MAX_SPEECH_CHARACTERS - self._character_count]):
            return
        self._character_count += len(text)
        if self._is_released:
            yield AnswerTextFrame(text, self._generation)
            return
        self._draft_parts.append(text)
        yield DraftTextFrame(self._generation, text, is_first)
        threshold = self._get_release_threshold() if self._speak == "auto" else None
        if self._speak == "eager" or (threshold is not None and self._character_count > threshold):
            yield from self._release_draft()

    def _release_draft(self) -> Iterator[AnswerFrame]:
        if self._draft_parts:
            text, self._draft_parts, self._is_released = "".join(self._draft_parts), [], True
            yield AnswerStartFrame(self._generation)
            yield AnswerTextFrame(text, self._generation, was_drafted=True)

    def _close_segment(self, *, is_retracted: bool = False) -> Iterator[AnswerFrame]:
        self._is_segment_open = False
        if self._is_released:
            self._is_released = False
            yield AnswerEndFrame(self._generation, is_retracted)
