"""A room simulator: the loudspeaker's output returns to the microphone, mixed with a talker and noise.

`RoomSimulator.capture_audio` takes blocks of any size, so it serves offline runs and the virtual sound card.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import fft
from scipy.signal import butter, fftconvolve, lfilter

from tests.support.device_model import (
    SAMPLE_RATE,
    DeviceProfile,
    LoudspeakerModel,
    MicrophoneModel,
    compute_movement_gain,
)

FULL_SCALE = 32768
REPLY_LEVEL_DB = -17.0
"""The level of the assistant's speech as it is rendered at full volume."""


def measure_level_db(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=float)) / FULL_SCALE**2 + 1e-14)


def measure_frame_levels_db(samples, frame_size=160):
    frames = np.asarray(samples[: len(samples) // frame_size * frame_size], float).reshape(-1, frame_size)
    return 10 * np.log10(np.mean(frames**2, axis=1) / FULL_SCALE**2 + 1e-14)


def measure_speech_level_db(samples):
    """Return the level in dBFS of the frames within 25 dB of the loudest."""
    levels = measure_frame_levels_db(samples)
    return 10 * np.log10(np.mean(10 ** (levels[levels > levels.max() - 25] / 10)))


def set_direct_to_reverberant_ratio(response, direct_db):
    """Return `response` from its peak on, with its first 2.5 ms scaled to `direct_db` over the rest."""
    response = np.array(response[max(0, np.argmax(np.abs(response)) - 8) :], float)
    direct, tail = response[:48], response[48:]
    direct *= np.sqrt(10 ** (direct_db / 10) * (tail @ tail) / (direct @ direct))
    return response / np.linalg.norm(response)


def create_impulse_response(seed=0, rt60=0.45, direct_db=12):
    """Return a synthetic response: a direct path, early reflections and exponentially decaying noise."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(rt60 * 1.2 * SAMPLE_RATE)) / SAMPLE_RATE
    tail = lfilter([1], [1, -0.4], rng.standard_normal(len(time)))
    tail[rng.integers(60, 600, 8)] += rng.uniform(-12, 12, 8)
    tail *= 10 ** (-3 * time / rt60)
    tail[:48] = 0
    tail[8:48] = 100 * lfilter(*butter(2, [150, 7000], "band", fs=SAMPLE_RATE), np.eye(40)[0])
    return set_direct_to_reverberant_ratio(tail, direct_db)


def synthesize_cough(seed=0):
    """Return one to three noise bursts through formant filters, each ending in a short voiced phase."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(0.33 * SAMPLE_RATE)) / SAMPLE_RATE
    bursts = []
    for index in range(1 + seed % 3):
        pulses = np.diff(np.floor(rng.uniform(150, 280) * (time - 0.5 * time**2)), prepend=0)
        source = rng.standard_normal(len(time)) * np.exp(-time / 0.06)
        source += 2 * pulses * np.exp(-(((time - 0.19) / 0.04) ** 2))
        formants = [(300, 800), (1200, 1900), (2400, 4000)] * rng.uniform(0.85, 1.15, (3, 1))
        bursts.append(
            0.7**index * sum(lfilter(*butter(1, band, "band", fs=SAMPLE_RATE), source) for band in formants)
        )
    samples = np.concatenate(bursts)
    return (samples * 16384 / np.abs(samples).max()).astype(np.int16)


@dataclass(frozen=True)
class Acoustics:
    echo_db: float | None = 10
    """The echo's level over the talker's, at the microphone. None simulates headphones."""
    talker_db: float = -34
    delay_ms: float = 120
    drive: float = 1.0
    """The loudspeaker's output is tanh(drive * x) / drive; 0 is linear."""
    drift_ppm: float = 0
    noise_db: float = -66
    noise: np.ndarray | None = None
    """A recording to loop in place of white noise."""
    speaker_response: np.ndarray = field(default_factory=create_impulse_response)
    talker_response: np.ndarray = field(default_factory=lambda: create_impulse_response(1, direct_db=6))
    seed: int = 0
    device: DeviceProfile | None = None
    """Adds the faults of cheap hardware. Without it the echo is almost linear, and ERLE is about 35 dB."""


class RoomSimulator:
    def __init__(self, acoustics=None, voice=None):
        """`voice` is a sample of the rendered reply, with which `echo_db` is calibrated."""
        self.acoustics = acoustics = acoustics or Acoustics()
        self.impulse_response = acoustics.speaker_response
        self.echo_gain = 0.0
        if device := acoustics.device:
            self._loudspeaker = LoudspeakerModel(device, acoustics.seed)
            self._microphone = MicrophoneModel(device)
            self._moving_response = create_impulse_response(acoustics.seed + 1000, 0.12, direct_db=-6)
            if voice is not None:
                voice = LoudspeakerModel(device).process_audio(voice / FULL_SCALE) * FULL_SCALE
        if acoustics.echo_db is not None:
            level_db = REPLY_LEVEL_DB
            if voice is not None:
                level_db = measure_speech_level_db(fftconvolve(self._soft_clip(voice), self.impulse_response))
            self.echo_gain = 10 ** ((acoustics.talker_db + acoustics.echo_db - level_db) / 20)
        self.sample_count = 0
        """The samples captured so far."""
        self._delay_line = np.zeros(round(acoustics.delay_ms * SAMPLE_RATE / 1000) + 16)
        self._read_position = 16.0
        self._spectrum_cache = (None,)
        self._pending = np.zeros(0)
        """Sound that has been emitted and has yet to be captured."""
        self._rng = np.random.default_rng(acoustics.seed)
        self._noise_gain = 10 ** (acoustics.noise_db / 20) * FULL_SCALE
        if acoustics.noise is not None:
            self._noise_gain = 10 ** ((acoustics.noise_db - measure_level_db(acoustics.noise)) / 20)

    def add_near_end_speech(self, pcm, level_db=0):
        """Start the talker now, `level_db` over `talker_db`."""
        samples = fftconvolve(np.asarray(pcm, float), self.acoustics.talker_response)
        gain_db = self.acoustics.talker_db + level_db - measure_speech_level_db(samples)
        self._mix_into_pending(samples * 10 ** (gain_db / 20))

    def shift_delay(self, milliseconds):
        """Simulate a playback underrun of `milliseconds`, or a dropped buffer if it is negative."""
        count, index = round(milliseconds * SAMPLE_RATE / 1000), int(self._read_position)
        self._delay_line = np.concatenate(
            [self._delay_line[:index], np.zeros(max(count, 0)), self._delay_line[index + max(-count, 0) :]]
        )

    def capture_audio(self, render):
        """Return the microphone's samples for the interval in which `render` goes to the loudspeaker."""
        count = len(render)
        device = self.acoustics.device
        if device:
            render = self._loudspeaker.process_audio(render / FULL_SCALE) * FULL_SCALE
        emitted = self._apply_delay(self._soft_clip(render))
        if self.echo_gain and emitted.any():
            self._mix_into_pending(self.echo_gain * self._convolve_response(emitted))
            if device:
                moving = emitted * compute_movement_gain(device, self.sample_count, count)
                self._mix_into_pending(self.echo_gain * fftconvolve(moving, self._moving_response))
        capture = self._generate_noise(count) * self._noise_gain
        capture[: len(self._pending)] += self._pending[:count]
        self._pending = self._pending[count:]
        self.sample_count += count
        if device:
            capture = self._microphone.process_audio(capture / FULL_SCALE) * FULL_SCALE
        return np.clip(np.rint(capture), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)

    def _convolve_response(self, samples):
        response = self.impulse_response
        length = len(samples) + len(response) - 1
        fft_size = 2048 * -(-length // 2048)
        if self._spectrum_cache[0] is not response or self._spectrum_cache[1] != fft_size:
            self._spectrum_cache = (response, fft_size, fft.rfft(response.astype(np.float32), fft_size))
        return fft.irfft(fft.rfft(samples.astype(np.float32), fft_size) * self._spectrum_cache[2])[:length]

    def _soft_clip(self, pcm):
        scale = self.acoustics.drive / FULL_SCALE
        return np.tanh(pcm * scale) / scale if scale else np.asarray(pcm, float)

    def _apply_delay(self, samples):
        line = np.concatenate([self._delay_line, samples])
        step = 1 + self.acoustics.drift_ppm * 1e-6
        positions = self._read_position + step * np.arange(len(samples))
        if step == 1:
            delayed = line[positions.astype(int)]
        else:
            taps = positions.astype(int)[:, None] + np.arange(-15, 17)
            offsets = taps - positions[:, None]
            delayed = (line[taps] * np.sinc(offsets) * np.sinc(offsets / 16)).sum(axis=1)
        self._read_position += step * len(samples)
        consumed_count = int(self._read_position) - 16
        self._delay_line, self._read_position = line[consumed_count:], self._read_position - consumed_count
        return delayed

    def _mix_into_pending(self, samples):
        if len(samples) > len(self._pending):
            self._pending = np.concatenate([self._pending, np.zeros(len(samples) - len(self._pending))])
        self._pending[: len(samples)] += samples

    def _generate_noise(self, count):
        if self.acoustics.noise is None:
            return self._rng.standard_normal(count)
        indices = np.arange(self.sample_count, self.sample_count + count)
        return self.acoustics.noise.take(indices, mode="wrap") * 1.0
