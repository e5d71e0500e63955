"""Wake word detection with microWakeWord. This module holds the only patch of that library."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray
from pymicro_wakeword import MicroWakeWord, MicroWakeWordFeatures, Model, microwakeword

from roomside.audio.input.settings import BUILT_IN_WORDS, WakeSettings, get_wake_word_name
from roomside.audio.input.silence_gate import SilenceGate
from roomside.audio.interfaces import Pcm, SpeechError

CUTOFFS = {"hey_jarvis": 0.996, "okay_nabu": 0.87, "hey_mycroft": 0.985, "alexa": 0.95}
"""At normal sensitivity, from the scores of other speech. A custom model uses the cutoff in its manifest."""
MARGIN_FACTORS = {"low": 0.5, "normal": 1.0, "high": 4.0}
"""Multiplies the distance between the cutoff and 1."""
LENIENT_MARGIN_FACTOR = 10.0
"""For the rare contexts in which echo or background speech lowers the score of a real wake word."""
STRICT_WORDS = ("hey_jarvis",)
"""Other speech reaches their lenient cutoff, so over background speech a marginal score is still verified."""
MIN_CUTOFF, MAX_CUTOFF = 0.5, 0.996
"""An 8-bit model saturates at 255/256, where a clearly spoken wake word holds it for about 0.4 s."""
MIN_CANDIDATE_SCORE = 0.35
REFRACTORY_FRAME_COUNT = 100
"""One second of 10 ms feature frames, so that one utterance of the word is one detection."""

# The library averages its scores as exact fractions, which takes as long as the inference.
vars(microwakeword)["statistics"] = SimpleNamespace(mean=statistics.fmean)


@dataclass(frozen=True)
class WakeWordMatch:
    name: str
    phrase: str
    score: float
    needs_verification: bool = False
    """The score peaked between MIN_CANDIDATE_SCORE and the cutoff."""


class WakeWordDetector:
    """Runs the model of each active word on shared features. Raises SpeechError for an invalid model."""

    def __init__(self, settings: WakeSettings) -> None:
        self._models = [_WakeWordModel(word, settings.sensitivity) for word in settings.active_words]
        self._silence_gate = SilenceGate()
        self._features = MicroWakeWordFeatures()
        self._refractory_frame_count = 0

    @property
    def phrases(self) -> list[str]:
        return [model.phrase for model in self._models]

    def detect_wake_word(
        self,
        block: Pcm,
        is_in_conversation: bool = False,
        is_over_background: Callable[[], bool] = lambda: False,
    ) -> WakeWordMatch | None:
        """Either condition selects the lenient cutoff. `is_over_background` is called only if it matters."""
        if not (blocks := self._silence_gate.filter_block(block)):
            return None
        matches = []
        for features in self._features.process_streaming(b"".join(each.tobytes() for each in blocks)):
            self._refractory_frame_count -= 1
            for model in self._models:
                if match := model.process_features(features, is_in_conversation, is_over_background):
                    if self._refractory_frame_count <= 0:
                        matches.append(match)
                    if not match.needs_verification:
                        self._refractory_frame_count = REFRACTORY_FRAME_COUNT
        return max(matches, key=lambda match: (not match.needs_verification, match.score), default=None)


class _WakeWordModel:
    def __init__(self, word: str, sensitivity: str) -> None:
        self._model = _load_model(word)
        self._name, self.phrase = get_wake_word_name(word), self._model.wake_word
        cutoff = CUTOFFS.get(word, self._model.probability_cutoff)
        margin = (1 - cutoff) * MARGIN_FACTORS[sensitivity]
        min_cutoff = min(cutoff, MIN_CUTOFF)
        self._cutoff = min(max(1 - margin, min_cutoff), max(cutoff, MAX_CUTOFF))
        self._lenient_cutoff = max(1 - margin * LENIENT_MARGIN_FACTOR, min_cutoff)
        self._reports_candidates = sensitivity != "low"
        self._is_strict = word in STRICT_WORDS and sensitivity != "high"
        self._previous_score = 0.0
        self._is_peak_reported = False

    def process_features(
        self, features: NDArray[np.float64], is_in_conversation: bool, is_over_background: Callable[[], bool]
    ) -> WakeWordMatch | None:
        score = self._model.process_streaming_prob(features)
        if not score:  # the model runs on every third frame
            return None
        if score > self._cutoff or (
            score > self._lenient_cutoff
            and (is_in_conversation or (not self._is_strict and is_over_background()))
        ):
            self._is_peak_reported = True
            return WakeWordMatch(self._name, self.phrase, score)
        match = None
        is_past_peak = score < self._previous_score >= MIN_CANDIDATE_SCORE
        if is_past_peak and self._reports_candidates and not self._is_peak_reported:
            self._is_peak_reported = True
            match = WakeWordMatch(self._name, self.phrase, self._previous_score, needs_verification=True)
        if score < MIN_CANDIDATE_SCORE:
            self._is_peak_reported = False
        self._previous_score = score
        return match


def _load_model(word: str) -> MicroWakeWord:
    if word in BUILT_IN_WORDS:
        return MicroWakeWord.from_builtin(Model(word))
    manifest = Path(word).expanduser().with_suffix(".json")
    try:
        model = manifest.parent / json.loads(manifest.read_bytes())["model"]
        if model.read_bytes()[4:8] != b"TFL3":  # the library would crash the process
            raise ValueError(f"{model} is not a TensorFlow Lite file")
        return MicroWakeWord.from_config(manifest)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise SpeechError(
            f"wake.word: {manifest} and its .tflite file are not a microWakeWord model: {error}"
        ) from error
