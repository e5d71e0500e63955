"""Drives a `TurnDetector` with patterns in which "#" is a block of speech and "." is a block of silence."""

import numpy as np

from roomside.audio.input.blocks import BLOCK_SAMPLES, AnalyzedBlock
from roomside.audio.input.events import TranscriptionRequested
from roomside.audio.input.settings import ListeningSettings
from roomside.audio.input.turn_detector import TurnDetector

SPEECH = "#" * 20


class TurnDetectorHarness:
    """Each block's samples equal its index plus one, so that a request shows which blocks it contains."""

    def __init__(self, **settings):
        self.detector = TurnDetector(ListeningSettings(**settings), "en-GB", "Hey Jarvis")
        self.block_count, self.request = 0, None

    def process_pattern(self, pattern, level_db=-30, **block_fields):
        events = []
        for symbol in pattern:
            self.block_count += 1
            pcm, is_speech = np.full(BLOCK_SAMPLES, self.block_count, np.int16), symbol == "#"
            block = AnalyzedBlock(pcm, level_db if is_speech else -70, float(is_speech), **block_fields)
            events += self.detector.process_block(block)
        return self.record_events(events)

    def process_wake_word(self):
        return self.record_events(self.detector.process_wake_word("Hey Jarvis"))

    def submit_transcript(self, text):
        return self.record_events(self.detector.process_transcript(self.request.job_id, text))

    def record_events(self, events):
        """Store the latest transcription request, and return the other events."""
        for event in events:
            if isinstance(event, TranscriptionRequested):
                self.request = event
        return [event for event in events if not isinstance(event, TranscriptionRequested)]

    @property
    def requested_indices(self):
        """The indices of the blocks in the latest request, without zero padding."""
        return [value - 1 for value in self.request.pcm[::BLOCK_SAMPLES] if value]
