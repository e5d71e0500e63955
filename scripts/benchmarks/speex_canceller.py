"""SpeexDSP's echo canceller, for comparison. It needs Debian's `libspeexdsp1`."""

import ctypes

import numpy as np

from tests.support.acoustics import SAMPLE_RATE

FRAME_SAMPLES = 256
FILTER_SAMPLES = 7168
"""448 ms, as long as ours. SpeexDSP has no delay estimator, so the filter also has to span the delay."""
_SET_SAMPLING_RATE = 24


def cancel_echo_with_speex(capture, render):
    """Return the error signal for int16 signals whose length is a multiple of FRAME_SAMPLES."""
    library = ctypes.CDLL("libspeexdsp.so.1")
    library.speex_echo_state_init.restype = ctypes.c_void_p
    state = ctypes.c_void_p(library.speex_echo_state_init(FRAME_SAMPLES, FILTER_SAMPLES))
    library.speex_echo_ctl(state, _SET_SAMPLING_RATE, ctypes.byref(ctypes.c_int(SAMPLE_RATE)))
    signals = np.ascontiguousarray([capture, render, np.zeros_like(capture)], np.int16)
    for frames in signals.reshape(3, -1, FRAME_SAMPLES).swapaxes(0, 1):
        library.speex_echo_cancellation(state, *(frame.ctypes for frame in frames))
    library.speex_echo_state_destroy(state)
    return signals[2]
