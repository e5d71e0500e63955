"""The process of `roomside run`: its instance lock, signal handlers and exit status."""

import asyncio
import faulthandler
import logging
import os
import signal
from pathlib import Path

from roomside.audio.interfaces import SpeechError
from roomside.daemon.config.schema import Config, ConfigError
from roomside.daemon.footprint import import_libraries_without_extras
from roomside.daemon.instance_lock import AlreadyRunningError, lock_state_directory
from roomside.daemon.systemd_notify import (
    SystemdNotifier,
    format_status,
    get_watchdog_timeout_seconds,
    send_notification,
)

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run_until_stopped(config: Config, config_path: Path | None) -> int:
    """Run the daemon until SIGTERM or SIGINT, and return the exit status."""
    faulthandler.enable(2)  # The watchdog's SIGABRT then logs the stack of each thread.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for stop_signal in STOP_SIGNALS:
        # Loading or downloading a model cannot be interrupted, and needs no cleanup.
        signal.signal(stop_signal, lambda *_: os._exit(0))
    try:
        with lock_state_directory(config.state_dir):
            send_notification(format_status("Loading models"))
            asyncio.run(_run_application(config, config_path))
    except (AlreadyRunningError, ConfigError, SpeechError) as error:
        log.error("Cannot start", extra={"cause": str(error)})
        send_notification(format_status(f"Cannot start: {error}"))
        return os.EX_CONFIG if isinstance(error, ConfigError) else 1
    except Exception as error:
        log.exception("Stopped by an unexpected error", extra={"cause": repr(error)})
        return 1
    log.info("Stopped")
    return 0


async def _run_application(config: Config, config_path: Path | None) -> None:
    import_libraries_without_extras()
    from roomside.daemon.application import open_application
    from roomside.daemon.supervisor import run_daemon

    async with open_application(config, config_path) as application:
        notifier = SystemdNotifier(
            rooms=application.rooms,
            health=application.health,
            events=application.events,
            is_responsive=application.rooms.is_responsive,
            reload_config=application.reload_config,
            watchdog_timeout_seconds=get_watchdog_timeout_seconds(),
        )
        loop = asyncio.get_running_loop()
        for stop_signal in STOP_SIGNALS:
            loop.add_signal_handler(stop_signal, _handle_stop_signal, notifier)
        loop.add_signal_handler(signal.SIGHUP, notifier.request_reload)
        async with asyncio.TaskGroup() as group:
            notifier_tasks = [
                group.create_task(notifier.send_heartbeats()),
                group.create_task(notifier.handle_reload_requests()),
            ]
            await run_daemon(application, notifier.stop_requested, notifier.notify_ready)
            for task in notifier_tasks:
                task.cancel()


def _handle_stop_signal(notifier: SystemdNotifier) -> None:
    if notifier.stop_requested.is_set():
        log.warning("Second stop signal; exiting without cleanup")
        os._exit(1)
    notifier.request_stop()
