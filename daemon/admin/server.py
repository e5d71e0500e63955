"""Serves the admin API on the local unix socket and on the tailnet."""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from roomside.daemon.admin import addresses
from roomside.daemon.admin.access import Authorizer
from roomside.daemon.admin.connections import serve_socket
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.dependencies import AdminDependencies
from roomside.daemon.admin.event_stream import EventBroadcaster
from roomside.daemon.admin.metrics import MetricsCollector
from roomside.daemon.admin.middleware import AccessMiddleware
from roomside.daemon.admin.voice_sessions import VoiceSessionManager
from roomside.daemon.tailscale import TailnetListener, TailscaleClient

log = logging.getLogger(__name__)


async def run_admin_server(daemon: AdminDependencies) -> None:
    """Serve until cancelled. A socket that cannot be bound is reported in health and does not raise."""
    config = daemon.get_config()
    if not config.admin.enabled:
        return
    async with AsyncExitStack() as stack:
        tailscale = await stack.enter_async_context(TailscaleClient(config.admin.tailscale_socket))
        authorizer = Authorizer(tailscale, lambda: daemon.get_config().admin)
        listener = TailnetListener(tailscale, config.admin.port)
        context = AdminContext(
            daemon,
            authorizer,
            listener,
            EventBroadcaster(daemon.rooms),
            MetricsCollector(daemon),
            VoiceSessionManager(daemon, authorizer),
        )
        stack.enter_context(daemon.events.add_listener(context.broadcaster.enqueue_event))
        stack.enter_context(daemon.events.add_listener(context.metrics.record_event))
        stack.push_async_callback(context.voice_sessions.close)
        app = AccessMiddleware(_LazyApp(partial(_import_and_create_app, context)), authorizer)

        socket_issue: tuple[str, str] | None = None
        try:
            sock = stack.enter_context(_bind_unix_socket(config.state_dir))
            await stack.enter_async_context(serve_socket(app, sock))
        except OSError as error:
            log.error("The local admin socket is unavailable", extra={"error": str(error)})
            socket_issue = (
                f"The local admin socket is unavailable: {error.strerror}",
                "Give each daemon its own writable state_dir, then restart it.",
            )
        # A machine without Tailscale is local-only by design, which is not a health issue.
        has_tailscale = tailscale.is_installed

        def get_health_issue() -> tuple[str, str] | None:
            return socket_issue or (listener.get_health_issue() if has_tailscale or listener.node else None)

        stack.enter_context(daemon.health.register_probe("admin", get_health_issue))
        await (listener.run(partial(serve_socket, app)) if config.admin.tailnet else asyncio.Future())


def _import_and_create_app(context: AdminContext) -> ASGIApp:
    from roomside.daemon.admin.api import create_app

    return create_app(context)


class _LazyApp:
    """Creates the app in a worker thread on the first authorized request, to defer importing FastAPI."""

    def __init__(self, create_app: Callable[[], ASGIApp]) -> None:
        self._create_app = create_app
        self._app: ASGIApp | None = None
        self._lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._lock:
            self._app = self._app or await asyncio.to_thread(self._create_app)
        await self._app(scope, receive, send)


@contextmanager
def _bind_unix_socket(state_directory: Path) -> Iterator[socket.socket]:
    path, link_path = addresses.get_socket_path(state_directory), state_directory / addresses.SOCKET_NAME
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as sock:
        with addresses.open_short_path(path) as short_path, socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(short_path) in (0, errno.EAGAIN):
                raise OSError(errno.EADDRINUSE, f"another Roomside is listening on {path}")
            path.unlink(missing_ok=True)
            sock.bind(short_path)
        try:
            # No client can connect before listen(). Group access applies only to the systemd service.
            path.chmod(0o600 if path == link_path else 0o660)
            sock.listen()
            if path != link_path:
                link_path.unlink(missing_ok=True)
                link_path.symlink_to(path)
            yield sock
        finally:
            path.unlink(missing_ok=True)
            link_path.unlink(missing_ok=True)
