"""Every patch of aioice, aiortc and Pipecat's WebRTC connection. pyproject.toml pins their versions."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import override

import aioice.ice
from aiortc import RTCRtpReceiver
from aiortc.jitterbuffer import JitterBuffer
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection

JITTER_BUFFER_ATTRIBUTE = "_RTCRtpReceiver__jitter_buffer"
JITTER_BUFFER_PACKETS = 8

_ice_addresses: ContextVar[Sequence[str] | None] = ContextVar("ice_addresses", default=None)
_list_all_addresses = aioice.ice.get_host_addresses


def _list_ice_addresses(use_ipv4: bool, use_ipv6: bool) -> list[str]:
    addresses = _ice_addresses.get()
    return _list_all_addresses(use_ipv4, use_ipv6) if addresses is None else list(addresses)


aioice.ice.get_host_addresses = _list_ice_addresses


def restrict_ice_addresses(addresses: Sequence[str]) -> None:
    """Make connections created in the current context bind only `addresses`.

    aioice binds every interface, including the LAN's, and has no option to limit them.
    """
    _ice_addresses.set(addresses)


def disable_jitter_prefetch(receiver: RTCRtpReceiver) -> None:
    """Remove the default jitter buffer's 60 ms prefetch, which only playout needs."""
    setattr(receiver, JITTER_BUFFER_ATTRIBUTE, JitterBuffer(capacity=JITTER_BUFFER_PACKETS))


class AudioOnlyConnection(SmallWebRTCConnection):
    @override
    def _start_data_channel_timeout(self) -> None:
        """Do nothing: the call has no data channel, because events and commands use the HTTP API."""
