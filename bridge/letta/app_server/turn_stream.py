"""The frames of one App Server turn: streams its messages, and answers its approvals and tool calls."""

import asyncio
import time

from roomside.bridge.agent import AgentError, ApprovalDecision, Failure, PendingToolCall
from roomside.bridge.letta.app_server.runtime import TOOL_SCOPE_ID, FrameQueue, Runtime, receive_frame
from roomside.bridge.letta.app_server.tool_policy import BUILT_IN_TOOLS, is_memory_access
from roomside.bridge.letta.errors import summarize_server_text
from roomside.bridge.letta.messages import Json, parse_arguments, replace_surrogates
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.tool_policy import get_denial_reason
from roomside.bridge.letta.turn import LettaTurn

QUEUE_CHECK_SECONDS = 1.0
ABORT_POLL_SECONDS = 0.025


class TurnStream:
    def __init__(
        self, settings: LettaSettings, runtime: Runtime, turn: LettaTurn, message_id: str | None = None
    ) -> None:
        """`message_id` is None for a turn that the server has started by itself."""
        self._settings = settings
        self._runtime = runtime
        self._turn = turn
        self._message_id = message_id
        self._has_started = message_id is None
        """The frames now belong to this turn, and not to one that it was queued behind."""
        self._pending_call_ids: list[str] = []
        self._decisions: dict[str, tuple[PendingToolCall, ApprovalDecision]] = {}
        self._running_call_ids: set[str] = set()
        self.has_run = False
        self.error_detail = ""
        self.unconfirmed_tools: set[str] = set()
        """Tools that needed a yes, but that the server allowed without asking."""

    async def send_message(self) -> str:
        """Send the user message, follow its turn, and return the stop reason."""
        ids = {"client_message_id": self._message_id, "otid": self._message_id}
        payload = {
            "kind": "create_message",
            "messages": [{"role": "user", "content": self._turn.message_content, **ids}],
            "external_tool_scope_ids": [TOOL_SCOPE_ID],
            "exclude_interactive_tools": True,
        }
        with self._runtime.subscribe_to_frames() as frames:
            await self._runtime.connection.send_frame(
                "input", request_id=self._message_id, runtime=self._runtime.scope, payload=payload
            )
            return await self.follow_turn(frames)

    async def follow_turn(self, frames: FrameQueue) -> str:
        """Process `frames` until the turn finishes, and return the stop reason."""
        stop_task = asyncio.create_task(self._stop_on_request(frames))
        try:
            while True:
                frame = await receive_frame(frames)
                if frame["type"] == "external_tool_call_request":
                    await self._answer_tool_call(frame)
                elif not self._has_started:
                    if self._process_queue_frame(frame):
                        return "cancelled"
                elif frame["type"] == "turn_finished":
                    self.error_detail = self.error_detail or self._summarize_text(frame.get("error"))
                    return str(frame["stop_reason"])
                elif frame["type"] == "stream_delta" and not frame.get("subagent_id"):
                    self._process_delta(frame["delta"])
                elif frame["type"] == "control_request":
                    await self._answer_approval_request(frame)
        finally:
            stop_task.cancel()
            await asyncio.wait([stop_task])

    def _summarize_text(self, text: object) -> str:
        return summarize_server_text(text, self._settings)

    def _process_queue_frame(self, frame: Json) -> bool:
        """Update `_has_started`. Return True if the message was removed from the queue without running."""
        if frame["type"] == "input_accepted" and frame["request_id"] == self._message_id:
            if not frame["accepted"]:
                detail = self._summarize_text(frame.get("error"))
                raise AgentError(Failure.BUSY, f"the server refused the message: {detail}")
            self._has_started = frame.get("disposition") == "started"
        elif frame["type"] == "stream_delta" and frame["delta"].get("otid") == self._message_id:
            self._has_started = True
        for removal in frame.get("removed") or ():
            if removal["client_message_id"] == self._message_id:
                self._has_started = removal["disposition"] == "dequeued"
                return not self._has_started
        return False

    async def _stop_on_request(self, frames: FrameQueue) -> None:
        """Enforce the busy timeout while queued, and abort the turn once a stop is requested."""
        runtime, turn, message_id = self._runtime, self._turn, self._message_id or ""
        deadline = time.monotonic() + self._settings.busy_timeout_seconds
        try:
            while not (self._has_started or turn.stop_requested.is_set()):
                if time.monotonic() > deadline:
                    await runtime.remove_queued_messages(message_id)
                    raise AgentError(Failure.BUSY, "the message waited too long behind another client's turn")
                await turn.run_until_stopped(asyncio.sleep(QUEUE_CHECK_SECONDS))
            await turn.stop_requested.wait()
            while True:
                if not self._has_started:
                    await runtime.remove_queued_messages(message_id)
                elif runtime.can_abort and await runtime.abort_turn():
                    return
                await asyncio.sleep(ABORT_POLL_SECONDS)
        except AgentError as error:
            frames.put_nowait(error)

    def _process_delta(self, delta: Json) -> None:
        turn = self._turn
        self.has_run = self.has_run or "seq_id" in delta
        match delta.get("message_type"):
            case "approval_classification_end":
                self._pending_call_ids = delta["user_input_tool_call_ids"]
                auto_allowed_calls = self._get_guarded_calls(delta["auto_allowed_tool_call_ids"])
                self.unconfirmed_tools.update(call.tool for call in auto_allowed_calls.values())
                for call_id in delta["auto_denied_tool_call_ids"]:
                    turn.record_outcome(call_id, "denied")
            case "error_message":
                self.error_detail = self._summarize_text(delta.get("message"))
            case "client_tool_start":
                self._running_call_ids.add(delta["tool_call_id"])
            case "client_tool_end":
                if delta["status"] == "success":
                    turn.record_outcome(delta["tool_call_id"], "succeeded")
                elif not turn.stop_requested.is_set():  # An aborted tool may already have had its effect.
                    turn.record_outcome(delta["tool_call_id"], "failed")
            case "tool_return_message" if delta.get("tool_call_id") in self._running_call_ids:
                pass  # Partial output.
            case "stop_reason" if delta["stop_reason"] == "end_turn":
                turn.report_answered()
            case _:
                turn.process_message(delta)

    async def _answer_approval_request(self, frame: Json) -> None:
        """The server asks about one call at a time. The user is asked once for all calls of the step."""
        request = frame["request"]
        call_id = request["tool_call_id"]
        call = PendingToolCall(request["tool_name"], replace_surrogates(request["input"]))
        decision = ApprovalDecision(approved=True)
        if self._needs_approval(call):
            if call_id not in self._decisions or self._decisions[call_id][0] != call:
                undecided_ids = [
                    other_id for other_id in self._pending_call_ids if other_id not in self._decisions
                ]
                calls = {**self._get_guarded_calls(undecided_ids), call_id: call}
                decision = await self._turn.request_approval(list(calls.values()))
                self._decisions |= {
                    other_id: (other_call, decision) for other_id, other_call in calls.items()
                }
            decision = self._decisions[call_id][1]
        if self._turn.stop_requested.is_set():
            for pending_id in {call_id, *self._pending_call_ids} - self._running_call_ids:
                self._turn.record_outcome(pending_id, "denied")
            return  # The abort denies the call, without the further step that a denial would start.
        response = {"behavior": "allow"}
        if not decision.approved:
            response = {"behavior": "deny", "message": get_denial_reason(decision)}
            self._turn.record_outcome(call_id, "denied")
        payload = {"kind": "approval_response", "request_id": frame["request_id"], "decision": response}
        await self._runtime.connection.send_frame("input", runtime=self._runtime.scope, payload=payload)

    def _needs_approval(self, call: PendingToolCall) -> bool:
        request = self._turn.request
        preapproved = {
            *self._turn.client_tools,
            *BUILT_IN_TOOLS,
            *self._settings.trusted_tools,
            *request.trusted_tools,
        }
        return call.tool not in preapproved and not is_memory_access(call, self._runtime.device_status)

    def _get_guarded_calls(self, call_ids: list[str]) -> dict[str, PendingToolCall]:
        """Return those of the streamed calls in `call_ids` that need a yes."""
        calls = {
            call_id: PendingToolCall(call.name, parse_arguments("".join(call.argument_fragments)))
            for call_id in call_ids
            if (call := self._turn.tool_calls.get(call_id))
        }
        return {call_id: call for call_id, call in calls.items() if self._needs_approval(call)}

    async def _answer_tool_call(self, frame: Json) -> None:
        """Newer servers offer the device's tools to the turn ahead of this one too. Its calls are refused."""
        succeeded, text = False, "The device did not do that."
        is_active = self._has_started and not self._turn.stop_requested.is_set()
        if is_active and frame["tool_name"] in self._turn.client_tools:
            succeeded, text = await self._turn.run_client_tool(
                frame["tool_call_id"], frame["tool_name"], replace_surrogates(frame["input"])
            )
        result = {"content": [{"type": "text", "text": text}], "is_error": not succeeded}
        await self._runtime.connection.send_frame(
            "external_tool_call_response", request_id=frame["request_id"], result=result
        )
