import numpy as np

from roomside.audio.aec import BLOCK_SAMPLES, DcBlocker
from tests.support.audio_callbacks import create_tone


def filter_audio(pcm):
    blocker = DcBlocker()
    return np.concatenate([blocker.process_block(block) for block in pcm.reshape(-1, BLOCK_SAMPLES)])


def test_offset_is_removed_from_the_first_block():
    tone = create_tone(250, 1.024)
    assert np.abs(filter_audio(tone + 1638) - filter_audio(tone)).max() <= 1
    assert np.abs(filter_audio(tone) - tone).max() < 0.05 * 8000
    assert not filter_audio(np.full(4 * BLOCK_SAMPLES, -1638, np.int16)).any()


def test_offset_step_decays_within_300_ms():
    step = np.repeat(np.array([0, 1638], np.int16), 16 * BLOCK_SAMPLES)
    assert not filter_audio(step)[16 * BLOCK_SAMPLES + 4800 :].any()


def test_clipped_samples_stay_at_full_scale_and_nothing_wraps():
    pcm = (create_tone(250, 1.024) * 5.0 + 1638).clip(-32768, 32767).astype(np.int16)
    filtered, is_clipped = filter_audio(pcm), np.abs(pcm.astype(int)) >= 32767
    assert np.array_equal(filtered[is_clipped], pcm[is_clipped])
    assert np.abs(filtered.astype(int) - pcm).max() < 3000
