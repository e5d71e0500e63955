"""Routes that enrol, list and delete speakers."""

from fastapi import APIRouter, HTTPException, Request

from roomside.daemon.admin import schemas
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import (
    RoomQuery,
    cancel_on_disconnect,
    require_microphone,
    select_room,
)


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["speakers"])

    @router.get("/speakers", operation_id="speakers")
    async def list_speakers() -> schemas.Speakers:
        return schemas.Speakers.model_validate({"speakers": daemon.speakers.list_speakers()})

    @router.post("/speakers", operation_id="enroll_speaker", status_code=201)
    async def enroll_speaker(
        request: Request, body: schemas.NewSpeaker, room: RoomQuery = None
    ) -> schemas.Speaker:
        """Record about 20 seconds of speech in the room, and store its embedding under `name`."""
        session = select_room(daemon, request, body.room or room)
        require_microphone(session, "enrolment")
        if session.audio is None:
            raise HTTPException(409, f"{session.name} has no microphone")
        enrolment = daemon.speakers.enroll_speaker(body.name, session.audio.input.record_speech)
        return schemas.Speaker.model_validate(await cancel_on_disconnect(request, enrolment))

    @router.delete("/speakers/{name}", operation_id="delete_speaker", status_code=204)
    async def delete_speaker(name: str) -> None:
        await daemon.speakers.delete_speaker(name)

    return router
