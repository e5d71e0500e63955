"""The `Backend` implementation: runs turns as tasks, and maintains the connection."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from roomside.bridge.agent import (
    AgentError,
    AgentInfo,
    ApprovalDecision,
    Failure,
    PendingToolCall,
    Phase,
    Request,
    ServerTurnHandler,
    ToolInfo,
)
from roomside.bridge.letta.agent_resolver import AgentResolver
from roomside.bridge.letta.conversation import POLL_INTERVAL_SECONDS, ConversationClient, Server, TurnRunner
from roomside.bridge.letta.errors import BackendClosedError, NotFoundError
from roomside.bridge.letta.health import FAILURE_FIXES, HealthTracker
from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID
from roomside.bridge.letta.recovery_state import ConversationKey, ConversationRecord, RecoveryState
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.step_history import StepHistory
from roomside.bridge.letta.turn import LettaTurn

__all__ = ["FAILURE_FIXES", "LettaBackend"]

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 30.0
CLEANUP_INTERVAL_SECONDS = 1.0
INITIAL_BACKOFF_SECONDS = 0.5
CLOSE_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True)
class LettaConversation:
    """A conversation as the caller named it. Several can resolve to one `ConversationClient`."""

    backend: LettaBackend
    agent: str
    name: str | None

    @property
    def is_busy(self) -> bool:
        return self.backend.is_conversation_busy(self)

    async def prepare_turn(self, trusted_tools: frozenset[str] = frozenset()) -> Sequence[ToolInfo]:
        return await self.backend.prepare_conversation(self, trusted_tools)

    def send(self, request: Request) -> LettaTurn:
        return self.backend.start_turn(self, request)

    def get_release_threshold(self) -> int | None:
        return self.backend.get_release_threshold(self.agent)


@dataclass
class LettaServerTurn:
    agent: str
    conversation: str | None
    attached_turn: LettaTurn | None = None

    def attach_request(self, request: Request) -> LettaTurn:
        if self.attached_turn:
            raise RuntimeError("attach() must be called at most once, during the handler call")
        self.attached_turn = LettaTurn(request)
        return self.attached_turn


@dataclass(frozen=True)
class _ActiveTurn:
    conversation: LettaConversation
    turn: LettaTurn
    is_server_turn: bool = False


class LettaBackend:
    def __init__(self, settings: LettaSettings, server: Server, recovery_state: RecoveryState) -> None:
        self._settings = settings
        self._url = settings.url or ""
        self._server = server
        self._recovery_state = recovery_state
        self._resolver = AgentResolver(server)
        self._health = HealthTracker(self._url)
        self._clients: dict[ConversationKey, ConversationClient] = {}
        self._lookup_lock = asyncio.Lock()
        self._active_turns: dict[asyncio.Task[None], _ActiveTurn] = {}
        self._histories: dict[str, StepHistory] = {}
        self._history_tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        """The latest refresh for each agent id and conversation id."""
        self._server_turn_handler: ServerTurnHandler | None = None
        self._agent_references: dict[ConversationKey, str] = {}
        """How each conversation's latest turn named its agent."""
        self._is_closed = False

    async def list_agents(self) -> Sequence[AgentInfo]:
        with self._health.track_call():
            return await self._resolver.list_agents()

    def get_conversation(self, agent: str, name: str | None = None) -> LettaConversation:
        return LettaConversation(self, agent, name)

    async def list_tools(self, agent: str, trusted_tools: frozenset[str] = frozenset()) -> Sequence[ToolInfo]:
        """Return the agent's classified tools, without creating or recording a conversation."""
        with self._health.track_call():
            client = self._get_client((await self._resolver.resolve_id(agent), None))
            return await client.list_tools(trusted_tools)

    async def require_approval(self, agent: str, tool: str) -> None:
        """Make Letta ask every client before `agent` runs `tool`. This is the only change to an agent."""
        with self._health.track_call():
            await self._server.require_approval(await self._resolver.resolve_id(agent), tool)

    def set_server_turn_handler(self, handler: ServerTurnHandler | None) -> None:
        self._server_turn_handler = handler
        self._subscribe_to_server_turns()

    def get_health_issue(self) -> tuple[str, str] | None:
        return self._health.get_issue()

    async def maintain_connection(self, list_room_agents: Callable[[], Iterable[str]] = tuple) -> None:
        backoff_seconds = INITIAL_BACKOFF_SECONDS
        while not self._is_closed:
            self._health.check_requested.clear()
            try:
                with self._health.track_call():
                    async with self._lookup_lock:
                        await self._recovery_state.acquire_slot()
                        self._load_used_conversations()
                    await self._verify_agents([self._settings.agent, *list_room_agents()])
                    await self._clean_up_conversations()
            except AgentError:
                await asyncio.sleep(backoff_seconds * random.uniform(0.7, 1))
                backoff_seconds = min(backoff_seconds * 2, CHECK_INTERVAL_SECONDS)
                continue
            backoff_seconds = INITIAL_BACKOFF_SECONDS
            interval_seconds = CLEANUP_INTERVAL_SECONDS if self._needs_cleanup() else CHECK_INTERVAL_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._health.check_requested.wait(), interval_seconds)

    async def close(self) -> None:
        if self._is_closed:
            return
        self.set_server_turn_handler(None)
        for task, active_turn in self._active_turns.items():
            if active_turn.is_server_turn:
                task.cancel()  # The server's own turn continues without this client.
            else:
                active_turn.turn.cancel()
        try:
            with suppress(TimeoutError, AgentError):
                async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                    await self._drain_turns()
        finally:
            self._is_closed = True
            tasks = [*self._active_turns, *self._history_tasks.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._server.close()
            self._recovery_state.close()

    def is_conversation_busy(self, conversation: LettaConversation) -> bool:
        def get_key(other: LettaConversation) -> ConversationKey:
            return self._resolver.get_cached_id(other.agent) or other.agent, other.name

        key = get_key(conversation)
        return any(get_key(active_turn.conversation) == key for active_turn in self._active_turns.values())

    def get_release_threshold(self, agent: str) -> int | None:
        history = self._histories.get(self._resolver.get_cached_id(agent) or "")
        return history.get_release_threshold() if history else None

    async def prepare_conversation(
        self, conversation: LettaConversation, trusted_tools: frozenset[str]
    ) -> Sequence[ToolInfo]:
        async def prepare_client(client: ConversationClient) -> Sequence[ToolInfo]:
            tools = await client.list_tools(trusted_tools)
            await client.refresh_memory()
            self._start_history_refresh(client.record.agent_id, DEFAULT_CONVERSATION_ID, is_repeated=False)
            self._start_history_refresh(client.record.agent_id, client.record.id, is_repeated=True)
            return tools

        return await self._call_client(conversation, prepare_client)

    def start_turn(self, conversation: LettaConversation, request: Request) -> LettaTurn:
        turn = LettaTurn(request)
        if conversation.is_busy:
            turn.report_phase(Phase.WAITING)

        async def run_on_client(client: ConversationClient) -> None:
            self._agent_references[client.record.agent_id, conversation.name] = conversation.agent
            self._connect_history(client, turn)
            await client.run_turn(turn)

        self._spawn_turn(
            _ActiveTurn(conversation, turn), lambda: self._call_client(conversation, run_on_client)
        )
        return turn

    def _start_server_turn(self, client: ConversationClient, follow_turn: TurnRunner) -> None:
        agent_id, name = client.record.agent_id, client.record.name
        agent = self._agent_references.get((agent_id, name)) or self._resolver.get_reference(agent_id)
        server_turn = LettaServerTurn(agent, name)
        try:
            if self._server_turn_handler:
                self._server_turn_handler(server_turn)
        except Exception:
            log.exception("The server turn handler failed")
        turn = server_turn.attached_turn or server_turn.attach_request(
            Request(0, "", approve=self._deny_after_delay)
        )
        turn.is_stored = True
        self._connect_history(client, turn)

        async def run_on_client() -> None:
            with self._health.track_call():
                await follow_turn(turn)

        self._spawn_turn(_ActiveTurn(self.get_conversation(agent, name), turn, True), run_on_client)

    async def _deny_after_delay(self, calls: Sequence[PendingToolCall]) -> ApprovalDecision:
        """Leave a text client time to answer, and deny before a waiting voice turn would time out."""
        await asyncio.sleep(self._settings.busy_timeout_seconds / 2)
        return ApprovalDecision(approved=False)

    def _spawn_turn(self, active_turn: _ActiveTurn, run: Callable[[], Awaitable[None]]) -> None:
        async def run_and_finish() -> None:
            error: AgentError | None = BackendClosedError()
            try:
                await run()
                error = None
            except AgentError as raised_error:
                error = raised_error
            finally:
                finish_turn(error)

        def finish_turn(error: AgentError | None) -> None:
            if self._active_turns.pop(task, None):
                active_turn.turn.emit_finished(error)
                if self._needs_cleanup():
                    self._health.check_requested.set()

        task = asyncio.create_task(run_and_finish())
        task.add_done_callback(lambda _: finish_turn(BackendClosedError()))  # If cancelled before it starts.
        self._active_turns[task] = active_turn

    async def _call_client[T](
        self, conversation: LettaConversation, operation: Callable[[ConversationClient], Awaitable[T]]
    ) -> T:
        """Run `operation`. If the agent or conversation was deleted, resolve it again and retry once."""
        with self._health.track_call():
            client = await self._resolve_client(conversation)
            try:
                await client.ensure_created()
                return await operation(client)
            except NotFoundError:
                self._resolver.forget_reference(conversation.agent)
                await client.forget_id()
            client = await self._resolve_client(conversation)
            await client.ensure_created()
            return await operation(client)

    async def _resolve_client(self, conversation: LettaConversation) -> ConversationClient:
        if self._is_closed:
            raise BackendClosedError
        async with self._lookup_lock:  # It also keeps turns in the order in which they were sent.
            key = (await self._resolver.resolve_id(conversation.agent), conversation.name)
            await self._recovery_state.acquire_slot()
            await self._recovery_state.set_conversation_used(self._url, key, is_used=True)
            self._load_used_conversations()
            return self._get_client(key)

    def _get_client(self, key: ConversationKey) -> ConversationClient:
        if key not in self._clients:
            self._clients[key] = self._server.create_client(ConversationRecord(self._recovery_state, *key))
        return self._clients[key]

    def _load_used_conversations(self) -> None:
        for key in self._recovery_state.list_conversations(self._url):
            self._get_client(key)
        self._subscribe_to_server_turns()

    def _subscribe_to_server_turns(self) -> None:
        """Only conversations that voice has used are followed, and only while there is a handler."""
        used_keys = self._recovery_state.list_conversations(self._url) if self._clients else []
        for key, client in self._clients.items():
            is_followed = self._server_turn_handler is not None and key in used_keys
            client.on_server_turn = partial(self._start_server_turn, client) if is_followed else None

    def _get_history(self, agent_id: str) -> StepHistory:
        if agent_id not in self._histories:
            self._histories[agent_id] = StepHistory(partial(self._server.list_messages, agent_id))
        return self._histories[agent_id]

    def _connect_history(self, client: ConversationClient, turn: LettaTurn) -> None:
        history = self._get_history(client.record.agent_id)
        turn.on_step = partial(history.record_step, client.record.id)
        turn.expects_unopened_reasoning = history.expects_unopened_reasoning

    def _start_history_refresh(self, agent_id: str, conversation_id: str, *, is_repeated: bool) -> None:
        """Refresh in the background. Without `is_repeated`, do so only until one refresh has succeeded."""
        key = (agent_id, conversation_id)

        async def refresh_history() -> None:
            try:
                with self._health.convert_parse_errors():
                    await self._get_history(agent_id).refresh_conversation(conversation_id)
            except AgentError as error:
                log.debug("The agent's history could not be read", extra={"cause": str(error)})
                del self._history_tasks[key]

        task = self._history_tasks.get(key)
        if conversation_id and not self._is_closed and (task is None or (is_repeated and task.done())):
            self._history_tasks[key] = asyncio.create_task(refresh_history())

    def _needs_cleanup(self) -> bool:
        return any(client.needs_cleanup for client in self._clients.values())

    async def _clean_up_conversations(self) -> None:
        for key, client in list(self._clients.items()):
            try:
                if client.needs_cleanup:
                    await client.clean_up_orphaned_runs()
            except NotFoundError:
                client.needs_cleanup = False
                await self._recovery_state.set_conversation_used(self._url, key, is_used=False)

    async def _verify_agents(self, references: Iterable[str | None]) -> None:
        """Check that each reference matches exactly one agent, and load that agent's history once."""
        unique_references = dict.fromkeys(filter(None, references))
        if not unique_references:
            await self._server.list_agents({"limit": 1})
        agent_error = None
        for reference in unique_references:
            try:
                await self._resolver.verify_reference(reference)
            except AgentError as error:
                if error.failure is not Failure.NO_AGENT:
                    raise
                agent_error = agent_error or error
                continue
            agent_id = await self._resolver.resolve_id(reference)
            records = [
                client.record for client in self._clients.values() if client.record.agent_id == agent_id
            ]
            for conversation_id in (DEFAULT_CONVERSATION_ID, *(record.id for record in records)):
                self._start_history_refresh(agent_id, conversation_id, is_repeated=False)
        self._health.set_agent_error(agent_error)

    async def _drain_turns(self) -> None:
        """Wait for the cancelled turns, then clean up each conversation that this process sent to."""
        if self._active_turns:
            await asyncio.wait(list(self._active_turns))
        clients = [client for client in self._clients.values() if client.has_sent_turn]
        while clients := [client for client in clients if client.needs_cleanup]:
            for client in clients:
                await client.clean_up_orphaned_runs()
            await asyncio.sleep(
                POLL_INTERVAL_SECONDS if any(client.needs_cleanup for client in clients) else 0
            )
