"""Decoding of audio files, including the malformed WAV files that common tools write."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, override

import numpy as np
import soundfile
from numpy.typing import NDArray

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm
from roomside.audio.transports.channel_selection import downmix_speech_channels
from roomside.audio.transports.resampling import Resampler

MAX_DURATION_SECONDS = 600
"""The limit of `read_audio_file`, which holds the whole file in memory."""
MAX_CHANNEL_SECONDS = 8 * MAX_DURATION_SECONDS
"""Its limit for all channels together."""
MAX_CHANNEL_COUNT = 32
MAX_BUFFERED_BYTES = 256 * 2**20
"""The limit for a pipe, or a WAV file with no data size, either of which is buffered before decoding."""
SAMPLE_RATES = range(1_000, 768_001)
_UNKNOWN_FRAME_COUNT = 2**63 - 1
_UNRECOGNISED_FORMAT_CODE = 1
_READ_FRAMES = 16_384
_FLOAT_FULL_SCALES = (1.0, 2.0**15, 2.0**23, 2.0**31)
_FLOAT_HEADROOM_RATIO = 8


class AudioFileError(ValueError):
    """An audio file cannot be read or written. The message names the file and the cause."""


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    @override
    def seekable(self) -> bool:
        """soundfile seeks after each read, which fails at the end of a FLAC stream of unknown length."""
        return bool(super().seekable() and self.frames != _UNKNOWN_FRAME_COUNT)


def read_audio_file(path: Path) -> Pcm:
    """Return the speech in any format that libsndfile reads, as mono at INPUT_SAMPLE_RATE."""
    blocks, frame_count = [], 0
    with _open_audio_file(path) as decoder:
        if decoder.frames != _UNKNOWN_FRAME_COUNT:
            _check_duration(path, decoder.frames / decoder.samplerate, decoder.channels)
        for block in _resample_blocks(decoder, path):
            frame_count += len(block)
            _check_duration(path, frame_count / INPUT_SAMPLE_RATE, decoder.channels)
            blocks.append(block)
    return downmix_speech_channels(np.concatenate(blocks))


def read_audio_blocks(path: Path) -> Iterator[NDArray[np.int16]]:
    """Yield the file in blocks of varying length at INPUT_SAMPLE_RATE, with one column for each channel."""
    with _open_audio_file(path) as decoder:
        yield from _resample_blocks(decoder, path)


def check_output_path(path: Path) -> None:
    """Raise AudioFileError unless `path` can be written, in the format that its suffix names."""
    if path.suffix[1:].upper() not in soundfile.available_formats().keys() - {"RAW"}:
        raise AudioFileError(f"{path} must end in an audio format's suffix, such as .wav or .flac")
    if not path.parent.is_dir() or path.is_dir():
        raise AudioFileError(f"cannot write {path}: it is not a file in an existing directory")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise AudioFileError(f"cannot write {path}: permission denied")


def write_audio_file(path: Path, pcm: NDArray[np.int16], sample_rate: int) -> None:
    try:
        soundfile.write(path, pcm, sample_rate)
    except soundfile.LibsndfileError as error:
        raise AudioFileError(f"cannot write {path}: {error.error_string}") from error


def _check_duration(path: Path, seconds: float, channel_count: int) -> None:
    if seconds > MAX_DURATION_SECONDS:
        raise AudioFileError(f"{path} is longer than {MAX_DURATION_SECONDS // 60} minutes")
    if seconds * channel_count > MAX_CHANNEL_SECONDS:
        raise AudioFileError(
            f"{path} is longer than {MAX_CHANNEL_SECONDS // channel_count} s, "
            f"the limit for {channel_count} channels"
        )


@contextmanager
def _open_audio_file(path: Path) -> Iterator[soundfile.SoundFile]:
    """Validate the format, and convert errors in opening and decoding to AudioFileError."""
    try:
        with _open_decoder(path) as decoder:
            if decoder.samplerate not in SAMPLE_RATES:
                raise AudioFileError(
                    f"{path} has a sample rate of {decoder.samplerate} Hz; "
                    f"expected {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz"
                )
            if decoder.channels > MAX_CHANNEL_COUNT:
                raise AudioFileError(
                    f"{path} has {decoder.channels} channels; the limit is {MAX_CHANNEL_COUNT}"
                )
            yield decoder
    except OSError as error:
        raise AudioFileError(f"cannot read {path}: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        hint = " Convert it to WAV, FLAC, MP3 or Ogg." if error.code == _UNRECOGNISED_FORMAT_CODE else ""
        raise AudioFileError(f"cannot read {path} as audio: {error.error_string}{hint}") from error


def _resample_blocks(decoder: soundfile.SoundFile, path: Path) -> Iterator[NDArray[np.int16]]:
    full_scale = _detect_full_scale(decoder)
    resamplers = [Resampler(decoder.samplerate, INPUT_SAMPLE_RATE) for _ in range(decoder.channels)]
    is_empty = True
    for block in _decode_blocks(decoder):
        is_empty = False
        pcm = ((block / full_scale).clip(-1, 32767 / 32768) * 32768).astype(np.int16)
        yield np.column_stack([resample(pcm[:, index]) for index, resample in enumerate(resamplers)])
    if is_empty:
        raise AudioFileError(f"{path} contains no audio")
    yield np.column_stack([resample(np.zeros(0, np.int16), last=True) for resample in resamplers])


@contextmanager
def _open_decoder(path: Path) -> Iterator[soundfile.SoundFile]:
    with path.open("rb", buffering=0) as file:
        buffer = None if file.seekable() else _buffer_file(file, path)
        size_offset = _find_zero_data_size(buffer or file)
        if size_offset is not None:
            buffer = buffer or _buffer_file(file, path)
            struct.pack_into("<I", buffer.getbuffer(), size_offset, 0xFFFFFFFF)  # "To the end of the file."
        with _Decoder(buffer or os.dup(file.fileno())) as decoder:
            yield decoder


def _buffer_file(file: BinaryIO, path: Path) -> io.BytesIO:
    buffer = io.BytesIO()
    while data := file.read(2**20):
        buffer.write(data)
        if buffer.tell() > MAX_BUFFERED_BYTES:
            raise AudioFileError(f"{path} is a stream of more than {MAX_BUFFERED_BYTES // 2**20} MiB")
    buffer.seek(0)
    return buffer


def _find_zero_data_size(file: BinaryIO) -> int | None:
    """Return the offset of a WAV data chunk's size if it is 0, as an interrupted recorder leaves it."""
    header = file.read(65_536)
    file.seek(0)
    offset = 12
    while header.startswith(b"RIFF") and offset + 8 <= len(header):
        chunk_id, size = struct.unpack_from("<4sI", header, offset)
        if chunk_id == b"data":
            return None if size else offset + 4
        offset += 8 + size + size % 2
    return None


def _decode_blocks(decoder: soundfile.SoundFile) -> Iterator[NDArray[np.float32]]:
    while len(block := decoder.read(_READ_FRAMES, dtype="float32", always_2d=True)):
        yield np.nan_to_num(block, posinf=0, neginf=0)


def _detect_full_scale(decoder: soundfile.SoundFile) -> float:
    """Return 1, or the integer range in which a floating-point file's samples were left unscaled."""
    if decoder.subtype not in ("FLOAT", "DOUBLE"):
        return 1.0
    peak = max((float(np.abs(block).max()) for block in _decode_blocks(decoder)), default=0.0)
    decoder.seek(0)
    full_scale = next((scale for scale in _FLOAT_FULL_SCALES if peak <= _FLOAT_HEADROOM_RATIO * scale), peak)
    return max(full_scale, peak)
