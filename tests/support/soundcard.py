"""A private PulseAudio that emulates a sound card, with the room and the loudspeaker on one clock.

The card is a null sink with two channels. The left is the room, which is also the microphone; the right
is the loudspeaker. They are unconnected unless a `tests.support.acoustics_live.LiveRoom` runs.
"""

import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support import tools

SAMPLE_RATE = 16_000

ALSA_CONFIG = """
pcm.microphone { type asym  capture.pcm { type pulse  device mic } }
pcm.loudspeaker { type asym  playback.pcm { type pulse  device speaker } }
pcm.!default {
    type asym
    capture.pcm { type pulse  device mic }
    playback.pcm { type pulse  device speaker }
}
"""


class SoundCard:
    """`with SoundCard() as card:` then give `card.env` to a child, whose ALSA `default` is this card.

    `rate` is the card's own. Unlike a raw `hw` card, it converts any other rate, and stereo, on request.
    The ALSA devices `microphone` (input only) and `loudspeaker` (output only) always exist. With
    `two_cards=True` they are two PulseAudio cards, so a recording's channels no longer share a clock.
    """

    def __init__(self, *, rate=SAMPLE_RATE, two_cards=False):
        self.rate, self.two_cards = rate, two_cards
        self._server = None
        self._clients = []

    def __enter__(self):
        if not all(map(shutil.which, ("pulseaudio", "pactl", "pacat"))):
            tools.skip_or_fail(
                "the virtual sound card needs pulseaudio, pulseaudio-utils and libasound2-plugins"
            )
        self.directory = Path(tempfile.mkdtemp(prefix="card-"))  # Short, read_from it holds a socket.
        self.variables = {
            "PULSE_SERVER": f"unix:{self.directory}/socket",
            "PULSE_CLIENTCONFIG": str(self.directory / "client.conf"),
            "PULSE_COOKIE": str(self.directory / "cookie"),
            "ALSA_CONFIG_PATH": str(self.directory / "asound.conf"),
        }
        (self.directory / "client.conf").write_text("autospawn = no\nenable-shm = no\n")
        (self.directory / "asound.conf").write_text(ALSA_CONFIG)
        (self.directory / "card.pa").write_text(self._create_startup_script())
        try:
            self.start_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill_server()
        shutil.rmtree(self.directory, ignore_errors=True)

    @property
    def env(self):
        """The whole environment for a child process. `variables` holds only the card's part."""
        return os.environ | self.variables

    def add_alsa_config(self, text):
        """Define more PCMs for the processes that start after this call."""
        with (self.directory / "asound.conf").open("a") as file:
            file.write(text)

    def add_second_channel_microphone(self):
        """Define the stereo PCM `stereo_microphone`: the room on channel 2, and zeros on channel 1."""
        module = (
            "module-remap-source source_name=stereo master=card.monitor channels=2 remix=no "
            "channel_map=front-left,front-right master_channel_map=aux0,front-left"
        )
        subprocess.run(
            ["pactl", "load-module", *module.split()], env=self.env, check=True, capture_output=True
        )
        self.add_alsa_config(
            "pcm.stereo_microphone { type asym  capture.pcm { type pulse  device stereo } }\n"
        )

    def _create_startup_script(self):
        def format_sink_module(name):
            return (
                f"module-null-sink sink_name={name} rate={self.rate} format=s16le channels=2 "
                "channel_map=front-left,front-right norewinds=1"
            )

        def format_channel_map(side):
            return f"channels=1 channel_map=mono master_channel_map=front-{side} remix=no"

        output = "second" if self.two_cards else "card"
        modules = [
            format_sink_module("card"),
            *([format_sink_module("second")] if self.two_cards else []),
            f"module-remap-sink sink_name=room master=card {format_channel_map('left')}",
            f"module-remap-sink sink_name=speaker master={output} {format_channel_map('right')}",
            f"module-remap-source source_name=mic master=card.monitor {format_channel_map('left')}",
            f"module-native-protocol-unix socket={self.directory}/socket "
            "auth-anonymous=1 auth-cookie-enabled=0",
        ]
        return "".join(f"load-module {module}\n" for module in modules)

    def start_server(self):
        """Start the server; after `kill_server()`, this plugs the card back in."""
        private_paths = dict.fromkeys(
            ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "PULSE_RUNTIME_PATH", "PULSE_STATE_PATH"),
            str(self.directory),
        )
        (self.directory / "socket").unlink(missing_ok=True)
        log = self.directory / "log"
        options = "-n --daemonize=no --exit-idle-time=-1 --use-pid-file=no --disable-shm=yes"
        with log.open("w") as output:
            self._server = subprocess.Popen(
                ["pulseaudio", *options.split(), "-F", self.directory / "card.pa"],
                env=self.env | private_paths,
                stdout=output,
                stderr=output,
            )

        def is_server_ready():
            if self._server.poll() is not None:
                raise RuntimeError(f"PulseAudio stopped: {log.read_text()}")
            return subprocess.run(["pactl", "info"], env=self.env, capture_output=True).returncode == 0

        tools.wait_until(is_server_ready, "PulseAudio")

    def kill_server(self):
        """Unplug the card: send SIGKILL to the server, the players and the recorders."""
        for process in filter(None, [self._server, *self._clients]):
            process.kill()
            process.wait()
        self._server, self._clients = None, []

    def is_microphone_open(self):
        """Return whether any program is recording from the microphone."""
        sources = [line.split("\t") for line in self._list_objects("sources")]
        mic = next(source[0] for source in sources if source[1] == "mic")
        return any(line.split("\t")[1] == mic for line in self._list_objects("source-outputs"))

    def _list_objects(self, kind):
        return subprocess.check_output(["pactl", "list", "short", kind], env=self.env, text=True).splitlines()

    def open_stream(self, direction, device, *, channels=1, latency_ms=20, **popen_options):
        """Start a `pacat` process for raw 16 kHz samples. `direction` is "playback" or "record"."""
        command = (
            f"pacat --{direction} --raw --format=s16le --rate={SAMPLE_RATE} --channels={channels} "
            f"--device={device} --latency-msec={latency_ms}"
        )
        process = subprocess.Popen(command.split(), env=self.env, **popen_options)
        self._clients = [client for client in self._clients if client.poll() is None] + [process]
        return process

    def play_audio(self, pcm, *, wait=True, device="room"):
        """Play 16 kHz int16 samples into the microphone. Returns the player's process."""
        with tempfile.TemporaryFile() as file:
            file.write(np.asarray(pcm, np.int16).tobytes())
            file.seek(0)
            player = self.open_stream("playback", device, latency_ms=200, stdin=file)
        if wait:
            player.wait()
        return player

    @contextmanager
    def record_audio(self):
        """Yields a `Recording`, which grows until the block ends and can be read at any time."""
        monitors = ["card.monitor", "second.monitor"] if self.two_cards else ["card.monitor"]
        recorders = [
            self.open_stream("record", name, channels=2, stdout=subprocess.PIPE) for name in monitors
        ]
        recording = Recording([recorder.stdout for recorder in recorders])
        try:
            tools.wait_until(lambda: recording.seconds, "the recording to begin")
            yield recording
        finally:
            for recorder in recorders:
                recorder.kill()
                recorder.wait()
            recording.join_threads()


class Recording:
    """`room` and `speaker` are int16 at 16 kHz, and equal indices are the same instant."""

    def __init__(self, pipes):
        self._data = [bytearray() for _ in pipes]
        self._threads = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in zip(pipes, self._data, strict=True)
        ]
        for thread in self._threads:
            thread.start()

    @staticmethod
    def _read(pipe, data):
        with pipe:
            while chunk := pipe.read1():
                data += chunk

    def join_threads(self):
        for thread in self._threads:
            thread.join()

    @property
    def sample_count(self):
        return min(map(len, self._data)) // 4

    @property
    def seconds(self):
        return self.sample_count / SAMPLE_RATE

    def read_from(self, start):
        """Return `(room, speaker)` from sample `start` on, without copying earlier samples."""
        end = self.sample_count
        first, last = (np.frombuffer(self._data[i][start * 4 : end * 4], np.int16) for i in (0, -1))
        return first[0::2], last[1::2]

    @property
    def room(self):
        return self.read_from(0)[0]

    @property
    def speaker(self):
        return self.read_from(0)[1]
