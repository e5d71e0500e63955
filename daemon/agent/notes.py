"""The notes that precede the user's words. They stay in the agent's history, so they are sent sparingly."""

from collections.abc import Mapping
from dataclasses import dataclass, field

VOICE_NOTE = (
    "[Voice: the user is speaking, and your reply will be read aloud. Answer briefly, in plain sentences.]"
)
VOICE_NOTE_INTERVAL_TURNS = 20
VOICE_NOTE_INTERVAL_SECONDS = 1800.0


@dataclass
class _SentNotes:
    by_topic: dict[str, str] = field(default_factory=dict)
    voice_note_at: float = 0.0
    turns_since_voice_note: int = VOICE_NOTE_INTERVAL_TURNS


class ContextNoteBuilder:
    """Remembers what each agent has been told. Rooms that share a conversation share one builder."""

    def __init__(self) -> None:
        self._sent_by_agent: dict[str, _SentNotes] = {}

    def build_notes(
        self, agent: str, context_notes: Mapping[str, str], now: float, *, needs_voice_note: bool
    ) -> list[str]:
        """Return the voice note if it is due, then those of `context_notes` that have changed."""
        sent = self._sent_by_agent.setdefault(agent, _SentNotes())
        notes = [note for topic, note in context_notes.items() if sent.by_topic.get(topic) != note]
        sent.by_topic.update(context_notes)
        if needs_voice_note:
            is_stale = now - sent.voice_note_at >= VOICE_NOTE_INTERVAL_SECONDS
            if is_stale or sent.turns_since_voice_note >= VOICE_NOTE_INTERVAL_TURNS:
                notes.insert(0, VOICE_NOTE)
                sent.voice_note_at, sent.turns_since_voice_note = now, 0
            sent.turns_since_voice_note += 1
        return notes

    def reset_agent(self, agent: str) -> None:
        """Send every note again, because the last request may not have reached the agent's history."""
        self._sent_by_agent.pop(agent, None)
