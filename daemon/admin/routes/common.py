"""Query parameters, room selection, audit fields and disconnect handling shared by the routes."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import HTTPException, Query, Request

from roomside.bridge.database import DatabaseError
from roomside.daemon.admin import schemas
from roomside.daemon.admin.access import RequestRefusedError
from roomside.daemon.admin.addresses import ALL_ROOMS
from roomside.daemon.admin.dependencies import AdminDependencies
from roomside.daemon.admin.event_stream import round_level_db
from roomside.daemon.room.controls import RoomControls
from roomside.daemon.room.session import RoomSession
from roomside.daemon.timers.scheduler import Scheduler

CLIENT_CLOSED_REQUEST = 499
"""nginx's status code for a disconnected client. It appears only in the audit log."""

LimitQuery = Annotated[int, Query(ge=1, le=500)]
FilterQuery = Annotated[str | None, Query(max_length=200)]
RoomQuery = Annotated[str | None, Query(max_length=200, description="Default: the device's own room.")]
RoomsQuery = Annotated[
    str | None,
    Query(max_length=200, description="Default: the device's own room. `*` is every room but calls."),
]


def add_audit_fields(request: Request, **fields: Any) -> None:
    """Add `fields` to the request's audit record. Never pass the text of an announcement or question."""
    request.state.audit_fields.update(fields)


def select_room(daemon: AdminDependencies, request: Request, name: str | None) -> RoomSession:
    """Return the room `name`. The default is the only physical room, or else the device's own."""
    physical_rooms = _list_physical_rooms(daemon)
    if name is None and len(physical_rooms) == 1:
        name = physical_rooms[0].name
    name = name or daemon.get_config().name
    if name not in daemon.rooms:
        hint = f"The rooms are: {', '.join(daemon.rooms)}" if daemon.rooms else "No room is open"
        raise HTTPException(404, f"No room is named {name!r}. {hint}")
    add_audit_fields(request, room=name)
    return daemon.rooms[name]


def select_rooms(daemon: AdminDependencies, request: Request, name: str | None) -> list[RoomSession]:
    """Like `select_room`, but `name` may also be ALL_ROOMS."""
    if name == ALL_ROOMS and (rooms := _list_physical_rooms(daemon)):
        add_audit_fields(request, room=",".join(room.name for room in rooms))
        return rooms
    return [select_room(daemon, request, name)]


async def cancel_on_disconnect[T](request: Request, operation: Awaitable[T]) -> T:
    """Await `operation`, and cancel it if the client disconnects. The request body must have been read."""
    task, disconnect = asyncio.ensure_future(operation), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(CLIENT_CLOSED_REQUEST, "The client disconnected")
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()


def require_microphone(session: RoomSession, purpose: str) -> None:
    if session.is_muted:
        raise HTTPException(409, f"{purpose} needs the microphone, but {session.name} is muted")


def get_schedule_room(daemon: AdminDependencies, room: RoomSession) -> str:
    """Return the room in which `room`'s timers and alarms ring. For a call, it is the device's own."""
    return room.name if room.is_persistent else daemon.rooms.scheduler.resolve_room(daemon.get_config().name)


async def commit_changes(*owners: RoomControls | Scheduler) -> None:
    """Return once the changes of `owners` are on disk."""
    try:
        for owner in owners:
            await owner.commit_changes()
    except DatabaseError as error:
        message = f"The change is in effect, but a restart would lose it. Saving is retried: {error}"
        raise RequestRefusedError(message, 507) from error


def describe_schedule(scheduler: Scheduler, room: str | None) -> list[schemas.Timer]:
    """Return the timers and the next ring of each alarm in `room`, or in any room, soonest first."""
    items = list(map(schemas.Timer.model_validate, scheduler.list_timers(room)))
    for alarm in scheduler.list_alarms(room):
        seconds_left = max(0.0, alarm.due_at - scheduler.get_instant().unix)
        items.append(
            schemas.Timer.model_validate({**asdict(alarm), "kind": "alarm", "seconds_left": seconds_left})
        )
    return sorted(items, key=lambda item: item.due_at)


def describe_room(daemon: AdminDependencies, room: RoomSession) -> schemas.RoomStatus:
    scheduler, schedule_room = daemon.rooms.scheduler, get_schedule_room(daemon, room)
    return schemas.RoomStatus.model_validate(
        {
            "name": room.name,
            "kind": room.kind,
            "state": room.state.value,
            "muted": room.is_muted,
            "volume": room.controls.volume,
            "agent": room.agent,
            "level_db": round_level_db(room.level_db),
            "echo": room.audio.input.echo_stats if room.audio else None,
            "confirmation": room.confirmation,
            "timers": describe_schedule(scheduler, schedule_room),
            "alarms": scheduler.list_alarms(schedule_room),
            "runs": room.list_runs(),
        }
    )


def describe_rooms(daemon: AdminDependencies, rooms: Iterable[RoomSession]) -> schemas.Rooms:
    return schemas.Rooms(rooms=[describe_room(daemon, room) for room in rooms])


def _list_physical_rooms(daemon: AdminDependencies) -> list[RoomSession]:
    return [room for room in daemon.rooms.values() if room.is_persistent]
