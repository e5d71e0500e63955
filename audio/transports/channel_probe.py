"""Measures every capture channel of a sound card, so that setup and doctor can find the microphone's."""

import asyncio

import numpy as np

from roomside.audio.device.discovery import DeviceError
from roomside.audio.device.duplex_stream import DuplexAudioDevice
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, Pcm
from roomside.audio.transports.channel_selection import measure_dynamic_ranges_db
from roomside.audio.transports.resampling import Resampler
from roomside.audio.transports.settings import AudioSettings

MIN_SPEECH_RANGE_DB = 10.0
EQUIVALENT_RANGE_DB = 6.0
"""The lowest channel within this of the best is chosen: on an array it is usually the processed one."""


async def find_input_channel(
    settings: AudioSettings, seconds: float, test_audio: Pcm | None = None
) -> int | None:
    """Record for `seconds` and return the number, from 1, of the channel with speech; None if none has any.

    The source is the user's voice, or `test_audio` (at OUTPUT_SAMPLE_RATE), which is played once. The card
    must not be open elsewhere. Raises DeviceError if a device fails.
    """
    blocks: list[bytes] = []
    captured_seconds = 0.0
    unplayed: Pcm | None = None

    def on_capture(data: bytes, sample_rate: int) -> None:
        nonlocal captured_seconds
        blocks.append(data)
        captured_seconds += len(data) / (2 * device.input_channel_count * sample_rate)

    def on_render(frame_count: int, sample_rate: int) -> bytes | None:
        nonlocal unplayed
        if test_audio is None or not blocks:
            return None
        if unplayed is None:
            unplayed = Resampler(OUTPUT_SAMPLE_RATE, sample_rate)(test_audio, last=True)
        pcm, unplayed = unplayed[:frame_count], unplayed[frame_count:]
        return pcm.tobytes().ljust(2 * frame_count, b"\0")

    rates = (INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE)
    device = DuplexAudioDevice(settings.input, settings.output, on_capture, on_render, rates, "all")
    device.start()
    try:
        while captured_seconds < seconds:
            await asyncio.sleep(0.05)
            if issue := device.get_health_issue():
                raise DeviceError(issue[0])
    finally:
        await asyncio.to_thread(device.close)
    pcm = np.frombuffer(b"".join(blocks), np.int16).reshape(-1, device.input_channel_count)
    ranges_db = measure_dynamic_ranges_db(pcm)
    threshold_db = max(MIN_SPEECH_RANGE_DB, max(ranges_db) - EQUIVALENT_RANGE_DB)
    return next((index + 1 for index, range_db in enumerate(ranges_db) if range_db >= threshold_db), None)
