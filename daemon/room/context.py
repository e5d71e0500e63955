"""What an agent is told about the room, in notes before the user's words."""

import json
from collections import deque

from roomside.daemon.agent.frames import AgentRequestFrame
from roomside.daemon.clock import Clock
from roomside.daemon.conversation.turn_handle import TurnHandle
from roomside.daemon.room.status import RoomKind
from roomside.daemon.turn_record import TurnTrigger

MAX_QUOTE_CHARACTERS = 300
MAX_EVENT_COUNT = 8
MAX_EVENT_AGE_SECONDS = 86_400.0


def quote_text(text: str, *, keep_end: bool = False) -> str:
    """Return `text` as a JSON string, so that it cannot end the note that contains it."""
    if len(text) > MAX_QUOTE_CHARACTERS:
        text = f"...{text[-MAX_QUOTE_CHARACTERS:]}" if keep_end else f"{text[:MAX_QUOTE_CHARACTERS]}..."
    return json.dumps(text, ensure_ascii=False)


class RoomContext:
    """Builds a room's request frames. Unless `is_enabled`, they carry only the note on an interruption."""

    def __init__(self, room: str, kind: RoomKind, clock: Clock, *, is_enabled: bool) -> None:
        self._clock = clock
        self._is_enabled = is_enabled
        self._location = {
            "browser": "calling from a browser",
            "phone": "on the telephone",
            "file": "at a terminal",
        }.get(kind, f"in the room {quote_text(room)}")
        self._events: deque[tuple[int, float, str]] = deque(maxlen=MAX_EVENT_COUNT)
        self._event_count = 0
        self._has_named_speaker = False
        self._sent_count_by_agent: dict[str, int] = {}
        self._stored_count_by_agent: dict[str, int] = {}

    def add_event(self, description: str) -> None:
        """Tell each agent `description` with its next request."""
        self._event_count += 1
        note = f"[Context: at {self._format_time('%H:%M')}, {description}]"
        self._events.append((self._event_count, self._clock.get_monotonic_time(), note))

    def build_request_frame(self, turn: TurnHandle) -> AgentRequestFrame:
        context_notes, event_notes = {}, []
        if self._is_enabled:
            context_notes["location"] = f"[Context: the user is {self._location}.]"
            context_notes["time"] = f"[Context: it is {self._format_time('%A %Y-%m-%d %H:%M %Z')}.]"
            if turn.speaker or self._has_named_speaker:
                self._has_named_speaker = True
                speaker = quote_text(turn.speaker) if turn.speaker else "not recognized"
                context_notes["speaker"] = (
                    f"[Context: the speaker is {speaker}. A voice does not prove identity.]"
                )
            stored_count = self._stored_count_by_agent.get(turn.agent, 0)
            oldest = self._clock.get_monotonic_time() - MAX_EVENT_AGE_SECONDS
            event_notes = [note for number, at, note in self._events if number > stored_count and at > oldest]
            self._sent_count_by_agent[turn.agent] = self._event_count
        if turn.interrupted_reply:
            quote = quote_text(turn.interrupted_reply, keep_end=True)
            event_notes.append(
                f"[Voice: your last reply was interrupted. The user heard only this much: {quote}]"
            )
        elif turn.interrupted_reply is not None:
            event_notes.append("[Voice: your last reply was interrupted before the user heard any of it.]")
        return AgentRequestFrame(
            turn.text,
            user_id="",
            timestamp="",
            finalized=True,
            generation=turn.generation,
            agent=turn.agent,
            resend_texts=turn.resend_texts,
            context_notes=context_notes,
            event_notes=event_notes,
            is_typed=not turn.is_spoken_request,
            will_be_spoken=turn.should_speak,
        )

    def mark_finished(self, turn: TurnHandle) -> None:
        """Stop sending the events that the turn's request delivered."""
        if turn.result and turn.result.is_stored and turn.trigger is not TurnTrigger.AGENT:
            self._stored_count_by_agent[turn.agent] = self._sent_count_by_agent.get(turn.agent, 0)

    def _format_time(self, pattern: str) -> str:
        return self._clock.get_local_time().astimezone(self._clock.get_time_zone()).strftime(pattern)
