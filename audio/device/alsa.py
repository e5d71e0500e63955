"""The libasound calls that PortAudio does not expose."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

_SND_PCM_NONBLOCK = 0x1
_SND_PCM_NO_AUTO_RESAMPLE = 0x10000

_library = ctypes.CDLL("libasound.so.2")
_ignore_error = ctypes.CFUNCTYPE(None)(lambda: None)


@cache
def suppress_native_stderr() -> None:
    """Silence ALSA, and also PortAudio and JACK, which have no switch and print from their own threads.

    C's `stderr` becomes a wide-character stream, which rejects their `fprintf`. Python's logging and crash
    reports write to the file descriptor and are unaffected.
    """
    _library.snd_lib_error_set_handler(_ignore_error)
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    if stream := libc.fdopen(2, b"w"):
        libc.fwide(ctypes.c_void_p(stream), 1)
        ctypes.c_void_p.in_dll(libc, "stderr").value = stream


def list_card_indices() -> list[int]:
    indices, index = [], ctypes.c_int(-1)
    while _library.snd_card_next(ctypes.byref(index)) == 0 and index.value >= 0:
        indices.append(index.value)
    return indices


def get_card_index(card_id: str) -> int:
    """Return the index of the card with this id or number, or a negative error code."""
    return int(_library.snd_card_get_index(card_id.encode()))


def get_card_id(card_index: int) -> str:
    """Return the id, such as `Device_1`, which ALSA keeps unique; or the index if the card has gone."""
    control = ctypes.c_void_p()
    if _library.snd_ctl_open(ctypes.byref(control), f"hw:{card_index}".encode(), 0):
        return str(card_index)
    info = ctypes.create_string_buffer(_library.snd_ctl_card_info_sizeof())
    _library.snd_ctl_card_info(control, info)
    _library.snd_ctl_close(control)
    _library.snd_ctl_card_info_get_id.restype = ctypes.c_char_p
    return str(_library.snd_ctl_card_info_get_id(info).decode() or card_index)


@contextmanager
def _open_pcm(name: str, is_capture: bool) -> Iterator[tuple[ctypes.c_void_p, int]]:
    """Yield the handle and the error code. The `plug` layer's rate conversion is disabled."""
    pcm, mode = ctypes.c_void_p(), _SND_PCM_NONBLOCK | _SND_PCM_NO_AUTO_RESAMPLE
    error_code = _library.snd_pcm_open(ctypes.byref(pcm), name.encode(), is_capture, mode)
    try:
        yield pcm, error_code
    finally:
        if not error_code:
            _library.snd_pcm_close(pcm)


def probe_pcm(name: str, *, is_capture: bool) -> int:
    """Return 0 if the PCM opens, or else the error code."""
    with _open_pcm(name, is_capture) as (_, error_code):
        return error_code


def filter_native_rates(name: str, sample_rates: Sequence[int], *, is_capture: bool) -> list[int]:
    """Return those of `sample_rates` at which the PCM runs without ALSA's rate converter."""
    parameters = ctypes.create_string_buffer(_library.snd_pcm_hw_params_sizeof())
    with _open_pcm(name, is_capture) as (pcm, error_code):
        if error_code or _library.snd_pcm_hw_params_any(pcm, parameters) < 0:
            return []
        return [
            rate
            for rate in sample_rates
            if not _library.snd_pcm_hw_params_test_rate(pcm, parameters, rate, 0)
        ]
