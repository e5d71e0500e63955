import numpy as np
import pytest
from pydantic import ValidationError

from roomside.audio.device.channels import ChannelSelector, has_signal
from roomside.audio.device.discovery import Device
from roomside.audio.transports.settings import AudioSettings
from tests.support.audio_callbacks import create_tone

TONE, ZEROS = create_tone(440, 0.032), np.zeros(512, np.int16)


def test_dither_and_a_constant_offset_are_not_a_signal():
    dither = np.random.default_rng(0).integers(-1, 2, 512).astype(np.int16)
    assert not has_signal(memoryview(dither))
    assert not has_signal(memoryview(dither + 1600))
    assert has_signal(memoryview(dither * 2))


def test_auto_selects_the_lowest_channel_that_ever_had_a_signal():
    selector = ChannelSelector(Device(0, "Array: Audio (hw:1,0)", 3, 0, 16_000), "auto")

    def extract_channel(*channels):
        return selector.extract_channel(np.column_stack(channels).tobytes())

    assert extract_channel(ZEROS, ZEROS, TONE) == TONE.tobytes()
    assert extract_channel(TONE // 2, ZEROS, TONE) == (TONE // 2).tobytes()
    assert extract_channel(ZEROS, TONE, TONE) == ZEROS.tobytes()


@pytest.mark.parametrize(("channel", "expected"), [("auto", 1), (1, 2), (2, 2), (5, 5)])
def test_plugin_pcm_is_opened_unmixed_unless_the_channel_is_auto(channel, expected):
    assert ChannelSelector(Device(0, "default", 128, 128, 48_000), channel).channel_count == expected


@pytest.mark.parametrize("value", [0, 33, True, 1.5, "left"])
def test_invalid_input_channel_is_rejected(value):
    with pytest.raises(ValidationError, match="channel number from 1 to 32"):
        AudioSettings(input_channel=value)
