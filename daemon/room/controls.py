"""A room's volume, mute switch and default agent: the settings that persist across restarts."""

import asyncio
from collections.abc import Callable
from typing import Any

from roomside.daemon.clock import Clock
from roomside.daemon.conversation import events
from roomside.daemon.events import PublishEvent
from roomside.daemon.room.audio import RoomAudio
from roomside.daemon.store import Store
from roomside.daemon.timers.items import Countdown
from roomside.daemon.timers.limits import MAX_SECONDS
from roomside.daemon.timers.settings import QuietHoursSettings
from roomside.daemon.timers.stable_clock import Instant, StableClock

MUTE_POLL_SECONDS = 30.0
"""After a reboot, a timed mute ends early if the wall clock is corrected."""


class RoomControls:
    """The settings of `room`. With no `store`, nothing persists.

    Each change is saved in the background; await `commit_changes` before acknowledging one.
    """

    def __init__(
        self,
        room: str,
        *,
        store: Store | None,
        audio: RoomAudio | None,
        clock: Clock,
        configured_volume: int,
        configured_agent: str,
        get_quiet_hours: Callable[[], QuietHoursSettings],
        post_event: Callable[[events.Event], None],
        publish: PublishEvent,
    ) -> None:
        self._room = room
        self._store = store
        self._audio = audio
        self._clock = clock
        self._configured_volume = self.volume = configured_volume
        self._configured_agent = configured_agent
        self._get_quiet_hours = get_quiet_hours
        self._post_event = post_event
        self._publish = publish
        self._unmute_timer: asyncio.TimerHandle | None = None

    def set_muted(self, muted: bool, seconds: float | None = None) -> None:
        """With `seconds`, the microphone turns on again after that time."""
        if seconds is not None and not 0 < seconds <= MAX_SECONDS:
            raise ValueError(f"seconds must be in (0, {MAX_SECONDS}], got {seconds:g}")
        self._apply_mute(muted, Countdown.start(seconds, self._get_instant()) if muted and seconds else None)

    def set_volume(self, volume: int) -> None:
        if not 0 <= volume <= 100:
            raise ValueError(f"volume must be in [0, 100], got {volume}")
        self.volume = volume
        self.update_output_volume()
        self._publish("volume", volume=volume)
        self._save_override("volume", volume, self._configured_volume)

    def update_output_volume(self) -> None:
        """Apply the volume, limited by quiet hours. Call before each sound starts."""
        quiet_hours = self._get_quiet_hours()
        is_quiet = quiet_hours.start is not None and quiet_hours.contains_time(
            self._clock.get_local_time().time()
        )
        if self._audio:
            self._audio.output.volume = min(self.volume, quiet_hours.volume if is_quiet else 100) / 100

    def select_agent(self, agent: str) -> None:
        self._post_event(events.AgentSelected(agent))
        self._save_override("agent", agent, self._configured_agent)

    async def commit_changes(self) -> None:
        """Return once the settings are on disk. On DatabaseError they stay in effect and are retried."""
        if self._store:
            for name in ("volume", "muted", "muted_until/1", "agent"):
                await self._store.commit_value(f"{name}/{self._room}", self._load_value(name))

    def restore_state(self) -> None:
        """Call before any audio flows."""
        self.set_volume(self._load_override("volume", self._configured_volume))
        self.select_agent(self._load_override("agent", self._configured_agent))
        if self._load_value("muted"):
            countdown = (stored := self._load_value("muted_until/1")) and Countdown.model_validate(stored)
            if countdown:
                countdown.resume_after_restart(self._get_instant())
            self._apply_mute(True, countdown)

    def close(self) -> None:
        if self._unmute_timer:
            self._unmute_timer.cancel()

    def _apply_mute(self, muted: bool, countdown: Countdown | None) -> None:
        self.close()
        if self._audio:
            self._audio.transport.set_muted(muted)
        self._post_event(events.MuteChanged(muted))
        self._publish("muted", muted=muted)
        self._save_value("muted_until/1", countdown and countdown.model_dump(mode="json"))
        self._save_value("muted", muted or None)
        if countdown:
            self._unmute_when_due(countdown)

    def _unmute_when_due(self, countdown: Countdown) -> None:
        if (seconds := countdown.get_remaining_seconds(self._get_instant())) <= 1e-3:
            self.set_muted(False)
        else:
            loop = asyncio.get_running_loop()
            self._unmute_timer = loop.call_later(
                min(seconds, MUTE_POLL_SECONDS), self._unmute_when_due, countdown
            )

    def _get_instant(self) -> Instant:
        return StableClock(self._clock).get_instant()

    def _load_value(self, name: str) -> Any:
        return self._store.get(f"{name}/{self._room}") if self._store else None

    def _save_value(self, name: str, value: object) -> None:
        if self._store:
            self._store.save_value(f"{name}/{self._room}", value)

    def _load_override(self, name: str, configured: object) -> Any:
        """A value that was set at run time applies until the configured value changes."""
        stored = self._load_value(name)
        return stored[name] if stored and stored["configured"] == configured else configured

    def _save_override(self, name: str, value: object, configured: object) -> None:
        self._save_value(name, None if value == configured else {name: value, "configured": configured})
