import pytest

from roomside.audio.device.discovery import Device, DeviceError, select_device

DEVICES = [
    Device(0, "HDMI: PCM 0 (hw:0,0)", 0, 8, 44_100),
    Device(1, "HDMI: PCM 1 (hw:0,1)", 0, 8, 44_100),
    Device(2, "USB Mic: Audio (hw:1,0)", 1, 0, 48_000),
    Device(3, "USB Phone: Audio (hw:2,0)", 1, 2, 48_000),
    Device(4, "sysdefault", 1, 2, 48_000),
]


@pytest.mark.parametrize(
    ("name", "role", "index"),
    [("hdmi", "loudspeaker", 0), ("HDMI: PCM 1", "loudspeaker", 1), ("usb", "loudspeaker", 3)],
)
def test_name_selects_among_devices_that_support_the_role(name, role, index):
    assert select_device(DEVICES, name, role).index == index


@pytest.mark.parametrize(
    ("name", "message"),
    [("usb", "more than one microphone"), ("default", "no microphone"), ("hdmi", "found: 'USB Mic: Audio'")],
)
def test_missing_or_ambiguous_name_raises(name, message):
    with pytest.raises(DeviceError, match=message):
        select_device(DEVICES, name, "microphone")
