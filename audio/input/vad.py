"""Voice activity detection with the 16 kHz branch of the Silero model that Pipecat bundles."""

from collections import deque
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from roomside.audio.input.blocks import measure_level_db
from roomside.audio.interfaces import Pcm
from roomside.audio.stt.runtime import create_onnx_session

MODEL_PATH = Path(__file__).with_name("silero_vad_16k.onnx")
"""Written by scripts/extract_vad_model.py."""

_CONTEXT_SAMPLES = 64
_RESET_INTERVAL_BLOCKS = 60
"""A long silence leaves the recurrent state slow to react, so it is reset at this interval."""

# Silero misses quiet speech, so the input is amplified until its noise floor or its peak reaches a target.
_TARGET_NOISE_DB, _TARGET_PEAK_DB = -48.0, -16.0
_MAX_GAIN_DB = 20.0
_GAIN_WINDOW_BLOCKS = 64


@cache
def _load_session() -> onnxruntime.InferenceSession:
    return create_onnx_session(MODEL_PATH, threads=1)


class SileroVad:
    """The recurrent state of one room. All rooms share the model."""

    def __init__(self) -> None:
        self._session = _load_session()
        self._levels_db: deque[float] = deque(maxlen=_GAIN_WINDOW_BLOCKS)
        self.reset()

    def reset(self) -> None:
        self._state = np.zeros((2, 1, 128), np.float32)
        self._context = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._silence_block_count = 0

    def get_speech_probability(self, block: Pcm) -> float:
        """Advance the state by `block`, and return the probability that it contains speech."""
        levels_db = self._levels_db
        levels_db.append(measure_level_db(block))
        gain_db = min(_TARGET_NOISE_DB - min(levels_db), _TARGET_PEAK_DB - max(levels_db), _MAX_GAIN_DB)
        samples = np.concatenate([self._context, block * np.float32(10 ** (max(gain_db, 0) / 20) / 32768)])
        inputs = {"input": samples[None], "state": self._state}
        output, self._state = self._session.run(None, inputs)
        self._context = samples[-_CONTEXT_SAMPLES:]
        probability = float(output.item())
        self._silence_block_count = self._silence_block_count + 1 if probability < 0.1 else 0
        if self._silence_block_count >= _RESET_INTERVAL_BLOCKS:
            self.reset()
        return probability
