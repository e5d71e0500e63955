"""Barge-in on simulated devices with distortion, compression, rattle and a moving echo path."""

import numpy as np
import pytest
from scipy.signal import istft, stft

from roomside.audio.aec import BLOCK_SAMPLES
from roomside.audio.input.events import SpeechStarted
from tests.support.acoustics import Acoustics, RoomSimulator, create_impulse_response
from tests.support.acoustics_offline import OfflineRoom, create_reply_audio
from tests.support.device_model import create_random_profile
from tests.support.offline_recognition import OfflineRecognition
from tests.support.speech import synthesize_speech


def create_acoustics(seed):
    return Acoustics(
        seed=seed, speaker_response=create_impulse_response(seed), device=create_random_profile(seed)
    )


@pytest.mark.parametrize("seed", range(8))
def test_reply_plays_through_distorted_echo_until_barge_in(seed):
    room = OfflineRoom(create_acoustics(seed), create_reply_audio(5))
    room.pending_reply = create_reply_audio()
    assert room.advance_time(6) == []
    assert room.canceller.stats.erle_db < 27
    room.simulator.add_near_end_speech(synthesize_speech("What about tomorrow?"))
    assert [type(event) for _, event in room.advance_time(1)][:1] == [SpeechStarted]


def test_barge_in_is_detected_over_echo_with_no_linear_path():
    """A speakerphone's own suppressor leaves echo that no filter can subtract."""
    render, harness = create_reply_audio(8), OfflineRecognition(lambda *_: "Words.", echo_cancellation=True)
    spectra = stft(render.astype(float), nperseg=BLOCK_SAMPLES)[2]
    phases = 2 * np.pi * np.random.default_rng(0).random(spectra.shape)
    echo = istft(spectra * np.exp(1j * phases))[1][: len(render)]
    simulator, split_index = RoomSimulator(Acoustics(), echo), 200 * BLOCK_SAMPLES
    assert harness.process_audio(simulator.capture_audio(echo[:split_index]), render, True) == []
    assert (harness.recognition.canceller.stats.erle_db or 0) < 3
    simulator.add_near_end_speech(synthesize_speech("What about tomorrow?"))
    events = harness.process_audio(simulator.capture_audio(echo[split_index:]), render[split_index:], True)
    assert events[:1] == [SpeechStarted()]


def test_simulated_device_is_independent_of_the_block_size():
    render, acoustics = create_reply_audio(1), create_acoustics(3)
    simulator = RoomSimulator(acoustics)
    blocks = [simulator.capture_audio(block) for block in np.array_split(render, 37)]
    assert np.abs(np.concatenate(blocks) - RoomSimulator(acoustics).capture_audio(render)).max() <= 2
