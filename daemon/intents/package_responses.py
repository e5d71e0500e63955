"""Renders the home-assistant-intents package's replies, for languages that have no phrase table."""

from collections.abc import Sequence
from datetime import datetime

from jinja2.sandbox import SandboxedEnvironment

from roomside.daemon.intents.recognizer import Recognition
from roomside.daemon.timers.scheduler import TimerStatus


def render_response(recognition: Recognition, now: datetime, timers: Sequence[TimerStatus]) -> str:
    """`timers` are those that the command selected."""
    slots = recognition.slot_texts | {
        "time": now.time(),
        "date": now.date(),
        "canceled": len(timers),
        "timers": list(map(_describe_timer, timers)),
    }
    template = SandboxedEnvironment().from_string(recognition.response_template or "")
    return " ".join(template.render(slots=slots).split())


def _describe_timer(timer: TimerStatus) -> dict[str, object]:
    hours, remainder = divmod(round(timer.seconds_left), 3600)
    minutes, seconds = divmod(remainder, 60)
    fields = {"hours_left": hours, "minutes_left": minutes, "seconds_left": seconds}
    return {
        **fields,
        **{f"rounded_{name}": value for name, value in fields.items()},
        **dict.fromkeys(("start_hours", "start_minutes", "start_seconds"), 0),
        "total_seconds_left": round(timer.seconds_left),
        "is_active": not timer.paused,
        "name": timer.name,
    }
