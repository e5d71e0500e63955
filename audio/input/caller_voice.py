"""Target-speaker tracking by voice, which applies in addition to the level if speaker recognition is on."""

import logging
from concurrent.futures import Future

import numpy as np

from roomside.audio.input.blocks import seconds_to_blocks
from roomside.audio.input.speaker_recognition import SpeakerRecognizer, VoiceSample
from roomside.audio.interfaces import Pcm

log = logging.getLogger(__name__)

MIN_VOICE_BLOCKS = seconds_to_blocks(0.9)
"""Shorter speech has no reliable embedding, so only its level is compared with the caller's."""
MAX_VOICE_BLOCKS = seconds_to_blocks(3)


class UtteranceVoice:
    """Computes an utterance's embedding during its speech or, if it is short, during its transcription."""

    def __init__(self, recognizer: SpeakerRecognizer | None) -> None:
        self._recognizer = recognizer
        self._blocks: list[Pcm] = []
        self._submitted_count = 0
        self._future: Future[VoiceSample] | None = None

    def add_block(self, pcm: Pcm) -> None:
        if len(self._blocks) < MAX_VOICE_BLOCKS:
            self._blocks.append(pcm)
            if len(self._blocks) == MAX_VOICE_BLOCKS:
                self.submit_blocks()

    def submit_blocks(self) -> None:
        if self._recognizer and self._submitted_count < len(self._blocks) >= MIN_VOICE_BLOCKS:
            if self._future:
                self._future.cancel()
            self._submitted_count = len(self._blocks)
            self._future = self._recognizer.submit_audio(np.concatenate(self._blocks))

    def wait_for_sample(self) -> VoiceSample | None:
        """Blocks only if the embedding takes longer than both the transcription and the endpointing delay."""
        if self._future and (error := self._future.exception()):
            log.error("speaker recognition failed", exc_info=error)
            return None
        return self._future.result() if self._future else None


class CallerVoice:
    """The mean embedding of the caller's utterances since the wake word."""

    def __init__(self, recognizer: SpeakerRecognizer | None) -> None:
        self._recognizer = recognizer
        self._sample: VoiceSample | None = None

    @property
    def speaker(self) -> str | None:
        return self._recognizer.identify_speaker(self._sample) if self._recognizer and self._sample else None

    def reset(self) -> None:
        self._sample = None

    def get_mismatch_score(self, sample: VoiceSample | None) -> float | None:
        """The similarity of `sample` to the caller if it is another speaker's, otherwise None."""
        if not (self._recognizer and self._sample and sample):
            return None
        if self._recognizer.is_same_speaker(self._sample, sample):
            return None
        return float(self._sample.embedding @ sample.embedding)

    def add_sample(self, sample: VoiceSample | None) -> None:
        if sample:
            self._sample = self._sample.merge_sample(sample) if self._sample else sample
