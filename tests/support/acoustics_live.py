"""The room simulator on the virtual sound card, measured from the card's own recording."""

import fcntl
import subprocess
import sys
import termios
import threading
from contextlib import ExitStack, suppress

import numpy as np

from tests.support.acoustics import SAMPLE_RATE, Acoustics, RoomSimulator
from tests.support.tools import wait_until

PERIOD_SAMPLES = 320
BUFFER_MS = 100
"""The simulator's playback buffer, which adds to `Acoustics.delay_ms`."""
AUDIBLE_AMPLITUDE = 200


class LiveRoom:
    """`with LiveRoom(card) as room:` feeds the card's loudspeaker back to its microphone.

    Positions are sample indices in `room.recording`, whose channels share a clock. The card must be 16 kHz.
    """

    def __init__(self, card, acoustics=None, voice=None):
        self.simulator = RoomSimulator(acoustics or Acoustics(delay_ms=20), voice)
        self._card = card
        self._lock = threading.Lock()
        self._first_block = None

    def __enter__(self):
        with ExitStack() as stack:
            self.recording = stack.enter_context(self._card.record_audio())
            recorder = self._card.open_stream("record", "speaker.monitor", stdout=subprocess.PIPE)
            player = self._card.open_stream(
                "playback", "room", latency_ms=BUFFER_MS, stdin=subprocess.PIPE, bufsize=0
            )
            thread = threading.Thread(target=self._run, args=(recorder.stdout, player.stdin), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(player.kill)
            stack.callback(recorder.kill)
            wait_until(lambda: self.recording.room.any(), "the room's noise")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _run(self, source, sink):
        with source, sink, suppress(BrokenPipeError):
            while len(data := source.read(2 * PERIOD_SAMPLES)) == 2 * PERIOD_SAMPLES:
                # After a stall the player has underrun. Writing the backlog would add permanent latency.
                backlog_bytes = int.from_bytes(fcntl.ioctl(sink, termios.FIONREAD, bytes(4)), sys.byteorder)
                with self._lock:
                    capture = self.simulator.capture_audio(np.frombuffer(data, np.int16)).tobytes()
                    if backlog_bytes <= 4 * len(data):
                        self._first_block = self._first_block or capture
                        sink.write(capture)

    @property
    def position(self):
        return self.recording.sample_count

    def start_near_end_speech(self, pcm, level_db=0):
        with self._lock:
            self.simulator.add_near_end_speech(pcm, level_db)
            self._first_block = None

    def play_near_end_speech(self, pcm, level_db=0):
        """Start the talker, and return the position at which the first sample reached the microphone.

        Nothing else may be playing into the card's room channel.
        """
        start = self.position
        self.start_near_end_speech(pcm, level_db)

        def find_first_block():  # The room's noise makes any 16 samples unique.
            return (
                self._first_block
                and self.recording.read_from(start)[0].tobytes().find(self._first_block[:32]) + 1
            )

        return start + wait_until(find_first_block, "the talker to reach the microphone") // 2

    def wait_for_position(self, position):
        timeout_seconds = 60 + (position - self.position) / SAMPLE_RATE
        wait_until(lambda: self.position >= position, "the recording", timeout_seconds)

    def find_playback_positions(self, start):
        """Return the positions, from `start` on, at which the loudspeaker was audible."""
        return start + np.flatnonzero(np.abs(self.recording.read_from(start)[1]) > AUDIBLE_AMPLITUDE)

    def wait_for_playback(self, start, timeout_seconds=60):
        """Return the first position, from `start` on, at which the loudspeaker is audible."""
        return wait_until(
            lambda: self.find_playback_positions(start)[:1].tolist(), "the loudspeaker", timeout_seconds
        )[0]

    def wait_for_silence(self, silence_seconds, timeout_seconds=300):
        sample_count = round(silence_seconds * SAMPLE_RATE)
        self.wait_for_position(self.position + sample_count)
        wait_until(
            lambda: not len(self.find_playback_positions(self.position - sample_count)),
            "the loudspeaker to stop",
            timeout_seconds,
        )

    def measure_stop_latency(self, start, silence_seconds=0.5):
        """Return the seconds from `start` to the start of the next playback silence, or None."""
        edges = np.concatenate([[start], self.find_playback_positions(start), [self.position]])
        silences = np.flatnonzero(np.diff(edges) >= silence_seconds * SAMPLE_RATE)
        return float(edges[silences[0]] - start) / SAMPLE_RATE if len(silences) else None
