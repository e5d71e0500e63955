"""Drives `AudioRecognition` synchronously, faster than real time."""

import numpy as np

from roomside.audio.input.blocks import BLOCK_SAMPLES, BLOCK_SECONDS, seconds_to_blocks
from roomside.audio.input.events import TranscriptionCancelled, TranscriptionRequested, UtteranceEnded
from roomside.audio.input.recognition import AudioRecognition
from roomside.audio.input.settings import ListeningSettings, WakeSettings


class OfflineRecognition:
    """Calls `transcribe(pcm[, hints])` for each request that survives `transcription_seconds` of audio."""

    def __init__(
        self,
        transcribe,
        word="none",
        *,
        extra_words=(),
        speaker_recognizer=None,
        echo_cancellation=False,
        transcription_seconds=0.13,
        **listening,
    ):
        self.recognition = AudioRecognition(
            WakeSettings(word=word, extra_words=extra_words),
            ListeningSettings(**listening),
            "en",
            echo_cancellation=echo_cancellation,
            speaker_recognizer=speaker_recognizer,
        )
        self.events = []
        """(seconds, event) for each event except transcription requests and cancellations."""
        self.job_count = 0
        self._transcribe, self._delay_blocks = transcribe, seconds_to_blocks(transcription_seconds)
        self._block_count, self._request, self._due_block = 0, None, 0

    def process_audio(self, capture, render=None, is_speech_playing=False):
        """Return this call's events. `render` is as long as `capture`. A final partial block is dropped."""
        first_index = len(self.events)
        for start in range(0, len(capture) - BLOCK_SAMPLES + 1, BLOCK_SAMPLES):
            block = slice(start, start + BLOCK_SAMPLES)
            if self.recognition.canceller:
                reference = np.zeros(BLOCK_SAMPLES, np.int16) if render is None else render[block]
                self.recognition.canceller.push_render_audio(reference)
            self._block_count += 1
            self._record_events(self.recognition.process_block(capture[block], None, is_speech_playing))
            if self._request and self._due_block <= self._block_count:
                request, self._request = self._request, None
                text = self._transcribe(request.pcm, *filter(None, [request.hints]))
                self._record_events(self.recognition.process_transcript(request.job_id, text))
        return [event for _, event in self.events[first_index:]]

    @property
    def texts(self):
        return [event.text for _, event in self.events if isinstance(event, UtteranceEnded) and event.text]

    def _record_events(self, events):
        for event in events:
            if isinstance(event, TranscriptionRequested):
                self.job_count += 1
                self._request, self._due_block = event, self._block_count + self._delay_blocks
            elif isinstance(event, TranscriptionCancelled):
                self._request = None
            else:
                self.events.append((self._block_count * BLOCK_SECONDS, event))
