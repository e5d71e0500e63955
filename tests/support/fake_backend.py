"""An in-process Backend whose turns are scripted coroutines. It follows the contract in bridge/agent.py."""

import asyncio

from roomside.bridge.agent import (
    AgentError,
    AssistantText,
    Phase,
    Status,
    ToolCall,
    ToolOutcome,
    ToolResult,
    TurnFinished,
)


class FakeTurn:
    def __init__(self, conversation, request):
        self.request = request
        self.agent = conversation.agent
        self.is_stored = False
        self._outcomes = []
        self._events = asyncio.Queue()
        self._task = asyncio.create_task(self._run_script(conversation))
        self._task.add_done_callback(self._report_finished)

    async def __aiter__(self):
        while not isinstance(event := await self._events.get(), TurnFinished):
            yield event
        yield event

    def cancel(self):
        self._task.cancel()

    def emit(self, event_type, *fields):
        self._events.put_nowait(event_type(self.request.generation, *fields))

    async def stream_text(self, text, words_per_second=25):
        for word in text.split():
            self.emit(AssistantText, f"{word} ")
            await asyncio.sleep(1 / words_per_second)

    async def call_tool(self, name, seconds=0.0):
        self.is_stored = True
        self.emit(ToolCall, name)
        await asyncio.sleep(seconds)
        self.emit(ToolResult, name, True)
        self._outcomes.append(ToolOutcome(name, "succeeded"))

    async def _run_script(self, conversation):
        if conversation.lock.locked():
            self.emit(Status, Phase.WAITING)
        async with conversation.lock:
            conversation.backend.turns.append(self)
            self.emit(Status, Phase.SENT)
            await conversation.backend.script(self)
            self.is_stored = True

    def _report_finished(self, task):
        error = None if task.cancelled() else task.exception()
        assert error is None or isinstance(error, AgentError), error
        self.emit(TurnFinished, task.cancelled(), error and error.failure, "", self.is_stored, self._outcomes)


class FakeConversation:
    def __init__(self, backend, agent):
        self.backend, self.agent, self.lock = backend, agent, asyncio.Lock()

    async def prepare_turn(self, trusted_tools=frozenset()):
        self.backend.prepare_count += 1
        if isinstance(self.backend.tools, Exception):
            raise self.backend.tools
        return self.backend.tools

    def send(self, request):
        return FakeTurn(self, request)

    def get_release_threshold(self):
        return self.backend.release_threshold


async def answer_after_one_second(turn):
    await asyncio.sleep(1)
    await turn.stream_text("Three all.")


class FakeBackend:
    """`script` runs each turn. `tools` is the result of `prepare_turn`, or the exception that it raises."""

    def __init__(self, script=answer_after_one_second):
        self.script, self.tools, self.release_threshold = script, [], None
        self.turns, self.prepare_count, self._conversations = [], 0, {}

    @property
    def requests(self):
        return [turn.request for turn in self.turns]

    def get_conversation(self, agent, name=None):
        return self._conversations.setdefault((agent, name), FakeConversation(self, agent))
