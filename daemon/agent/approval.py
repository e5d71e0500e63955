"""A run's request for the user's approval."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from roomside.bridge.agent import ApprovalDecision, PendingToolCall


@dataclass(eq=False)
class ApprovalRequest:
    """Asks about `tool_calls`, or about `read_back_text`: words that have not been sent yet.

    A decision belongs to this object, so it cannot reach a later request of the same run.
    """

    generation: int
    agent: str
    tool_calls: Sequence[PendingToolCall] = ()
    read_back_text: str | None = None
    _decisions: asyncio.Queue[ApprovalDecision] = field(default_factory=asyncio.Queue, init=False, repr=False)

    def set_decision(self, decision: ApprovalDecision) -> None:
        """Only the first decision counts."""
        self._decisions.put_nowait(decision)

    async def wait_for_decision(self) -> ApprovalDecision:
        return await self._decisions.get()


type ApprovalHandler = Callable[[ApprovalRequest], Awaitable[ApprovalDecision]]


async def deny_request(request: ApprovalRequest) -> ApprovalDecision:
    return ApprovalDecision(approved=False)
