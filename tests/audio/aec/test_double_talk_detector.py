import numpy as np

from roomside.audio.aec import BLOCK_SAMPLES, AecOutput, DoubleTalkDetector

NEAR_END_PROBABILITIES = {".": 0.0, "+": 0.6, "#": 1.0}


def run_gate(pattern, speech_probability=0.9, echo_possible=True, cancellation_failed=False, detector=None):
    """Each character is a block: a near-end probability in `pattern`; in the result `#` is an open gate."""
    detector, pcm = detector or DoubleTalkDetector(), np.zeros(BLOCK_SAMPLES, np.int16)
    outputs = [
        AecOutput(pcm, echo_possible, NEAR_END_PROBABILITIES[mark], cancellation_failed) for mark in pattern
    ]
    return "".join(
        "#" if detector.gate_probability(output, speech_probability) else "." for output in outputs
    )


def test_gate_has_hysteresis_and_a_hangover():
    assert run_gate("..++++++..") == ".........."
    assert run_gate("..+#++" + "." * 15) == "..." + "#" * 15 + "..."


def test_gate_requires_speech_and_working_cancellation_only_under_echo():
    assert run_gate("######", speech_probability=0.01) == "......"
    assert run_gate("######", cancellation_failed=True) == "......"
    assert run_gate("......", echo_possible=False) == "######"


def test_onset_includes_the_uncertain_blocks_before_the_gate_opened():
    detector = DoubleTalkDetector()
    run_gate("....++..+#", detector=detector)
    assert detector.onset_blocks == 6


def test_only_the_delayed_probability_confirms_speech():
    detector, pcm = DoubleTalkDetector(), np.zeros(BLOCK_SAMPLES, np.int16)
    detector.gate_probability(AecOutput(pcm, True, 1.0, delayed_near_end_probability=0.5), 1.0)
    assert not detector.is_confirmed
    detector.gate_probability(AecOutput(pcm, True, 0.0, delayed_near_end_probability=1.0), 0.0)
    assert detector.is_confirmed
