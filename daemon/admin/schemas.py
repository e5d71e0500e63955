"""The API's request and response bodies.

The class and field names are the OpenAPI document's, so renaming one breaks generated clients. Responses are
built from the attributes of the daemon's objects; `validation_alias` names an attribute that differs.
"""

import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from roomside.bridge.agent import ToolOutcomeKind
from roomside.daemon.admin.access import Role
from roomside.daemon.room.limits import MAX_TEXT_CHARS
from roomside.daemon.speakers.settings import MAX_SPEAKER_NAME_CHARS
from roomside.daemon.timers.limits import MAX_NAME_CHARS, MAX_SECONDS
from roomside.daemon.timers.weekdays import WEEKDAY_NAMES

NON_BLANK_PATTERN = r"\S"

Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_CHARS, pattern=NON_BLANK_PATTERN)]
AgentName = Annotated[str, Field(min_length=1, max_length=200)]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ResponseBody(BaseModel):
    model_config = ConfigDict(from_attributes=True, validate_by_name=True)


class Say(RequestBody):
    text: Text
    listen: bool = Field(False, description="Then open the microphone, and return what is answered.")
    urgent: bool = Field(False, description="Quiet hours do not lower it.")


class Ask(RequestBody):
    text: Text
    speak: bool = Field(True, description="Also speak the answer in the room.")
    listen: bool = Field(False, description="Open the microphone after the spoken answer.")
    agent: AgentName | None = Field(None, description="For this turn only. Default: the room's agent.")
    wait: bool = Field(True, description="If false, respond with 202 as soon as the request is queued.")


class Mute(RequestBody):
    muted: bool
    seconds: float | None = Field(None, gt=0, le=MAX_SECONDS, description="Unmute after this long.")


class Volume(RequestBody):
    volume: int = Field(ge=0, le=100)


class Choice(RequestBody):
    agent: AgentName = Field(description="A name, an alias or an id.")


class NewTimer(RequestBody):
    seconds: float = Field(gt=0, le=MAX_SECONDS)
    name: str = Field("", max_length=MAX_NAME_CHARS)


class TimerChange(RequestBody):
    add_seconds: float | None = Field(
        None, ge=-MAX_SECONDS, le=MAX_SECONDS, description="Negative removes time."
    )
    paused: bool | None = None


class NewAlarm(RequestBody):
    time: str = Field(max_length=20, description="HH:MM in the device's time zone.", examples=["07:30"])
    date: str | None = Field(None, max_length=20, description="YYYY-MM-DD.")
    repeat: str = Field(
        "", max_length=100, description="`daily`, `weekdays`, `weekends`, or days: `mon,thu`."
    )
    name: str = Field("", max_length=MAX_NAME_CHARS)


class Decision(RequestBody):
    approve: bool


class Offer(RequestBody):
    sdp: str = Field(max_length=20_000, description="A WebRTC offer with one audio track.")
    agent: AgentName | None = None


class NewSpeaker(RequestBody):
    name: str = Field(min_length=1, max_length=MAX_SPEAKER_NAME_CHARS)
    room: str | None = Field(None, max_length=200, description="In place of the query parameter.")


class Error(ResponseBody):
    detail: str


class Answer(ResponseBody):
    room: str
    sdp: str


class AgentInfo(ResponseBody):
    id: str
    name: str


class Timer(ResponseBody):
    id: str
    name: str
    due_at: float = Field(description="Unix time. For a paused timer, as if it were resumed now.")
    ringing: bool
    room: str
    seconds_left: float
    paused: bool = False
    kind: Literal["timer", "alarm"] = Field("timer", description="An alarm is listed with its next ring.")


class Alarm(ResponseBody):
    id: str
    name: str
    room: str
    time: str = Field(description="HH:MM in the device's time zone.")
    date: datetime.date | None = Field(description="Null if it repeats.")
    weekdays: list[str] = Field(description="The days on which it repeats, such as `mon`.")
    due_at: float = Field(description="Unix time of the next ring.")
    ringing: bool
    snoozed: bool

    @field_validator("time", mode="before")
    @classmethod
    def _format_time(cls, value: datetime.time | str) -> str:
        return value if isinstance(value, str) else f"{value:%H:%M}"

    @field_validator("weekdays", mode="before")
    @classmethod
    def _name_weekdays(cls, days: list[int | str]) -> list[str]:
        return [day if isinstance(day, str) else WEEKDAY_NAMES[day] for day in days]


class Action(ResponseBody):
    tool: str
    arguments: dict[str, Any]


class Confirmation(ResponseBody):
    id: int
    question: str
    actions: list[Action]
    expires_at: float | None = Field(
        description="Unix time of the automatic denial. Null while it is spoken."
    )


class Run(ResponseBody):
    """An unfinished turn."""

    generation: int
    agent: str
    text: str
    source: Literal["voice", "text"]
    started_at: float = Field(description="Unix time.")
    phase: Literal["queued", "running", "background"]
    reply: str = Field(description="The text so far.")
    tool_calls: list[str] = Field(description="The names of the tools called so far.")


class WaitingAnswer(ResponseBody):
    id: str = Field(description="The id of its turn.")
    room: str
    agent: str
    text: str
    reply: str
    answered_at: float = Field(description="Unix time.")


class Detection(ResponseBody):
    time: float = Field(description="Unix time.")
    room: str
    kind: Literal["wake_without_request", "ignored_speech"]
    level_db: float = Field(
        description="A wake word's level above the noise floor, or ignored speech's relative to the caller's."
    )
    score: float | None = Field(description="The wake word's probability, or the similarity to the caller.")
    word: str | None = Field(description="The name of the wake word model.")


class Speaker(ResponseBody):
    name: str
    enrolled_at: datetime.datetime
    agent: str | None = Field(description="The speaker's default agent.")
    is_usable: bool = Field(description="False if enrolled with another model, or if the model did not load.")


class Speakers(ResponseBody):
    speakers: list[Speaker]


class EchoStats(ResponseBody):
    delay_ms: float | None = None
    cancelled_db: float | None = Field(None, validation_alias="erle_db", description="The ERLE.")
    drift_ppm: float = 0.0
    unruly: bool = Field(
        False, validation_alias="cancellation_failed", description="Cancellation has failed."
    )


class State(StrEnum):
    IDLE = "idle"
    LISTENING = "listening"
    THINKING = "thinking"
    TOOL_WORKING = "tool_working"
    CONFIRMING = "confirming"
    SPEAKING = "speaking"
    INTERRUPTED = "interrupted"
    CLOSED = "closed"


class RoomStatus(ResponseBody):
    name: str
    kind: Literal["local", "satellite", "browser", "phone", "file"]
    state: State
    muted: bool
    volume: int
    agent: str
    level_db: float
    echo: EchoStats | None = Field(description="Null where echo cancellation is off.")
    confirmation: Confirmation | None
    timers: list[Timer]
    alarms: list[Alarm]
    runs: list[Run]


class Rooms(ResponseBody):
    rooms: list[RoomStatus] = Field(description="The rooms that the request affected.")


class SpokenAnswer(Rooms):
    answer: str | None = Field(description="The transcript, or null if nobody answered.")


class ToolCall(ResponseBody):
    name: str
    outcome: ToolOutcomeKind


class TurnRecord(ResponseBody):
    id: str
    room: str
    agent: str
    generation: int
    started_at: float = Field(description="Unix time at the end of speech. The timings are relative to it.")
    source: Literal["voice", "text"]
    text: str
    reply: str = ""
    heard: str = Field("", description="The part of the reply that was played.")
    outcome: str = "answered"
    transcript_ms: float | None = None
    request_ms: float | None = None
    first_token_ms: float | None = None
    first_audio_ms: float | None = None
    trigger: str | None = Field(None, description="How the turn began. Null for spoken turns from 0.1.0.")
    tool_calls: list[ToolCall] = []
    detail: str = Field("", description="The cause of a failure.")


class Check(ResponseBody):
    name: str
    ok: bool
    problem: str = ""
    fix: str = ""


class Health(ResponseBody):
    ok: bool
    checks: list[Check]


class WorkerStatus(ResponseBody):
    name: str
    state: Literal["starting", "idle", "working", "waiting", "open", "off"] = "starting"
    pending: int = 0
    sent: int = 0
    withheld: int = 0
    failed: int = 0
    learned: int = 0
    errors: int = 0
    last_ok: float | None = None
    retry_at: float | None = None
    problem: str = ""
    fix: str = ""


class SyncStatus(ResponseBody):
    facts: int = 0
    paused: bool = False
    workers: list[WorkerStatus] = []


class You(ResponseBody):
    who: str
    role: Role


class Status(ResponseBody):
    name: str
    version: str
    time: float = Field(description="The device's clock, in Unix seconds.")
    uptime_seconds: float
    console: str | None = Field(description="The console's URL on the tailnet, or null if it has none.")
    you: You
    health: Health
    rooms: list[RoomStatus]
    memory: SyncStatus | None
    waiting_answers: list[WaitingAnswer]


class Deleted(ResponseBody):
    deleted: int


class Reloaded(ResponseBody):
    needs_restart: list[str] = Field(description="Changed keys that take effect only at the next start.")


class LogRecord(ResponseBody):
    time: float
    level: str
    logger: str
    message: str
    fields: dict[str, Any]
