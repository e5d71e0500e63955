"""Routes that open and close browser calls."""

from fastapi import APIRouter, HTTPException, Request

from roomside.daemon.admin import schemas
from roomside.daemon.admin.access import AuthenticatedUser
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import add_audit_fields


def create_router(context: AdminContext) -> APIRouter:
    router = APIRouter(tags=["rooms", "voice"])

    @router.post("/voice", operation_id="open_voice", status_code=201)
    async def open_call(request: Request, body: schemas.Offer) -> schemas.Answer:
        """Start a WebRTC call. It has its own room, which the other routes accept by name."""
        user: AuthenticatedUser = request.state.user
        bind_addresses = list(context.listener.node.addresses if context.listener.node else ())
        if user.request.client_address is None:
            bind_addresses.append("127.0.0.1")
        if not bind_addresses:
            raise HTTPException(503, "The device is not listening on its tailnet address yet")
        room_name, sdp = await context.voice_sessions.open_session(user, body.sdp, body.agent, bind_addresses)
        add_audit_fields(request, room=room_name, agent=body.agent)
        return schemas.Answer(room=room_name, sdp=sdp)

    @router.delete("/voice/{room}", operation_id="end_voice", status_code=204)
    async def close_call(room: str) -> None:
        """End the call. A turn in progress is cancelled, and a pending confirmation is denied."""
        if not await context.voice_sessions.close_session(room):
            raise HTTPException(404, "No browser call has this room")

    return router
