"""The commands that the device executes without an agent."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from roomside.daemon.intents.alarm_time import AlarmTime


@dataclass(frozen=True)
class SetVolume:
    percent: int
    is_relative: bool = False


@dataclass(frozen=True)
class MuteMicrophone:
    seconds: float


@dataclass(frozen=True)
class ReportClock:
    subject: Literal["time", "date"]


@dataclass(frozen=True)
class RepeatSpeech:
    pass


@dataclass(frozen=True)
class Broadcast:
    message: str
    room: str | None = None
    """None is every other room."""


@dataclass(frozen=True)
class StartTimer:
    seconds: float
    name: str = ""


@dataclass(frozen=True)
class SetAlarm:
    when: AlarmTime
    name: str = ""


class ItemAction(Enum):
    REPORT = auto()
    CANCEL = auto()
    EXTEND = auto()
    PAUSE = auto()
    RESUME = auto()
    SNOOZE = auto()
    SKIP = auto()


@dataclass(frozen=True)
class ItemSelector:
    """How the user identified timers or alarms. None matches any value."""

    kind: Literal["timer", "alarm"] | None
    name: str | None = None
    room: str | None = None
    duration_seconds: float | None = None
    when: AlarmTime | None = None
    is_all: bool = False


@dataclass(frozen=True)
class ChangeItems:
    action: ItemAction
    selector: ItemSelector
    seconds: float = 0.0
    """The time to add, which may be negative, or the length of a snooze."""


@dataclass(frozen=True)
class ReportRuns:
    """Say what the agents, or only `agent`, are working on."""

    agent: str | None = None


@dataclass(frozen=True)
class PlayWaitingAnswer:
    agent: str | None = None


type Command = (
    SetVolume
    | MuteMicrophone
    | ReportClock
    | RepeatSpeech
    | Broadcast
    | StartTimer
    | SetAlarm
    | ChangeItems
    | ReportRuns
    | PlayWaitingAnswer
)


def is_about_ringing(command: Command | None) -> bool:
    """Return whether `command` is "snooze" or "stop the timer", which need no wake word during a ring."""
    generic_selectors = (ItemSelector("timer"), ItemSelector("alarm"))
    return isinstance(command, ChangeItems) and (
        command.action is ItemAction.SNOOZE
        or (command.action is ItemAction.CANCEL and command.selector in generic_selectors)
    )
