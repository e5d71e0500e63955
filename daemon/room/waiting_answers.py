"""The answers of background runs that arrived too late to be spoken unasked."""

from dataclasses import asdict, dataclass

from roomside.daemon.clock import Clock
from roomside.daemon.events import PublishEvent
from roomside.daemon.store import Store
from roomside.daemon.store_settings import TranscriptSettings
from roomside.daemon.turn_record import TurnRecord

STORE_KEY = "waiting_answers/1"
"""The suffix is the version of the stored format: a list of WaitingAnswer fields."""
MAX_ANSWER_COUNT = 100


@dataclass(frozen=True)
class WaitingAnswer:
    id: str
    """The id of its turn."""
    room: str
    agent: str
    text: str
    reply: str
    answered_at: float
    """Unix time."""


class WaitingAnswers:
    """Shared by all rooms. Answers are stored, and expire, as transcripts are."""

    def __init__(
        self, store: Store, settings: TranscriptSettings, clock: Clock, publish: PublishEvent
    ) -> None:
        self._store = store
        self._is_persistent = settings.enabled
        self._clock = clock
        self._publish = publish
        self._max_age_seconds = settings.days * 86_400
        self._answers = [WaitingAnswer(**fields) for fields in store.get(STORE_KEY) or ()]
        self._remove_expired_answers()

    def list_answers(self, agent: str | None = None) -> list[WaitingAnswer]:
        """Oldest first."""
        self._remove_expired_answers()
        return [answer for answer in self._answers if agent in (None, answer.agent)]

    def add_answer(self, record: TurnRecord) -> None:
        now = self._clock.get_unix_time()
        answer = WaitingAnswer(record.id, record.room, record.agent, record.text, record.reply, now)
        self._save_answers([*self._answers, answer][-MAX_ANSWER_COUNT:])

    def remove_answers(self, answer_id: str | None) -> bool:
        """Remove one answer, or all if `answer_id` is None. Returns whether any was removed."""
        remaining = [answer for answer in self._answers if answer_id not in (None, answer.id)]
        if is_changed := len(remaining) < len(self._answers):
            self._save_answers(remaining)
        return is_changed

    def _remove_expired_answers(self) -> None:
        now = self._clock.get_unix_time()
        remaining = [answer for answer in self._answers if now - answer.answered_at < self._max_age_seconds]
        if len(remaining) < len(self._answers):
            self._save_answers(remaining)

    def _save_answers(self, answers: list[WaitingAnswer]) -> None:
        self._answers = answers
        stored = [asdict(answer) for answer in answers] if self._is_persistent else None
        self._store.save_value(STORE_KEY, stored or None)
        self._publish("answers")
