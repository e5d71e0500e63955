"""`AudioInputWorker` in a pipeline: frames, threads and health."""

import asyncio
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.workers.runner import WorkerRunner

from roomside.audio.enums import ListeningMode
from roomside.audio.frames import (
    IgnoredSpeechFrame,
    ListeningModeFrame,
    ResetCallerFrame,
    SpeechStartedFrame,
    UtteranceFrame,
    WakeWordFrame,
)
from roomside.audio.input import worker as worker_module
from roomside.audio.input.near_miss import NearMiss
from roomside.audio.input.settings import ListeningSettings, WakeSettings
from roomside.audio.input.wake_word import CUTOFFS
from roomside.audio.input.worker import MAX_BACKLOG_SECONDS, AudioInputWorker
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError
from roomside.audio.stt.local import LocalTranscriber
from tests.support.speech import create_silence, synthesize_speech

COMMAND = "Turn on the kitchen lights."


class FakeTranscriber:
    def __init__(self, result=COMMAND):
        self.result, self.hints = result, None

    async def transcribe(self, pcm, hints=(), is_addressed=True):
        self.hints, self.is_addressed = hints, is_addressed
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


class FrameCollector(FrameProcessor):
    def __init__(self):
        super().__init__()
        self.frames = asyncio.Queue()

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, WakeWordFrame | SpeechStartedFrame | UtteranceFrame | IgnoredSpeechFrame):
            self.frames.put_nowait(frame)
        else:
            await self.push_frame(frame, direction)

    async def expect_frames(self, *frame_types):
        frames = [await self.frames.get() for _ in frame_types]
        assert tuple(map(type, frames)) == frame_types
        return frames[-1]


def create_worker(transcriber, word="none", is_speech_playing=False, **listening):
    return AudioInputWorker(
        transcriber,
        WakeSettings(word=word),
        ListeningSettings(**listening),
        language="en",
        hints=["Frita"],
        echo_cancellation=False,
        is_speech_playing=lambda: is_speech_playing,
    )


@asynccontextmanager
async def run_pipeline(audio_input):
    collector = FrameCollector()
    worker = PipelineWorker(
        Pipeline([audio_input.processor, collector]), idle_timeout_secs=None, enable_rtvi=False
    )
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    task = asyncio.create_task(runner.run())
    try:
        yield collector
    finally:
        await worker.cancel()
        await task


async def push_audio(audio_input, *clips):
    pcm = np.concatenate(clips)
    for start in range(0, len(pcm), 777):
        audio_input.push_capture_audio(pcm[start : start + 777])
        await audio_input.wait_until_drained()


async def test_wake_word_then_utterance_then_wake_mode():
    transcriber = FakeTranscriber()
    audio_input = create_worker(transcriber, "hey_jarvis")
    wake = (create_silence(2), synthesize_speech("Hey Jarvis."), create_silence(1))
    threads = set(threading.enumerate())
    async with run_pipeline(audio_input) as collector:
        await push_audio(audio_input, *wake)
        assert (await collector.expect_frames(WakeWordFrame)).word == "hey_jarvis"
        await push_audio(audio_input, synthesize_speech(COMMAND), create_silence(1))
        utterance = await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)
        assert (utterance.text, utterance.over_playback, transcriber.hints) == (COMMAND, False, ("Frita",))
        assert utterance.speech_ended_at <= utterance.transcribed_at

        await audio_input.processor.process_frame(ListeningModeFrame(ListeningMode.WAKE), None)
        await push_audio(audio_input, synthesize_speech(COMMAND), *wake)
        await collector.expect_frames(WakeWordFrame)
        (thread,) = (
            thread for thread in set(threading.enumerate()) - threads if thread.name == "audio-input"
        )
    await asyncio.to_thread(thread.join)


class MishearingModel:
    """Transcribes every utterance wrongly, and scores each other text 3 lower."""

    def transcribe_audio(self, samples, hints, is_cancelled):
        return "Assume the timer."

    def score_transcripts(self, samples, texts, hints):
        self.hints = hints
        return [-1.0] + [-4.0] * (len(texts) - 1)


@pytest.mark.parametrize(("log_prior", "expected"), [(3.5, "Resume the timer."), (2.5, "Assume the timer.")])
async def test_near_miss_within_its_prior_replaces_even_an_unaddressed_transcript(log_prior, expected):
    audio_input = create_worker(LocalTranscriber(model := MishearingModel()))
    audio_input.processor.list_near_misses = lambda *_: [NearMiss("Resume the timer.", log_prior)]
    async with run_pipeline(audio_input) as collector:
        mode_frame = ListeningModeFrame(ListeningMode.OPEN, is_addressed=False)
        await audio_input.processor.process_frame(mode_frame, None)
        await push_audio(audio_input, synthesize_speech(COMMAND), create_silence(1))
        assert (await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)).text == expected
    assert model.hints == ("Frita",)


async def test_speech_during_playback_is_marked():
    audio_input = create_worker(FakeTranscriber(), is_speech_playing=True)
    async with run_pipeline(audio_input) as collector:
        await push_audio(audio_input, synthesize_speech(COMMAND), create_silence(1))
        assert (await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)).over_playback


async def test_transcriber_failure_ends_the_utterance_and_the_next_succeeds():
    transcriber = FakeTranscriber(SpeechError("down"))
    audio_input = create_worker(transcriber)
    async with run_pipeline(audio_input) as collector:
        for failed in (True, False):
            await push_audio(audio_input, synthesize_speech(COMMAND), create_silence(1))
            assert (
                await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)
            ).transcription_failed == failed
            transcriber.result = COMMAND


async def test_capture_timeout_closes_the_utterance(monkeypatch):
    monkeypatch.setattr(worker_module, "CAPTURE_TIMEOUT_SECONDS", 0.05)
    audio_input = create_worker(FakeTranscriber())
    audio_input.push_capture_audio(synthesize_speech(COMMAND)[:INPUT_SAMPLE_RATE])
    async with run_pipeline(audio_input) as collector:
        assert (await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)).text == COMMAND


async def test_backlog_is_bounded_and_overflow_is_a_health_issue():
    audio_input = create_worker(FakeTranscriber())
    audio_input.push_capture_audio(create_silence(4))
    assert audio_input.get_health_issue() is None
    audio_input.push_capture_audio(
        np.concatenate([create_silence(56), synthesize_speech(COMMAND), create_silence(1)])
    )
    assert audio_input.backlog_seconds <= MAX_BACKLOG_SECONDS
    assert "too slow" in audio_input.get_health_issue()[0]
    async with run_pipeline(audio_input) as collector:
        assert (await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)).text == COMMAND


async def test_wake_candidate_is_not_sent_to_a_remote_transcriber(monkeypatch):
    monkeypatch.setitem(CUTOFFS, "hey_jarvis", 1)
    transcriber = FakeTranscriber()
    audio_input = create_worker(transcriber, "hey_jarvis")
    async with run_pipeline(audio_input):
        await push_audio(audio_input, create_silence(2), synthesize_speech("Hey Jarvis."), create_silence(1))
    assert transcriber.hints is None


async def test_unaddressed_flag_and_vocabulary_reach_the_transcriber():
    transcriber = FakeTranscriber()
    audio_input = create_worker(transcriber, vocabulary=["Siobhan"])
    async with run_pipeline(audio_input) as collector:
        await audio_input.processor.process_frame(ListeningModeFrame(ListeningMode.OPEN, False), None)
        await push_audio(audio_input, synthesize_speech(COMMAND), create_silence(1))
        await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)
    assert (transcriber.hints, transcriber.is_addressed) == (("Siobhan", "Frita"), False)


async def test_quiet_talker_is_reported_until_the_caller_is_reset():
    audio_input, speech = create_worker(FakeTranscriber()), synthesize_speech(COMMAND)
    async with run_pipeline(audio_input) as collector:
        await push_audio(audio_input, speech, create_silence(1), speech // 6, create_silence(2))
        ignored = await collector.expect_frames(SpeechStartedFrame, UtteranceFrame, IgnoredSpeechFrame)
        assert -17 < ignored.level_db < -14
        await audio_input.processor.process_frame(ResetCallerFrame(), None)
        await push_audio(audio_input, speech // 6, create_silence(1))
        assert (await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)).text == COMMAND


async def test_recorded_speech_is_not_transcribed_and_the_room_listens_again():
    transcriber = FakeTranscriber()
    audio_input, speech = create_worker(transcriber), synthesize_speech(COMMAND)
    async with run_pipeline(audio_input) as collector:
        recording = asyncio.create_task(audio_input.record_speech())
        await asyncio.sleep(0)
        with pytest.raises(SpeechError, match="already recording"):
            await audio_input.record_speech()
        while not recording.done():
            audio_input.push_capture_audio(np.append(speech, create_silence(1)))
            await audio_input.wait_until_drained()
            await asyncio.wait([recording], timeout=0.05)
        assert (len(recording.result()), transcriber.hints) == (12 * INPUT_SAMPLE_RATE, None)
        await push_audio(audio_input, speech, create_silence(1))
        await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)


async def test_recording_times_out_and_the_room_listens_again(monkeypatch):
    monkeypatch.setattr(worker_module, "RECORDING_TIMEOUT_SECONDS", 0.01)
    audio_input = create_worker(FakeTranscriber())
    async with run_pipeline(audio_input) as collector:
        with pytest.raises(SpeechError, match="under 12 s of speech"):
            await audio_input.record_speech()
        await push_audio(audio_input, synthesize_speech(COMMAND), create_silence(1))
        await collector.expect_frames(SpeechStartedFrame, UtteranceFrame)
