"""Learns from an agent's recent steps how much text it writes before a tool call."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, NamedTuple

from roomside.bridge.letta.messages import TOOL_CALL_MESSAGE_TYPES, Json, get_text
from roomside.bridge.letta.text_filter import ModelTextFilter

MIN_STEP_COUNT = 20
MAX_STEP_COUNT = 200
SAFETY_FACTOR = 2
FIRST_PAGE_SIZE = 12
"""Enough for the usual refresh, which finds one new turn."""
PAGE_SIZE = 100
MAX_MESSAGE_COUNT = 1500
MESSAGE_TYPES = ["system_message", "user_message", "assistant_message", *TOOL_CALL_MESSAGE_TYPES]

type MessageLister = Callable[[str, Json], Awaitable[list[Json]]]
"""Takes a conversation id and a query, and returns stored messages, newest first."""


class Step(NamedTuple):
    pre_tool_char_count: int
    """The length of the text before the step's tool calls. 0 for a step that answers."""
    has_unopened_reasoning: bool = False


class _Message(NamedTuple):
    """What is kept of a stored message."""

    kind: Literal["text", "call", "input"]
    step_id: str
    char_count: int = 0
    has_unopened_reasoning: bool = False


def _summarize_message(message: Json) -> _Message:
    # The App Server has no step ids. There, a call's id starts with that of its assistant message.
    step_id = message.get("step_id") or message["id"].partition(":")[0]
    if message["message_type"] in TOOL_CALL_MESSAGE_TYPES:
        return _Message("call", step_id)
    if message["message_type"] != "assistant_message":
        return _Message("input", step_id)
    text_filter = ModelTextFilter()
    segments = [*text_filter.feed(get_text(message["content"])), *text_filter.flush()]
    text = "".join(segment.text for segment in segments if not segment.is_reasoning)
    return _Message("text", step_id, len(text) if text.strip() else 0, text_filter.found_unopened_reasoning)


def _extract_steps(messages: Iterable[_Message]) -> list[Step]:
    """Return the last MAX_STEP_COUNT steps. `messages` are chronological, but in any order within a step."""
    messages_by_step = defaultdict[str, list[_Message]](list)
    for message in messages:
        messages_by_step[message.step_id].append(message)
    steps = []
    char_count = 0  # Since the last input or call: `send_message` text can precede a later step's call.
    for step_messages in messages_by_step.values():
        kinds = {message.kind for message in step_messages}
        char_count = 0 if "input" in kinds else char_count
        char_count += sum(message.char_count for message in step_messages)
        has_unopened_reasoning = any(message.has_unopened_reasoning for message in step_messages)
        if "call" in kinds:
            steps.append(Step(char_count, has_unopened_reasoning))
            char_count = 0
        elif "text" in kinds:
            steps.append(Step(0, has_unopened_reasoning))
    return steps[-MAX_STEP_COUNT:]


class StepHistory:
    """One agent's recent steps: those stored in each conversation, and those streamed since."""

    def __init__(self, list_messages: MessageLister) -> None:
        self._list_messages = list_messages
        self._messages: dict[str, dict[tuple[str, str], _Message]] = {}
        self._stored_steps: dict[str, list[Step]] = {}
        self._streamed_steps = defaultdict[str, deque[Step]](lambda: deque(maxlen=MAX_STEP_COUNT))
        self._refresh_lock = asyncio.Lock()

    @property
    def expects_unopened_reasoning(self) -> bool:
        """Whether a recent step closed a reasoning block that only the chat template had opened."""
        recent_steps = (step for steps in self._list_steps() for step in steps[-MIN_STEP_COUNT:])
        return any(step.has_unopened_reasoning for step in recent_steps)

    def get_release_threshold(self) -> int | None:
        """Return SAFETY_FACTOR times the longest text before a tool call, or None with too few steps."""
        char_counts = [step.pre_tool_char_count for steps in self._list_steps() for step in steps]
        return SAFETY_FACTOR * max(char_counts) if len(char_counts) >= MIN_STEP_COUNT else None

    def record_step(self, conversation_id: str, step: Step) -> None:
        self._streamed_steps[conversation_id].append(step)

    async def refresh_conversation(self, conversation_id: str) -> None:
        """Fetch the messages stored since the last refresh. Raises `AgentError`."""
        async with self._refresh_lock:
            streamed_steps = self._streamed_steps[conversation_id]
            previous_steps = list(streamed_steps)
            messages = await self._fetch_messages(conversation_id)
            self._messages[conversation_id] = dict(list(messages.items())[-MAX_MESSAGE_COUNT:])
            stored_steps = self._stored_steps[conversation_id] = _extract_steps(messages.values())
            # A streamed step that was cancelled is not stored, but it still shows what the model writes.
            max_stored_char_count = max((step.pre_tool_char_count for step in stored_steps), default=0)
            for step in previous_steps:
                if step.pre_tool_char_count <= max_stored_char_count and step in streamed_steps:
                    streamed_steps.remove(step)

    async def _fetch_messages(self, conversation_id: str) -> dict[tuple[str, str], _Message]:
        """Page backwards until a known message, the start of the history or MAX_STEP_COUNT steps."""
        known = self._messages.get(conversation_id, {})
        fetched: dict[tuple[str, str], _Message] = {}
        query: Json = {"order": "desc", "limit": FIRST_PAGE_SIZE if known else PAGE_SIZE}
        while True:
            previous_count = len(fetched)
            page = await self._list_messages(conversation_id, query)
            for message in page:
                if message["message_type"] in MESSAGE_TYPES:
                    fetched[message["id"], message["message_type"]] = _summarize_message(message)
            chronological = dict(reversed(fetched.items()))
            if not known.keys().isdisjoint(fetched):
                return {key: known[key] for key in known if key not in fetched} | chronological
            is_complete = len(_extract_steps(chronological.values())) == MAX_STEP_COUNT
            if is_complete or len(fetched) == previous_count or len(fetched) >= MAX_MESSAGE_COUNT:
                return chronological
            query |= {"limit": PAGE_SIZE, "before": page[-1]["id"]}

    def _list_steps(self) -> list[list[Step]]:
        """Return each conversation's steps in chronological order."""
        return [
            [*self._stored_steps.get(conversation_id, ()), *streamed_steps]
            for conversation_id, streamed_steps in self._streamed_steps.items()
        ]
