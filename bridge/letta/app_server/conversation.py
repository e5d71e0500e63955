"""A conversation on the App Server."""

import asyncio
import logging
import uuid
from collections.abc import Sequence
from typing import override

from roomside.bridge.agent import AgentError, Failure, Phase, ToolInfo
from roomside.bridge.letta.app_server.allow_rules import fetch_auto_allowed_tools
from roomside.bridge.letta.app_server.runtime import ACTIVE_RUN_ERROR, FrameQueue, Runtime, RuntimeRegistry
from roomside.bridge.letta.app_server.server_turn_detector import SERVER_PROMPT, ServerTurnDetector
from roomside.bridge.letta.app_server.tool_policy import classify_host_tools
from roomside.bridge.letta.app_server.turn_stream import TurnStream
from roomside.bridge.letta.conversation import ConversationClient
from roomside.bridge.letta.errors import ApprovalPendingError
from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID, Json, get_text
from roomside.bridge.letta.recovery_state import ConversationRecord
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.tool_policy import classify_tools
from roomside.bridge.letta.turn import LettaTurn, raise_for_stop_reason

log = logging.getLogger(__name__)

VOICE_PERMISSION_MODE = "strict"
"""In every other mode, the server runs some or all tools without asking."""
MAX_SEARCHED_MESSAGE_COUNT = 100
RETRY_DELAY_SECONDS = 1.0
"""The delay before a message is sent again when the run that blocked it could not be ended."""


class AppConversationClient(ConversationClient):
    def __init__(
        self, settings: LettaSettings, record: ConversationRecord, runtimes: RuntimeRegistry
    ) -> None:
        super().__init__(settings, record)
        self._connection = runtimes.connection
        self._runtimes = runtimes
        self._detector = ServerTurnDetector()
        self._server_turn_frames: FrameQueue | None = None
        self._unconfirmed_tools: set[str] = set()
        """Tools that ran unasked in strict mode, because of a session rule, a flag or a hook."""

    @property
    def _runtime(self) -> Runtime:
        runtime = self._runtimes.get_runtime(self.record.agent_id, self.record.id)
        runtime.observer = self._observe_frame
        return runtime

    @override
    async def list_tools(self, trusted_tools: frozenset[str]) -> Sequence[ToolInfo]:
        agent = (await self._connection.send_request("agent_retrieve", agent_id=self.record.agent_id))[
            "agent"
        ]
        runtime = self._runtime
        await runtime.refresh_state()
        auto_allowed_tools = await fetch_auto_allowed_tools(runtime) | self._unconfirmed_tools
        trusted_tools = trusted_tools.union(self.settings.trusted_tools)
        return [
            *classify_tools(agent, trusted_tools, can_intercept=False),
            *classify_host_tools(runtime.loaded_tools, auto_allowed_tools, trusted_tools),
        ]

    @override
    async def refresh_memory(self) -> None:
        """The local backend refreshes memory itself. An App Server in front of a REST server does not."""
        if self.record.name and not self.record.agent_id.startswith("agent-local-"):
            await self._connection.send_request("conversation_recompile", conversation_id=self.record.id)

    @override
    async def _create_conversation(self, summary: str) -> str:
        body = {"agent_id": self.record.agent_id, "summary": summary}
        return str(
            (await self._connection.send_request("conversation_create", body=body))["conversation"]["id"]
        )

    @override
    def _has_server_turn(self) -> bool:
        return self._server_turn_frames is not None

    @override
    async def _poll_idle_state(self) -> bool:
        runtime = self._runtime
        await runtime.refresh_state()
        if self._has_server_turn():
            return False
        orphan = self.record.read().get("open")
        if orphan and not self.record.recovery_state.is_responsible_for(orphan["seat"]):
            orphan = None
        if runtime.is_busy:
            if orphan and orphan["message"] in runtime.active_message_ids:
                if runtime.can_abort:
                    log.info("Aborting an orphaned turn")
                    await runtime.abort_turn()
            elif requests := runtime.device_status["pending_control_requests"]:
                if not await self._is_missed_server_turn():
                    raise ApprovalPendingError([request["request"]["tool_name"] for request in requests])
                self._start_server_turn([{**request, "type": "control_request"} for request in requests])
            return False
        if orphan:
            if not await self._abort_orphaned_run(runtime):
                return False
            await self._restore_runtime(orphan.get("mode"))
        self.needs_cleanup = False
        return True

    async def _is_missed_server_turn(self) -> bool:
        """Return whether the active turn is the server's own, started while this process was disconnected."""
        if self._runtime.active_message_ids or not self.on_server_turn:
            return False
        # A client's message can lack an id too, so the text decides.
        messages = await self._list_recent_messages(MAX_SEARCHED_MESSAGE_COUNT)
        inputs = (
            get_text(message["content"]) for message in messages if message["message_type"] == "user_message"
        )
        return bool(SERVER_PROMPT.search(next(inputs, ""))) and self._runtime.is_busy

    async def _abort_orphaned_run(self, runtime: Runtime) -> bool:
        """Return False if it must wait: in a default conversation, the abort hits every run of the agent."""
        is_default = runtime.scope["conversation_id"] == DEFAULT_CONVERSATION_ID
        if runtime.is_busy or (is_default and self._runtimes.has_active_turn(runtime.scope["agent_id"])):
            return False
        try:
            async with asyncio.timeout(self.settings.request_timeout_seconds):
                await runtime.abort_orphaned_run()
        except TimeoutError:
            raise AgentError(Failure.TIMEOUT, "the server did not end an orphaned run") from None
        return True

    async def _restore_runtime(self, previous_mode: str | None) -> None:
        """Remove the device's tools, and restore the mode unless another client has changed it since."""
        is_unchanged = self._runtime.device_status["current_permission_mode"] == VOICE_PERMISSION_MODE
        await self._runtime.configure_runtime(previous_mode if is_unchanged else None)
        await self.record.update(open=None)

    @override
    async def _execute_turn(self, turn: LettaTurn) -> None:
        deadline, aborted_run_id = self._get_busy_deadline(), ""
        while not turn.stop_requested.is_set() and (run_id := await self._attempt_turn(turn)):
            owner = await self._runtimes.find_run_owner(run_id, self._runtime)
            was_busy = owner.is_busy
            while owner.is_busy and not turn.stop_requested.is_set():
                if owner.frame_queues:  # A turn of this process, which has its own timeout.
                    deadline = self._get_busy_deadline()
                await self._wait_before_retry(turn, deadline)
                await owner.refresh_state()
            if was_busy or turn.stop_requested.is_set():
                continue
            if run_id != aborted_run_id and await self._abort_orphaned_run(owner):
                aborted_run_id = run_id
            else:
                aborted_run_id = ""
                await self._wait_before_retry(turn, deadline, RETRY_DELAY_SECONDS)

    async def _attempt_turn(self, turn: LettaTurn) -> str | None:
        """Send the message. If the server rejects it unstored because of an active run, return that id."""
        runtime, message_id = self._runtime, f"roomside-{uuid.uuid4()}"
        previous_mode = runtime.device_status["current_permission_mode"]
        in_flight = {
            "seat": self.record.recovery_state.process_slot,
            "message": message_id,
            "mode": previous_mode,
        }
        stream = TurnStream(self.settings, runtime, turn, message_id)
        save_task = asyncio.create_task(self.record.update(open=in_flight))
        try:
            await runtime.configure_runtime(VOICE_PERMISSION_MODE, turn.client_tools.values())
            turn.report_phase(Phase.SENT)
            turn.is_stored = True
            stop_reason = await stream.send_message()
        finally:
            await save_task
            if new_tools := stream.unconfirmed_tools - self._unconfirmed_tools:
                log.warning("The App Server ran tools without asking", extra={"tools": sorted(new_tools)})
                self._unconfirmed_tools |= new_tools
        try:
            await self._restore_runtime(previous_mode)
        except AgentError:
            self.needs_cleanup = True  # The turn's result stands, and cleanup restores the runtime.
        if (blocking_run := ACTIVE_RUN_ERROR.search(stream.error_detail)) and not stream.has_run:
            turn.is_stored = False
            return blocking_run[1]
        if turn.stop_requested.is_set():
            turn.is_stored = stream.has_run or await self._is_message_stored(message_id)
        else:
            raise_for_stop_reason(stop_reason, stream.error_detail)
        return None

    async def _is_message_stored(self, message_id: str) -> bool:
        return any(message.get("otid") == message_id for message in await self._list_recent_messages(10))

    async def _list_recent_messages(self, limit: int) -> list[Json]:
        query = {"order": "desc", "limit": limit}
        return await self._connection.list_messages(self.record.agent_id, self.record.id, query)

    def _observe_frame(self, frame: Json | AgentError) -> None:
        if isinstance(frame, AgentError):
            self._detector = ServerTurnDetector()
            self.needs_cleanup = self.needs_cleanup or bool(self.on_server_turn)  # Cleanup subscribes again.
            self._unsubscribe_server_turn()
        elif self._detector.detect_start(frame):
            self._start_server_turn([])
        elif frame["type"] == "turn_finished":
            self._unsubscribe_server_turn()
        elif self._detector.dequeued_client_message and self._server_turn_frames is not None:
            # The rest of the turn answers that client.
            self._server_turn_frames.put_nowait({"type": "turn_finished", "stop_reason": "end_turn"})
            self._unsubscribe_server_turn()

    def _start_server_turn(self, initial_frames: Sequence[Json]) -> None:
        """Subscribe synchronously, so that no frame is lost before the turn's task starts."""
        if not self.on_server_turn or self._has_server_turn():
            return
        runtime = self._runtime
        frames: FrameQueue = asyncio.Queue()
        for frame in initial_frames:
            frames.put_nowait(frame)
        runtime.frame_queues.append(frames)
        self._server_turn_frames = frames

        async def follow_turn(turn: LettaTurn) -> None:
            stream = TurnStream(self.settings, runtime, turn)
            try:
                stop_reason = await stream.follow_turn(frames)
            finally:
                if self._server_turn_frames is frames:
                    self._unsubscribe_server_turn()
            raise_for_stop_reason(stop_reason, stream.error_detail)

        self.on_server_turn(follow_turn)

    def _unsubscribe_server_turn(self) -> None:
        if self._server_turn_frames is not None:
            self._runtime.frame_queues.remove(self._server_turn_frames)
            self._server_turn_frames = None
