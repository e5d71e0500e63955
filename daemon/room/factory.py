"""Assembles a RoomSession from the config and the parts that all rooms share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from roomside.audio.input.settings import WakeSettings, get_wake_word_name
from roomside.audio.interfaces import Transport
from roomside.bridge.agent import Backend
from roomside.daemon.agent.approval import ApprovalHandler
from roomside.daemon.agent.notes import ContextNoteBuilder
from roomside.daemon.agent.processor import LettaAgentProcessor
from roomside.daemon.clock import Clock
from roomside.daemon.config.schema import Config
from roomside.daemon.conversation.settings import RoomSettings
from roomside.daemon.conversation.turn_handle import TurnOutcome
from roomside.daemon.events import EventBus
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.room.audio import RoomAudio
from roomside.daemon.room.commands import LocalCommands
from roomside.daemon.room.context import RoomContext
from roomside.daemon.room.controls import RoomControls
from roomside.daemon.room.detection_log import DetectionLog
from roomside.daemon.room.device_tools import create_audio_tools
from roomside.daemon.room.policy import create_policy, get_conversation_name, resolve_wake_settings
from roomside.daemon.room.run_commands import RunCommands
from roomside.daemon.room.session import RoomSession
from roomside.daemon.room.status import RoomKind, RunStatus
from roomside.daemon.room.turn_recorder import TurnRecorder
from roomside.daemon.room.waiting_answers import WaitingAnswers
from roomside.daemon.room.wake_arbiter import WakeArbiter
from roomside.daemon.store import Store
from roomside.daemon.timers.commands import TimerCommands
from roomside.daemon.timers.ringer import Ringer
from roomside.daemon.timers.scheduler import Scheduler
from roomside.daemon.timers.tools import create_timer_tools
from roomside.daemon.turn_record import TurnRecord

type CreateRoomAudio = Callable[[Transport, WakeSettings, RoomKind], RoomAudio]


class RoomFactory:
    """`rooms` are the open rooms, which a session reaches only through the callbacks made here."""

    def __init__(
        self,
        *,
        rooms: Mapping[str, RoomSession],
        list_runs: Callable[[], Sequence[RunStatus]],
        get_config: Callable[[], Config],
        get_backend: Callable[[], Backend],
        create_audio: CreateRoomAudio,
        store: Store,
        events: EventBus,
        clock: Clock,
        scheduler: Scheduler,
        ringer: Ringer,
        detections: DetectionLog,
        waiting_answers: WaitingAnswers,
        on_turn_finished: Callable[[TurnRecord], None],
    ) -> None:
        self._rooms = rooms
        self._list_runs = list_runs
        self._get_config = get_config
        self._get_backend = get_backend
        self._create_audio = create_audio
        self._store = store
        self._events = events
        self._clock = clock
        self._scheduler = scheduler
        self._ringer = ringer
        self._detections = detections
        self._waiting_answers = waiting_answers
        self._on_turn_finished = on_turn_finished
        self._wake_arbiter = WakeArbiter()
        self._note_builders: defaultdict[str | None, ContextNoteBuilder] = defaultdict(ContextNoteBuilder)

    def create_session(
        self, name: str, kind: RoomKind, agent: str | None, transport: Transport | None
    ) -> RoomSession:
        config = self._get_config()
        wake = resolve_wake_settings(config, name, kind)
        audio = self._create_audio(transport, wake, kind) if transport else None
        agent = agent or config.rooms.get(name, RoomSettings()).agent or config.require_agent()
        is_persistent = kind in ("local", "satellite")
        phrases = Phrases(config.language, config.phrases)
        publish = partial(self._events.publish_event, room=name)
        controls = RoomControls(
            name,
            store=self._store if is_persistent else None,
            audio=audio,
            clock=self._clock,
            configured_volume=config.audio.volume,
            configured_agent=agent,
            get_quiet_hours=lambda: self._get_config().quiet_hours,
            post_event=lambda event: session.post_event(event),
            publish=publish,
        )
        context = RoomContext(name, kind, self._clock, is_enabled=config.conversation.context)
        timer_room = name if is_persistent else config.name
        broadcast_text = partial(self._broadcast_text, name)
        commands = LocalCommands(
            phrases,
            self._clock,
            are_intents_enabled=config.conversation.local_intents and kind != "file",
            controls=controls,
            context=context,
            scheduler=self._scheduler,
            timer_commands=TimerCommands(
                timer_room, self._scheduler, self._ringer, phrases, lambda: self._get_config().timers
            ),
            run_commands=RunCommands(phrases, self._clock, self._waiting_answers, self._list_runs),
            list_room_names=lambda: [room.name for room in self._rooms.values() if room.is_persistent],
            broadcast_text=broadcast_text,
            get_last_speech=lambda: session.last_speech,
        )
        if audio:
            audio.input.processor.list_near_misses = commands.list_near_misses
        conversation_name = get_conversation_name(config, name)
        tools = [] if kind == "file" else create_audio_tools(controls, broadcast_text)
        if is_persistent or (kind != "file" and any(room.is_persistent for room in self._rooms.values())):
            tools += create_timer_tools(timer_room, self._scheduler, lambda: self._get_config().timers)

        def create_agent_processor(approve: ApprovalHandler) -> LettaAgentProcessor:
            return LettaAgentProcessor(
                lambda agent_name: self._get_backend().get_conversation(agent_name, conversation_name),
                agent,
                speak=config.letta.speak,
                approve=approve,
                tools=tools,
                get_trusted_tools=lambda agent_name: self._get_config().get_trusted_tools(agent_name, name),
                note_builder=self._note_builders[conversation_name],
                send_voice_note=config.conversation.brief,
            )

        session: RoomSession = RoomSession(
            name,
            kind,
            policy=create_policy(config, kind, agent, wake, phrases, commands.match_command),
            clock=self._clock,
            audio=audio,
            are_earcons_enabled=config.audio.earcons and kind != "file",
            create_agent_processor=create_agent_processor,
            controls=controls,
            commands=commands,
            context=context,
            silence_alarm=lambda by_wake_word: self._ringer.silence_room(name, is_provisional=by_wake_word),
            recorder=TurnRecorder(name, self._clock, publish, self._save_turn),
            record_detection=partial(self._detections.add_detection, name),
            publish=publish,
            arbitrate_wake=partial(self._arbitrate_wake, name),
        )
        return session

    def _broadcast_text(self, sender: str, text: str, room_name: str | None) -> list[str]:
        """Announce `text` in `room_name`, or in every physical room but `sender`. Returns their names."""
        rooms = [room for room in self._rooms.values() if room.is_persistent]
        if room_name:
            targets = [room for room in rooms if room.name.casefold() == room_name.casefold()]
        else:
            targets = [room for room in rooms if room.name != sender] or rooms
        if not targets:
            raise ValueError(f"room must be one of {[room.name for room in rooms]}, got {room_name!r:.80}")
        for room in targets:
            room.announce_text(text)
        return [room.name for room in targets]

    def _save_turn(self, record: TurnRecord) -> None:
        self._store.save_turn(record)
        if record.outcome == TurnOutcome.DEFERRED:
            self._waiting_answers.add_answer(record)
        self._on_turn_finished(record)

    async def _arbitrate_wake(self, name: str, word: str, level_db: float) -> bool:
        """`word` is a wake word or an agent's name. A room waits only if another could have detected it."""
        competitors = [
            room.name
            for room in self._rooms.values()
            if room.is_persistent
            and not room.is_muted
            and (
                word in self._get_config().agents
                or word
                in map(
                    get_wake_word_name,
                    resolve_wake_settings(self._get_config(), room.name, room.kind).active_words,
                )
            )
        ]
        if name not in competitors or len(competitors) == 1:
            return True
        return await self._wake_arbiter.arbitrate_wake(name, word, level_db)
