"""A SoundCardTransport in a subprocess, because ALSA reads its environment once. JSON lines drive it."""

import asyncio
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support import tools
from tests.support.audio_callbacks import (
    FakeAudioCallbacks,
    create_tone,
    measure_active_seconds,
    measure_peak_frequency,
)


class SoundCardProcess:
    """On exit, asserts that the subprocess succeeded and wrote nothing to stderr."""

    def __init__(self, sound_card, env=None, **settings):
        self._card = sound_card
        self._stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps(settings)],
            env=env or sound_card.env,
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            text=True,
        )

    def __enter__(self):
        self.send_command()
        return self

    def __exit__(self, *_):
        try:
            self._process.communicate(timeout=30)
        finally:
            self._process.kill()
            with self._stderr:
                self._stderr.seek(0)
                errors = self._stderr.read()
        assert (self._process.returncode, errors) == (0, ""), f"{self._process.returncode}: {errors!r}"

    def send_command(self, **command):
        """Send `tone_hz=`, `muted=`, `find_channel=True` or nothing, and return the transport's state."""
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def wait_for_health_issue(self, text):
        tools.wait_until(lambda: text in (self.send_command()["issue"] or ""), f"the health issue {text!r}")

    def wait_until_healthy(self):
        tools.wait_until(lambda: not self.send_command()["issue"], "the health issue to clear")

    def assert_captures_tone(self, hertz):
        player = self._card.play_audio(create_tone(hertz, 60), wait=False)
        tools.wait_until(lambda: self.send_command()["captured_hz"] == hertz, "the tone to be captured")
        player.kill()

    def assert_plays_tone(self, hertz):
        with self._card.record_audio() as recording:
            self.send_command(tone_hz=hertz)
            tools.wait_until(lambda: measure_active_seconds(recording.speaker) > 0.4, "the tone to be played")
            assert measure_peak_frequency(recording.speaker) == hertz


async def _serve_commands(options):
    import logging

    from roomside.audio.device import alsa, duplex_stream
    from roomside.audio.transports.channel_probe import find_input_channel
    from roomside.audio.transports.settings import AudioSettings
    from roomside.audio.transports.sound_card import SoundCardTransport

    logging.disable(logging.WARNING)
    if timeout_seconds := options.pop("dead_microphone_timeout_seconds", None):
        duplex_stream.DEAD_MICROPHONE_TIMEOUT_SECONDS = timeout_seconds
    if "RAW_CARDS" in os.environ:
        alsa._library = ctypes.CDLL(None)  # A library's own handle does not resolve preloaded symbols.
    settings = AudioSettings(**options)
    callbacks, transport = FakeAudioCallbacks(), SoundCardTransport(settings)
    task = asyncio.create_task(transport.run(callbacks))
    await transport.wait_until_initialized()
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        if "tone_hz" in command:
            callbacks.queue_tone(command["tone_hz"], 0.5)
        if "muted" in command:
            transport.set_muted(command["muted"])
        state = {
            "issue": (transport.get_health_issue() or [None])[0],
            "has_loudspeaker": transport.has_loudspeaker,
            "captured_hz": measure_peak_frequency(callbacks.captured[-4000:]),
            "captured_peak": int(np.abs(callbacks.captured[-4000:]).max(initial=0)),
            "captured_count": len(callbacks.captured),
            "rendered_count": len(callbacks.reference),
            "pending_count": len(callbacks.pending),
        }
        if "find_channel" in command:
            task.cancel()
            await asyncio.wait([task])
            state["channel"] = await find_input_channel(settings, 1.5)
        print(json.dumps(state), flush=True)
    task.cancel()
    await asyncio.wait([task])


if __name__ == "__main__":
    asyncio.run(_serve_commands(json.loads(sys.argv[1])))
