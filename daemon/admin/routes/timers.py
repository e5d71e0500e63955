"""Routes for timers and alarms. Each change is on disk before it is acknowledged."""

from datetime import date, time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request

from roomside.daemon.admin import schemas
from roomside.daemon.admin.addresses import ALL_ROOMS
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import (
    RoomQuery,
    RoomsQuery,
    add_audit_fields,
    commit_changes,
    describe_schedule,
    get_schedule_room,
    select_room,
)
from roomside.daemon.timers.items import Alarm, Item, Timer
from roomside.daemon.timers.limits import MAX_SECONDS
from roomside.daemon.timers.weekdays import parse_weekdays

ItemPath = Annotated[str, Path(description="An id from any room, or a name in `room`.")]
SnoozeQuery = Annotated[
    float | None, Query(gt=0, le=MAX_SECONDS, description="Default: `timers.snooze_minutes`.")
]


def _parse_time_of_day(text: str) -> time:
    try:
        return time.strptime(text, "%H:%M")
    except ValueError:
        raise ValueError(f"time must be HH:MM on a 24-hour clock, got {text!r}") from None


def _parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"date must be YYYY-MM-DD, got {text!r}") from None


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["rooms"])
    scheduler = daemon.rooms.scheduler

    def resolve_room(request: Request, room: str | None) -> str:
        return get_schedule_room(daemon, select_room(daemon, request, room))

    def resolve_room_filter(request: Request, room: str | None) -> str | None:
        return None if room == ALL_ROOMS else resolve_room(request, room)

    def find_item[T: Item](request: Request, items: list[T], kind: str, key: str, room: str | None) -> T:
        if not (matches := [item for item in items if item.id == key]):
            room_name = resolve_room_filter(request, room)
            matches = [
                item
                for item in items
                if item.name.casefold() == key.casefold()
                and room_name in (None, scheduler.resolve_room(item.room))
            ]
        if not matches:
            raise HTTPException(404, f"No {kind} has the id or name {key!r:.100}")
        if len(matches) > 1:
            ids = ", ".join(item.id for item in matches)
            raise HTTPException(409, f"Several {kind}s are named {key!r}. Use one of their ids: {ids}")
        return matches[0]

    def find_timer(request: Request, key: str, room: str | None) -> Timer:
        return find_item(request, scheduler.timers, "timer", key, room)

    def find_alarm(request: Request, key: str, room: str | None, *, must_ring: bool = False) -> Alarm:
        alarm = find_item(request, scheduler.alarms, "alarm", key, room)
        if must_ring and alarm.id not in scheduler.ringing_since and not alarm.snooze:
            raise HTTPException(409, "That alarm is neither ringing nor snoozed")
        return alarm

    async def commit_timer(timer: Timer) -> schemas.Timer:
        response = schemas.Timer.model_validate(scheduler.describe_timer(timer))
        await commit_changes(scheduler)
        return response

    async def commit_alarm(alarm: Alarm) -> schemas.Alarm:
        response = schemas.Alarm.model_validate(scheduler.describe_alarm(alarm))
        await commit_changes(scheduler)
        return response

    @router.get("/timers", operation_id="timers")
    async def list_timers(request: Request, room: RoomsQuery = None) -> list[schemas.Timer]:
        """The timers, and the next ring of each alarm, soonest first."""
        return describe_schedule(scheduler, resolve_room_filter(request, room))

    @router.post("/timers", operation_id="start_timer", status_code=201)
    async def start_timer(request: Request, body: schemas.NewTimer, room: RoomQuery = None) -> schemas.Timer:
        add_audit_fields(request, seconds=body.seconds)
        return await commit_timer(scheduler.start_timer(resolve_room(request, room), body.seconds, body.name))

    @router.patch("/timers/{id}", operation_id="change_timer")
    async def change_timer(
        request: Request, id: ItemPath, body: schemas.TimerChange, room: RoomsQuery = None
    ) -> schemas.Timer:
        """Add or remove time, pause, or resume."""
        add_audit_fields(request, add_seconds=body.add_seconds, paused=body.paused)
        timer = find_timer(request, id, room)
        if body.add_seconds:
            if (seconds_left := scheduler.describe_timer(timer).seconds_left) + body.add_seconds <= 0:
                raise ValueError(f"the timer has only {seconds_left:.0f} seconds left")
            scheduler.extend_timer(timer, body.add_seconds)
        if body.paused is not None:
            scheduler.set_timer_paused(timer, body.paused)
        return await commit_timer(timer)

    @router.delete("/timers/{id}", operation_id="cancel_timer", status_code=204)
    async def cancel_timer(request: Request, id: ItemPath, room: RoomsQuery = None) -> None:
        """An alarm's id is also accepted, but not its name."""
        scheduler.cancel_item(scheduler.find_item(id) or find_timer(request, id, room))
        await commit_changes(scheduler)

    @router.get("/alarms", operation_id="alarms")
    async def list_alarms(request: Request, room: RoomsQuery = None) -> list[schemas.Alarm]:
        """Soonest first."""
        return list(
            map(schemas.Alarm.model_validate, scheduler.list_alarms(resolve_room_filter(request, room)))
        )

    @router.post("/alarms", operation_id="set_alarm", status_code=201)
    async def set_alarm(request: Request, body: schemas.NewAlarm, room: RoomQuery = None) -> schemas.Alarm:
        """With neither `date` nor `repeat`, it rings once, at the next occurrence of `time`."""
        add_audit_fields(request, alarm_time=body.time, date=body.date, repeat=body.repeat or None)
        alarm = scheduler.set_alarm(
            resolve_room(request, room),
            _parse_time_of_day(body.time),
            on_date=None if body.date is None else _parse_date(body.date),
            weekdays=parse_weekdays(body.repeat),
            name=body.name,
        )
        return await commit_alarm(alarm)

    @router.post("/alarms/{id}/snooze", operation_id="snooze_alarm")
    async def snooze_alarm(
        request: Request, id: ItemPath, seconds: SnoozeQuery = None, room: RoomsQuery = None
    ) -> schemas.Alarm:
        alarm = find_alarm(request, id, room, must_ring=True)
        scheduler.snooze_alarm(alarm, seconds or daemon.get_config().timers.snooze_minutes * 60)
        return await commit_alarm(alarm)

    @router.post("/alarms/{id}/stop", operation_id="stop_alarm", status_code=204)
    async def stop_alarm(request: Request, id: ItemPath, room: RoomsQuery = None) -> None:
        """End the ring or the snooze. Only a repeating alarm stays set."""
        scheduler.dismiss_item(find_alarm(request, id, room, must_ring=True))
        await commit_changes(scheduler)

    @router.post("/alarms/{id}/skip", operation_id="skip_alarm")
    async def skip_alarm(request: Request, id: ItemPath, room: RoomsQuery = None) -> schemas.Alarm:
        """Omit the next occurrence of a repeating alarm."""
        alarm = find_alarm(request, id, room)
        if not alarm.weekdays:
            raise HTTPException(409, "That alarm does not repeat, so cancel it instead")
        scheduler.skip_alarm(alarm)
        return await commit_alarm(alarm)

    @router.delete("/alarms/{id}", operation_id="cancel_alarm", status_code=204)
    async def cancel_alarm(request: Request, id: ItemPath, room: RoomsQuery = None) -> None:
        scheduler.cancel_item(find_alarm(request, id, room))
        await commit_changes(scheduler)

    return router
