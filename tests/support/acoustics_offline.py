"""The real input chain in the room simulator, faster than real time."""

import asyncio

import numpy as np
import soxr

from roomside.audio.aec import BLOCK_SAMPLES
from roomside.audio.input.events import SpeechStarted, TranscriptionRequested, UtteranceEnded
from roomside.audio.input.transcript_correction import correct_transcript
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from roomside.audio.output.earcons import generate_earcon
from roomside.daemon.intents.near_misses import list_playback_near_misses
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.intents.recognizer import CommandRecognizer
from tests.support.acoustics import SAMPLE_RATE, RoomSimulator
from tests.support.offline_recognition import OfflineRecognition
from tests.support.speech import synthesize_speech

REPLY_TEXT = (
    "The weather tomorrow will be mostly sunny, with a light breeze from the west. "
    "Yes, she won six four, six three, and she plays again on Saturday. "
    "To stop the sauce from splitting, whisk it slowly over a low heat."
)


def create_reply_audio(seconds=30):
    """Return the assistant's speech at the level at which the daemon renders it."""
    speech = synthesize_speech(REPLY_TEXT, "assistant") * 1.9
    return np.resize(speech, round(seconds * SAMPLE_RATE)).astype(np.int16)


def create_barge_in_transcribe(transcriber):
    """Return a `transcribe` that scores a few words against fillers, as a room does over playback."""
    phrases = Phrases()
    recognizer = CommandRecognizer(phrases)

    def list_near_misses(text, _over_playback):
        return () if recognizer.recognize_command(text) else list_playback_near_misses(text, phrases)

    def transcribe(pcm):
        text, request = transcriber.transcribe_blocking(pcm), TranscriptionRequested(0, pcm)
        return asyncio.run(correct_transcript(text, request, transcriber, list_near_misses))

    return transcribe


class OfflineRoom:
    """`pending_reply` plays as time advances. It pauses on SpeechStarted and resumes on UtteranceEnded."""

    def __init__(self, acoustics=None, voice=None, transcribe=lambda *_: "Words.", wake_word="none"):
        self.simulator = RoomSimulator(acoustics, create_reply_audio() if voice is None else voice)
        self.harness = OfflineRecognition(transcribe, wake_word, echo_cancellation=True)
        self.canceller = self.harness.recognition.canceller
        self.is_paused = False
        self.pending_reply = self._pending_earcon = np.zeros(0, np.int16)
        self.advance_time(0.5)

    @property
    def seconds(self):
        return self.simulator.sample_count / SAMPLE_RATE

    def play_earcon(self, earcon):
        self._pending_earcon = soxr.resample(generate_earcon(earcon), OUTPUT_SAMPLE_RATE, SAMPLE_RATE)

    def advance_time(self, seconds):
        """Return `(seconds since the call, event)` for each input event."""
        start_seconds, events = self.seconds, []
        for _ in range(round(seconds * SAMPLE_RATE / BLOCK_SAMPLES)):
            is_speech_playing = len(self.pending_reply) > 0 and not self.is_paused
            if is_speech_playing:
                render, self.pending_reply = np.split(self.pending_reply, [BLOCK_SAMPLES])
            else:
                render, self._pending_earcon = np.split(self._pending_earcon, [BLOCK_SAMPLES])
            render = np.pad(render.astype(np.int16), (0, BLOCK_SAMPLES - len(render)))
            capture = self.simulator.capture_audio(render)
            for event in self.harness.process_audio(capture, render, is_speech_playing):
                events.append((self.seconds - start_seconds, event))
                if isinstance(event, SpeechStarted | UtteranceEnded):
                    self.is_paused = isinstance(event, SpeechStarted)
        return events

    def play_reply(self, pcm):
        """Play `pcm` and its echo tail, and return the events."""
        self.pending_reply = pcm
        return self.advance_time(len(pcm) / SAMPLE_RATE + 1.5)
