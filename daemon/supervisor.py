"""Runs the local room and the secondary components, each isolated from the failures of the others."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from roomside.audio.interfaces import SpeechError
from roomside.daemon.admin.dependencies import AdminDependencies
from roomside.daemon.application import Application
from roomside.daemon.config.schema import Config
from roomside.daemon.footprint import release_startup_memory
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.phone.errors import MISSING_EXTRA_ISSUE

log = logging.getLogger(__name__)

ROOM_SECTIONS = (
    "name",
    "letta",
    "agents",
    "audio",
    "wake",
    "listening",
    "conversation",
    "phrases",
    "rooms",
    "speakers",
)
MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 1.0, 60.0
HEALTH_INTERVAL_SECONDS = 2.0
RESTART_DELAY_SECONDS = 0.3
"""Lets the admin server answer a reload request before the reload restarts it."""

type Component = Callable[[Application, asyncio.Event], Awaitable[None]]
"""Its second argument is set once the local room is ready."""


async def run_daemon(
    application: Application, stop: asyncio.Event, on_ready: Callable[[], None] = lambda: None
) -> None:
    """Run until `stop` is set. `on_ready` is called once the local room captures audio, or has failed to."""
    ready = asyncio.Event()
    supervise = partial(supervise_task, application, ready)

    async def report_when_ready() -> None:
        await ready.wait()
        config = application.config
        log.info("Ready", extra={"agent": config.require_agent(), "wake_word": config.wake.word})
        on_ready()
        release_startup_memory()
        await _report_health(application)

    async with asyncio.TaskGroup() as group:
        room_task = group.create_task(supervise("local room", _run_local_room, ROOM_SECTIONS))
        satellite_sections = ("satellites", "admin", *ROOM_SECTIONS)
        other_tasks = [
            group.create_task(supervise("letta link", _maintain_backend, ("letta",))),
            group.create_task(supervise("admin server", _run_admin_server, ("admin",))),
            group.create_task(supervise("satellite server", _run_satellite_server, satellite_sections)),
            group.create_task(supervise("memory sync", _run_memory_sync, ("memory", "letta"))),
            group.create_task(supervise("phone", _run_phone, ("sip", "letta"))),
            group.create_task(report_when_ready()),
        ]
        stop_task = group.create_task(stop.wait())
        try:
            await asyncio.wait([stop_task, room_task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (stop_task, *other_tasks, room_task):
                task.cancel()
    if not room_task.cancelled() and (error := room_task.result()):
        raise error


async def supervise_task(
    application: Application, ready: asyncio.Event, name: str, component: Component, sections: tuple[str, ...]
) -> SpeechError | None:
    """Run `component`. Restart it with backoff after a failure, and when a reload changes `sections`.

    Returns only the error of a missing model, which prevents the daemon from becoming ready.
    """
    backoff_seconds = MIN_BACKOFF_SECONDS
    while True:
        started_at = time.monotonic()
        task = asyncio.ensure_future(component(application, ready))
        config_change = asyncio.create_task(
            _wait_for_config_change(application, application.config, sections)
        )
        try:
            await asyncio.wait([task, config_change], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                continue
            if (error := task.exception()) is None:
                await config_change
                continue
            if isinstance(error, SpeechError) and not ready.is_set():
                return error
            log.error("A part failed and will be restarted", exc_info=error, extra={"part": name})
            issue = (f"it stopped: {error}", "See the log. It restarts by itself.")
            if time.monotonic() - started_at > MAX_BACKOFF_SECONDS:
                backoff_seconds = MIN_BACKOFF_SECONDS
            with application.health.register_probe(name, lambda: issue):  # noqa: B023
                await asyncio.wait([config_change], timeout=backoff_seconds)
            backoff_seconds = min(backoff_seconds * 2, MAX_BACKOFF_SECONDS)
        finally:
            config_change.cancel()
            task.cancel()
            await asyncio.gather(task, config_change, return_exceptions=True)


async def _wait_for_config_change(
    application: Application, config: Config, sections: tuple[str, ...]
) -> None:
    """Return after a reload has changed one of `sections`, even if a later reload changes it back."""
    changed = asyncio.Event()

    def compare_sections(*_: object) -> None:
        current = application.config
        if current is not config and any(getattr(config, key) != getattr(current, key) for key in sections):
            changed.set()

    compare_sections()
    with application.events.add_listener(
        lambda event: compare_sections() if event["type"] == "reloaded" else None
    ):
        await changed.wait()
    await asyncio.sleep(RESTART_DELAY_SECONDS)


async def _run_local_room(application: Application, ready: asyncio.Event) -> None:
    if application.config.audio.transport == "none":
        ready.set()
        return
    from roomside.audio.transports.sound_card import SoundCardTransport

    transport = SoundCardTransport(application.config.audio)
    async with application.rooms.open_room(application.config.name, transport) as room:
        await transport.wait_until_initialized()
        ready.set()
        await room.wait_closed()
    raise RuntimeError("the room's pipeline ended")


async def _maintain_backend(application: Application, ready: asyncio.Event) -> None:
    await application.backend.maintain_connection(
        lambda: [room.default_agent for room in application.rooms.values()]
    )


async def _run_admin_server(application: Application, ready: asyncio.Event) -> None:
    if not application.config.admin.enabled:
        return
    await ready.wait()
    await asyncio.to_thread(
        import_module, "roomside.daemon.admin.server"
    )  # The loop may be in a conversation.
    from roomside.daemon.admin.server import run_admin_server

    await run_admin_server(
        AdminDependencies(
            get_config=lambda: application.config,
            events=application.events,
            health=application.health,
            store=application.store,
            rooms=application.rooms,
            speakers=application.speakers,
            get_memory_sync=lambda: application.memory,
            get_phone=lambda: application.phone,
            list_agents=lambda: application.backend.list_agents(),
            resolve_agent_name=application.resolve_agent_name,
            reload_config=application.reload_config,
            started_at=application.started_at,
        )
    )


async def _run_satellite_server(application: Application, ready: asyncio.Event) -> None:
    config = application.config
    if not config.satellites.enabled:
        return
    await ready.wait()
    await asyncio.to_thread(import_module, "roomside.daemon.satellites.server")
    from roomside.daemon.satellites.server import serve_satellites

    await serve_satellites(
        get_config=lambda: application.config,
        rooms=application.rooms,
        health=application.health,
        synthesizer=application.synthesizer,
        get_disconnect_notice=lambda: Phrases(config.language, config.phrases).format_phrase("host_gone"),
    )


async def _run_memory_sync(application: Application, ready: asyncio.Event) -> None:
    config = application.config
    if not config.memory.enabled:
        return
    await ready.wait()
    from roomside.bridge.memory.sync import MemorySync

    letta = config.letta.model_copy(update={"agent": config.require_agent()})
    application.memory = MemorySync(config.memory, letta, config.state_dir, lambda: application.rooms.is_busy)
    try:
        with application.health.register_probe("memory", application.memory.get_health_issue):
            await application.memory.run()
    finally:
        application.memory = None


async def _run_phone(application: Application, ready: asyncio.Event) -> None:
    if not application.config.sip.server:
        return
    await ready.wait()
    if not find_spec("baresip"):
        with application.health.register_probe("phone", lambda: MISSING_EXTRA_ISSUE):
            await asyncio.Future[None]()
    await asyncio.to_thread(import_module, "roomside.daemon.phone.service")
    from roomside.daemon.phone.service import PhoneService

    application.phone = PhoneService(lambda: application.config, application.rooms, application.synthesizer)
    try:
        with application.health.register_probe("phone", application.phone.get_health_issue):
            await application.phone.run()
    finally:
        application.phone = None


async def _report_health(application: Application) -> None:
    """Log and publish each change in health."""
    known_issues: dict[str, str] = {}
    while True:
        checks = application.health.run_checks()
        issues = {check.name: check.problem for check in checks if not check.ok}
        if issues != known_issues:
            for check in checks:
                if not check.ok and known_issues.get(check.name) != check.problem:
                    log.warning(
                        "Degraded", extra={"part": check.name, "cause": check.problem, "fix": check.fix}
                    )
                elif check.ok and check.name in known_issues:
                    log.info("Recovered", extra={"part": check.name})
            application.events.publish_event("health", checks=[check.to_json() for check in checks])
            known_issues = issues
        await asyncio.sleep(HEALTH_INTERVAL_SECONDS)
