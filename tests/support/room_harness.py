"""A whole room in this process: real models and a real pipeline, with arrays in place of a sound card."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import soxr

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.daemon.application import open_application
from tests.support.daemon import make_config
from tests.support.speech import synthesize_speech
from tests.support.transport import FakeTransport

BLOCK_SAMPLES = INPUT_SAMPLE_RATE // 25
MAX_BACKLOG_SECONDS = 0.2
TIMEOUT_SECONDS = 60


class RoomHarness(FakeTransport):
    """A transport with no echo that runs several times faster than real time, and records its output."""

    def __init__(self):
        self.application = self.room = None
        self.events, self.played_blocks = [], []
        self._microphone = np.zeros(0, np.int16)
        self._noise = np.random.default_rng(0)

    async def run(self, audio):
        while True:
            await asyncio.sleep(0.01)
            if audio.input.backlog_seconds > MAX_BACKLOG_SECONDS:
                # An idle room waits for a whole batch of blocks, so the backlog does not shrink by itself.
                await audio.input.wait_until_drained()
            self.played_blocks.append(audio.render(BLOCK_SAMPLES * OUTPUT_SAMPLE_RATE // INPUT_SAMPLE_RATE))
            block, self._microphone = self._microphone[:BLOCK_SAMPLES], self._microphone[BLOCK_SAMPLES:]
            block = np.pad(block, (0, BLOCK_SAMPLES - len(block))) * 0.7
            audio.push_render_audio(np.zeros(BLOCK_SAMPLES, np.int16))
            audio.push_capture_audio((block + self._noise.integers(-3, 4, BLOCK_SAMPLES)).astype(np.int16))

    def queue_audio(self, pcm):
        self._microphone = np.concatenate([self._microphone, pcm])

    async def speak_text(self, text, voice="john"):
        self.queue_audio(await asyncio.to_thread(synthesize_speech, text, voice))

    def list_events(self, event_type):
        return [event for event in self.events if event["type"] == event_type]

    async def wait_until(self, condition):
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while not condition():
                    await asyncio.sleep(0.01)
        except TimeoutError:
            lines = (str(list(event.values())) for event in self.events if "_text" not in event["type"])
            raise AssertionError("timed out after these events:\n" + "\n".join(lines)) from None

    async def wait_for_turn(self, text=None):
        """Speak `text`, if given, and return the event of the next turn to end."""
        turn_count = len(self.list_events("turn"))
        if text:
            await self.speak_text(text)
        await self.wait_until(lambda: len(self.list_events("turn")) > turn_count)
        return self.list_events("turn")[turn_count]

    async def wait_for_question_start(self):
        """Wait until the question of a confirmation is playing."""
        await self.wait_until(lambda: self.room.confirmation and self.room.audio.output.is_speech_playing)

    async def wait_for_question(self):
        """Wait until the question of a confirmation has been played to its end, and return it."""
        await self.wait_until(lambda: self.room.confirmation and self.room.confirmation.expires_at)
        self.queue_audio(np.zeros(INPUT_SAMPLE_RATE, np.int16))
        return self.room.confirmation.question

    async def transcribe_output(self):
        """Return the real transcriber's text for the audio played since the previous call."""
        blocks = [block for block in self.played_blocks if block.any()] or [np.zeros(9, np.int16)]
        self.played_blocks.clear()
        pcm = soxr.resample(np.concatenate(blocks), OUTPUT_SAMPLE_RATE, INPUT_SAMPLE_RATE)
        return (await self.application.transcriber.transcribe(pcm)).lower()


@asynccontextmanager
async def open_room_harness(directory, models, **sections):
    """Open the local room. Unless `sections` say otherwise it has an open microphone and no earcons."""
    defaults = {
        "wake": {"word": "none"},
        "audio": {"earcons": False},
        "listening": {"pace": "patient"},
        "conversation": {"confirm_seconds": 60, "follow_up_seconds": 60, "background_after_seconds": 600},
    }
    config = make_config(directory, **defaults | sections)
    harness = RoomHarness()
    speech = models and (lambda: models)
    async with open_application(config, directory / "config.toml", speech) as harness.application:
        with harness.application.events.add_listener(harness.events.append):
            async with harness.application.rooms.open_room(config.name, harness) as harness.room:
                yield harness
