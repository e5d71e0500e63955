"""A Letta agent in a stock Pipecat pipeline.

    LETTA_URL=http://letta-host:8283 LETTA_AGENT=Frita python pipecat_pipeline.py "What is the score?"

Here the transcript comes from the command line, and the answer is printed. In a voice pipeline, put the
processor between the speech-to-text service (or the user context aggregator) and the text-to-speech service.
"""

import asyncio
import os
import sys
from typing import override

from pipecat.frames.frames import EndFrame, Frame, LLMTextFrame, TranscriptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.utils.time import time_now_iso8601
from pipecat.workers.runner import WorkerRunner

from roomside.bridge.letta.settings import LettaSettings
from roomside.daemon import LettaAgentProcessor


class AnswerPrinter(FrameProcessor):
    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, LLMTextFrame):
            print(frame.text, end="", flush=True)
        await self.push_frame(frame, direction)


async def main(text: str) -> None:
    settings = LettaSettings(
        url=os.environ["LETTA_URL"], agent=os.environ["LETTA_AGENT"], token=os.environ.get("LETTA_TOKEN")
    )
    worker = PipelineWorker(Pipeline([LettaAgentProcessor.from_settings(settings), AnswerPrinter()]))
    await worker.queue_frames([TranscriptionFrame(text, "user", time_now_iso8601()), EndFrame()])
    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()
    print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
