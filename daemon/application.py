"""The composition root: one config, one set of models, one Letta backend and one store for all rooms."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from roomside.audio.input.settings import WakeSettings
from roomside.audio.interfaces import Synthesizer, Transcriber, Transport
from roomside.bridge.agent import AgentError, Backend, Failure
from roomside.bridge.letta import create_backend
from roomside.daemon.clock import Clock
from roomside.daemon.config.errors import find_closest_match
from roomside.daemon.config.schema import Config
from roomside.daemon.config.validation import load_validated_config
from roomside.daemon.conversation.turn_handle import TurnOutcome
from roomside.daemon.events import Event, EventBus
from roomside.daemon.health import Health
from roomside.daemon.intents.grammar import load_grammar
from roomside.daemon.intents.phrases import Phrases, split_words
from roomside.daemon.room.audio import RoomAudio
from roomside.daemon.room.registry import RoomRegistry
from roomside.daemon.room.status import RoomKind
from roomside.daemon.speakers.service import SpeakerService
from roomside.daemon.speech_models import load_speech_models
from roomside.daemon.store import Store
from roomside.daemon.turn_record import TurnRecord

if TYPE_CHECKING:  # Loaded only when they are enabled.
    from roomside.bridge.memory.sync import MemorySync
    from roomside.daemon.phone.service import PhoneService

RESTART_SECTIONS = ("state_dir", "language", "stt", "tts", "transcripts")
"""A change to one of these takes effect only after a restart."""
SPEAKER_MODEL_KEYS = ("model", "model_file")
"""A change to one of these defers all of `[speakers]` until a restart."""


class Application:
    def __init__(
        self, config: Config, config_path: Path | None, transcriber: Transcriber, synthesizer: Synthesizer
    ) -> None:
        self.config = config
        self.transcriber = transcriber
        self.synthesizer = synthesizer
        self.events = EventBus()
        self.health = Health()
        self.store = Store(config.state_dir, config.transcripts)
        self.speakers = SpeakerService(config.state_dir, config.speakers)
        self.memory: MemorySync | None = None
        self.phone: PhoneService | None = None
        self.rooms = RoomRegistry(
            get_config=lambda: self.config,
            get_backend=lambda: self.backend,
            create_audio=self._create_room_audio,
            store=self.store,
            events=self.events,
            health=self.health,
            clock=Clock(),
            on_turn_finished=self._export_turn,
        )
        self.backend = self._create_backend()
        self.started_at = time.monotonic()
        self._config_path = config_path
        self._reload_lock = asyncio.Lock()

    async def reload_config(self) -> list[str]:
        """Read the config again, and return the changed sections that need a restart. Raises ConfigError."""
        async with self._reload_lock:
            config, previous = await asyncio.to_thread(load_validated_config, self._config_path), self.config
            pending = [key for key in RESTART_SECTIONS if getattr(config, key) != getattr(previous, key)]
            if any(
                getattr(config.speakers, key) != getattr(previous.speakers, key) for key in SPEAKER_MODEL_KEYS
            ):
                pending.append("speakers")
            if is_backend_changed := config.letta != previous.letta:
                await self.backend.close()
            self.config = config.model_copy(update={key: getattr(previous, key) for key in pending})
            if is_backend_changed:
                self.backend = self._create_backend()
            self.speakers.settings = self.config.speakers
            self.events.publish_event("reloaded")
            return pending

    async def resolve_agent_name(self, requested: str) -> str:
        """Return the name of the agent with this name, alias or id, or its id if the name is ambiguous.

        Case, punctuation and Unicode normalization are ignored. Raises AgentError.
        """
        words = split_words(requested) or (requested,)
        for name, settings in self.config.agents.items():
            if words in map(split_words, (name, *settings.aliases)):
                return name
        agents = await self.backend.list_agents()
        names = [agent.name for agent in agents]
        matches = [agent for agent in agents if requested in (agent.id, agent.name)]
        if matches := matches or [agent for agent in agents if split_words(agent.name) == words]:
            match = matches[0]
            return match.id if requested == match.id and names.count(match.name) > 1 else match.name
        hint = f"; did you mean {find_closest_match(requested, names)!r}?" if names else ""
        raise AgentError(Failure.NO_AGENT, f"Letta has no agent {requested!r:.100}{hint}")

    def handle_event(self, event: Event) -> None:
        """Erasing a transcript also erases its waiting answer."""
        if event["type"] == "deleted":
            self.rooms.waiting_answers.remove_answers(event["id"])

    async def close(self) -> None:
        try:
            await self.backend.close()
        finally:
            await self.store.close()

    def _create_backend(self) -> Backend:
        backend = create_backend(self.config.letta, self.store)
        backend.set_server_turn_handler(self.rooms.route_server_turn)
        return backend

    def _create_room_audio(self, transport: Transport, wake: WakeSettings, kind: RoomKind) -> RoomAudio:
        echo_cancellation = self.config.audio.echo_cancellation and kind != "file"
        return RoomAudio(
            self.config,
            self.transcriber,
            self.synthesizer,
            transport,
            wake,
            echo_cancellation=echo_cancellation,
            speaker_recognizer=self.speakers.recognizer,
        )

    def _export_turn(self, record: TurnRecord) -> None:
        if self.memory and record.text and record.outcome in (TurnOutcome.ANSWERED, TurnOutcome.DEFERRED):
            self.memory.record_turn(record.room, record.text, record.reply)


@asynccontextmanager
async def open_application(
    config: Config,
    config_path: Path | None = None,
    speech: Callable[[], tuple[Transcriber, Synthesizer]] | None = None,
) -> AsyncIterator[Application]:
    """`speech` returns the speech models, in place of those that `config` names."""
    config.require_agent()
    (transcriber, synthesizer), _ = await asyncio.gather(
        asyncio.to_thread(speech or (lambda: load_speech_models(config))),
        asyncio.to_thread(load_grammar, Phrases(config.language, config.phrases)),
    )
    application = Application(config, config_path, transcriber, synthesizer)
    probes = {
        "letta": lambda: application.backend.get_health_issue(),
        "speech to text": transcriber.get_health_issue,
        "text to speech": synthesizer.get_health_issue,
        "speaker recognition": application.speakers.get_health_issue,
        "storage": application.store.get_health_issue,
    }
    async with AsyncExitStack() as stack:
        stack.push_async_callback(application.close)
        await application.speakers.load()
        stack.enter_context(application.events.add_listener(application.handle_event))
        for name, probe in probes.items():
            stack.enter_context(application.health.register_probe(name, probe))
        stack.callback(asyncio.create_task(application.rooms.ringer.run()).cancel)
        yield application
