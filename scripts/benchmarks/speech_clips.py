"""Loads the recordings of a speech directory, and scores transcripts against them.

It holds 16 kHz mono files, KIND/NUMBER.flac, and an `index.tsv` with the columns `file` and `text`.
"""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from num2words import num2words

from roomside.audio.input.blocks import BLOCK_SAMPLES
from roomside.audio.input.vad import SileroVad
from roomside.audio.interfaces import INPUT_SAMPLE_RATE

FRAME_SAMPLES = INPUT_SAMPLE_RATE // 100
MARGIN_SAMPLES = INPUT_SAMPLE_RATE // 5
SPEECH_LEVEL_DB = -26


@dataclass(frozen=True)
class Clip:
    name: str
    text: str
    """The reference transcript; empty if the index has none."""
    pcm: np.ndarray
    speech_end_index: int


def load_recordings(directory, kind, half):
    """Return (name, text, samples) for the "odd", "even" or "all" files of `kind`."""
    with (Path(directory) / "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if row["file"].startswith(f"{kind}/")]
    return [
        (row["file"], row["text"], soundfile.read(Path(directory) / row["file"], dtype="int16")[0])
        for row in rows
        if half in ("all", ("even", "odd")[int(Path(row["file"]).stem) % 2])
    ]


def load_clips(directory, kind, half):
    return [trim_clip(*recording) for recording in load_recordings(directory, kind, half)]


def trim_clip(name, text, pcm):
    """Normalise the level and trim key clicks. Speech ends 30 dB below its peak, or at the noise floor."""
    vad = SileroVad()
    offsets = range(0, len(pcm) - BLOCK_SAMPLES + 1, BLOCK_SAMPLES)
    probabilities = np.array([vad.get_speech_probability(pcm[i : i + BLOCK_SAMPLES]) for i in offsets])
    voiced_blocks = np.flatnonzero(probabilities >= min(0.2, probabilities.max()))
    first_frame = voiced_blocks[0] * BLOCK_SAMPLES // FRAME_SAMPLES
    last_frame = (voiced_blocks[-1] + 1) * BLOCK_SAMPLES // FRAME_SAMPLES
    frames = pcm[: len(pcm) // FRAME_SAMPLES * FRAME_SAMPLES].astype(float).reshape(-1, FRAME_SAMPLES)
    power = (frames**2).mean(axis=1) + 1e-3
    speech_power = power[first_frame:last_frame]
    threshold = min(max(speech_power.max() / 1000, np.percentile(power, 10) * 6), speech_power.max())
    end = (first_frame + np.flatnonzero(speech_power >= threshold)[-1] + 1) * FRAME_SAMPLES
    start = max(first_frame * FRAME_SAMPLES - 2 * MARGIN_SAMPLES, 0)
    gain = min(
        32768 * 10 ** (SPEECH_LEVEL_DB / 20) / np.sqrt(speech_power.mean()),
        32767 / np.abs(pcm.astype(int)).max(),
    )
    samples = (pcm[start : end + MARGIN_SAMPLES] * gain).astype(np.int16)
    return Clip(name, "" if text.startswith("{") else text, samples, end - start)


def create_noise_floor(sample_count, seed=0, level_db=-66):
    """Return white noise at the level of a microphone in a quiet room."""
    deviation = 32768 * 10 ** (level_db / 20)
    return np.random.default_rng(seed).normal(0, deviation, sample_count).astype(np.int16)


def pad_with_noise_floor(pcm, leading_seconds, trailing_seconds):
    leading, trailing = (
        create_noise_floor(s * INPUT_SAMPLE_RATE) for s in (leading_seconds, trailing_seconds)
    )
    return np.concatenate([leading, pcm, trailing])


def normalize_transcript(text):
    text = re.sub(
        r"\d+", lambda digits: f" {num2words(int(digits[0]))} ", text.lower().replace("%", " percent")
    )
    return " ".join(re.findall(r"[a-z']+", text.replace("nevermind", "never mind")))


def compute_word_error_rate(pairs):
    """Return the WER over (reference, hypothesis) pairs, skipping those with no reference."""
    normalized_pairs = [tuple(map(normalize_transcript, pair)) for pair in pairs if pair[0]]
    references, hypotheses = zip(*normalized_pairs, strict=True)
    return jiwer.wer(list(references), list(hypotheses))
