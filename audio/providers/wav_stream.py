"""Incremental parsing of a WAV response. The `wave` module needs a file, and valid lengths in its header."""

import struct
from collections.abc import AsyncGenerator, AsyncIterator

from roomside.audio.interfaces import SpeechError
from roomside.audio.providers.client import RawAudioChunk

MAX_HEADER_BYTES = 1 << 16

_RIFF_HEADER_BYTES, _CHUNK_HEADER_BYTES = 12, 8
_FORMAT_PCM, _FORMAT_EXTENSIBLE = 1, 0xFFFE
_SUBFORMAT_OFFSET = 24


async def parse_wav_stream(body: AsyncIterator[bytes]) -> AsyncGenerator[RawAudioChunk]:
    """Yield the samples of a 16-bit PCM WAV stream as they arrive. Raises SpeechError for other formats."""
    buffer = bytearray()

    async def read_header_bytes(offset: int, byte_count: int) -> bytes:
        if offset + byte_count > MAX_HEADER_BYTES:
            raise SpeechError(f"sent a WAV header of more than {MAX_HEADER_BYTES} bytes")
        while len(buffer) < offset + byte_count:
            if (data := await anext(body, None)) is None:
                raise SpeechError(f"sent a WAV header that ends after {len(buffer)} bytes")
            buffer.extend(data)
        return bytes(buffer[offset : offset + byte_count])

    riff_header = await read_header_bytes(0, _RIFF_HEADER_BYTES)
    if (riff_header[:4], riff_header[8:]) != (b"RIFF", b"WAVE"):
        raise SpeechError("sent a response that is not a WAV file")
    offset, format_chunk = _RIFF_HEADER_BYTES, b""
    while True:
        chunk_id, chunk_size = struct.unpack("<4sI", await read_header_bytes(offset, _CHUNK_HEADER_BYTES))
        offset += _CHUNK_HEADER_BYTES
        if chunk_id == b"data":
            break
        if chunk_id == b"fmt ":
            format_chunk = await read_header_bytes(offset, chunk_size)
        offset += chunk_size + chunk_size % 2
    sample_rate, channel_count = _parse_format_chunk(format_chunk)

    # A streaming server writes a placeholder size: 0, or a value near the maximum.
    remaining_byte_count = chunk_size or 1 << 32
    data: bytes | None = bytes(buffer[offset:])
    while data is not None and remaining_byte_count > 0:
        if data:
            yield RawAudioChunk(data[:remaining_byte_count], sample_rate, channel_count)
        remaining_byte_count -= len(data)
        data = await anext(body, None)


def _parse_format_chunk(chunk: bytes) -> tuple[int, int]:
    """Return the sample rate and the channel count."""
    if len(chunk) < 16:
        raise SpeechError("sent a WAV file without a format chunk")
    format_tag, channel_count, sample_rate, _, _, bit_depth = struct.unpack_from("<HHIIHH", chunk)
    if format_tag == _FORMAT_EXTENSIBLE:
        format_tag = int.from_bytes(chunk[_SUBFORMAT_OFFSET : _SUBFORMAT_OFFSET + 2], "little")
    if (format_tag, bit_depth) != (_FORMAT_PCM, 16):
        raise SpeechError(f"sent {bit_depth}-bit WAV audio of format {format_tag}, expected 16-bit PCM")
    return sample_rate, channel_count
