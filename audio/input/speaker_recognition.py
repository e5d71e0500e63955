"""Identifies enrolled speakers, and compares a voice with the caller's, by cosine similarity of embeddings.

The scale of that similarity depends on the model, so an enrolment measures both of its ends: between segments
of the speaker's own speech, and between that speech and resampled copies, which sound like other people.
Each threshold is a fraction of that range, and is lower for shorter speech, whose embedding is noisier.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import soxr
from numpy.typing import NDArray

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm, SpeechError

type Embedding = NDArray[np.float32]
type EmbeddingFunction = Callable[[Pcm], Embedding]

ENROLLMENT_SECONDS = 12
SEGMENT_SECONDS = 2
IMPOSTOR_RATE_FACTORS = (0.8, 1.25)
MIN_SEPARATION = 0.15
"""The minimum calibrated range, as a fraction of the distance from the impostors' similarity to 1."""
IDENTIFICATION_FRACTION = 0.77
COHORT_WEIGHT = 0.5
"""The mean score of the other voiceprints is subtracted with this weight: some voices resemble everyone's."""
SAME_SPEAKER_FRACTION = 0.4


@dataclass(frozen=True, eq=False)
class VoiceSample:
    embedding: Embedding
    seconds: float

    def merge_sample(self, other: VoiceSample) -> VoiceSample:
        embedding = _normalize_vector(self.embedding * self.seconds + other.embedding * other.seconds)
        return VoiceSample(embedding, self.seconds + other.seconds)


@dataclass(frozen=True, eq=False)
class Voiceprint:
    name: str
    embedding: Embedding
    target_similarity: float
    impostor_similarity: float

    def get_threshold(self, fraction: float, *samples: VoiceSample) -> float:
        for sample in samples:
            fraction *= min(math.sqrt(sample.seconds / SEGMENT_SECONDS), 1.1)
        return self.impostor_similarity + fraction * (self.target_similarity - self.impostor_similarity)

    def score_sample(self, sample: VoiceSample) -> float:
        """The similarity on the calibrated scale: 0 is typical of an impostor, and 1 of this speaker."""
        excess = float(self.embedding @ sample.embedding) - self.impostor_similarity
        return excess / (self.get_threshold(1, sample) - self.impostor_similarity)


def create_voiceprint(name: str, speech: Pcm, compute_embedding: EmbeddingFunction) -> Voiceprint:
    """Calibrate on ENROLLMENT_SECONDS of `speech` without pauses. Raises SpeechError."""
    segments = np.array_split(speech, ENROLLMENT_SECONDS // SEGMENT_SECONDS)
    embeddings = list(map(compute_embedding, segments))
    target = statistics.fmean(a @ b for a, b in itertools.combinations(embeddings, 2))
    impostor = statistics.fmean(
        np.mean(np.delete(embeddings, index, axis=0) @ compute_embedding(soxr.resample(segment, factor, 1)))
        for index, segment in enumerate(segments[:3])
        for factor in IMPOSTOR_RATE_FACTORS
    )
    if not target - impostor > MIN_SEPARATION * (1 - impostor):
        raise SpeechError("the recording has no consistent voice: enroll one person, in a quiet room")
    return Voiceprint(name, _normalize_vector(np.sum(embeddings, axis=0)), target, impostor)


class SpeakerRecognizer:
    """One instance serves all rooms. It is disabled until it has a voiceprint. Thread-safe."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="speaker")
        self._state: tuple[EmbeddingFunction, Sequence[Voiceprint]] | None = None

    def set_voiceprints(
        self, compute_embedding: EmbeddingFunction, voiceprints: Sequence[Voiceprint]
    ) -> None:
        self._state = (compute_embedding, voiceprints) if voiceprints else None

    def submit_audio(self, pcm: Pcm) -> Future[VoiceSample] | None:
        """Compute the embedding on the worker thread. Return None if recognition is disabled."""
        if (state := self._state) is None:
            return None
        return self._executor.submit(lambda: VoiceSample(state[0](pcm), len(pcm) / INPUT_SAMPLE_RATE))

    def identify_speaker(self, sample: VoiceSample) -> str | None:
        """The name of the most similar voiceprint, if it exceeds its threshold."""
        ranked = sorted(self._voiceprints, key=lambda each: -float(each.embedding @ sample.embedding))
        if not ranked:
            return None
        best_score, *other_scores = (voiceprint.score_sample(sample) for voiceprint in ranked)
        score = best_score - COHORT_WEIGHT * statistics.fmean(other_scores or [0])
        return ranked[0].name if score >= IDENTIFICATION_FRACTION else None

    def is_same_speaker(self, first: VoiceSample, second: VoiceSample) -> bool:
        """Neither speaker has to be enrolled."""
        first_name, second_name = self.identify_speaker(first), self.identify_speaker(second)
        if first_name and second_name:
            return first_name == second_name
        thresholds = [each.get_threshold(SAME_SPEAKER_FRACTION, first, second) for each in self._voiceprints]
        return not thresholds or float(first.embedding @ second.embedding) >= statistics.fmean(thresholds)

    @property
    def _voiceprints(self) -> Sequence[Voiceprint]:
        return state[1] if (state := self._state) else ()


def _normalize_vector(vector: Embedding) -> Embedding:
    return vector / np.linalg.norm(vector)
