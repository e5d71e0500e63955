"""Shares one synthesis thread among rooms, with earliest-deadline-first scheduling."""

import asyncio
import itertools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from queue import PriorityQueue
from typing import Any

buffered_seconds: ContextVar[float] = ContextVar("buffered_seconds", default=0.0)
"""The audio that a synthesizer's caller has buffered, which is the time until it needs the next chunk."""


class DeadlineScheduler:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "tts")
        self._jobs: PriorityQueue[tuple[float, int, Callable[[], Any], Future[Any]]] = PriorityQueue()
        self._sequence_numbers = itertools.count()

    def submit[T](self, deadline: float, job: Callable[[], T]) -> asyncio.Future[T]:
        """Queue `job`. `deadline` is the monotonic time at which its result is needed."""
        result: Future[T] = Future()
        self._jobs.put((deadline, next(self._sequence_numbers), job, result))
        self._executor.submit(self._run_earliest_job)
        return asyncio.wrap_future(result)

    def _run_earliest_job(self) -> None:
        _, _, job, result = self._jobs.get()
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)
