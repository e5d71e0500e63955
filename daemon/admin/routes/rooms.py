"""Routes that control a room: stop, mute, volume, agent and confirmations."""

from fastapi import APIRouter, HTTPException, Request

from roomside.daemon.admin import schemas
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import (
    RoomQuery,
    RoomsQuery,
    add_audit_fields,
    commit_changes,
    describe_rooms,
    select_room,
    select_rooms,
)


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["rooms"])

    @router.post("/stop", operation_id="stop")
    async def stop_rooms(request: Request, room: RoomsQuery = None) -> schemas.Rooms:
        """Stop speaking, cancel the run in progress, and silence a ringing timer or alarm."""
        sessions = select_rooms(daemon, request, room)
        for session in sessions:
            session.stop()
        return describe_rooms(daemon, sessions)

    @router.put("/mute", operation_id="mute")
    async def set_muted(request: Request, body: schemas.Mute, room: RoomsQuery = None) -> schemas.Rooms:
        """Turn the microphone off or on."""
        add_audit_fields(request, muted=body.muted, seconds=body.seconds)
        if body.seconds and not body.muted:
            raise ValueError("seconds needs muted to be true")
        sessions = select_rooms(daemon, request, room)
        for session in sessions:
            session.controls.set_muted(body.muted, body.seconds)
        await commit_changes(*(session.controls for session in sessions))
        return describe_rooms(daemon, sessions)

    @router.put("/volume", operation_id="volume")
    async def set_volume(request: Request, body: schemas.Volume, room: RoomsQuery = None) -> schemas.Rooms:
        add_audit_fields(request, volume=body.volume)
        sessions = select_rooms(daemon, request, room)
        for session in sessions:
            session.controls.set_volume(body.volume)
        await commit_changes(*(session.controls for session in sessions))
        return describe_rooms(daemon, sessions)

    @router.put("/agent", operation_id="choose_agent")
    async def select_agent(request: Request, body: schemas.Choice, room: RoomQuery = None) -> schemas.Rooms:
        add_audit_fields(request, agent=body.agent)
        agent = await daemon.resolve_agent_name(body.agent)
        session = select_room(daemon, request, room)
        session.select_agent(agent)
        await commit_changes(session.controls)
        return describe_rooms(daemon, [session])

    @router.post("/confirmations/{id}", operation_id="decide")
    async def resolve_confirmation(
        request: Request, id: int, body: schemas.Decision, room: RoomQuery = None
    ) -> schemas.Rooms:
        """Approve or deny the pending confirmation. Ids are never reused, and any other id gets 409."""
        add_audit_fields(request, approve=body.approve)
        session = select_room(daemon, request, room)
        confirmation = session.confirmation
        if confirmation is None or not session.resolve_confirmation(id, approved=body.approve):
            raise HTTPException(409, "That confirmation is no longer pending")
        add_audit_fields(request, tools=",".join(action.tool for action in confirmation.actions))
        return describe_rooms(daemon, [session])

    return router
