"""The patches of aioice, aiortc and Pipecat, which depend on internals of the pinned versions."""

import asyncio

import aioice.ice
from aiortc import RTCConfiguration, RTCPeerConnection
from aiortc.rtp import RtpPacket
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection

from roomside.audio.transports import webrtc_patches


async def test_ice_binds_only_the_addresses_of_its_own_context():
    async def gather_hosts(address):
        webrtc_patches.restrict_ice_addresses([address])
        connection = aioice.ice.Connection(ice_controlling=True)
        await connection.gather_candidates()
        hosts = [candidate.host for candidate in connection.local_candidates]
        await connection.close()
        return hosts

    hosts = await asyncio.gather(gather_hosts("127.0.0.1"), gather_hosts("127.0.0.2"))
    assert hosts == [["127.0.0.1"], ["127.0.0.2"]]


async def test_patched_jitter_buffer_releases_audio_earlier():
    def count_packets_until_release(jitter_buffer):
        for index in range(10):
            packet = RtpPacket(sequence_number=index, timestamp=960 * index)
            packet._data = b"opus"
            if jitter_buffer.add(packet)[1]:
                return index + 1
        raise AssertionError("the jitter buffer released no frame")

    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    receiver = peer.addTransceiver("audio").receiver
    default_count = count_packets_until_release(vars(receiver)[webrtc_patches.JITTER_BUFFER_ATTRIBUTE])
    webrtc_patches.disable_jitter_prefetch(receiver)
    patched_count = count_packets_until_release(vars(receiver)[webrtc_patches.JITTER_BUFFER_ATTRIBUTE])
    await peer.close()
    assert default_count - patched_count >= 3


def test_overridden_data_channel_timeout_exists_in_pipecat():
    assert "_start_data_channel_timeout" in vars(SmallWebRTCConnection)
