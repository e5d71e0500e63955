"""Runs a conversation's housekeeping while the user speaks, so that the request need not wait for it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from roomside.bridge.agent import AgentError, ToolInfo

SHARE_SECONDS = 5.0
"""Speech that starts this soon after the previous prefetch shares it."""
MAX_AGE_SECONDS = 45.0


@dataclass(frozen=True)
class _Prefetch:
    agent: str
    started_at: float
    task: asyncio.Task[Sequence[ToolInfo] | AgentError]


class ToolCache:
    """Holds one prefetched tool list, which serves one request."""

    def __init__(self, prepare: Callable[[str], Awaitable[Sequence[ToolInfo]]]) -> None:
        self._prepare = prepare
        self._prefetch: _Prefetch | None = None

    def prefetch_tools(self, agent: str) -> None:
        if self._is_usable(agent, SHARE_SECONDS):
            return
        self.clear()
        loop = asyncio.get_running_loop()
        self._prefetch = _Prefetch(agent, loop.time(), loop.create_task(self._try_prepare(agent)))

    async def take_tools(self, agent: str) -> Sequence[ToolInfo]:
        """Return the prefetched tools, or fetch them now if the prefetch failed. Raises AgentError."""
        if self._prefetch and self._is_usable(agent, MAX_AGE_SECONDS):
            task, self._prefetch = self._prefetch.task, None
            if not isinstance(tools := await task, AgentError):
                return tools
        return await self._prepare(agent)

    def clear(self) -> None:
        if self._prefetch:
            self._prefetch.task.cancel()
            self._prefetch = None

    def _is_usable(self, agent: str, max_age_seconds: float) -> bool:
        if self._prefetch is None or self._prefetch.agent != agent:
            return False
        age_seconds = asyncio.get_running_loop().time() - self._prefetch.started_at
        return age_seconds < max_age_seconds or not self._prefetch.task.done()

    async def _try_prepare(self, agent: str) -> Sequence[ToolInfo] | AgentError:
        try:
            return await self._prepare(agent)
        except AgentError as error:
            return error
