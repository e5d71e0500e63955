"""A browser's microphone and loudspeaker, over Pipecat's WebRTC connection."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from fractions import Fraction
from typing import override

import numpy as np
from aiortc.mediastreams import MediaStreamError, MediaStreamTrack
from av import AudioFrame, AudioResampler
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, AudioCallbacks, HealthIssue
from roomside.audio.transports.resampling import PlaybackResampler
from roomside.audio.transports.webrtc_patches import (
    AudioOnlyConnection,
    disable_jitter_prefetch,
    restrict_ice_addresses,
)

OPUS_SAMPLE_RATE = 48_000
FRAME_SAMPLES = OPUS_SAMPLE_RATE // 50
FRAME_SECONDS = FRAME_SAMPLES / OPUS_SAMPLE_RATE
CONNECT_TIMEOUT_SECONDS = 15.0
PACKET_TIMEOUT_SECONDS = 8.0
"""A browser sends packets even while muted, so this long without one means that it has disconnected."""
MAX_CATCH_UP_SECONDS = 0.2


class _PlaybackTrack(MediaStreamTrack):
    """Renders each frame when it is due, to minimise the audio that is queued at a barge-in."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.source: tuple[AudioCallbacks, PlaybackResampler] | None = None
        self._due_at = 0.0
        self._sent_sample_count = 0

    @override
    async def recv(self) -> AudioFrame:
        now = time.monotonic()
        self._due_at = now if now - self._due_at > MAX_CATCH_UP_SECONDS else self._due_at + FRAME_SECONDS
        await asyncio.sleep(self._due_at - now)
        pcm = None
        if self.source:
            callbacks, playback = self.source
            pcm, reference = playback.render_block(FRAME_SAMPLES, OPUS_SAMPLE_RATE)
            callbacks.push_render_audio(reference)
        if pcm is None:
            pcm = np.zeros(FRAME_SAMPLES, np.int16)
        frame = AudioFrame.from_ndarray(pcm.reshape(1, -1), format="s16", layout="mono")
        frame.sample_rate, frame.time_base = OPUS_SAMPLE_RATE, Fraction(1, OPUS_SAMPLE_RATE)
        frame.pts = self._sent_sample_count
        self._sent_sample_count += FRAME_SAMPLES
        return frame


class WebRtcTransport:
    def __init__(self, capture_track: MediaStreamTrack, playback_track: _PlaybackTrack) -> None:
        self._capture_track = capture_track
        self._playback_track = playback_track
        self._is_muted = False

    async def run(self, callbacks: AudioCallbacks) -> None:
        """Exchange audio with `callbacks` until the peer disconnects or times out."""
        resampler = AudioResampler("s16", "mono", INPUT_SAMPLE_RATE)
        self._playback_track.source = (callbacks, PlaybackResampler(callbacks))
        try:
            with suppress(MediaStreamError, TimeoutError):
                async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS) as timeout:
                    while True:
                        frame = await self._capture_track.recv()
                        timeout.reschedule(asyncio.get_running_loop().time() + PACKET_TIMEOUT_SECONDS)
                        if isinstance(frame, AudioFrame) and not self._is_muted:
                            for block in resampler.resample(frame):
                                callbacks.push_capture_audio(block.to_ndarray()[0].astype(np.int16))
        finally:
            self._playback_track.source = None

    @property
    def has_loudspeaker(self) -> bool:
        return self._playback_track.source is not None

    def clear_output_buffer(self) -> int:
        source = self._playback_track.source
        return source[1].clear_output_buffer() if source else 0

    def set_muted(self, muted: bool) -> None:
        self._is_muted = muted

    def get_health_issue(self) -> HealthIssue | None:
        return None


@asynccontextmanager
async def accept_offer(
    offer_sdp: str, bind_addresses: Sequence[str]
) -> AsyncIterator[tuple[str, WebRtcTransport]]:
    """Yield the SDP answer and the call's transport. Raises ValueError if `offer_sdp` is invalid."""
    lines = offer_sdp.splitlines()
    if [line.split(" ")[0] for line in lines if line.startswith("m=")] != ["m=audio"]:
        raise ValueError("The offer must contain exactly one media section, for audio")
    # Remote candidates are removed so that an offer cannot direct packets or DNS queries to any address.
    # The browser's authenticated connectivity checks supply a peer-reflexive candidate instead.
    lines = [line for line in lines if not line.startswith(("a=candidate", "a=end-of-candidates"))]
    restrict_ice_addresses(bind_addresses)
    connection: SmallWebRTCConnection = AudioOnlyConnection(ice_servers=[])
    playback_track = _PlaybackTrack()
    try:
        try:
            await connection.initialize("\r\n".join([*lines, ""]), "offer")
        except Exception as error:  # aiortc's SDP parser raises arbitrary exception types.
            raise ValueError("The offer is not a valid WebRTC session description") from error
        connection.replace_audio_track(playback_track)
        receiver = connection.pc.getReceivers()[0]
        if receiver.track is None:
            raise ValueError("The offer sends no audio")
        disable_jitter_prefetch(receiver)
        await connection.connect()
        yield connection.pc.localDescription.sdp, WebRtcTransport(receiver.track, playback_track)
    finally:
        await connection.disconnect()
