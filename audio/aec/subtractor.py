"""Subtraction of the echo of a known path, with realignment after a jump in delay or gain."""

from typing import Self

import numpy as np

from roomside.audio.aec.constants import (
    BLOCK_SAMPLES,
    Samples,
    SearchRange,
    apply_pre_emphasis,
    compute_energy,
    seconds_to_blocks,
)
from roomside.audio.aec.delay_estimator import estimate_delay, find_best_match
from roomside.audio.aec.kalman_filter import PRECURSOR_TAPS, EchoPrediction, KalmanFilter
from roomside.audio.aec.render_buffer import RenderBuffer
from roomside.audio.aec.residual_echo_estimator import (
    BAND_COUNT,
    ResidualEchoEstimator,
    compute_band_powers,
    spread_band_powers,
    sum_bins_by_band,
)

REALIGNMENT_WINDOW_SAMPLES = 768
MIN_RESIDUAL_RATIO = 5e-4
"""The fraction of the echo power assumed to remain even with a converged filter."""
PATH_CHANGE_RATIO = 3e-3
"""The fraction of the echo power that movement in the room can expose at any time."""


class EchoSubtractor:
    def __init__(self, kalman_filter: KalmanFilter) -> None:
        self.filter = kalman_filter
        self._residual_estimator = ResidualEchoEstimator()
        self._divergence_block_count = 0
        """Blocks that subtraction amplified, since the last block that it attenuated."""
        self._residual_predictor: Samples = np.zeros(BAND_COUNT, np.float32)
        self._echo_envelope: Samples = np.zeros(BAND_COUNT, np.float32)
        self.residual_powers: Samples = np.zeros(BAND_COUNT, np.float32)
        """The expected residual echo of the latest block."""
        self.blocks_since_alignment = 0
        self._outlier_block_count = 0

    @classmethod
    def train_on_history(
        cls, render_buffer: RenderBuffer, capture: Samples, search_range: SearchRange, noise: Samples
    ) -> tuple[Self, Samples] | None:
        """Return a subtractor adapted to the whole blocks of `capture`, and its a priori error signal.

        Returns None if no echo delay is found within `search_range`.
        """
        start = search_range[0] - len(capture)
        offset = estimate_delay(capture, render_buffer.read(start, search_range[1]))
        if offset is None:
            return None
        start += offset
        render_energy = max(compute_energy(render_buffer.read(start, start + len(capture))), 1e-4)
        power_ratio = compute_energy(capture) / render_energy
        subtractor = cls(KalmanFilter(render_buffer, start + PRECURSOR_TAPS, power_ratio))
        errors = []
        for block in capture.reshape(-1, BLOCK_SAMPLES):
            prediction = subtractor.filter.predict_echo()
            errors.append(prediction.subtract_from(block))
            subtractor.filter.adapt_to_error(prediction, errors[-1])
            predictor = subtractor._update_residual_predictor(prediction)
            subtractor._residual_estimator.update(compute_band_powers(errors[-1]), predictor, noise)
        return subtractor, np.concatenate(errors)

    def cancel_echo(
        self, capture: Samples, search_range: SearchRange, noise: Samples, far_end_active: bool
    ) -> Samples:
        """Return the error signal of the last block of `capture`."""
        block = capture[-BLOCK_SAMPLES:]
        capture_energy = compute_energy(block)
        prediction = self.filter.predict_echo()
        error = prediction.subtract_from(block)
        error_powers, predictor = compute_band_powers(error), self._update_residual_predictor(prediction)
        residual = self._residual_estimator.estimate_residual(predictor)
        is_outlier = (error_powers / (residual + noise + PATH_CHANGE_RATIO * self._echo_envelope)).mean() > 3
        is_amplified = compute_energy(error) > 2 * capture_energy
        self._outlier_block_count = self._outlier_block_count + 1 if is_outlier or is_amplified else 0
        # Rule out a delay jump before the double-talk gate can open, and periodically after that.
        is_realignment_due = 0 < self._outlier_block_count <= 6 or self._outlier_block_count % 4 == 3
        if is_realignment_due and self._realign_filter(capture, error, search_range):
            prediction = self.filter.predict_echo()
            error = prediction.subtract_from(block)
            error_powers, predictor = compute_band_powers(error), self._update_residual_predictor(prediction)
        self.filter.adapt_to_error(prediction, error)

        self.blocks_since_alignment += 1
        self.residual_powers = self._residual_estimator.estimate_residual(predictor)
        headroom = PATH_CHANGE_RATIO * self._echo_envelope
        self._residual_estimator.add_block(error_powers, predictor, noise, far_end_active, headroom)
        error_energy = compute_energy(error)
        if error_energy > 2 * capture_energy:
            self._divergence_block_count += 1
            return block
        if error_energy < capture_energy / 2:
            self._divergence_block_count = 0
        return error

    @property
    def is_diverged(self) -> bool:
        return self._divergence_block_count > seconds_to_blocks(1)

    def skip_block(self) -> None:
        """Advance by one echo-free block."""
        self.filter.skip_block()
        self._residual_estimator.discard_deferred_updates()

    def _update_residual_predictor(self, prediction: EchoPrediction) -> Samples:
        """Return the decaying envelope of the filter's error variance plus a fraction of the echo power."""
        variance = sum_bins_by_band(prediction.error_variance[::2]) / 4
        self._echo_envelope = np.maximum(
            spread_band_powers(compute_band_powers(prediction.echo)), 0.6 * self._echo_envelope
        )
        predictor: Samples = np.maximum(
            variance + MIN_RESIDUAL_RATIO * self._echo_envelope, 0.6 * self._residual_predictor
        )
        self._residual_predictor = predictor
        return predictor

    def _realign_filter(self, capture: Samples, error: Samples, search_range: SearchRange) -> bool:
        """Seek to a delay and gain that explain `capture` far better than the current ones, if any do."""
        capture = capture[-REALIGNMENT_WINDOW_SAMPLES:]
        start = search_range[0] - len(capture) + PRECURSOR_TAPS
        match = find_best_match(capture, self.filter.synthesize_echo(start, search_range[1] + PRECURSOR_TAPS))
        error_ratio = compute_energy(apply_pre_emphasis(error)) / compute_energy(
            apply_pre_emphasis(capture[-BLOCK_SAMPLES:])
        )
        if match.similarity < 0.75 or 1 - match.similarity > error_ratio / 3 or not 0.03 < match.gain < 30:
            return False
        position = start + match.offset + len(capture) - BLOCK_SAMPLES
        # A 48 ms window is too short to measure a small gain change together with a delay change.
        has_delay_changed = abs(position - self.filter.position) > 4
        self.filter.seek(position, 1.0 if has_delay_changed and 0.7 < match.gain < 1.4 else match.gain)
        self.blocks_since_alignment = 0
        return True
