"""The host transport and the satellite relay, connected by a network in virtual time."""

import asyncio
import random
from collections import deque
from contextlib import asynccontextmanager

import numpy as np
import pytest
import soxr
from scipy.signal import correlate, resample_poly

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.audio.satellite.protocol import Notice, Status, decode, encode
from roomside.audio.satellite.relay import AudioRelay, create_disconnect_tones
from roomside.daemon.satellites.transport import SatelliteTransport
from tests.support.audio_callbacks import FakeAudioCallbacks, measure_active_seconds
from tests.support.satellite import run_in_background


class SimulatedNetwork:
    """The satellite's microphone captures exactly what its loudspeaker plays, one block later."""

    def __init__(self, delay_ms, jitter_ms, rate, seed):
        self.delay_ms, self._jitter_ms, self._rate = delay_ms, jitter_ms, rate
        self._rng, self._now_ms = random.Random(seed), 0
        self._up, self._down = deque(), deque()
        self.reports, self._uncaptured = [], bytes(2 * rate // 50)
        self.callbacks, self.host, self.relay = (
            FakeAudioCallbacks(),
            SatelliteTransport(),
            AudioRelay(self._on_report),
        )

    def connect(self):
        self.host.attach_connection(lambda message: self._enqueue_message(self._down, message))
        self.host.handle_message(Status(self._rate, None))

    def _on_report(self, report):
        self.reports.append(report)
        self._enqueue_message(self._up, report)

    def _enqueue_message(self, queue, message):
        due = self._now_ms + self.delay_ms + self._rng.uniform(-self._jitter_ms, self._jitter_ms)
        queue.append((due, encode(message)))

    def run(self, seconds):
        """Advance virtual time, and return what the satellite played."""
        frame_count, played = self._rate // 50, []
        for _ in range(round(seconds * 1000)):
            self._now_ms += 1
            for queue, deliver in (
                (self._up, self.host.handle_message),
                (self._down, self.relay.handle_message),
            ):
                while queue and queue[0][0] <= self._now_ms:
                    deliver(decode(queue.popleft()[1]))
            if self._now_ms % 20 == 0:
                played.append(self.relay.render_block(frame_count, self._rate) or bytes(2 * frame_count))
                self._uncaptured += played[-1]
            if self._now_ms % 32 == 0:
                size = 2 * (self._now_ms * self._rate // 1000 - (self._now_ms - 32) * self._rate // 1000)
                self.relay.push_capture_audio(self._uncaptured[:size], self._rate)
                self._uncaptured = self._uncaptured[size:]
        return np.frombuffer(b"".join(played), np.int16)


@asynccontextmanager
async def open_network(delay_ms=30, jitter_ms=10, rate=OUTPUT_SAMPLE_RATE, seed=0):
    network = SimulatedNetwork(delay_ms, jitter_ms, rate, seed)
    async with run_in_background(network.host.run(network.callbacks)):
        await asyncio.sleep(0)
        network.connect()
        network.run(0.5)
        yield network


def create_noise(seconds):
    wave = np.random.default_rng(1).normal(0, 4000, round(seconds * 8000))
    return soxr.resample(wave, 8000, OUTPUT_SAMPLE_RATE).astype(np.int16)


@pytest.mark.parametrize("seed", range(5))
async def test_reply_plays_without_a_gap_under_jitter(seed):
    async with open_network(seed=seed) as network:
        reply = np.concatenate(
            [create_noise(1), np.zeros(OUTPUT_SAMPLE_RATE // 2, np.int16), create_noise(2)]
        )
        network.callbacks.queue_audio(reply)
        played = network.run(4)
    assert np.array_equal(np.trim_zeros(played), np.trim_zeros(reply))
    assert np.flatnonzero(played)[0] <= 0.08 * OUTPUT_SAMPLE_RATE


@pytest.mark.parametrize("rate", [16_000, 24_000, 44_100, 48_000])
async def test_reference_stays_aligned_through_underruns_and_discards(rate):
    async with open_network(60, 55, rate) as network:
        network.callbacks.queue_audio(create_noise(6))
        network.run(2)
        network.host.clear_output_buffer()
        network.run(5)
    assert measure_active_seconds(network.callbacks.captured) > 5
    # One delay must fit throughout. At 44.1 kHz it is no whole number of samples.
    captured, reference = (
        resample_poly(pcm * 1.0, 16, 1) for pcm in (network.callbacks.captured, network.callbacks.reference)
    )
    lag = correlate(captured, reference).argmax() - len(reference) + 1
    error = reference[: len(captured) - lag] - captured[lag:]
    assert np.mean(error**2) < np.mean(captured**2) / 1000


async def test_playback_stops_when_discard_arrives():
    async with open_network() as network:
        network.callbacks.queue_audio(create_noise(5))
        network.run(1)
        network.callbacks.clear_queue()
        network.host.clear_output_buffer()
        assert measure_active_seconds(network.run(1), OUTPUT_SAMPLE_RATE) <= 0.04


@pytest.mark.parametrize("delay_ms", [5, 60, 150])
async def test_resuming_from_the_reported_discard_count_skips_nothing(delay_ms):
    async with open_network(delay_ms, 5) as network:
        reply = np.repeat(np.arange(1, 30_001, dtype=np.int16), 4)  # Each value gives its own position.
        network.callbacks.queue_audio(reply)
        played = network.run(3)
        rendered_count = len(reply) - len(network.callbacks.pending)
        network.callbacks.clear_queue()
        resume_index = rendered_count - network.host.clear_output_buffer()
        last_played_index = 4 * int(np.concatenate([played, network.run(1)]).max())
    assert last_played_index < rendered_count
    assert 0 <= last_played_index - resume_index <= (2 * delay_ms + 100) * OUTPUT_SAMPLE_RATE / 1000


async def test_loudspeaker_follows_the_status_and_the_connection():
    async with open_network() as network:
        assert network.host.has_loudspeaker
        network.host.handle_message(Status(0, ("no loudspeaker named 'Jabra'", "Plug it in.")))
        assert not network.host.has_loudspeaker
        network.host.detach_connection()
        assert not network.host.has_loudspeaker
        assert "loudspeaker" in network.host.get_health_issue()[0]


async def test_send_window_grows_on_a_slow_link():
    async with open_network(150, 20) as network:
        network.callbacks.queue_audio(create_noise(10))
        network.run(5)
        assert measure_active_seconds(network.run(3), OUTPUT_SAMPLE_RATE) == 3


async def test_muted_satellite_sends_no_capture_and_plays_announcements():
    async with open_network() as network:
        network.host.set_muted(True)
        network.run(0.2)
        network.reports.clear()
        network.run(1)
        assert not network.reports
        network.callbacks.queue_audio(create_noise(1))
        while not measure_active_seconds(first := network.run(0.1), OUTPUT_SAMPLE_RATE):
            await asyncio.sleep(0.02)  # with no reports, the host's own clock finds the announcement
        assert measure_active_seconds(np.concatenate([first, network.run(2)]), OUTPUT_SAMPLE_RATE) == 1
        assert not any(report.pcm for report in network.reports)
        captured = len(network.callbacks.captured)
        network.host.set_muted(False)
        network.run(1)
        assert len(network.callbacks.captured) - captured > 0.8 * INPUT_SAMPLE_RATE


def test_relay_sends_nothing_before_listen_and_plays_tones_without_a_notice():
    reports = []
    relay = AudioRelay(reports.append)

    def render_notice():
        relay.play_disconnect_notice(OUTPUT_SAMPLE_RATE)
        return b"".join(iter(lambda: relay.render_block(480, OUTPUT_SAMPLE_RATE), None)).rstrip(b"\0")

    relay.push_capture_audio(b"\1\1" * 320, INPUT_SAMPLE_RATE)
    assert render_notice() == create_disconnect_tones(OUTPUT_SAMPLE_RATE).rstrip(b"\0")
    relay.handle_message(Notice(OUTPUT_SAMPLE_RATE, b"\1\2" * 1000))
    assert render_notice() == b"\1\2" * 1000
    assert not reports
