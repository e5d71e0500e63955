"""`roomside doctor --record`: records the microphone and the loudspeaker for `roomside replay`."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roomside.audio.enums import Earcon
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, Pcm
from roomside.audio.output.earcons import generate_earcon
from roomside.audio.transports.audio_file import check_output_path, write_audio_file
from roomside.daemon.config.schema import Config
from roomside.daemon.doctor.audio_probe import open_audio_probe
from roomside.daemon.speech_models import load_speech_models

TEST_SENTENCES = (
    "Roomside is recording this room, to test its microphone and its echo.",
    "Please stay quiet during this sentence, so that only the loudspeaker is heard.",
    "Now talk over me, as you would to interrupt an answer, while I go on speaking for a few more seconds.",
)
LEADING_SECONDS = 1.0
TRAILING_SECONDS = 8.0


def record_room(config: Config, path: Path, notify: Callable[[str], None]) -> None:
    """Play test speech, and write the microphone (channel 1) and the loudspeaker (channel 2) to `path`.

    `notify` receives a notice before the microphone opens. Raises AudioFileError, DeviceError or SpeechError.
    """
    check_output_path(path)
    frames = asyncio.run(_record_frames(config, path, notify))
    path.touch(mode=0o600)
    write_audio_file(path, frames, INPUT_SAMPLE_RATE)
    notify(f"Wrote {path}. `roomside replay {path}` shows what the room would have heard.")


async def _record_frames(config: Config, path: Path, notify: Callable[[str], None]) -> NDArray[np.int16]:
    playback = await _synthesize_playback(config)
    seconds = LEADING_SECONDS + len(playback) / OUTPUT_SAMPLE_RATE + TRAILING_SECONDS
    notify(
        f"Roomside will now record the microphone to {path} for about {seconds:.0f} seconds. "
        f"Talk over the test speech when it asks; after it, you have {TRAILING_SECONDS:.0f} seconds for "
        "the wake word and a request."
    )
    async with open_audio_probe(config.audio) as probe:
        await probe.record_audio(LEADING_SECONDS)
        await probe.play_audio(playback)
        await probe.record_audio(TRAILING_SECONDS)
    return align_channels(probe.blocks)


async def _synthesize_playback(config: Config) -> Pcm:
    """Return the ready earcon, if enabled, and the test speech, as the room would play them."""
    _, synthesizer = await asyncio.to_thread(load_speech_models, config, needs_transcriber=False)
    pause = np.zeros(OUTPUT_SAMPLE_RATE // 4, np.int16)
    chunks = [generate_earcon(Earcon.READY), np.tile(pause, 4)] if config.audio.earcons else []
    for sentence in TEST_SENTENCES:
        chunks += [chunk async for chunk in synthesizer.synthesize(sentence)] + [pause]
    pcm: Pcm = (np.concatenate(chunks) * (config.audio.volume / 100) ** 2).astype(np.int16)
    return pcm


def align_channels(blocks: Sequence[tuple[bool, Pcm]]) -> NDArray[np.int16]:
    """Merge (is_capture, samples) blocks, in order of arrival, into capture and render columns.

    The streams start at different times, so the render channel is shifted by their median offset.
    """
    capture_count = render_count = 0
    offsets = []
    for is_capture, pcm in blocks:
        if is_capture:
            capture_count += len(pcm)
            offsets.append(render_count - capture_count)
        else:
            render_count += len(pcm)
    offset = int(np.median(offsets))
    capture = np.concatenate([pcm for is_capture, pcm in blocks if is_capture])
    render = np.concatenate([pcm for is_capture, pcm in blocks if not is_capture])
    render = np.pad(render[max(offset, 0) :], (max(-offset, 0), capture_count))[:capture_count]
    return np.column_stack([capture, render])
