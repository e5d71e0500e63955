"""Helpers that drive the bridge as the daemon does."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from roomside.bridge.agent import ApprovalDecision, AssistantText, Request, ToolCall, TurnFinished
from roomside.bridge.letta import create_backend
from roomside.bridge.letta.settings import LettaSettings

LONG_TIMEOUTS = {"request_timeout_seconds": 120, "busy_timeout_seconds": 120}
"""Settings for a loaded machine. A test of a timeout sets its own value."""
WAIT_TIMEOUT_SECONDS = 120


class FileKeyValueStore:
    """A `KeyValueStore` that several processes can share."""

    def __init__(self, path):
        self.path = Path(path)

    def _read(self):
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def get(self, key):
        return self._read().get(key)

    async def put(self, key, value):
        temporary_path = self.path.with_suffix(".new")
        temporary_path.write_text(json.dumps(self._read() | {key: value}))
        temporary_path.replace(self.path)


@asynccontextmanager
async def open_backend(settings, store=None):
    backend = create_backend(LettaSettings(**LONG_TIMEOUTS | settings), store)
    try:
        yield backend
    finally:
        await backend.close()


class EventRecorder:
    """Collects the events of `turn` in the background. Awaiting it waits for `TurnFinished`."""

    def __init__(self, turn):
        self.turn = turn
        self.events = []
        self._task = asyncio.create_task(self._record_events())

    async def _record_events(self):
        async for event in self.turn:
            self.events.append(event)
        return self

    def __await__(self):
        return self._task.__await__()

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    @property
    def finished(self):
        return next(iter(self.get_events(TurnFinished)), None)

    @property
    def failure(self):
        return self.finished.failure

    @property
    def outcomes(self):
        return [tool.outcome for tool in self.finished.tool_outcomes]

    @property
    def answer(self):
        """The text after the last tool call."""
        text = ""
        for event in self.events:
            if isinstance(event, ToolCall):
                text = ""
            elif isinstance(event, AssistantText):
                text += event.text
        return text


class ScriptedApprover:
    """A `Request.approve` that records each question. After `decisions` are used up, it never answers."""

    def __init__(self, *decisions):
        self.questions = []
        self._decisions = list(decisions)

    async def __call__(self, calls):
        self.questions.append(list(calls))
        if not self._decisions:
            await asyncio.Event().wait()
        decision = self._decisions.pop(0)
        return ApprovalDecision(decision) if isinstance(decision, bool) else decision


def send_text(conversation, text, generation=1, **options):
    return EventRecorder(conversation.send(Request(generation, text, **options)))


async def wait_until(condition):
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def run_crashing_client(settings, store, text, conversation_name=None, *, approves=False):
    """Send `text` from a child process, which gets SIGKILL when the block ends.

    Yields a coroutine function that waits for an event's class name, or for "question".
    """
    arguments = json.dumps([settings, str(store.path), text, conversation_name, approves])
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        __name__,
        arguments,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )

    async def wait_for_event(name):
        while (line := (await child.stdout.readline()).decode().strip()) != name:
            assert line, f"the client exited before {name}"

    try:
        yield wait_for_event
    finally:
        child.kill()
        await child.wait()


async def _run_client(settings, store_path, text, conversation_name, approves):
    async def approve_calls(calls):
        print("question", flush=True)
        if not approves:
            await asyncio.Event().wait()
        return ApprovalDecision(approved=True)

    async with open_backend(settings, FileKeyValueStore(store_path)) as backend:
        conversation = backend.get_conversation(settings["agent"], conversation_name)
        async for event in conversation.send(Request(1, text, approve=approve_calls)):
            print(type(event).__name__, flush=True)


if __name__ == "__main__":
    asyncio.run(_run_client(*json.loads(sys.argv[1])))
