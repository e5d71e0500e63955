"""Finding the channels of a multichannel recording that carry speech."""

import numpy as np
from numpy.typing import NDArray

_FRAME_SAMPLES = 512
_MIN_FRAME_VARIANCE = 1.0
"""The floor for digital silence: -90 dBFS."""


def measure_dynamic_ranges_db(pcm: NDArray[np.int16]) -> list[float]:
    """Return, for each column of `pcm`, the level of its loudest frames above its noise floor.

    Speech measures 10 dB or more; silence, hum and stationary noise measure about 0 dB.
    """
    frame_count = len(pcm) // _FRAME_SAMPLES
    if not frame_count:
        return [0.0] * int(pcm.shape[1])
    ranges_db = []
    for channel in pcm.T:
        variances = (
            channel[: frame_count * _FRAME_SAMPLES].reshape(frame_count, -1).var(axis=1, dtype=np.float32)
        )
        levels_db = np.sort(10 * np.log10(np.maximum(variances, _MIN_FRAME_VARIANCE)))
        # The fourth-loudest frame ignores a click, and finds one word in a long recording.
        ranges_db.append(float(levels_db[-min(4, frame_count)] - levels_db[frame_count // 5]))
    return ranges_db


def downmix_speech_channels(pcm: NDArray[np.int16]) -> NDArray[np.int16]:
    """Average the columns of `pcm` that carry speech, after correcting any inverted polarity."""
    if pcm.shape[1] == 1:
        return pcm[:, 0]
    ranges_db = measure_dynamic_ranges_db(pcm)
    best_index = int(np.argmax(ranges_db))
    indices = [index for index, range_db in enumerate(ranges_db) if range_db >= ranges_db[best_index] / 2]
    reference = pcm[:, best_index].astype(np.float32)
    reference -= reference.mean()
    total = np.zeros(len(pcm), np.float32)
    for index in indices or [best_index]:
        channel = pcm[:, index].astype(np.float32)
        total += channel if channel @ reference >= 0 else -channel
    mono: NDArray[np.int16] = np.rint(total / max(len(indices), 1)).clip(-32768, 32767).astype(np.int16)
    return mono
