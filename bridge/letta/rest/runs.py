"""The runs of one conversation: their owners, whether they have ended, and their cancellation."""

import time
from collections import deque

from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID, Json, get_tool_calls
from roomside.bridge.letta.recovery_state import ConversationRecord
from roomside.bridge.letta.rest.api import RestApi
from roomside.bridge.letta.rest.correlation import CorrelationId, get_correlation_id, get_process_slot
from roomside.bridge.letta.settings import LettaSettings

RECENT_RUN_COUNT = 20
PERSIST_DELAY_SECONDS = 0.5
"""A step is recorded as finished shortly before its messages are stored."""


class RunTracker:
    def __init__(self, settings: LettaSettings, api: RestApi, record: ConversationRecord) -> None:
        self._settings = settings
        self._api = api
        self._record = record
        self._ended_run_ids: deque[str] = deque(record.read().get("ended", ()), maxlen=4 * RECENT_RUN_COUNT)
        self._finished_since: dict[str, float] = {}

    def mark_ended(self, run_id: str) -> None:
        """Treat the run as ended, whatever its status says."""
        self._ended_run_ids.append(run_id)

    async def save_ended_runs(self) -> None:
        await self._record.update(ended=list(self._ended_run_ids)[-RECENT_RUN_COUNT:])

    def is_own_run(self, run: Json) -> bool:
        """Return whether `run` was sent by this process, or by a process of this device that has exited."""
        slot = get_process_slot(run, self._record)
        return slot is not None and self._record.recovery_state.is_responsible_for(slot)

    async def find_run(self, correlation_id: CorrelationId) -> Json | None:
        runs = await self._api.get("/v1/runs/", agent_id=self._record.agent_id, limit=RECENT_RUN_COUNT)
        return next((run for run in runs if get_correlation_id(run) == correlation_id), None)

    async def list_active_runs(self) -> list[Json]:
        statuses = ["created", "running", "cancelled"]
        runs = await self._api.get(
            "/v1/runs/", agent_id=self._record.agent_id, statuses=statuses, limit=RECENT_RUN_COUNT
        )
        return [run for run in runs if self._is_in_conversation(run) and not await self._has_ended(run)]

    async def get_stop_reason(self, run: Json) -> str | None:
        """Return the stop reason once `run` has provably ended.

        A cancelled run has the status `cancelled` while its tool still runs, and a run on a conversation's
        route without streaming stays `created` for ever. For those, the last step decides.
        """
        if run["status"] in ("completed", "failed"):
            return run["stop_reason"] or "error"
        if run["status"] == "running":
            return None
        steps = await self._api.get(f"/v1/runs/{run['id']}/steps", order="desc", limit=1)
        step = steps[0] if steps else {"status": "", "stop_reason": None}
        stop_reason: str | None = step["stop_reason"] or ("error" if step["status"] == "failed" else None)
        if run["status"] == "cancelled" and step["status"] != "pending":
            stop_reason = "cancelled"
        now = time.monotonic()
        if stop_reason is None:
            self._finished_since.pop(run["id"], None)
        elif now - self._finished_since.setdefault(run["id"], now) >= PERSIST_DELAY_SECONDS:
            del self._finished_since[run["id"]]
            return stop_reason
        return None

    async def cancel_run(self, run_id: str) -> bool:
        """Cancel the run, or return False while the server would also deny a pending approval.

        It denies the default conversation's approval whichever run is cancelled. An approval also stays
        pending while the approved tool is running.
        """
        for conversation_id in {DEFAULT_CONVERSATION_ID, self._record.id}:
            if await self.get_pending_approval(conversation_id):
                return False
        path = f"/v1/agents/{self._record.agent_id}/messages/cancel"
        await self._api.send("post", path, {"run_ids": [run_id]})
        return True

    async def get_pending_approval(self, conversation_id: str) -> Json | None:
        """Return the stored approval request that blocks a conversation. The streamed one can differ."""
        if conversation_id == DEFAULT_CONVERSATION_ID:
            agent = await self._api.get(
                f"/v1/agents/{self._record.agent_id}", include=["agent.pending_approval"]
            )
            messages = [agent.get("pending_approval") or {}]
        else:
            messages = await self._api.get(
                f"/v1/conversations/{conversation_id}/messages", order="desc", limit=1
            )
        requests = (
            message for message in messages if message.get("message_type") == "approval_request_message"
        )
        return next(filter(get_tool_calls, requests), None)

    async def list_messages(self, run_id: str) -> list[Json]:
        """The user message is stored together with the first step's messages, or not at all."""
        return list(await self._api.get(f"/v1/runs/{run_id}/messages", order="asc", limit=1000))

    def _is_in_conversation(self, run: Json) -> bool:
        if get_process_slot(run, self._record) is not None:
            return True
        if run.get("conversation_id"):
            return bool(run["conversation_id"] == self._record.id)
        # Without streaming, a named conversation's run has no `conversation_id`.
        is_named = (run.get("metadata") or {}).get("run_type") == "send_conversation_message"
        return self._record.id == DEFAULT_CONVERSATION_ID and not is_named

    async def _has_ended(self, run: Json) -> bool:
        """A server that was restarted, or cancelled a run between tokens, never records the run's end."""
        if run["id"] in self._ended_run_ids:
            return True
        settings = self._settings
        if run["status"] == "cancelled":
            timeout_seconds = (
                settings.busy_timeout_seconds if self.is_own_run(run) else settings.quiet_seconds
            )
            is_expired = self._api.get_age_seconds(run["completed_at"] or run["created_at"]) > timeout_seconds
        else:
            age_seconds = self._api.get_age_seconds(run["created_at"])
            is_expired = age_seconds > settings.run_timeout_seconds and not self.is_own_run(run)
        if is_expired or await self.get_stop_reason(run):
            self.mark_ended(run["id"])
            return True
        return False
