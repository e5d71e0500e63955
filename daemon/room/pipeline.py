"""The Pipecat pipeline of a room, and the taps through which the session exchanges frames with it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import override

from pipecat.frames.frames import Frame, StartFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.workers.runner import WorkerRunner

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE


class FrameTap(FrameProcessor):
    """Offers each frame to `consume_frame`, and forwards it unless that returns True.

    With `is_direct`, frames are offered in the sender's task, with no queue.
    """

    def __init__(self, consume_frame: Callable[[Frame], Awaitable[bool]], *, is_direct: bool) -> None:
        super().__init__(enable_direct_mode=is_direct)
        self._consume_frame = consume_frame
        self._outbox: asyncio.Queue[tuple[Frame, FrameDirection]] = asyncio.Queue()
        self._sender: asyncio.Task[None] | None = None

    def send_frame(self, frame: Frame, direction: FrameDirection) -> None:
        """Push `frame` after those sent earlier."""
        self._outbox.put_nowait((frame, direction))

    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if not await self._consume_frame(frame):
            await self.push_frame(frame, direction)
        if isinstance(frame, StartFrame):
            self._sender = self.create_task(self._push_outbox())

    @override
    async def cleanup(self) -> None:
        if self._sender:
            await self.cancel_task(self._sender)
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def _push_outbox(self) -> None:
        while True:
            await self.push_frame(*await self._outbox.get())


@asynccontextmanager
async def run_pipeline(processors: Sequence[FrameProcessor]) -> AsyncIterator[asyncio.Task[None]]:
    """Enter once every processor has started. The yielded task ends early only if the pipeline fails."""
    worker = PipelineWorker(
        Pipeline(list(processors)),
        params=PipelineParams(
            audio_in_sample_rate=INPUT_SAMPLE_RATE, audio_out_sample_rate=OUTPUT_SAMPLE_RATE
        ),
        idle_timeout_secs=None,  # A room can be silent for days.
        enable_rtvi=False,
        enable_turn_tracking=False,
    )
    started = asyncio.get_running_loop().create_future()

    async def on_started(*_: object) -> None:
        started.set_result(None)

    worker.add_event_handler("on_pipeline_started", on_started)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    task = asyncio.create_task(runner.run())
    try:
        await asyncio.wait([task, started], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            raise RuntimeError("the pipeline ended during its start") from task.exception()
        yield task
    finally:
        await worker.cancel()
        await asyncio.wait([task])
