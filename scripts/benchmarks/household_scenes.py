"""Builds household scenes from a speech directory: a caller, other talkers and a radio in a recorded room."""

import csv
import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from scripts.benchmarks.speech_clips import create_noise_floor, load_clips, load_recordings, trim_clip
from tests.support.acoustics import Acoustics, measure_speech_level_db, set_direct_to_reverberant_ratio

WAKE_WORD = "alexa"


@dataclass(frozen=True)
class Speaker:
    directory: Path
    rows: list

    @property
    def name(self):
        return self.rows[0]["speaker"]

    def load_sentence(self, index):
        row = self.rows[index % len(self.rows)]
        pcm = soundfile.read(self.directory / row["file"], dtype="int16")[0]
        return trim_clip(row["file"], row["text"], pcm)


class Corpus:
    """The "odd" or "even" half of the speakers, rooms and recordings."""

    def __init__(self, directory, half):
        self.directory, self.half = Path(directory), half

    @cached_property
    def speakers(self):
        with (self.directory / "speakers/index.tsv").open() as index:
            groups = itertools.groupby(csv.DictReader(index, delimiter="\t"), lambda row: row["speaker"])
            speakers = [Speaker(self.directory / "speakers", list(rows)) for _, rows in groups]
        return speakers[self.half == "even" :: 2]

    @cached_property
    def responses(self):
        recordings = load_recordings(self.directory, "rooms", self.half)
        return [set_direct_to_reverberant_ratio(response, 6) for _, _, response in recordings]

    @cached_property
    def wake_clips(self):
        return [clip for clip in load_clips(self.directory, "wake", self.half) if clip.text == WAKE_WORD]

    @cached_property
    def commands(self):
        return load_clips(self.directory, "commands", self.half)

    @cached_property
    def words(self):
        return load_clips(self.directory, "words", self.half)

    @cached_property
    def radio(self):
        return np.concatenate([clip.pcm for clip in load_clips(self.directory, "chatter", self.half)])

    def read_all_recordings(self):
        """Yield (name, text, samples) for each channel of each recording but the impulse responses."""
        for directory in (self.directory, self.directory / "speakers"):
            with (directory / "index.tsv").open() as index:
                for row in csv.DictReader(index, delimiter="\t"):
                    if not row["file"].startswith("rooms/"):
                        for channel in soundfile.read(directory / row["file"], dtype="int16", always_2d=True)[
                            0
                        ].T:
                            yield row["file"], row["text"], channel


class Scene:
    """A microphone signal to which talkers are added. Levels are relative to the caller's, in dB."""

    def __init__(self, corpus, index):
        self._corpus, self._index = corpus, index
        self._signal = np.zeros(0)
        self.speech_end_seconds = 0.0
        """The end of the latest speech that was added."""

    def add_speech(self, clip, gap_seconds, level_db=0):
        """Start `clip` this long after the latest speech, and return its start time."""
        start_seconds = self.speech_end_seconds + gap_seconds
        self._mix_samples(self._apply_room(clip.pcm, self._index, level_db), start_seconds)
        self.speech_end_seconds = start_seconds + clip.speech_end_index / INPUT_SAMPLE_RATE
        return start_seconds

    def add_wake_word(self, gap_seconds):
        clips = self._corpus.wake_clips
        self.add_speech(clips[self._index % len(clips)], gap_seconds)

    def render(self, trailing_seconds, radio_db=None):
        sample_count = round((self.speech_end_seconds + trailing_seconds) * INPUT_SAMPLE_RATE)
        signal = np.pad(self._signal, (0, sample_count))[:sample_count]
        signal += create_noise_floor(sample_count, self._index)
        if radio_db is not None:
            indices = np.arange(sample_count) + self._index * 7 * INPUT_SAMPLE_RATE
            radio = self._corpus.radio.take(indices, mode="wrap")
            signal += self._apply_room(radio, self._index + 1, radio_db)[:sample_count]
        return signal.astype(np.int16)

    def _apply_room(self, pcm, room_index, level_db):
        responses = self._corpus.responses
        samples = fftconvolve(pcm.astype(float), responses[room_index % len(responses)])
        return samples * 10 ** ((Acoustics.talker_db + level_db - measure_speech_level_db(samples)) / 20)

    def _mix_samples(self, samples, start_seconds):
        start = round(start_seconds * INPUT_SAMPLE_RATE)
        self._signal = np.pad(self._signal, (0, max(start + len(samples) - len(self._signal), 0)))
        self._signal[start : start + len(samples)] += samples
