"""The route that places a telephone call."""

from fastapi import APIRouter, HTTPException, Request
from pydantic import Field

from roomside.daemon.admin import schemas
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import add_audit_fields, cancel_on_disconnect
from roomside.daemon.phone.errors import NumberNotAllowedError, PhoneError


class NewCall(schemas.RequestBody):
    number: str = Field(max_length=100, description="One of `sip.allow`.")
    text: schemas.Text
    agent: schemas.AgentName | None = None


class Call(schemas.ResponseBody):
    number: str
    room: str = Field(description="The room that opens once the PIN has been entered.")


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["phone"])

    @router.post("/calls", operation_id="place_call", status_code=201)
    async def place_call(request: Request, body: NewCall) -> Call:
        """Call a number, speak `text`, then converse. The response is sent when the call is answered."""
        add_audit_fields(request, number=body.number, agent=body.agent)
        if not (phone := daemon.get_phone()):
            raise HTTPException(409, "The phone is not running: set sip.server, or run `roomside doctor`")
        agent = body.agent and await daemon.resolve_agent_name(body.agent)
        try:
            call = await cancel_on_disconnect(request, phone.place_call(body.number, body.text, agent))
        except PhoneError as error:
            raise HTTPException(
                403 if isinstance(error, NumberNotAllowedError) else 409, str(error)
            ) from None
        return Call(number=call.number, room=call.room_name)

    return router
