"""The handle that owns one speech, from its text to the words that were played."""

import asyncio
import logging
from collections.abc import Callable
from enum import Enum, auto

log = logging.getLogger(__name__)

MAX_SPEECH_CHARACTERS = 200_000
"""Over three hours of speech. Text beyond this limit is discarded."""


class SpeechOutcome(Enum):
    COMPLETED = auto()
    CANCELLED = auto()
    FAILED = auto()


class SpeechHandle:
    """One reply, question or announcement. Handles compare by identity.

    The session supplies the text. The speech output reads it, and records `started_at`, `played_text` and
    `outcome`. All access is on the event loop.

    Args:
        text: The complete text, or None if it will arrive through `push_text`.
        voice: The synthesizer's voice, or None for the default.
        is_verbatim: Speak values exactly: strip no markup, and infer no units, times or ranges.
        volume: From 0 to 1, in place of the room's volume.
    """

    def __init__(
        self,
        text: str | None = None,
        *,
        voice: str | None = None,
        is_verbatim: bool = False,
        volume: float | None = None,
    ) -> None:
        self.voice = voice
        self.is_verbatim = is_verbatim
        self.volume = volume
        self.is_text_complete = False
        self.is_truncated = False
        self.on_truncate: Callable[[], None] | None = None
        """Set by the speech output while the speech is active."""
        self.changed = asyncio.Event()
        """Set when the synthesis task has work to do. That task clears it."""
        self.started_at: float | None = None
        """Monotonic time at which the first sample went to the transport."""
        self.played_text = ""
        self.outcome: SpeechOutcome | None = None
        self._text_parts: list[str] = []
        self._character_count = 0
        self._read_part_count = 0
        if text is not None:
            self.push_text(text)
            self.end_text()

    def __repr__(self) -> str:
        return f"<SpeechHandle {id(self):x} characters={self._character_count} outcome={self.outcome}>"

    @property
    def text(self) -> str:
        return "".join(self._text_parts)

    def push_text(self, text: str) -> None:
        """Append raw text (Markdown, split at any position). Ignored after `end_text`."""
        if self.is_text_complete:
            return
        self._text_parts.append(text[: MAX_SPEECH_CHARACTERS - self._character_count])
        self._character_count += len(text)
        if self._character_count > MAX_SPEECH_CHARACTERS:
            log.warning("Speech text was truncated", extra={"max_characters": MAX_SPEECH_CHARACTERS})
            self.is_text_complete = True
        self.changed.set()

    def end_text(self) -> None:
        self.is_text_complete = True
        self.changed.set()

    def truncate_at_clause_end(self) -> None:
        """Complete the speech at the end of the clause that is playing, or at once if none is."""
        self.is_truncated = True
        self.end_text()
        if self.on_truncate:
            self.on_truncate()

    def read_text(self) -> str:
        """Return the text pushed since the previous call."""
        text = "".join(self._text_parts[self._read_part_count :])
        self._read_part_count = len(self._text_parts)
        return text

    def set_outcome(self, outcome: SpeechOutcome, played_text: str = "") -> None:
        """Record the result. Only the first call has an effect."""
        if self.outcome is None:
            self.outcome, self.played_text = outcome, played_text
            self.is_text_complete = True
            self.on_truncate = None
