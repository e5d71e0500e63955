"""Block size, array types and signal helpers shared by the AEC modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roomside.audio.interfaces import INPUT_SAMPLE_RATE

BLOCK_SAMPLES = 512
MAX_DELAY_SAMPLES = 25 * BLOCK_SAMPLES
"""0.8 s: 0.5 s of loudspeaker latency plus the sound card's buffers."""
FULL_SCALE = 32768
EPSILON = 1e-12

type Samples = NDArray[np.floating[Any]]
"""Single-precision samples in [-1, 1], or their powers."""
type Spectra = NDArray[np.complexfloating[Any, Any]]
type SearchRange = tuple[int, int]
"""The lowest and highest render positions that can align with the end of the current capture block."""


def seconds_to_blocks(seconds: float) -> int:
    return round(seconds * INPUT_SAMPLE_RATE / BLOCK_SAMPLES)


def compute_energy(samples: Samples) -> float:
    """Return the sum of squares, which is never zero."""
    return float(samples @ samples) + EPSILON


def apply_pre_emphasis(samples: Samples) -> Samples:
    """Flatten the speech spectrum so that no low harmonic dominates a correlation. Drops one sample."""
    return samples[1:] - np.float32(0.9) * samples[:-1]
