"""Whisper's log-mel features.

This is the only module that depends on the file layout of faster-whisper. It runs the library's feature
extractor without importing the package, which would load FFmpeg and CTranslate2.
"""

import importlib.util
import runpy
from pathlib import Path

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.audio.stt.local import FloatArray

FULL_WINDOW_SECONDS = 30
ENCODER_FRAMES_PER_SECOND = 50


class LogMelExtractor:
    def __init__(self, mel_count: int) -> None:
        package = importlib.util.find_spec("faster_whisper")
        assert package and package.origin
        module = runpy.run_path(str(Path(package.origin).with_name("feature_extractor.py")))
        self._extractor = module["FeatureExtractor"](feature_size=mel_count)

    def extract_features(self, samples: FloatArray, window_seconds: float) -> FloatArray:
        """The features of `samples`, zero-padded to `window_seconds`, as a batch of one."""
        frame_count = int(min(window_seconds, FULL_WINDOW_SECONDS) * ENCODER_FRAMES_PER_SECOND)
        sample_count = frame_count * INPUT_SAMPLE_RATE // ENCODER_FRAMES_PER_SECOND
        window = np.pad(samples, (0, sample_count - len(samples)))
        return np.ascontiguousarray(self._extractor(window, padding=0)[None], np.float32)
