"""Selection of one capture channel from a multichannel device."""

from typing import Literal

from roomside.audio.device.discovery import Device, DeviceError

InputChannel = int | Literal["auto", "all"]
"""A channel number from 1; `auto` for the first channel with a signal; `all` for interleaved samples."""

MAX_DITHER_PEAK_TO_PEAK = 2
"""PortAudio adds this much dither when it converts 24 or 32 bits to 16, even to digital silence."""


def has_signal(samples: memoryview) -> bool:
    """Return whether 16-bit `samples` vary by more than dither. Every 7th sample is examined."""
    subset = samples[::7].tolist()
    return max(subset, default=0) - min(subset, default=0) > MAX_DITHER_PEAK_TO_PEAK


class ChannelSelector:
    """The channel count with which to open one device, and the extraction of the requested channel."""

    def __init__(self, device: Device, channel: InputChannel) -> None:
        available_count = device.input_channel_count
        self._channel = channel
        self._lowest_live_index: int | None = None
        if isinstance(channel, int) and channel > available_count:
            raise DeviceError(
                f"the microphone {device.config_name!r} has {available_count} channels, "
                f"but input channel {channel} is configured"
            )
        if device.is_raw:
            self.channel_count = available_count
        elif channel == "auto":
            self.channel_count = 1  # The ALSA plugin or the sound server mixes the channels.
        else:
            # A plugin accepts any count. Fewer than two would make it mix the channels.
            self.channel_count = min(max(channel if isinstance(channel, int) else 0, 2), available_count)

    def extract_channel(self, interleaved: bytes) -> bytes:
        if self.channel_count == 1 or self._channel == "all":
            return interleaved
        samples = memoryview(interleaved).cast("h")
        index = self._channel - 1 if isinstance(self._channel, int) else self._find_live_index(samples)
        return samples[index :: self.channel_count].tobytes()

    def _find_live_index(self, samples: memoryview) -> int:
        """Return the lowest index that has ever had a signal, so that a noise gate causes no switch."""
        limit = self.channel_count if self._lowest_live_index is None else self._lowest_live_index
        for index in range(limit):
            if has_signal(samples[index :: self.channel_count]):
                self._lowest_live_index = index
                break
        return self._lowest_live_index or 0
