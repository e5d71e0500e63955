"""Gates the VAD with the near-end detector, because a VAD also fires on residual echo."""

from roomside.audio.aec.canceller import AecOutput
from roomside.audio.aec.constants import seconds_to_blocks

ACTIVATION_THRESHOLD = 0.97
"""The near-end probability that opens the gate."""
DEACTIVATION_THRESHOLD = 0.5
CONFIRMATION_THRESHOLD = 0.99
"""The delayed near-end probability that confirms speech. Without it, an utterance is taken for echo."""
MIN_SPEECH_PROBABILITY = 0.03
"""The VAD must agree at least this much. It is low because the VAD is slow under residual echo."""
HANGOVER_BLOCKS = seconds_to_blocks(0.4)
"""A segment, and an open gate, last this long after a near-end block: loud echo can mask a syllable."""


class DoubleTalkDetector:
    def __init__(self) -> None:
        self.onset_blocks = 0
        """Blocks since the start of the current near-end segment."""
        self.is_confirmed = False
        """With hindsight, there was near-end speech shortly before the latest block."""
        self._inactive_block_count = HANGOVER_BLOCKS + 1
        self._is_open = False

    def gate_probability(self, output: AecOutput, speech_probability: float) -> float:
        """Return the VAD's `speech_probability` for `output.pcm`, or 0 if residual echo explains it.

        In the block that opens the gate, the near-end probability is returned if it is higher.
        """
        probability = output.near_end_probability if output.echo_possible else speech_probability
        if output.echo_possible and output.cancellation_failed:
            probability = 0.0
        self.is_confirmed = output.delayed_near_end_probability >= CONFIRMATION_THRESHOLD
        is_active = probability >= DEACTIVATION_THRESHOLD
        self._inactive_block_count = 0 if is_active else self._inactive_block_count + 1
        self.onset_blocks = self.onset_blocks + 1 if self._inactive_block_count <= HANGOVER_BLOCKS else 0
        if self._inactive_block_count > HANGOVER_BLOCKS:
            self._is_open = False
        elif (
            not self._is_open
            and probability >= ACTIVATION_THRESHOLD
            and speech_probability >= MIN_SPEECH_PROBABILITY
        ):
            self._is_open = True
            return max(speech_probability, probability)
        return speech_probability if self._is_open or not output.echo_possible else 0.0
