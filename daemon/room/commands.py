"""Matches and executes a room's local commands. To add one, see docs/architecture.md."""

import re
from collections.abc import Callable, Collection
from typing import assert_never

from roomside.audio.input.near_miss import NearMiss
from roomside.bridge.database import DatabaseError
from roomside.daemon.clock import Clock
from roomside.daemon.conversation.events import CommandReply
from roomside.daemon.intents import commands
from roomside.daemon.intents.commands import ChangeItems, Command, ItemAction
from roomside.daemon.intents.near_misses import list_playback_near_misses
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.intents.recognizer import CommandRecognizer, Recognition
from roomside.daemon.room.context import RoomContext, quote_text
from roomside.daemon.room.controls import RoomControls
from roomside.daemon.room.run_commands import RunCommands
from roomside.daemon.timers.commands import TimerCommands
from roomside.daemon.timers.items import Timer
from roomside.daemon.timers.scheduler import Scheduler
from roomside.daemon.timers.speech import TimeSpeech

MIN_SPOKEN_VOLUME_PERCENT = 10

type BroadcastText = Callable[[str, str | None], list[str]]
"""Announces a text in a room, or with None in all others. Returns their names, or raises ValueError."""

MAX_NEAR_MISS_NAME_COUNT = 8
"""Bounds the search, which runs for each transcript."""


class LocalCommands:
    """Unless `are_intents_enabled`, only the volume and background runs are handled on the device.

    Args:
        get_last_speech: Returns what the room said last, if anything.
    """

    def __init__(
        self,
        phrases: Phrases,
        clock: Clock,
        *,
        are_intents_enabled: bool,
        controls: RoomControls,
        context: RoomContext,
        scheduler: Scheduler,
        timer_commands: TimerCommands,
        run_commands: RunCommands,
        list_room_names: Callable[[], Collection[str]],
        broadcast_text: BroadcastText,
        get_last_speech: Callable[[], CommandReply | None],
    ) -> None:
        self._phrases = phrases
        self._clock = clock
        self._are_intents_enabled = are_intents_enabled
        self._controls = controls
        self._context = context
        self._scheduler = scheduler
        self._timer_commands = timer_commands
        self._run_commands = run_commands
        self._list_room_names = list_room_names
        self._broadcast_text = broadcast_text
        self._get_last_speech = get_last_speech
        self._recognizer = CommandRecognizer(phrases)
        self._speech = TimeSpeech(phrases)
        self._last_recognition: Recognition | None = None

    def match_command(self, text: str, agent: str | None) -> Command | None:
        """Return the command in `text`. Words that address `agent` by name are for that agent."""
        if (run_command := self._run_commands.match_command(text, agent)) or agent:
            return run_command
        self._last_recognition = self._recognizer.recognize_command(text, self._list_room_names())
        command = (
            self._last_recognition.command if self._last_recognition else self._match_clarification(text)
        )
        match command:
            case commands.SetVolume():
                return command
            case ChangeItems() if not self._timer_commands.is_applicable(command):
                return None
            case commands.StartTimer() | commands.SetAlarm() | commands.Broadcast() if (
                not self._list_room_names()
            ):
                return None
            case commands.RepeatSpeech() if self._get_last_speech() is None:
                return None
        return command if self._are_intents_enabled else None

    def list_near_misses(self, text: str, over_playback: bool) -> list[NearMiss]:
        """Return the commands that `text` resembles and that would have an effect, and likely fillers."""
        near_misses = list(list_playback_near_misses(text, self._phrases)) if over_playback else []
        if near_misses and self._recognizer.recognize_command(text):
            near_misses = []
        if self._are_intents_enabled:
            names = dict.fromkeys(item.name for item in self._scheduler.items if item.name)
            item_names = list(names)[:MAX_NEAR_MISS_NAME_COUNT]
            near_misses += self._recognizer.list_near_misses(
                text, self._list_room_names(), item_names, self._has_target
            )
        return near_misses

    def _has_target(self, command: Command) -> bool:
        if not isinstance(command, ChangeItems):
            return True
        is_unnamed_report = command.action is ItemAction.REPORT and not command.selector.name
        return is_unnamed_report or bool(self._timer_commands.select_items(command))

    async def execute_command(self, command: Command) -> CommandReply:
        """Execute `command`, and return its reply once its effect is on disk."""
        package_reply = self._render_package_reply(command)
        try:
            reply = self._apply_command(command)
        except ValueError:
            return CommandReply(self._phrases.format_phrase("command_refused"))
        if isinstance(reply, CommandReply):
            return CommandReply(package_reply) if package_reply else reply
        self._context.add_event(
            f"the device handled a spoken command by itself, and said {quote_text(reply)}"
        )
        reply = package_reply or reply
        try:
            await self._controls.commit_changes()
            await self._scheduler.commit_changes()
        except DatabaseError:
            reply = f"{reply} {self._phrases.format_phrase('not_saved')}"
        return CommandReply(reply)

    def _apply_command(self, command: Command) -> CommandReply | str:
        """Returns the text that describes a change of state, or a CommandReply if nothing changed."""
        format_phrase, controls, speech = self._phrases.format_phrase, self._controls, self._speech
        match command:
            case commands.SetVolume():
                volume = command.percent + (controls.volume if command.is_relative else 0)
                controls.set_volume(max(MIN_SPOKEN_VOLUME_PERCENT, min(100, volume)))
                return format_phrase("volume", volume=controls.volume)
            case commands.MuteMicrophone():
                controls.set_muted(True, command.seconds)
                return format_phrase("muted_for", duration=speech.describe_duration(command.seconds))
            case commands.StartTimer():
                return self._timer_commands.start_timer(command)
            case commands.SetAlarm():
                return self._timer_commands.set_alarm(command)
            case ChangeItems(action=ItemAction.REPORT):
                return CommandReply(self._timer_commands.change_items(command))
            case ChangeItems():
                return self._timer_commands.change_items(command)
            case commands.ReportClock():
                now = self._clock.get_local_time()
                values = {"time": speech.describe_time(now.time()), "date": speech.describe_date(now.date())}
                return CommandReply(format_phrase(f"current_{command.subject}", **values))
            case commands.Broadcast():
                rooms = self._broadcast_text(command.message, command.room)
                return CommandReply(format_phrase("announced", rooms=speech.join_parts(rooms)))
            case commands.RepeatSpeech():
                return self._get_last_speech() or CommandReply("")
            case commands.ReportRuns():
                return self._run_commands.report_runs(command.agent)
            case commands.PlayWaitingAnswer():
                return self._run_commands.play_waiting_answer(command.agent)
            case _:
                assert_never(command)

    def _match_clarification(self, text: str) -> Command | None:
        """Match "the pasta one" or "ten minutes" as the answer to "which timer?"."""
        name = re.sub(r" (?:1|timer|alarm)$", "", self._recognizer.normalize_text(text[:100]))
        if duration := re.fullmatch(r"(?:the )?(\d+) seconds", name):
            return self._timer_commands.complete_command("", float(duration[1]))
        return (
            self._timer_commands.complete_command(name, None)
            if (name := self._recognizer.clean_name(name) or "")
            else None
        )

    def _render_package_reply(self, command: Command) -> str | None:
        """Return the package's reply if the language has no phrase table. Call before `command` runs."""
        recognition = self._last_recognition
        if self._phrases.has_own_table or recognition is None or recognition.command is not command:
            return None
        items = self._timer_commands.select_items(command) if isinstance(command, ChangeItems) else []
        is_singular = (
            isinstance(command, ChangeItems)
            and command.action is not ItemAction.REPORT
            and not command.selector.is_all
        )
        if is_singular and len(items) != 1:
            return None
        from roomside.daemon.intents.package_responses import render_response

        timers = [self._scheduler.describe_timer(item) for item in items if isinstance(item, Timer)]
        return render_response(recognition, self._clock.get_local_time(), timers)
