"""Whole rooms in virtual time: the real registry, sessions, pipelines and speech output, with no models."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC
from types import SimpleNamespace

from pipecat.processors.filters.identity_filter import IdentityFilter

from roomside.audio import frames
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from roomside.audio.output.processor import SpeechOutputProcessor
from roomside.bridge.database import DatabaseError
from roomside.daemon.clock import Clock
from roomside.daemon.config.schema import Config
from roomside.daemon.events import EventBus
from roomside.daemon.health import Health
from roomside.daemon.room.registry import RoomRegistry
from tests.support.fake_backend import FakeBackend
from tests.support.tone_synthesizer import ToneSynthesizer
from tests.support.transport import FakeTransport

RENDER_SECONDS = 0.25
UNIX_TIME_OFFSET = 1_800_000_000 - 1000
"""The virtual loop starts on Friday 2027-01-15 at 08:00 UTC."""


class MemoryStore:
    def __init__(self):
        self.values, self.turns, self.is_disk_full = {}, [], False

    def get(self, key):
        return json.loads(self.values.get(key, "null"))

    def save_value(self, key, value):
        self.values[key] = json.dumps(value)

    async def commit_value(self, key, value):
        self.save_value(key, value)
        if self.is_disk_full:
            raise DatabaseError("database or disk is full")

    def list_keys(self, prefix):
        return [key for key in self.values if key.startswith(prefix) and self.get(key) is not None]

    def save_turn(self, record):
        self.turns.append(record)


class VirtualRoom(FakeTransport):
    """A room's transport and audio. Tests inject the audio input's frames."""

    def __init__(self):
        self.session = None
        self.transport = self
        self.synthesizer = ToneSynthesizer()
        self.input = SimpleNamespace(processor=IdentityFilter(), level_db=-60.0)
        self.output = SpeechOutputProcessor(self.synthesizer, "en", self.clear_output_buffer)
        self.output.add_event_handler("on_before_process_frame", self._record_frame)
        self.speeches, self.earcons = [], []

    @property
    def played_texts(self):
        return [speech.played_text for speech in self.speeches if speech.played_text]

    async def run(self, audio):
        while True:
            await asyncio.sleep(RENDER_SECONDS)
            self.output.render(int(RENDER_SECONDS * OUTPUT_SAMPLE_RATE))

    async def say_wake_word(self, level_db=20.0):
        await self.input.processor.push_frame(frames.WakeWordFrame("hey_jarvis", level_db))
        await asyncio.sleep(0.4)

    async def say_text(self, text, *, wake=True, wait_seconds=0.1, **flags):
        if wake:
            await self.say_wake_word()
        await self.input.processor.push_frame(frames.SpeechStartedFrame())
        await asyncio.sleep(0.6)
        now = asyncio.get_running_loop().time()
        await self.input.processor.push_frame(frames.UtteranceFrame(text, now, now, **flags))
        await asyncio.sleep(wait_seconds)

    def _record_frame(self, _, frame):
        if isinstance(frame, frames.PlaySpeechFrame) and frame.speech not in self.speeches:
            self.speeches.append(frame.speech)
        elif isinstance(frame, frames.EarconFrame):
            self.earcons.append(frame)


@asynccontextmanager
async def open_home(*room_names, backend=None, store=None, **sections):
    """Yield a namespace with `rooms` (VirtualRooms by name), `registry`, `backend`, `store` and `events`."""
    defaults = {
        "name": room_names[0],
        "letta": {"url": "http://127.0.0.1:1", "agent": "Frita"},
        "agents": {"Frita": {}, "Duke": {}},
    }
    config, bus, loop = Config(**defaults | sections), EventBus(), asyncio.get_running_loop()
    home = SimpleNamespace(backend=backend or FakeBackend(), store=store or MemoryStore(), events=[], bus=bus)
    home.rooms = {name: VirtualRoom() for name in room_names}
    home.registry = RoomRegistry(
        get_config=lambda: config,
        get_backend=lambda: home.backend,
        create_audio=lambda transport, wake, kind: transport,
        store=home.store,
        events=bus,
        health=Health(),
        clock=Clock(loop.time, lambda: loop.time() + UNIX_TIME_OFFSET, lambda: UTC),
        on_turn_finished=lambda record: None,
    )
    async with AsyncExitStack() as stack:
        stack.enter_context(bus.add_listener(home.events.append))
        for name, room in home.rooms.items():
            kind = "local" if name == config.name else "satellite"
            room.session = await stack.enter_async_context(home.registry.open_room(name, room, kind))
        stack.callback(asyncio.create_task(home.registry.ringer.run()).cancel)
        yield home
