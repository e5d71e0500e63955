"""The App Server's runtime for one conversation: its reported state, and the commands that control it."""

import asyncio
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from roomside.bridge.agent import AgentError, ClientTool
from roomside.bridge.letta.app_server.connection import Connection, FrameListener
from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID, Json
from roomside.bridge.letta.tool_policy import describe_client_tool

type FrameQueue = asyncio.Queue[Json | AgentError]

ACTIVE_RUN_ERROR = re.compile(r"already has an active run \((.+?)\)")
TOOL_SCOPE_ID = "roomside"

_MAX_SEARCHED_AGENT_COUNT = 200
_INVALID_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
_PLACEHOLDER_ID_PREFIX = "roomside-decoy-"
_ABORT_RETRY_SECONDS = 0.02


async def receive_frame(frames: FrameQueue) -> Json:
    if isinstance(frame := await frames.get(), AgentError):
        raise frame
    return frame


class Runtime:
    def __init__(self, connection: Connection, agent_id: str, conversation_id: str) -> None:
        self.connection = connection
        self.scope = {"agent_id": agent_id, "conversation_id": conversation_id}
        self.device_status: Json = {}
        self.loop_status: Json = {}
        self.queued_items: list[Json] = []
        self.loaded_tools: list[str] = []
        """The host's tools in the latest turn. Newer servers report them only during a turn."""
        self.frame_queues: list[FrameQueue] = []
        """One for each turn that this process is following here."""
        self.observer: FrameListener | None = None
        """Receives every frame, after the state and the queues were updated."""
        connection.listeners[agent_id, conversation_id] = self._process_frame

    @property
    def is_busy(self) -> bool:
        return bool(self.device_status["is_processing"] or self.loop_status["status"] != "WAITING_ON_INPUT")

    @property
    def active_message_ids(self) -> list[str]:
        """The ids of the client messages that the active run is answering."""
        ids_by_run = self.loop_status.get("client_message_ids_by_run_id") or {}
        run_ids = self.loop_status.get("active_run_ids", ())
        return [message_id for run_id in run_ids for message_id in ids_by_run.get(run_id, ())]

    @property
    def can_abort(self) -> bool:
        """If it is aborted while starting a run, the server starts that run anyway and never ends it."""
        is_starting = self.loop_status["status"] in ("SENDING_API_REQUEST", "WAITING_FOR_API_RESPONSE")
        return bool(self.loop_status["active_run_ids"]) and not is_starting

    def has_started_run(self, run_id: str) -> bool:
        return run_id in (self.loop_status.get("client_message_ids_by_run_id") or {})

    async def refresh_state(self) -> None:
        """Subscribe to the conversation's frames and fetch its state, without changing it."""
        await self.connection.send_request(
            "sync", runtime=self.scope, recover_approvals=False, force_device_status=True
        )

    async def configure_runtime(self, mode: str | None = None, tools: Iterable[ClientTool] = ()) -> None:
        """Replace this connection's external tools, and set the permission mode unless `mode` is None."""
        definitions = list(map(describe_client_tool, tools))
        await self.connection.send_request(
            "runtime_start",
            **self.scope,
            **({"mode": mode} if mode else {}),
            recover_approvals=False,
            wait_for_replay=True,
            preserve_skill_sources=True,
            external_tools=[{"scope_id": TOOL_SCOPE_ID, "tools": definitions}] if definitions else [],
            client_info={"name": "roomside"},
        )

    async def abort_turn(self) -> bool:
        return bool((await self.connection.send_request("abort_message", runtime=self.scope))["aborted"])

    async def remove_queued_messages(self, id_prefix: str) -> bool:
        """Return False if no message whose id starts with `id_prefix` was still queued."""
        is_removed = False
        for item in self.queued_items:
            if (item.get("client_message_id") or "").startswith(id_prefix):
                response = await self.connection.send_request(
                    "remove_queue_item", runtime=self.scope, item_id=item["id"]
                )
                is_removed = is_removed or response["success"]
        return is_removed

    async def abort_orphaned_run(self) -> None:
        """End a run whose client disconnected, which the server would keep active until it restarts.

        Only an abort ends it, and an abort has an effect only during a turn. A real message fails too
        quickly for that. A placeholder with an invalid image takes longer, and fails before anything is
        stored. If the old turn was still ending, the placeholder is queued instead. It must then be
        removed, because the server would merge it with the next message and fail both.
        """
        message_id = f"{_PLACEHOLDER_ID_PREFIX}{uuid.uuid4()}"
        message = {"role": "user", "content": [_INVALID_IMAGE], "client_message_id": message_id}
        payload = {"kind": "create_message", "messages": [message], "image_failure_mode": "strict"}
        await self.configure_runtime()
        with self.subscribe_to_frames() as frames:
            await self.connection.send_frame("input", runtime=self.scope, payload=payload)
            finished = asyncio.create_task(self._wait_until_finished(frames))
            try:
                while not finished.done() and not await self.abort_turn():
                    await asyncio.wait([finished], timeout=_ABORT_RETRY_SECONDS)
                await self.refresh_state()
                if not await self.remove_queued_messages(_PLACEHOLDER_ID_PREFIX):
                    await finished
            finally:
                finished.cancel()
                await asyncio.gather(finished, return_exceptions=True)

    @contextmanager
    def subscribe_to_frames(self) -> Iterator[FrameQueue]:
        frames: FrameQueue = asyncio.Queue()
        self.frame_queues.append(frames)
        try:
            yield frames
        finally:
            self.frame_queues.remove(frames)

    @staticmethod
    async def _wait_until_finished(frames: FrameQueue) -> None:
        while (await receive_frame(frames))["type"] != "turn_finished":
            pass

    def _process_frame(self, frame: Json | AgentError) -> None:
        match frame:
            case {"type": "update_device_status", "device_status": dict(device_status)}:
                self.device_status = device_status
                self.loaded_tools = device_status.get("current_loaded_tools") or self.loaded_tools
            case {"type": "update_loop_status", "loop_status": dict(loop_status)}:
                self.loop_status = loop_status
            case {"type": "update_queue", "queue": list(queued_items)}:
                self.queued_items = queued_items
        for frames in self.frame_queues:
            frames.put_nowait(frame)
        if self.observer:
            self.observer(frame)


class RuntimeRegistry:
    """The runtime of each conversation that this connection has used or inspected."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._runtimes: dict[tuple[str, str], Runtime] = {}

    def get_runtime(self, agent_id: str, conversation_id: str) -> Runtime:
        if (agent_id, conversation_id) not in self._runtimes:
            self._runtimes[agent_id, conversation_id] = Runtime(self.connection, agent_id, conversation_id)
        return self._runtimes[agent_id, conversation_id]

    def has_active_turn(self, agent_id: str) -> bool:
        """Return whether this process is following a turn in any conversation of the agent."""
        return any(runtime.frame_queues for key, runtime in self._runtimes.items() if key[0] == agent_id)

    async def find_run_owner(self, run_id: str, blocked_runtime: Runtime) -> Runtime:
        """Return the runtime of a blocking run. Before 0.34.24, all default conversations share one lock."""
        await blocked_runtime.refresh_state()
        is_default = blocked_runtime.scope["conversation_id"] == DEFAULT_CONVERSATION_ID
        if is_default and not blocked_runtime.has_started_run(run_id):
            response = await self.connection.send_request(
                "agent_list", query={"limit": _MAX_SEARCHED_AGENT_COUNT}
            )
            for agent in response["agents"]:
                runtime = self.get_runtime(agent["id"], DEFAULT_CONVERSATION_ID)
                await runtime.refresh_state()
                if runtime.has_started_run(run_id):
                    return runtime
        return blocked_runtime
