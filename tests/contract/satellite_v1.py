"""An independent implementation of the satellite's side of protocol version 1."""

import socket
import struct
import threading
from collections import deque
from contextlib import contextmanager, suppress

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.tools import wait_until

PATH = "/satellite/v1"
CAPTURE_RATE = 16_000
OUTPUT_RATE = 24_000
BLOCK_SECONDS = 0.02
BLOCKS_PER_REPORT = 3
HEADER = struct.Struct("<cI")
COUNTED_HEADER = struct.Struct("<cIH")


def encode_report(block_numbers, pcm):
    numbers = struct.pack(f"<{len(block_numbers)}I", *block_numbers)
    return COUNTED_HEADER.pack(b"R", CAPTURE_RATE, len(block_numbers)) + numbers + pcm


class SatelliteV1:
    """Plays the host's blocks in real time, and captures `capture_queue` over low-level noise."""

    def __init__(self, connection):
        self.connection = connection
        self.messages = []
        self.capture_queue = deque()
        self._unplayed_numbers = deque()

    def list_messages(self, kind):
        return [message for message in self.messages if message[:1] == kind]

    def receive_messages(self):
        with suppress(ConnectionClosed):
            for message in self.connection:
                self.messages.append(message)
                if message[:1] == b"B":
                    _, first_number, block_count = COUNTED_HEADER.unpack_from(message)
                    self._unplayed_numbers.extend(range(first_number, first_number + block_count))
                elif message[:1] == b"D":
                    self._unplayed_numbers = deque()

    def send_reports(self, stop_event):
        noise = np.random.default_rng(0)
        sample_count = round(CAPTURE_RATE * BLOCK_SECONDS * BLOCKS_PER_REPORT)
        with suppress(ConnectionClosed):
            while not stop_event.wait(BLOCK_SECONDS * BLOCKS_PER_REPORT):
                unplayed, queued = self._unplayed_numbers, self.capture_queue
                numbers = [unplayed.popleft() if unplayed else 0 for _ in range(BLOCKS_PER_REPORT)]
                samples = [queued.popleft() if queued else 0 for _ in range(sample_count)]
                pcm = (noise.integers(-30, 31, sample_count) + samples).astype("<i2")
                self.connection.send(encode_report(numbers, pcm.tobytes()))


@contextmanager
def connect_satellite(localapi, port):
    """Connect from a new node `pi-zero` of the fake tailnet, and wait for the host's first Listen."""
    source_address = (localapi.add_node("pi-zero"), 0)

    def open_socket():
        with suppress(ConnectionRefusedError):
            return socket.create_connection((localapi.address, port), source_address=source_address)

    url, stop_event = f"ws://{localapi.address}:{port}{PATH}", threading.Event()
    with connect(url, sock=wait_until(open_socket, "the satellite port"), max_size=2_000_000) as connection:
        satellite = SatelliteV1(connection)
        connection.send(HEADER.pack(b"S", OUTPUT_RATE))
        threading.Thread(target=satellite.receive_messages, daemon=True).start()
        wait_until(lambda: satellite.list_messages(b"L"), "a Listen message")
        threading.Thread(target=satellite.send_reports, args=(stop_event,), daemon=True).start()
        try:
            yield satellite
        finally:
            stop_event.set()
