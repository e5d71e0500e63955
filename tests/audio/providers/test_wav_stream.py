import struct

import pytest

from roomside.audio.interfaces import SpeechError
from roomside.audio.providers.wav_stream import parse_wav_stream

SAMPLES = bytes(range(200))


def build_wav(data_size=200, format_tag=1, bit_depth=16, extension=b"", extra_chunk=b""):
    format_chunk = struct.pack("<HHIIHH", format_tag, 2, 22_050, 0, 0, bit_depth) + extension
    return b"".join(
        [
            b"RIFF\xff\xff\xff\xffWAVE" + extra_chunk,
            b"fmt " + struct.pack("<I", len(format_chunk)) + format_chunk,
            b"data" + struct.pack("<I", data_size) + SAMPLES,
        ]
    )


async def parse_in_chunks(data, chunk_size):
    async def generate_body():
        for start in range(0, len(data), chunk_size):
            yield data[start : start + chunk_size]

    return [chunk async for chunk in parse_wav_stream(generate_body())]


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
@pytest.mark.parametrize(
    "data",
    [
        build_wav() + b"LIST\x04\0\0\0tags",
        build_wav(data_size=0),
        build_wav(data_size=0xFFFFFFFF, extra_chunk=b"LIST\x03\0\0\0odd\0"),
        build_wav(format_tag=0xFFFE, extension=bytes(8) + b"\x01" + bytes(15)),
    ],
    ids=["trailing chunk", "size 0", "streamed by ffmpeg", "extensible"],
)
async def test_samples_and_format_are_parsed_for_any_split(data, chunk_size):
    chunks = await parse_in_chunks(data, chunk_size)
    assert b"".join(chunk.data for chunk in chunks) == SAMPLES
    assert {chunk[1:] for chunk in chunks} == {(22_050, 2)}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"ID3\x04 an MP3 file", "not a WAV file"),
        (build_wav()[:30], "ends after 30 bytes"),
        (build_wav(format_tag=3, bit_depth=32), "32-bit"),
        (build_wav(extra_chunk=b"JUNK\xff\xff\xff\x7f"), "more than 65536 bytes"),
        (b"RIFF\0\0\0\0WAVEdata\0\0\0\0", "without a format chunk"),
    ],
)
async def test_invalid_stream_raises_with_its_cause(data, message):
    with pytest.raises(SpeechError, match=message):
        await parse_in_chunks(data, 100)
