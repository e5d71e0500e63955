"""The base class for one conversation on a server: turn ordering, timeouts and cleanup."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from roomside.bridge.agent import AgentError, Failure, Phase, ToolInfo
from roomside.bridge.letta.errors import ApprovalPendingError, NotFoundError
from roomside.bridge.letta.messages import Json
from roomside.bridge.letta.recovery_state import ConversationRecord
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.turn import LettaTurn

POLL_INTERVAL_SECONDS = 0.25

type TurnRunner = Callable[[LettaTurn], Awaitable[None]]


class ConversationClient(ABC):
    def __init__(self, settings: LettaSettings, record: ConversationRecord) -> None:
        self.settings = settings
        self.record = record
        self.needs_cleanup = True
        """An orphaned run or approval may exist: at start, and after a turn that ended abnormally."""
        self.has_sent_turn = False
        self.on_server_turn: Callable[[TurnRunner], None] | None = None
        """Called when the server starts a turn by itself. It must await the runner exactly once."""
        self._turn_lock = asyncio.Lock()
        self._creation_lock = asyncio.Lock()

    @abstractmethod
    async def list_tools(self, trusted_tools: frozenset[str]) -> Sequence[ToolInfo]:
        """Fetch and classify the agent's tools. `trusted_tools` adds to `letta.trusted_tools`."""

    @abstractmethod
    async def refresh_memory(self) -> None:
        """Update a named conversation's copy of the agent's memory blocks."""

    @abstractmethod
    async def _create_conversation(self, summary: str) -> str:
        """Create a named conversation and return its id."""

    @abstractmethod
    async def _poll_idle_state(self) -> bool:
        """Do one step of cleanup, and return False while any run is active.

        Raises `ApprovalPendingError`.
        """

    @abstractmethod
    async def _execute_turn(self, turn: LettaTurn) -> None:
        """Deliver `turn` at most once, and return when the server has finished with it."""

    def _has_server_turn(self) -> bool:
        """Return whether this process is following a turn that the server started."""
        return False

    async def ensure_created(self) -> None:
        record = self.record
        async with self._creation_lock:
            record.id = record.id or record.read().get("id", "")
            if not record.id:
                record.id = await self._create_conversation(f"Roomside: {record.name}")
                await record.update(id=record.id)

    async def forget_id(self) -> None:
        """Handle a deleted conversation. A named one is created again on its next use."""
        if self.record.name:
            self.record.id = ""
            await self.record.update(id="")

    async def clean_up_orphaned_runs(self) -> None:
        """Do one step towards clearing `needs_cleanup`, unless a turn is already doing so."""
        if not self.record.id:
            self.needs_cleanup = False
        elif not self._turn_lock.locked():
            async with self._turn_lock:
                try:
                    await self._poll_idle_state()
                except ApprovalPendingError:
                    self.needs_cleanup = False

    async def run_turn(self, turn: LettaTurn) -> None:
        """Run `turn` after this process's earlier turns, which have their own timeouts."""
        if self._turn_lock.locked():
            turn.report_phase(Phase.WAITING)
        if await turn.run_until_stopped(self._turn_lock.acquire()):
            try:
                await self._wait_until_idle(turn)
                if not turn.stop_requested.is_set():
                    await self._execute_with_timeout(turn)
            finally:
                self._turn_lock.release()

    def _get_busy_deadline(self) -> float:
        return time.monotonic() + self.settings.busy_timeout_seconds

    async def _wait_before_retry(
        self, turn: LettaTurn, deadline: float, delay_seconds: float = POLL_INTERVAL_SECONDS
    ) -> None:
        """Sleep before polling a busy conversation again. Raises `AgentError` after `deadline`."""
        if time.monotonic() > deadline:
            seconds = self.settings.busy_timeout_seconds
            raise AgentError(Failure.BUSY, f"another run held the conversation for over {seconds:g} s")
        turn.report_phase(Phase.WAITING)
        await turn.run_until_stopped(asyncio.sleep(delay_seconds))

    async def _wait_until_idle(self, turn: LettaTurn) -> None:
        deadline = self._get_busy_deadline()
        while not turn.stop_requested.is_set() and not await self._poll_idle_state():
            if self._has_server_turn():
                deadline = self._get_busy_deadline()
            await self._wait_before_retry(turn, deadline)

    async def _execute_with_timeout(self, turn: LettaTurn) -> None:
        self.has_sent_turn = True
        timeout_seconds = self.settings.run_timeout_seconds
        timer = asyncio.get_running_loop().call_later(timeout_seconds, turn.time_out)
        try:
            async with asyncio.timeout(timeout_seconds + self.settings.request_timeout_seconds):
                await self._execute_turn(turn)
        except BaseException as error:
            self.needs_cleanup = True
            if isinstance(error, NotFoundError) and turn.is_stored:  # The backend retries a NotFoundError.
                raise AgentError(Failure.NO_AGENT, str(error)) from None
            if not isinstance(error, TimeoutError):
                raise
        finally:
            timer.cancel()


class Server(Protocol):
    """The operations that differ between the two protocols. Each raises `AgentError`."""

    async def list_agents(self, query: Json) -> list[Json]: ...

    async def get_agent(self, agent_id: str) -> Json: ...

    async def list_messages(self, agent_id: str, conversation_id: str, query: Json) -> list[Json]: ...

    async def require_approval(self, agent_id: str, tool: str) -> None: ...

    def create_client(self, record: ConversationRecord) -> ConversationClient: ...

    async def close(self) -> None: ...
