"""A small recurrent network that detects near-end speech beneath residual echo.

`scripts/near_end_detector` trains it on simulated rooms and writes the model file.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roomside.audio.aec.constants import Samples

MODEL_PATH = Path(__file__).with_suffix(".onnx")
LOOKAHEAD_BLOCKS = 8


class NearEndEstimate(NamedTuple):
    probability: float
    """Of near-end speech in the current block."""
    delayed_probability: float
    """The same for the block LOOKAHEAD_BLOCKS earlier, which the later audio makes more accurate."""
    band_ratios: Samples
    """Near-end power over error power, in each band of the current block."""


@cache
def _load_session() -> Any:
    from roomside.audio.stt.runtime import create_onnx_session

    return create_onnx_session(str(MODEL_PATH), threads=1)


class NearEndDetector:
    """Holds one room's recurrent state, which adapts to its device. The model is shared."""

    def __init__(self) -> None:
        self._session = _load_session()
        self._states = {
            tensor.name: np.zeros(tensor.shape, np.float32) for tensor in self._session.get_inputs()[1:]
        }

    def detect_near_end(self, features: Samples) -> NearEndEstimate:
        """Advance by one block of `NearEndFeatureExtractor` features."""
        probabilities, band_ratios, *states = self._session.run(None, {"features": features, **self._states})
        self._states = dict(zip(self._states, states, strict=True))
        probability, delayed_probability = probabilities.ravel().tolist()
        return NearEndEstimate(probability, delayed_probability, band_ratios.ravel())
