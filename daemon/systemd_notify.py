"""Reports readiness, status and liveness to systemd. Without NOTIFY_SOCKET, nothing is sent."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from roomside.audio.interfaces import SpeechError
from roomside.daemon.config.schema import ConfigError
from roomside.daemon.events import EventBus
from roomside.daemon.health import Health
from roomside.daemon.logs import escape_control_characters, redact_secrets

log = logging.getLogger(__name__)

MAX_HEARTBEAT_INTERVAL_SECONDS = 5.0
MAX_STATUS_CHARS = 500
STATUS_EVENT_TYPES = frozenset({"state", "muted", "agent", "room", "health"})


class RoomStatus(Protocol):
    @property
    def state(self) -> str: ...

    @property
    def is_muted(self) -> bool: ...


def send_notification(message: str) -> None:
    """Send one sd_notify(3) message."""
    if "NOTIFY_SOCKET" in os.environ:
        import systemd.daemon

        try:
            systemd.daemon.notify(message)
        except OSError as error:
            log.warning("systemd could not be notified", extra={"cause": str(error)})


def format_status(text: str) -> str:
    """Return a STATUS assignment. A newline in `text` is escaped, since it would start another one."""
    return f"STATUS={escape_control_characters(redact_secrets(text))[:MAX_STATUS_CHARS]}"


def get_watchdog_timeout_seconds() -> float | None:
    return int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 or None


class SystemdNotifier:
    """Implements the `Type=notify-reload` protocol, with the watchdog and the status line."""

    def __init__(
        self,
        *,
        rooms: Mapping[str, RoomStatus],
        health: Health,
        events: EventBus,
        is_responsive: Callable[[], bool],
        reload_config: Callable[[], Awaitable[Sequence[str]]],
        watchdog_timeout_seconds: float | None,
        send: Callable[[str], None] = send_notification,
    ) -> None:
        """`reload_config` returns the names of the changed sections that need a restart."""
        self.stop_requested = asyncio.Event()
        self._rooms = rooms
        self._health = health
        self._events = events
        self._is_responsive = is_responsive
        self._reload_config = reload_config
        self._send = send
        self._heartbeat_interval_seconds = min(
            MAX_HEARTBEAT_INTERVAL_SECONDS, (watchdog_timeout_seconds or float("inf")) / 4
        )
        self._ready = asyncio.Event()
        self._reload_requested = asyncio.Event()
        self._reload_status = ""
        self._last_status = ""

    def notify_ready(self) -> None:
        self._ready.set()
        self._update_status()
        self._send("READY=1")

    def request_stop(self) -> None:
        self._send("STOPPING=1\nSTATUS=Stopping")
        self.stop_requested.set()

    def request_reload(self) -> None:
        self._reload_requested.set()

    async def send_heartbeats(self) -> None:
        """Until cancelled, update the status line, and ping the watchdog while the rooms are responsive."""
        await self._ready.wait()

        def on_event(event: dict[str, object]) -> None:
            if event["type"] in STATUS_EVENT_TYPES:
                self._update_status()

        with self._events.add_listener(on_event):
            while True:
                if self._is_responsive():
                    self._send("WATCHDOG=1")
                else:
                    log.error("An audio pipeline is unresponsive; withholding the watchdog ping")
                self._update_status()
                await asyncio.sleep(self._heartbeat_interval_seconds)

    async def handle_reload_requests(self) -> None:
        """Until cancelled, reload the config on each request. A failed reload does not stop the daemon."""
        await self._ready.wait()
        while await self._reload_requested.wait():
            self._reload_requested.clear()
            self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                sections = ", ".join(await self._reload_config())
            except Exception as error:
                log.error(
                    "Reload refused: the old config stays in use",
                    extra={"cause": str(error)},
                    exc_info=not isinstance(error, ConfigError | SpeechError),
                )
                self._reload_status = f"reload refused: {error}"
            else:
                log.info("Reloaded", extra={"needs_restart": sections or None})
                self._reload_status = f"restart to apply {sections}" if sections else ""
            self.notify_ready()

    def _update_status(self) -> None:
        rooms = [
            f"{name}: {room.state}{', muted' if room.is_muted else ''}" for name, room in self._rooms.items()
        ]
        issues = [f"{check.name}: {check.problem}" for check in self._health.run_checks() if not check.ok]
        health = f"degraded ({'; '.join(issues)})" if issues else "healthy"
        status = format_status(" | ".join(filter(None, (*rooms, health, self._reload_status))))
        if status != self._last_status and not self.stop_requested.is_set():
            self._last_status = status
            self._send(status)
