"""The AEC of one room: decides when to search for an echo path, when to cancel and when to report failure."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from roomside.audio.aec.constants import (
    BLOCK_SAMPLES,
    FULL_SCALE,
    MAX_DELAY_SAMPLES,
    Samples,
    SearchRange,
    compute_energy,
    seconds_to_blocks,
)
from roomside.audio.aec.erle_monitor import ErleMonitor
from roomside.audio.aec.kalman_filter import PARTITION_COUNT, PRECURSOR_TAPS
from roomside.audio.aec.near_end_detector import NearEndDetector, NearEndEstimate
from roomside.audio.aec.near_end_features import NearEndFeatureExtractor
from roomside.audio.aec.render_buffer import RenderBuffer
from roomside.audio.aec.residual_echo_estimator import (
    NoiseFloorEstimator,
    band_powers_to_energy,
    compute_band_powers,
)
from roomside.audio.aec.residual_echo_suppressor import ResidualEchoSuppressor
from roomside.audio.aec.subtractor import EchoSubtractor
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, HealthIssue, Pcm

MAX_RENDER_BURST_SAMPLES = 2 * INPUT_SAMPLE_RATE
RENDER_SILENCE_AMPLITUDE = 32 / FULL_SCALE
"""Above the amplitude of the sound card's keepalive tone."""
CAPTURE_HISTORY_BLOCKS = seconds_to_blocks(2)
"""Capture blocks available for training a new filter."""


@dataclass(frozen=True, slots=True)
class AecOutput:
    pcm: Pcm
    """The capture block minus the echo estimate; unmodified while `echo_possible` is false."""
    echo_possible: bool = False
    """The far end was active within the echo delay plus the reverberation tail."""
    near_end_probability: float = 1.0
    """The probability of near-end speech. It is estimated only while `echo_possible` is true."""
    cancellation_failed: bool = False
    """The residual echo is so loud that `near_end_probability` is unreliable."""
    delayed_near_end_probability: float = 0.0
    """The probability for the block LOOKAHEAD_BLOCKS earlier, which later audio makes more accurate."""
    suppressed_pcm: Pcm | None = None
    """`pcm` with its residual echo attenuated, for transcription. None while `echo_possible` is false."""


@dataclass(frozen=True, slots=True)
class EchoStats:
    delay_ms: float | None = None
    """From `push_render_audio` to capture. None if no echo path was found, as with headphones."""
    erle_db: float | None = None
    """Echo return loss enhancement over the last 4 s of playback. Background noise limits it."""
    drift_ppm: float = 0.0
    """The render clock's rate relative to the capture clock's."""
    cancellation_failed: bool = False


class EchoCanceller:
    """The transport's thread uses `push_render_audio` and `render_position`; one other processes capture."""

    def __init__(self, near_end_detector: NearEndDetector | None = None) -> None:
        self._render_buffer = RenderBuffer()
        self._subtractor: EchoSubtractor | None = None
        self._feature_extractor = NearEndFeatureExtractor(self._render_buffer)
        self._near_end_detector = near_end_detector or NearEndDetector()
        self._suppressor = ResidualEchoSuppressor()
        self._noise_floor = NoiseFloorEstimator()
        self._erle_monitor = ErleMonitor()
        self._noise_energy = 0.0
        self._block_count = self._last_render_position = 0
        self._render_jitter_samples = 0.0
        """The largest recent render burst, which is the uncertainty of any `render_position`."""
        self._render_silence_samples = 10 * MAX_DELAY_SAMPLES
        """Capture samples since the far end was last active."""
        self._delay_history: deque[float] = deque(maxlen=seconds_to_blocks(2))
        self._capture_history: deque[Samples] = deque(maxlen=CAPTURE_HISTORY_BLOCKS)
        self._error_energies: deque[float] = deque(maxlen=CAPTURE_HISTORY_BLOCKS)
        self._near_end_history: deque[bool | None] = deque(maxlen=seconds_to_blocks(3))
        """The decision for each block, or None where no echo was possible."""
        self._low_erle_block_count = self._search_count = 0

    def push_render_audio(self, pcm: Pcm) -> None:
        """Append the samples sent to the loudspeaker, including silence."""
        self._render_buffer.write(pcm)

    @property
    def render_position(self) -> int:
        """The total count of render samples pushed."""
        return self._render_buffer.position

    def process_capture_block(self, capture: Pcm, render_position: int | None = None) -> AecOutput:
        """Cancel the echo in the next BLOCK_SAMPLES, captured at `render_position` (default: the current)."""
        if len(capture) != BLOCK_SAMPLES:
            raise ValueError(f"capture must have {BLOCK_SAMPLES} samples, got {len(capture)}")
        self._advance_render_position(self.render_position if render_position is None else render_position)
        max_echo_delay = self._delay_samples + self._render_jitter_samples
        if self._render_silence_samples > max_echo_delay + PARTITION_COUNT * BLOCK_SAMPLES:
            self._process_echo_free_block(capture)
            return AecOutput(capture, cancellation_failed=self._erle_monitor.cancellation_failed)

        block = capture.astype(np.float32) / FULL_SCALE
        if not self._capture_history:
            self._noise_energy = band_powers_to_energy(self._noise_floor.band_powers)
        self._capture_history.append(block)
        far_end_active = self._render_silence_samples <= max_echo_delay
        error = self._cancel_echo(block, far_end_active)
        self._error_energies.append(compute_energy(error))
        if self._block_count % 4 == 0:
            self._noise_floor.add_block(compute_band_powers(error))
        near_end = self._detect_near_end(block, error)
        is_near_end_active = near_end.probability >= 0.5
        self._near_end_history.append(is_near_end_active)
        if self._render_silence_samples <= self._render_jitter_samples:
            self._erle_monitor.add_block(
                capture_energy=compute_energy(block),
                error_energy=self._error_energies[-1],
                noise_energy=self._noise_energy,
                is_near_end_active=is_near_end_active,
            )
        if far_end_active:
            self._search_echo_path()
        return AecOutput(
            capture if error is block else _convert_to_pcm(error),
            echo_possible=True,
            near_end_probability=near_end.probability,
            cancellation_failed=self._erle_monitor.cancellation_failed,
            delayed_near_end_probability=near_end.delayed_probability,
            suppressed_pcm=_convert_to_pcm(self._suppressor.suppress_echo(error, near_end.band_ratios)),
        )

    def is_echo_only(self, seconds: float = 1.0) -> bool:
        """Return whether the last `seconds` held echo and almost no near-end activity.

        Always false while cancellation has failed, so that the wake word can still interrupt a reply.
        """
        recent = list(self._near_end_history)[-seconds_to_blocks(seconds) :]
        decisions = [decision for decision in recent if decision is not None]
        return not self._erle_monitor.cancellation_failed and sum(decisions) < len(decisions) / 5

    @property
    def stats(self) -> EchoStats:
        subtractor, cancellation_failed = self._subtractor, self._erle_monitor.cancellation_failed
        if subtractor is None:
            return EchoStats(cancellation_failed=cancellation_failed)
        return EchoStats(
            delay_ms=max(self._delay_history.copy(), default=0) * 1000 / INPUT_SAMPLE_RATE,
            erle_db=self._erle_monitor.erle_db,
            drift_ppm=subtractor.filter.drift_samples / BLOCK_SAMPLES * 1e6,
            cancellation_failed=cancellation_failed,
        )

    def get_health_issue(self) -> HealthIssue | None:
        if not self._erle_monitor.cancellation_failed:
            return None
        return (
            "The loudspeaker's echo cannot be cancelled, so only the wake word and 'stop' interrupt a reply.",
            "Turn the volume or the microphone's gain down, move the two apart, and turn off any "
            "automatic gain or sound effects.",
        )

    @property
    def _delay_samples(self) -> float:
        if self._subtractor and self._delay_history:
            return self._delay_history[-1] + BLOCK_SAMPLES
        return MAX_DELAY_SAMPLES

    @property
    def _search_range(self) -> SearchRange:
        position = self._last_render_position
        return position - int(self._render_jitter_samples) - MAX_DELAY_SAMPLES, position + BLOCK_SAMPLES

    def _advance_render_position(self, position: int) -> None:
        start = max(min(self._last_render_position, position), position - MAX_RENDER_BURST_SAMPLES)
        end = min(position, self._render_buffer.silence_start)
        if start < end and np.abs(self._render_buffer.read(start, end)).max() > RENDER_SILENCE_AMPLITUDE:
            self._render_silence_samples = 0
        else:
            self._render_silence_samples += BLOCK_SAMPLES
        self._render_jitter_samples = max(
            0.99 * self._render_jitter_samples, position - start - BLOCK_SAMPLES, BLOCK_SAMPLES
        )
        self._last_render_position = position
        self._block_count += 1
        if self._subtractor is None:
            return
        delay = position - (self._subtractor.filter.position + BLOCK_SAMPLES - PRECURSOR_TAPS)
        max_delay = MAX_DELAY_SAMPLES + self._render_jitter_samples
        if self._delay_history and not -2 * BLOCK_SAMPLES < delay < max_delay:
            # One stream was suspended. The previous delay is close enough for realignment to refine.
            delay = self._delay_history[0]
            self._subtractor.filter.seek(position - delay - BLOCK_SAMPLES + PRECURSOR_TAPS)
        self._delay_history.append(delay)

    def _process_echo_free_block(self, capture: Pcm) -> None:
        if self._block_count % 4 == 0:
            self._noise_floor.add_block(compute_band_powers(capture.astype(np.float32) / FULL_SCALE))
        if self._subtractor:
            self._subtractor.skip_block()
        self._capture_history.clear()
        self._error_energies.clear()
        self._search_count = 0
        self._near_end_history.append(None)

    def _cancel_echo(self, block: Samples, far_end_active: bool) -> Samples:
        """Return the error signal, which is `block` itself if nothing is subtracted."""
        if self._subtractor and self._subtractor.is_diverged:
            self._subtractor = None
        if not self._subtractor:
            return block
        return self._subtractor.cancel_echo(
            self._get_recent_capture(2), self._search_range, self._noise_floor.band_powers, far_end_active
        )

    def _detect_near_end(self, block: Samples, error: Samples) -> NearEndEstimate:
        features = self._feature_extractor.extract_features(
            capture=block,
            error=error,
            render_position=self._last_render_position,
            noise_powers=self._noise_floor.band_powers,
            subtractor=self._subtractor,
        )
        return self._near_end_detector.detect_near_end(features)

    def _get_recent_capture(self, block_count: int) -> Samples:
        """Return the last `block_count` capture blocks, zero-padded before the start of the echo."""
        history, silence = self._capture_history, np.zeros(BLOCK_SAMPLES, np.float32)
        return np.concatenate(
            [history[-age] if age <= len(history) else silence for age in range(block_count, 0, -1)]
        )

    def _search_echo_path(self) -> None:
        """While ERLE is low, train a new filter at growing intervals, and adopt it if it is far better."""
        # A distorting loudspeaker never reaches 12 dB, and each search costs up to 2 s of filtering.
        min_erle_ratio = 16 if self._search_count < 4 else 4
        max_error_energy = max(
            compute_energy(self._capture_history[-1]) / min_erle_ratio, 4 * self._noise_energy
        )
        step = 1 if self._error_energies[-1] > max_error_energy else -1
        self._low_erle_block_count = max(self._low_erle_block_count + step, 0)
        if self._low_erle_block_count < min(6 * (1 + self._search_count // 4), seconds_to_blocks(2)):
            return
        self._low_erle_block_count = 0
        self._search_count += 1
        # Every other search uses a short window, which excludes audio from before an echo path change.
        window_seconds = 0.5 if self._subtractor and self._search_count % 2 else 2
        capture = self._get_recent_capture(min(len(self._capture_history), seconds_to_blocks(window_seconds)))
        result = EchoSubtractor.train_on_history(
            self._render_buffer, capture, self._search_range, self._noise_floor.band_powers
        )
        if result is None:
            return
        candidate, error = result
        if compute_energy(error[-4 * BLOCK_SAMPLES :]) > sum(list(self._error_energies)[-4:]) / 2.5:
            return
        self._subtractor, self._search_count = candidate, 0
        self._delay_history.clear()


def _convert_to_pcm(samples: Samples) -> Pcm:
    return np.rint(samples * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
