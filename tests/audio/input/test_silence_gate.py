import numpy as np
import pytest

from roomside.audio.input.blocks import BLOCK_SAMPLES
from roomside.audio.input.silence_gate import HANGOVER_BLOCKS, PRE_ROLL_BLOCKS, SilenceGate

BLOCK_COUNT = 3 * HANGOVER_BLOCKS


def create_noise(level_db, block_count=BLOCK_COUNT):
    return np.random.default_rng(0).normal(0, 32768 * 10 ** (level_db / 20), block_count * BLOCK_SAMPLES)


def create_tone(hz, level_db, block_count=BLOCK_COUNT):
    phase = 2 * np.pi * hz * np.arange(block_count * BLOCK_SAMPLES) / 16000
    return 32768 * 10 ** (level_db / 20) * np.sqrt(2) * np.sin(phase)


def split_blocks(samples):
    return list(samples.astype(np.int16).reshape(-1, BLOCK_SAMPLES))


def filter_blocks(gate, blocks):
    return [passed for block in blocks for passed in gate.filter_block(block)]


@pytest.mark.parametrize("level_db", [-200, -66])
def test_steady_quiet_noise_is_withheld_after_the_hangover(level_db):
    assert len(filter_blocks(SilenceGate(), split_blocks(create_noise(level_db)))) == HANGOVER_BLOCKS


def test_loud_noise_is_never_withheld():
    assert len(filter_blocks(SilenceGate(), split_blocks(create_noise(-45)))) == BLOCK_COUNT


def test_onset_is_passed_with_its_pre_roll_in_order():
    gate, silence, speech = SilenceGate(), split_blocks(create_noise(-66)), split_blocks(create_noise(-60, 5))
    filter_blocks(gate, silence)
    expected = [*silence[1 - PRE_ROLL_BLOCKS :], *speech]
    assert np.array_equal(filter_blocks(gate, speech), expected)


def test_sound_far_below_mains_hum_is_an_onset():
    gate, background = SilenceGate(), create_tone(62.5, -52) + create_noise(-85)
    filter_blocks(gate, split_blocks(background))
    assert gate.filter_block(split_blocks(background)[0]) == []
    assert len(gate.filter_block(split_blocks(background + create_tone(2000, -70))[0])) == PRE_ROLL_BLOCKS
