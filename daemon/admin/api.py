"""The FastAPI app: routes and the console's files. It must be served only behind AccessMiddleware."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from roomside.daemon.admin import schemas
from roomside.daemon.admin.addresses import API_PREFIX
from roomside.daemon.admin.context import AdminContext
from roomside.daemon.admin.errors import add_error_handlers
from roomside.daemon.admin.middleware import MAX_BODY_BYTES
from roomside.daemon.admin.routes import calls, device, requests, rooms, speakers, timers, transcripts, voice

CONSOLE_DIRECTORY = Path(__file__).with_name("console")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class MetricsResponse(Response):
    media_type = CONTENT_TYPE_LATEST


def create_app(context: AdminContext) -> FastAPI:
    app = FastAPI(
        title="Roomside",
        version=device.VERSION,
        description="Clients are identified by the unix socket's permissions or by Tailscale, with no token.",
        openapi_url=f"{API_PREFIX}/openapi.json",
        docs_url=None,  # The interactive pages load third-party scripts.
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={
            "4XX": {"model": schemas.Error, "description": "Refused"},
            503: {"model": schemas.Error, "description": "Letta, Tailscale or the disk is unavailable"},
            507: {"model": schemas.Error, "description": "The change is in effect, but is not on disk"},
        },
    )
    for module in (device, transcripts, requests, rooms, speakers, timers, voice, calls):
        app.include_router(module.create_router(context), prefix=API_PREFIX)

    @app.get("/metrics", operation_id="metrics", tags=["device"], response_class=MetricsResponse)
    async def get_metrics() -> MetricsResponse:
        """Prometheus metrics."""
        return MetricsResponse(context.metrics.render())

    for path in CONSOLE_DIRECTORY.iterdir():
        if path.suffix in MEDIA_TYPES:
            app.add_route("/" if path.name == "index.html" else f"/{path.name}", _create_file_endpoint(path))
    add_error_handlers(app)
    # FastAPI builds routes and schemas on first use. Trigger that here, in the worker thread.
    app.openapi()
    return app


def _create_file_endpoint(path: Path) -> Callable[[Request], Awaitable[Response]]:
    content = path.read_bytes()

    async def get_file(request: Request) -> Response:
        return Response(content, media_type=MEDIA_TYPES[path.suffix])

    return get_file
