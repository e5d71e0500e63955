"""Opens and closes rooms, and owns the state that they share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import override

from pipecat.processors.frame_processor import FrameProcessor

from roomside.audio.enums import Earcon
from roomside.audio.interfaces import Transport
from roomside.bridge.agent import Backend, ServerTurn
from roomside.daemon.clock import Clock
from roomside.daemon.config.schema import Config
from roomside.daemon.conversation.events import EarconRequested
from roomside.daemon.events import EventBus
from roomside.daemon.health import Health
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.room.detection_log import DetectionLog
from roomside.daemon.room.factory import CreateRoomAudio, RoomFactory
from roomside.daemon.room.limits import MAX_ROOM_COUNT
from roomside.daemon.room.pipeline import run_pipeline
from roomside.daemon.room.policy import get_conversation_name
from roomside.daemon.room.ring_output import SessionRingOutput
from roomside.daemon.room.session import RoomSession
from roomside.daemon.room.status import RoomKind, RunStatus
from roomside.daemon.room.waiting_answers import WaitingAnswers
from roomside.daemon.store import Store
from roomside.daemon.timers.ringer import Ringer
from roomside.daemon.timers.scheduler import Scheduler
from roomside.daemon.turn_record import TurnRecord


class RoomError(Exception):
    """A room cannot be opened."""


class RoomRegistry(Mapping[str, RoomSession]):
    """The open rooms, by name. The getters return objects that a config reload replaces."""

    def __init__(
        self,
        *,
        get_config: Callable[[], Config],
        get_backend: Callable[[], Backend],
        create_audio: CreateRoomAudio,
        store: Store,
        events: EventBus,
        health: Health,
        clock: Clock,
        on_turn_finished: Callable[[TurnRecord], None],
    ) -> None:
        self._get_config = get_config
        self._events = events
        self._health = health
        self._rooms: dict[str, RoomSession] = {}
        self._reserved_names: set[str] = set()
        """Includes the rooms that are still opening."""
        self._ring_outputs: dict[str, SessionRingOutput] = {}
        self.scheduler = Scheduler(
            store, clock, self._resolve_timer_room, lambda room: events.publish_event("timers", room=room)
        )
        self.ringer = Ringer(self.scheduler, self._get_ring_outputs, lambda: get_config().timers)
        """Its owner runs it."""
        self.detections = DetectionLog(store, clock, events.publish_event)
        self.waiting_answers = WaitingAnswers(store, get_config().transcripts, clock, events.publish_event)
        self._factory = RoomFactory(
            rooms=self._rooms,
            list_runs=self.list_runs,
            get_config=get_config,
            get_backend=get_backend,
            create_audio=create_audio,
            store=store,
            events=events,
            clock=clock,
            scheduler=self.scheduler,
            ringer=self.ringer,
            detections=self.detections,
            waiting_answers=self.waiting_answers,
            on_turn_finished=on_turn_finished,
        )

    @override
    def __getitem__(self, name: str) -> RoomSession:
        return self._rooms[name]

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._rooms)

    @override
    def __len__(self) -> int:
        return len(self._rooms)

    @property
    def is_busy(self) -> bool:
        """Safe to read from any thread."""
        return any(room.is_busy for room in list(self._rooms.values()))

    def is_responsive(self) -> bool:
        return all(room.audio.is_responsive() for room in self._rooms.values() if room.audio)

    def list_runs(self) -> list[RunStatus]:
        return [run for room in self._rooms.values() for run in room.list_runs()]

    @asynccontextmanager
    async def open_room(
        self,
        name: str,
        transport: Transport | None,
        kind: RoomKind = "local",
        agent: str | None = None,
        input_filters: Sequence[FrameProcessor] = (),
    ) -> AsyncIterator[RoomSession]:
        """Open a room for the duration of the block.

        With no `transport` it takes only typed requests. `input_filters` process the audio input's frames
        before the session does.
        """
        if name in self._reserved_names:
            raise RoomError(f"a room called {name!r} is already open")
        if len(self._reserved_names) >= MAX_ROOM_COUNT:
            raise RoomError(f"{MAX_ROOM_COUNT} rooms are already open")
        async with AsyncExitStack() as stack:
            self._reserved_names.add(name)
            stack.callback(self._reserved_names.remove, name)
            room = self._factory.create_session(name, kind, agent, transport)
            tap_index = room.processors.index(room.audio_tap)
            processors = [*room.processors[:tap_index], *input_filters, *room.processors[tap_index:]]
            pipeline = await stack.enter_async_context(run_pipeline(processors))
            pipeline.add_done_callback(lambda _: room.close())
            room.controls.restore_state()
            self._rooms[name] = room
            stack.callback(self._remove_room, name)
            if audio := room.audio:
                stack.enter_context(self._health.register_probe(f"room {name}", audio.get_health_issue))
                task = asyncio.create_task(audio.transport.run(audio))
                stack.push_async_callback(_cancel_and_reraise, task)
                task.add_done_callback(lambda _: room.close())
                if room.is_persistent:
                    room.post_event(EarconRequested(Earcon.READY))
                    config = self._get_config()
                    self._ring_outputs[name] = SessionRingOutput(
                        room, Phrases(config.language, config.phrases)
                    )
                    stack.callback(self._ring_outputs.pop, name)
                    self.scheduler.changed.set()
            stack.callback(room.close)
            self._events.publish_event("room", room=name, open=True)
            yield room

    def route_server_turn(self, server_turn: ServerTurn) -> None:
        """Attach the turn to the room that last used its conversation, or else to one that would use it."""
        agent = server_turn.agent
        rooms = [
            room
            for room in self._rooms.values()
            if room.audio
            and get_conversation_name(self._get_config(), room.name) == server_turn.conversation
            and (agent in room.last_request_at_by_agent or room.is_persistent)
        ]
        if rooms:
            latest = max(rooms, key=lambda room: room.last_request_at_by_agent.get(agent, -1.0))
            latest.attach_server_turn(server_turn)

    def _resolve_timer_room(self, name: str) -> str:
        """The device's own room takes over the timers of a room that is not open."""
        return name if name in self._rooms else self._get_config().name

    def _get_ring_outputs(self) -> dict[str, SessionRingOutput]:
        """The device's own room comes first, as it rings for a room that cannot."""
        names = sorted(self._ring_outputs, key=lambda name: name != self._get_config().name)
        outputs = ((name, self._ring_outputs[name]) for name in names)
        return {
            name: output
            for name, output in outputs
            if output.session.audio and output.session.audio.transport.has_loudspeaker
        }

    def _remove_room(self, name: str) -> None:
        del self._rooms[name]
        self._events.publish_event("room", room=name, open=False)


async def _cancel_and_reraise(task: asyncio.Task[None]) -> None:
    """Cancel `task`, and raise the exception that it failed with, if any."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
