"""The reference system: Pipecat's stock local pipeline, with Letta in place of its LLM service.

Only what it needs to work here is set: a volume gate low enough for the recordings, 8-bit Whisper with a
thread a core, and the same Whisper and Piper models as Roomside's. SIGUSR1 interrupts the answer.
"""

import argparse
import asyncio
import os
import signal
import sys
from pathlib import Path
from typing import override

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))

from letta_client import AsyncLetta
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.audio.vad.vad_analyzer import VADParams
from pipecat.frames.frames import (
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.transports.local.audio import LocalAudioTransport, LocalAudioTransportParams
from pipecat.workers.runner import WorkerRunner


class LettaProcessor(FrameProcessor):
    def __init__(self, url, agent_id):
        super().__init__()
        self._client = AsyncLetta(base_url=url, api_key=os.environ["LETTA_TOKEN"], max_retries=0)
        self._agent_id = agent_id

    @override
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if not isinstance(frame, LLMContextFrame):
            await self.push_frame(frame, direction)
            return
        message = frame.context.get_messages()[-1]
        if message["role"] != "user":  # Pipecat's own message about audio with no transcript
            return
        await self.push_frame(LLMFullResponseStartFrame())
        stream = await self._client.agents.messages.create(
            self._agent_id, input=message["content"], streaming=True, stream_tokens=True
        )
        async for event in stream:
            if event.message_type == "assistant_message":
                await self.push_frame(LLMTextFrame(event.content))
            elif event.message_type == "stop_reason":
                await self.push_frame(LLMFullResponseEndFrame())


async def run_pipeline(options):
    transport = LocalAudioTransport(LocalAudioTransportParams(audio_in_enabled=True, audio_out_enabled=True))
    stt = WhisperSTTService(
        device="cpu", compute_type="int8", settings=WhisperSTTService.Settings(model=options.whisper)
    )
    tts = PiperTTSService(
        download_dir=options.voice.parent, settings=PiperTTSService.Settings(voice=options.voice.stem)
    )
    vad = SileroVADAnalyzer(params=VADParams(min_volume=0.3))
    user, assistant = LLMContextAggregatorPair(
        LLMContext(), user_params=LLMUserAggregatorParams(vad_analyzer=vad)
    )
    agent = LettaProcessor(options.url, options.agent)
    pipeline = Pipeline([transport.input(), stt, user, agent, tts, transport.output(), assistant])
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGUSR1, lambda: user.create_task(user.broadcast_interruption())
    )
    runner = WorkerRunner()
    await runner.add_workers(PipelineWorker(pipeline, idle_timeout_secs=None, enable_rtvi=False))
    await runner.run()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--agent", required=True)
    parser.add_argument("--whisper", required=True)
    parser.add_argument("--voice", required=True, type=Path)
    logger.remove()
    logger.add(sys.stderr, level="INFO")
    asyncio.run(run_pipeline(parser.parse_args()))


if __name__ == "__main__":
    main()
