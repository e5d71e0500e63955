"""Routes for the device as a whole: status, events, agents, memory sync, config and logs."""

import time
from functools import partial
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from roomside.daemon.admin import event_stream, schemas
from roomside.daemon.admin.access import AuthenticatedUser, Role
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import FilterQuery, LimitQuery, add_audit_fields, describe_room
from roomside.daemon.logs import get_recent_records

VERSION = version("roomside")


class EventStreamResponse(StreamingResponse):
    media_type = "text/event-stream"


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["device"])

    def describe_health() -> schemas.Health:
        checks = daemon.health.run_checks()
        return schemas.Health.model_validate({"ok": all(check.ok for check in checks), "checks": checks})

    def describe_memory_sync() -> schemas.SyncStatus | None:
        memory_sync = daemon.get_memory_sync()
        return schemas.SyncStatus.model_validate(memory_sync.get_status()) if memory_sync else None

    def describe_device(user: AuthenticatedUser) -> schemas.Status:
        node, port = context.listener.node, context.listener.port
        answers = daemon.rooms.waiting_answers.list_answers()
        return schemas.Status(
            name=daemon.get_config().name,
            version=VERSION,
            time=time.time(),
            uptime_seconds=round(time.monotonic() - daemon.started_at, 1),
            console=f"http://{node.dns_name or node.addresses[0]}:{port}/" if node else None,
            you=schemas.You(who=user.name, role=user.role),
            health=describe_health(),
            rooms=[describe_room(daemon, room) for room in daemon.rooms.values()],
            memory=describe_memory_sync(),
            waiting_answers=list(map(schemas.WaitingAnswer.model_validate, answers)),
        )

    @router.get("/status", operation_id="status")
    async def get_status(request: Request) -> schemas.Status:
        """Rooms, health and memory sync. It queries no other server, so it is cheap to poll."""
        return describe_device(request.state.user)

    @router.get("/health", operation_id="health")
    async def get_health() -> schemas.Health:
        """Each check with its problem and fix. The status code is always 200: read `ok`."""
        return describe_health()

    @router.get("/events", operation_id="events", response_class=EventStreamResponse)
    async def stream_events(
        request: Request,
        room: Annotated[str | None, Query(max_length=200, description="Only this room's events.")] = None,
        types: Annotated[str, Query(max_length=500, description="Only these comma-separated types.")] = "",
        levels: Annotated[bool, Query(description="Add `level` events, ten a second.")] = False,
    ) -> EventStreamResponse:
        """Server-sent events, each a JSON object with a `type`. The first is a `snapshot` of the status."""
        if context.broadcaster.subscriber_count >= event_stream.MAX_SUBSCRIBERS:
            raise HTTPException(429, f"At most {event_stream.MAX_SUBSCRIBERS} event streams may be open")
        user: AuthenticatedUser = request.state.user
        chunks = context.broadcaster.stream_events(
            event_stream.EventFilter(room, frozenset(filter(None, types.split(","))), levels),
            create_snapshot=lambda: {"type": "snapshot", **describe_device(user).model_dump()},
            is_authorized=partial(context.authorizer.is_still_authorized, user, Role.VIEWER),
            disconnect=user.request.connection.abort,
        )

        async def close_stream() -> None:
            await chunks.aclose()

        return EventStreamResponse(chunks, background=BackgroundTask(close_stream))

    @router.get("/agents", operation_id="agents")
    async def list_agents() -> list[schemas.AgentInfo]:
        """The agents on the Letta server."""
        return list(map(schemas.AgentInfo.model_validate, await daemon.list_agents()))

    @router.get("/detections", operation_id="detections")
    async def list_detections(limit: LimitQuery = 50, room: FilterQuery = None) -> list[schemas.Detection]:
        """Wakes that no request followed, and ignored speech, newest first. They contain no words."""
        detections = [each for each in daemon.rooms.detections.list_detections() if room in (None, each.room)]
        return list(map(schemas.Detection.model_validate, detections[:limit]))

    @router.get("/memory", operation_id="memory")
    async def get_memory_status() -> schemas.SyncStatus | None:
        """The memory sync's workers, or null if it is off."""
        return describe_memory_sync()

    @router.post("/memory/sync", operation_id="sync_memory", status_code=202)
    async def sync_memory(request: Request, retry: bool = False) -> schemas.SyncStatus:
        """Start a sync pass. With `retry`, also requeue failed facts and close the circuit breakers."""
        add_audit_fields(request, retry=retry)
        memory_sync = daemon.get_memory_sync()
        if memory_sync is None:
            raise HTTPException(409, "Memory sync is off")
        if retry:
            memory_sync.retry_failed()
        memory_sync.request_sync()
        return schemas.SyncStatus.model_validate(memory_sync.get_status())

    @router.post("/reload", operation_id="reload")
    async def reload_config() -> schemas.Reloaded:
        """Reload the config file. An invalid config gets 422 and changes nothing."""
        return schemas.Reloaded(needs_restart=await daemon.reload_config())

    @router.get("/logs", operation_id="recent_logs")
    async def list_log_records(request: Request, limit: LimitQuery = 100) -> list[schemas.LogRecord]:
        """The latest log records, oldest first. For operators only."""
        if request.state.user.role is not Role.OPERATOR:
            raise HTTPException(403, "Only an operator may read the log")
        return [schemas.LogRecord(**record) for record in get_recent_records()[-limit:]]

    return router
