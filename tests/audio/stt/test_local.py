import asyncio
import itertools
import threading

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.audio.stt.local import (
    MAX_SEGMENT_SAMPLES,
    SLOW_TRANSCRIPTION_SECONDS,
    LocalTranscriber,
    split_segments,
)

TONE = (8000 * np.sin(np.arange(INPUT_SAMPLE_RATE) / 10)).astype(np.int16)


class BlockingModel:
    """A job with hints blocks until `released` is set."""

    def __init__(self):
        self.started, self.released, self.jobs = threading.Event(), threading.Event(), []

    def transcribe_audio(self, samples, hints, is_cancelled):
        if hints:
            self.started.set()
            self.released.wait()
            self.jobs.append((hints[0], is_cancelled()))
        return "Words."


async def test_cancellation_skips_queued_jobs_and_aborts_the_running_job():
    model = BlockingModel()
    transcriber = LocalTranscriber(model)
    jobs = [asyncio.create_task(transcriber.transcribe(TONE, [name])) for name in "abc"]
    await asyncio.to_thread(model.started.wait)
    for job in jobs[:2]:
        job.cancel()
    await asyncio.wait(jobs[:2])
    model.released.set()
    assert await jobs[2] == "Words."
    assert model.jobs == [("a", True), ("c", False)]


def test_slow_model_is_a_health_issue():
    transcriber = LocalTranscriber(BlockingModel(), itertools.count(step=SLOW_TRANSCRIPTION_SECONDS).__next__)
    for _ in range(3):
        assert transcriber.get_health_issue() is None
        transcriber.transcribe_blocking(TONE)
    assert "tiny" in transcriber.get_health_issue()[1]


def test_long_audio_is_split_at_pauses_without_loss():
    pcm = np.tile(np.pad(np.full(9 * INPUT_SAMPLE_RATE, 900, np.int16), (0, 4800)), 9)
    segments = split_segments(pcm)
    assert np.array_equal(np.concatenate(segments), pcm)
    assert all(len(segment) <= MAX_SEGMENT_SAMPLES and segment[-1] == 0 for segment in segments)
