"""Routes that list and erase stored turns."""

from fastapi import APIRouter, HTTPException

from roomside.daemon.admin import schemas
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.routes.common import FilterQuery, LimitQuery


def create_router(context: AdminContext) -> APIRouter:
    daemon, router = context.daemon, APIRouter(tags=["device"])

    @router.get("/transcripts", operation_id="transcripts")
    async def list_turns(
        limit: LimitQuery = 50, before: FilterQuery = None, room: FilterQuery = None
    ) -> list[schemas.TurnRecord]:
        """Turns, newest first. For the next page, pass the last turn's id as `before`."""
        records = await daemon.store.list_turns(limit, before, room)
        return [schemas.TurnRecord.model_validate(record.to_json()) for record in records]

    @router.delete("/transcripts", operation_id="delete_transcripts")
    async def delete_all_turns() -> schemas.Deleted:
        """Erase every turn and waiting answer from this device. Letta keeps its own history."""
        deleted_count = await daemon.store.delete_turns()
        daemon.events.publish_event("deleted", id=None)
        return schemas.Deleted(deleted=deleted_count)

    @router.delete("/transcripts/{id}", operation_id="delete_transcript")
    async def delete_turn(id: str) -> schemas.Deleted:
        if not await daemon.store.delete_turns(id):
            raise HTTPException(404, "No stored turn has this id")
        daemon.events.publish_event("deleted", id=id)
        return schemas.Deleted(deleted=1)

    return router
