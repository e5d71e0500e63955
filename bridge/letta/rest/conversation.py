"""A conversation on the REST API."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from typing import override

from roomside.bridge.agent import (
    AgentError,
    ApprovalDecision,
    Failure,
    PendingToolCall,
    Phase,
    Request,
    ToolInfo,
)
from roomside.bridge.letta.conversation import ConversationClient
from roomside.bridge.letta.errors import ApprovalPendingError, NotFoundError
from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID, Json, get_tool_calls, parse_arguments
from roomside.bridge.letta.recovery_state import ConversationRecord
from roomside.bridge.letta.rest.api import RestApi
from roomside.bridge.letta.rest.circuit_breaker import StreamingCircuitBreaker
from roomside.bridge.letta.rest.correlation import create_correlation_id
from roomside.bridge.letta.rest.errors import RequestRejectedError, StreamFaultError, UnreachableError
from roomside.bridge.letta.rest.run_request import RunRequest
from roomside.bridge.letta.rest.runs import RunTracker
from roomside.bridge.letta.rest.toolset import Toolset, fetch_toolset
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.tool_policy import INTERRUPTED_REASON, describe_client_tool, get_denial_reason
from roomside.bridge.letta.turn import LettaTurn, raise_for_stop_reason

log = logging.getLogger(__name__)

MAX_PREPARED_AGE_SECONDS = 45.0
"""How long a turn may rely on the tools and memory blocks that `prepare_turn` refreshed."""
MAX_APPROVAL_ROUNDS = 50


class RestConversationClient(ConversationClient):
    def __init__(
        self,
        settings: LettaSettings,
        record: ConversationRecord,
        api: RestApi,
        circuit_breaker: StreamingCircuitBreaker,
    ) -> None:
        super().__init__(settings, record)
        self._api = api
        self._circuit_breaker = circuit_breaker
        self._runs = RunTracker(settings, api, record)
        self._prepared_toolset: tuple[float, Toolset] | None = None
        """The time of the last `list_tools` and its result, until a turn or another run invalidates it."""
        self._memory_refreshed_at = -math.inf
        self._orphaned_since: dict[str, float] = {}

    @override
    async def list_tools(self, trusted_tools: frozenset[str]) -> Sequence[ToolInfo]:
        started_at = time.monotonic()
        toolset = await fetch_toolset(self._api, self.record.agent_id)
        self._prepared_toolset = (started_at, toolset)
        return toolset.classify_tools(trusted_tools.union(self.settings.trusted_tools))

    @override
    async def refresh_memory(self) -> None:
        if self.record.id != DEFAULT_CONVERSATION_ID:
            started_at = time.monotonic()
            await self._api.send("post", f"/v1/conversations/{self.record.id}/recompile", {})
            self._memory_refreshed_at = started_at

    @override
    async def _create_conversation(self, summary: str) -> str:
        body = {"summary": summary}
        return str(
            (await self._api.send("post", "/v1/conversations/", body, agent_id=self.record.agent_id))["id"]
        )

    @override
    async def _poll_idle_state(self) -> bool:
        if active_runs := await self._runs.list_active_runs():
            self.needs_cleanup, self._memory_refreshed_at, self._prepared_toolset = True, -math.inf, None
            self._orphaned_since = {
                run["id"]: self._orphaned_since.get(run["id"], time.monotonic())
                for run in active_runs
                if run["status"] != "cancelled" and self._runs.is_own_run(run)
            }
            for run_id, orphaned_since in self._orphaned_since.items():
                await self._cancel_orphaned_run(run_id, time.monotonic() - orphaned_since)
            return False
        if self.needs_cleanup:
            if approval_request := await self._runs.get_pending_approval(self.record.id):
                await self._deny_orphaned_approval(approval_request)
            self.needs_cleanup = False
        return True

    async def _cancel_orphaned_run(self, run_id: str, elapsed_seconds: float) -> None:
        """Without a connection, only an uncancelled run's end is observable, so it gets `quiet_seconds`."""
        if elapsed_seconds < self.settings.quiet_seconds:
            return
        if await self._runs.cancel_run(run_id):
            log.info("Cancelled an orphaned run", extra={"run": run_id})
        elif elapsed_seconds > self.settings.run_timeout_seconds:
            self._runs.mark_ended(run_id)

    async def _deny_orphaned_approval(self, approval_request: Json) -> None:
        run_id = approval_request.get("run_id")
        if not (run_id and self._runs.is_own_run(await self._api.get(f"/v1/runs/{run_id}"))):
            raise ApprovalPendingError([call["name"] for call in get_tool_calls(approval_request)])
        log.info("Denying an orphaned approval", extra={"run": run_id})
        await self._deny_remaining_calls(LettaTurn(Request(0, "")), approval_request, {})

    @override
    async def _execute_turn(self, turn: LettaTurn) -> None:
        prepared, self._prepared_toolset = self._prepared_toolset, None
        if prepared and time.monotonic() - prepared[0] <= MAX_PREPARED_AGE_SECONDS:
            toolset = prepared[1]
        else:
            toolset = await fetch_toolset(self._api, self.record.agent_id)
        if time.monotonic() - self._memory_refreshed_at > MAX_PREPARED_AGE_SECONDS:
            await self.refresh_memory()
        if turn.stop_requested.is_set():
            return
        try:
            await self._run_approval_rounds(turn, await self._send_user_message(turn, toolset))
        finally:
            self._memory_refreshed_at = -math.inf
            if turn.tool_calls:  # A tool can attach other tools.
                self._prepared_toolset = None

    async def _send_user_message(self, turn: LettaTurn, toolset: Toolset) -> RunRequest:
        message = {"role": "user", "content": turn.message_content}
        turn.report_phase(Phase.SENT)
        turn.is_stored = True
        request = self._create_request(turn, message, toolset)
        try:
            try:
                await self._send_request(turn, request)
            except RequestRejectedError:
                if not request.is_streaming or request.has_response or request.is_disconnected:
                    raise
                request = self._create_request(turn, message, toolset, allows_streaming=False)
                await self._send_request(turn, request)
                self._circuit_breaker.open_circuit()
        except (UnreachableError, RequestRejectedError, ApprovalPendingError, NotFoundError) as error:
            has_started = request.has_response and not isinstance(error, ApprovalPendingError)
            turn.is_stored = request.is_disconnected or has_started
            raise
        if request.is_cancel_sent:
            turn.is_stored = await self._load_stored_outcomes(turn, request)
        return request

    async def _run_approval_rounds(self, turn: LettaTurn, request: RunRequest) -> None:
        """Start another run after each step that needs an approval or a device tool."""
        for round_index in range(MAX_APPROVAL_ROUNDS + 1):
            if request.stop_reason != "requires_approval" and not request.is_cancel_sent:
                raise_for_stop_reason(request.stop_reason, request.error_detail)
                return
            approval_request = await self._runs.get_pending_approval(self.record.id)
            if approval_request is None or approval_request.get("run_id") != request.run_id:
                if turn.stop_requested.is_set():
                    return
                raise AgentError(Failure.BUSY, "another client answered the approval")
            turn.process_message(approval_request)
            # Each run loads the agent again, so it would run a newly attached tool without stopping.
            toolset = await fetch_toolset(self._api, self.record.agent_id)
            is_last_round = round_index == MAX_APPROVAL_ROUNDS
            responses = {} if is_last_round else await self._resolve_calls(turn, approval_request, toolset)
            if turn.stop_requested.is_set() or is_last_round:
                await self._deny_remaining_calls(turn, approval_request, responses)
                break
            message = {"type": "approval", "approvals": list(responses.values())}
            request = self._create_request(turn, message, toolset)
            await self._send_request(turn, request)
            if request.is_cancel_sent:
                await self._load_stored_outcomes(turn, request)
        if not turn.stop_requested.is_set():
            detail = f"the agent called tools {MAX_APPROVAL_ROUNDS} times with no answer"
            raise AgentError(Failure.MODEL_ERROR, detail)

    async def _load_stored_outcomes(self, turn: LettaTurn, request: RunRequest) -> bool:
        """Read the tool results that a cancelled run did not stream. Return whether it stored anything."""
        messages = await self._runs.list_messages(request.run_id) if request.run_id else []
        turn.process_stored_messages(messages)
        return bool(messages)

    async def _send_request(self, turn: LettaTurn, request: RunRequest) -> None:
        # With Redis, a cancel on the default conversation's other route leaks a lock.
        is_default = self.record.id == DEFAULT_CONVERSATION_ID
        resource = f"agents/{self.record.agent_id}" if is_default else f"conversations/{self.record.id}"
        try:
            await request.send(f"/v1/{resource}/messages")
        except AgentError as error:
            if request.is_streaming and (
                isinstance(error, StreamFaultError) or error.failure is Failure.EMPTY
            ):
                self._circuit_breaker.record_result(succeeded=False)
            raise
        if request.is_streaming and (request.is_disconnected or request.stop_reason == "end_turn"):
            self._circuit_breaker.record_result(succeeded=turn.has_raw_text and not request.is_disconnected)
        if request.is_cancel_sent or not (is_default or request.is_streaming):
            await self._runs.save_ended_runs()  # Their status will never show that they ended.

    def _get_trusted_tools(self, turn: LettaTurn) -> frozenset[str]:
        return turn.request.trusted_tools.union(self.settings.trusted_tools)

    def _create_body(self, message: Json, *, is_streaming: bool) -> Json:
        return {
            "messages": [message],
            "streaming": is_streaming,
            "include_return_message_types": create_correlation_id(self.record),
            **({"include_pings": True} if is_streaming else {}),
        }

    def _create_request(
        self, turn: LettaTurn, message: Json, toolset: Toolset, *, allows_streaming: bool = True
    ) -> RunRequest:
        is_streaming = allows_streaming and self._circuit_breaker.allows_streaming
        body = self._create_body(message, is_streaming=is_streaming)
        if is_streaming:
            body["stream_tokens"] = toolset.supports_token_streaming
        interceptors = toolset.build_interceptors(self._get_trusted_tools(turn), is_streaming=is_streaming)
        client_tools = [tool for tool in interceptors if tool["name"] not in turn.client_tools]
        client_tools += map(describe_client_tool, turn.client_tools.values())
        if client_tools:
            body["client_tools"] = client_tools
        return RunRequest(self.settings, self._api, self._runs, turn, body)

    async def _resolve_calls(
        self, turn: LettaTurn, approval_request: Json, toolset: Toolset
    ) -> dict[str, Json]:
        """Ask one question for the step's calls, run its device tools, and return responses by call id."""
        calls = {
            call["tool_call_id"]: PendingToolCall(call["name"], parse_arguments(call.get("arguments")))
            for call in get_tool_calls(approval_request)
        }
        preapproved_tools = toolset.list_preapproved_tools(self._get_trusted_tools(turn)).union(
            turn.client_tools
        )
        guarded_calls = [call for call in calls.values() if call.tool not in preapproved_tools]
        decision = await turn.request_approval(guarded_calls) if guarded_calls else ApprovalDecision(True)
        responses: dict[str, Json] = {}
        for call_id, call in calls.items():
            if turn.stop_requested.is_set():
                break
            response: Json
            if call.tool in turn.client_tools:
                succeeded, result = await turn.run_client_tool(call_id, call.tool, dict(call.arguments))
                response = {
                    "type": "tool",
                    "tool_return": result,
                    "status": "success" if succeeded else "error",
                }
            elif decision.approved or call.tool in preapproved_tools:
                response = {"type": "approval", "approve": True}
            else:
                response = {"type": "approval", "approve": False, "reason": get_denial_reason(decision)}
                turn.record_outcome(call_id, "denied")
            responses[call_id] = {**response, "tool_call_id": call_id}
        return responses

    async def _deny_remaining_calls(
        self, turn: LettaTurn, approval_request: Json, responses: dict[str, Json]
    ) -> None:
        """Deny each call that has not run. One step stores that, and the model is not called."""
        approvals = []
        for call in get_tool_calls(approval_request):
            call_id = call["tool_call_id"]
            denial = {
                "type": "approval",
                "tool_call_id": call_id,
                "approve": False,
                "reason": INTERRUPTED_REASON,
            }
            response = responses.get(call_id, denial)
            approvals.append(denial if response.get("approve") else response)
            turn.record_outcome(call_id, "denied")
        message = {"type": "approval", "approvals": approvals}
        body = self._create_body(message, is_streaming=self._circuit_breaker.allows_streaming) | {
            "max_steps": 1
        }
        uncancelled_turn = LettaTurn(Request(0, ""))
        uncancelled_turn.tool_calls = turn.tool_calls  # The step's unguarded calls run now.
        request = RunRequest(self.settings, self._api, self._runs, uncancelled_turn, body)
        try:
            async with asyncio.timeout(self.settings.busy_timeout_seconds):
                await self._send_request(uncancelled_turn, request)
        except TimeoutError:
            raise AgentError(Failure.TIMEOUT, "the server did not accept the denial of an approval") from None
