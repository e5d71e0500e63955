"""The stored form of the schedule, and its migration from version 1."""

from pydantic import BaseModel

from roomside.daemon.store import Store
from roomside.daemon.timers.items import Alarm, Countdown, Timer
from roomside.daemon.timers.stable_clock import Instant

STORE_KEY = "schedule/2"
"""The suffix is the version of the format."""
VERSION_1_PREFIX = "timers/"
"""Followed by the room's name. The value lists `id`, `name` and `due_at`, for timers and alarms alike."""


class Schedule(BaseModel):
    timers: list[Timer] = []
    alarms: list[Alarm] = []


def load_schedule(store: Store, now: Instant) -> Schedule:
    schedule = Schedule.model_validate(store.get(STORE_KEY) or {})
    known_ids = {timer.id for timer in schedule.timers}
    version_1_keys = store.list_keys(VERSION_1_PREFIX)
    for key in version_1_keys:
        for entry in store.get(key):
            if entry["id"] not in known_ids:
                countdown = Countdown(
                    boot_id="", monotonic_deadline=0, due_at=entry["due_at"], saved_at=now.unix
                )
                room = key.removeprefix(VERSION_1_PREFIX)
                schedule.timers.append(
                    Timer(id=entry["id"], room=room, name=entry["name"], countdown=countdown)
                )
    if version_1_keys:
        # The store writes in order, so version 1 is never deleted before its copy is saved.
        store.save_value(STORE_KEY, dump_schedule(schedule))
        for key in version_1_keys:
            store.save_value(key, None)
    return schedule


def dump_schedule(schedule: Schedule) -> object:
    return schedule.model_dump(mode="json") if schedule.timers or schedule.alarms else None
