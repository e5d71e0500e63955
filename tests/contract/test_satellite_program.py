import queue
import signal
import struct
import threading

from websockets.sync.server import serve

from tests.contract.installation import BIN_DIRECTORY
from tests.contract.satellite_v1 import BLOCK_SECONDS, COUNTED_HEADER, HEADER, PATH
from tests.support.processes import run_process

TIMEOUT_SECONDS = 60


def receive_report(connection):
    """Return the next report's sample rate, block numbers and PCM."""
    while (message := connection.recv(TIMEOUT_SECONDS))[:1] != b"R":
        pass
    _, sample_rate, block_count = COUNTED_HEADER.unpack_from(message)
    block_numbers = struct.unpack_from(f"<{block_count}I", message, COUNTED_HEADER.size)
    return sample_rate, block_numbers, message[COUNTED_HEADER.size + 4 * block_count :]


def test_satellite_works_with_a_version_1_host(tmp_path, sound_card):
    connections, finished = queue.Queue(), threading.Event()

    def hold_connection(connection):
        connections.put(connection)
        finished.wait()

    with serve(hold_connection, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [BIN_DIRECTORY / "roomside-satellite", f"127.0.0.1:{server.socket.getsockname()[1]}"]
        with run_process(command, tmp_path / "log", connections.qsize, signal.SIGTERM, env=sound_card.env):
            try:
                connection = connections.get()
                assert connection.request.path == PATH
                kind, output_rate = HEADER.unpack(connection.recv(TIMEOUT_SECONDS))
                assert (kind, output_rate) == (b"S", 24_000)

                connection.send(HEADER.pack(b"L", 1))
                while not (report := receive_report(connection))[2]:
                    pass
                assert report[0] == 16_000

                pcm = b"\x00\x10" * round(output_rate * BLOCK_SECONDS) * 10
                connection.send(HEADER.pack(b"N", output_rate) + pcm)
                connection.send(HEADER.pack(b"D", 0))
                connection.send(COUNTED_HEADER.pack(b"B", 7, 10) + pcm)
                played_numbers = []
                while 16 not in played_numbers:
                    played_numbers += filter(None, receive_report(connection)[1])
                assert played_numbers == list(range(7, 17))
            finally:
                finished.set()
