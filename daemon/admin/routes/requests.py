"""Routes that make a room speak or send text to an agent, and that list unfinished and deferred turns."""

import asyncio
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from roomside.daemon.admin import schemas
from roomside.daemon.admin.addresses import ALL_ROOMS
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import (
    RoomQuery,
    RoomsQuery,
    add_audit_fields,
    cancel_on_disconnect,
    describe_room,
    describe_rooms,
    require_microphone,
    select_room,
    select_rooms,
)

_unawaited_requests: set[asyncio.Task[Any]] = set()
"""The tasks of `/ask` requests with `wait` false. They outlive the admin server, which a reload restarts."""


def _create_response(body: schemas.ResponseBody, status_code: int) -> Response:
    return Response(body.model_dump_json(), status_code, media_type="application/json")


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["rooms"])

    @router.post(
        "/say",
        operation_id="say",
        status_code=202,
        response_model=schemas.Rooms,
        responses={200: {"model": schemas.SpokenAnswer, "description": "With `listen`: what was answered"}},
    )
    async def announce_text(request: Request, body: schemas.Say, room: RoomsQuery = None) -> Response:
        """Announce text without the agent. A muted room speaks it, and its microphone stays off."""
        if body.listen:
            add_audit_fields(request, listen=True)
            if room == ALL_ROOMS:
                raise HTTPException(422, "listen needs one room, not all of them")
            require_microphone(session := select_room(daemon, request, room), "listen")
            answer = await cancel_on_disconnect(
                request, session.announce_and_listen(body.text, is_urgent=body.urgent)
            )
            return _create_response(
                schemas.SpokenAnswer(rooms=[describe_room(daemon, session)], answer=answer), 200
            )
        accepting_rooms, errors = [], []
        for session in select_rooms(daemon, request, room):
            try:
                session.announce_text(body.text, is_urgent=body.urgent)
                accepting_rooms.append(session)
            except ValueError as error:
                errors.append(error)
        if not accepting_rooms:
            raise errors[0]
        return _create_response(describe_rooms(daemon, accepting_rooms), 202)

    @router.post(
        "/ask",
        operation_id="ask",
        response_model=schemas.TurnRecord,
        responses={202: {"model": schemas.Rooms, "description": "With `wait` false: the request is queued"}},
    )
    async def ask_agent(request: Request, body: schemas.Ask, room: RoomQuery = None) -> Response:
        """Send text to an agent and wait for the turn to end. Read the result from `outcome`.

        A request that is still queued when the client disconnects is withdrawn.
        """
        add_audit_fields(request, agent=body.agent, listen=body.listen or None)
        agent = body.agent and await daemon.resolve_agent_name(body.agent)
        session = select_room(daemon, request, room)
        if body.listen:
            if not body.speak:
                raise HTTPException(422, "listen needs speak to be true")
            require_microphone(session, "listen")
        turn = session.ask_agent(body.text, speak=body.speak, listen=body.listen, agent=agent)
        if body.wait:
            record = await cancel_on_disconnect(request, turn)
            return _create_response(schemas.TurnRecord.model_validate(record.to_json()), 200)
        # An eager task queues the request, or raises ValueError, before its constructor returns.
        task = asyncio.Task(turn, loop=asyncio.get_running_loop(), eager_start=True)
        if task.done():
            task.result()
        _unawaited_requests.add(task)
        task.add_done_callback(_unawaited_requests.discard)
        return _create_response(describe_rooms(daemon, [session]), 202)

    @router.get("/answers", operation_id="waiting_answers")
    async def list_waiting_answers() -> list[schemas.WaitingAnswer]:
        """The answers of background runs that have not been spoken yet, oldest first."""
        return list(map(schemas.WaitingAnswer.model_validate, daemon.rooms.waiting_answers.list_answers()))

    @router.delete("/answers/{id}", operation_id="dismiss_answer", status_code=204)
    async def dismiss_waiting_answer(id: str) -> None:
        """Stop offering a waiting answer. Its turn stays in the transcripts."""
        if not daemon.rooms.waiting_answers.remove_answers(id):
            raise HTTPException(404, "No waiting answer has this id")

    return router
