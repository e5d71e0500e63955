"""The process that soak.py measures: the daemon on an array transport, taking commands on stdin."""

import asyncio
import json
import sys
import time
from contextlib import aclosing
from pathlib import Path

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.audio.transports.resampling import PlaybackResampler
from roomside.daemon.application import open_application
from roomside.daemon.config.schema import load_config
from roomside.daemon.logs import setup_logging
from roomside.daemon.speech_models import load_speech_models
from roomside.daemon.supervisor import run_daemon
from tests.support.transport import FakeTransport

BLOCK_SECONDS = 0.04
BLOCK_SAMPLES = round(BLOCK_SECONDS * INPUT_SAMPLE_RATE)
ECHO_DELAY_BLOCKS = 2
ECHO_GAIN = 0.2
TIMEOUT_SECONDS = 120


class AcceleratedTransport(FakeTransport):
    """A transport with a delayed echo. It runs unpaced while anyone speaks, and in real time otherwise."""

    def __init__(self):
        self.elapsed_seconds = self.played_seconds = 0.0
        self.pending_speech = np.zeros(0, np.int16)

    async def run(self, callbacks):
        resampler, rng = PlaybackResampler(callbacks), np.random.default_rng(0)
        echo_blocks = [np.zeros(BLOCK_SAMPLES)] * ECHO_DELAY_BLOCKS
        while True:
            is_active = len(self.pending_speech) or callbacks.output.is_speech_playing
            await asyncio.sleep(0 if is_active else BLOCK_SECONDS)
            while callbacks.input.backlog_seconds > 0.2:
                await asyncio.sleep(0.003)
            output, reference = resampler.render_block(
                round(BLOCK_SECONDS * OUTPUT_SAMPLE_RATE), OUTPUT_SAMPLE_RATE
            )
            if is_active and output is None and not len(self.pending_speech):
                await asyncio.sleep(BLOCK_SECONDS)  # Waiting for synthesis.
            callbacks.push_render_audio(reference)
            echo_blocks.append(reference)
            speech, self.pending_speech = np.split(self.pending_speech, [BLOCK_SAMPLES])
            capture = rng.normal(0, 8, len(echo_blocks[0])) + ECHO_GAIN * echo_blocks.pop(0)
            capture[: len(speech)] += 0.6 * speech[: len(capture)]
            callbacks.push_capture_audio(capture.astype(np.int16))
            self.elapsed_seconds += BLOCK_SECONDS
            self.played_seconds += (output is not None) * BLOCK_SECONDS


class CachingSpeechModels:
    """Runs the real models on one turn in `interval_turns`, and reuses their last output on the others."""

    def __init__(self, transcriber, synthesizer, interval_turns):
        self._transcriber, self._synthesizer, self._interval_turns = transcriber, synthesizer, interval_turns
        self._turn_index, self._recording_path = 0, None
        self._transcripts, self._audio_chunks = {}, {}

    def start_turn(self, recording_path):
        self._turn_index, self._recording_path = self._turn_index + 1, recording_path

    async def transcribe(self, *arguments, **options):
        if self._turn_index % self._interval_turns == 0 or not self._transcripts.get(self._recording_path):
            self._transcripts[self._recording_path] = await self._transcriber.transcribe(
                *arguments, **options
            )
        return self._transcripts[self._recording_path]

    async def synthesize(self, text, voice=None):
        if self._turn_index % self._interval_turns == 0 or text not in self._audio_chunks:
            chunks = []
            async with aclosing(self._synthesizer.synthesize(text, voice)) as stream:
                async for chunk in stream:
                    chunks.append(chunk)
                    yield chunk
            self._audio_chunks[text] = chunks
        else:
            for chunk in self._audio_chunks[text]:
                yield chunk

    def get_health_issue(self):
        return self._transcriber.get_health_issue() or self._synthesizer.get_health_issue()


class CommandHandler:
    """Each public coroutine is a command of soak.py."""

    def __init__(self, application, room, transport):
        self._application, self._room, self._transport = application, room, transport
        self._turns = []
        self._played_seconds_at_transcript = 0.0

    def on_event(self, event):
        if event["type"] == "turn":
            self._turns.append(event)
        elif event["type"] == "transcript":
            self._played_seconds_at_transcript = self._transport.played_seconds

    async def _wait_until(self, condition):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not condition():
                await asyncio.sleep(0.01)

    def _queue_speech(self, recording_path, trailing_seconds):
        self._application.transcriber.start_turn(recording_path)
        padding = (INPUT_SAMPLE_RATE // 4, round(trailing_seconds * INPUT_SAMPLE_RATE))
        self._transport.pending_speech = np.pad(np.load(recording_path), padding)

    async def run_turn(self, recording_path, barge_in_path=None):
        """Speak one request. With `barge_in_path`, speak another over its answer."""
        transport, room = self._transport, self._room
        self._turns.clear()
        self._queue_speech(recording_path, 0.5)
        try:
            if barge_in_path:
                await self._wait_until(lambda: room.state == "speaking" or self._turns)
                self._queue_speech(barge_in_path, 1.0)
            await self._wait_until(lambda: len(self._turns) > bool(barge_in_path))
            await self._wait_until(
                lambda: room.state in ("idle", "listening") and not room.audio.output.is_speech_playing
            )
        except TimeoutError:
            self._turns.append({"outcome": "no_turn", "text": "", "heard": ""})
        return {
            "turns": [{key: turn[key] for key in ("outcome", "text", "heard")} for turn in self._turns],
            "played_seconds": transport.played_seconds - self._played_seconds_at_transcript,
            "room_seconds": transport.elapsed_seconds,
            "is_responsive": self._application.rooms.is_responsive(),
        }

    async def reload_config(self):
        await self._application.reload_config()

    async def open_and_close_room(self):
        """Do what a browser's or a satellite's short connection does."""
        async with self._application.rooms.open_room("visitor", AcceleratedTransport(), "browser"):
            await asyncio.sleep(0.1)

    async def offset_clock(self, seconds):
        time.time = lambda: time.time_ns() / 1e9 + seconds


async def serve_commands(config_path, model_interval_turns):
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), sys.stdin
    )
    transport, stop_event = AcceleratedTransport(), asyncio.Event()
    config = load_config(config_path)
    models = CachingSpeechModels(*load_speech_models(config), model_interval_turns)
    async with (
        open_application(config, config_path, lambda: (models, models)) as application,
        application.rooms.open_room("soak", transport) as room,
    ):
        daemon_task = asyncio.create_task(run_daemon(application, stop_event))
        handler = CommandHandler(application, room, transport)
        with application.events.add_listener(handler.on_event):
            async for line in reader:
                name, arguments = json.loads(line)
                print(json.dumps(await getattr(handler, name)(**arguments)), flush=True)
        stop_event.set()
        await daemon_task


if __name__ == "__main__":
    setup_logging("info")
    asyncio.run(serve_commands(Path(sys.argv[1]), int(sys.argv[2])))
