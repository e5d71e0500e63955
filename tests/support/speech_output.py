"""A SpeechOutputProcessor in a real Pipecat pipeline. The test drives `render` in place of a transport."""

import asyncio
import contextlib
import re

import numpy as np
import soxr
from pipecat.frames.frames import DataFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.workers.runner import WorkerRunner

from roomside.audio.frames import PlaybackFinishedFrame, PlaybackStartedFrame, PlaySpeechFrame
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.audio.output.processor import SpeechOutputProcessor
from roomside.audio.output.speech_handle import SpeechHandle

BLOCK_SAMPLES = OUTPUT_SAMPLE_RATE // 50


class _FrameRecorder(FrameProcessor):
    def __init__(self, frame_types):
        super().__init__()
        self.frame_types, self.frames = frame_types, []

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, self.frame_types):
            self.frames.append(frame)
        await self.push_frame(frame, direction)


class _MarkerFrame(DataFrame):
    pass


class SpeechOutputHarness:
    def __init__(self, synthesizer, pronunciations=None):
        self.clear_count = 0
        self.unplayed_sample_count = 0
        self.output = SpeechOutputProcessor(synthesizer, "en", self._clear_output, pronunciations)
        event_recorder = _FrameRecorder((PlaybackStartedFrame, PlaybackFinishedFrame))
        self._marker_recorder = _FrameRecorder(_MarkerFrame)
        self.events = event_recorder.frames
        self.worker = PipelineWorker(
            Pipeline([event_recorder, self.output, self._marker_recorder]),
            cancel_on_idle_timeout=False,
            enable_rtvi=False,
        )

    def _clear_output(self):
        self.clear_count += 1
        return self.unplayed_sample_count

    async def send(self, *frames):
        """Return once the processor has executed `frames`."""
        marker = _MarkerFrame()
        await self.worker.queue_frames([*frames, marker])
        await wait_until(lambda: marker in self._marker_recorder.frames)

    def get_event_types(self, speech):
        return [type(event) for event in self.events if event.speech is speech]

    def is_finished(self, speech):
        return PlaybackFinishedFrame in self.get_event_types(speech)

    async def render_seconds(self, seconds):
        """Render in 20 ms blocks, yielding between them so that a non-blocking synthesizer keeps up."""
        blocks = []
        for _ in range(round(seconds * 50)):
            await drain_event_loop()
            blocks.append(self.output.render(BLOCK_SAMPLES))
        await drain_event_loop()
        return np.concatenate(blocks)

    async def render_until_finished(self, speech):
        """Return all audio until `speech` finishes, without the silence of underruns."""
        blocks = [np.zeros(0, np.int16)]
        async with asyncio.timeout(120):
            while not self.is_finished(speech):
                block = self.output.render(BLOCK_SAMPLES)
                if self.output.is_speech_playing or block.any():
                    blocks.append(block)
                await asyncio.sleep(0 if self.output.is_speech_playing else 0.002)
        return np.concatenate(blocks)

    async def play_speech(self, speech):
        """Play a SpeechHandle or a string to its end, and return the audio."""
        speech = SpeechHandle(speech) if isinstance(speech, str) else speech
        await self.send(PlaySpeechFrame(speech))
        return await self.render_until_finished(speech)


async def drain_event_loop():
    for _ in range(15):
        await asyncio.sleep(0)


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


@contextlib.asynccontextmanager
async def open_speech_output(synthesizer, **options):
    harness = SpeechOutputHarness(synthesizer, **options)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(harness.worker)
    runner_task = asyncio.create_task(runner.run())
    try:
        await harness.send()
        yield harness
    finally:
        await harness.worker.cancel()
        await runner_task


async def synthesize_audio(synthesizer, text, voice=None):
    return np.concatenate([chunk async for chunk in synthesizer.synthesize(text, voice)])


async def transcribe_output(transcriber, pcm):
    """Transcribe `pcm` (OUTPUT_SAMPLE_RATE) to lower-case words without punctuation."""
    text = await transcriber.transcribe(soxr.resample(pcm, OUTPUT_SAMPLE_RATE, INPUT_SAMPLE_RATE))
    return " ".join(re.findall(r"[\w$]+(?:\.\d+)?", text.lower()))
