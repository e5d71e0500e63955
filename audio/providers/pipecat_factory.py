"""Instantiates the Pipecat service that the config names, and runs it in a dedicated pipeline."""

import asyncio
import functools
import importlib
import inspect
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Protocol, override

from pipecat.frames.frames import ErrorFrame, Frame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.workers.runner import WorkerRunner
from pydantic import SecretStr

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, SpeechError


class PipecatServiceSettings(Protocol):
    @property
    def service(self) -> str | None: ...
    @property
    def model(self) -> str | None: ...
    @property
    def api_key(self) -> SecretStr | None: ...
    @property
    def options(self) -> Mapping[str, Any]: ...


class RunningService(NamedTuple):
    service: Any
    worker: PipelineWorker
    frames: asyncio.Queue[Frame]
    """The service's ErrorFrames, and its frames of the requested types."""


class PipecatServiceFactory:
    """`section` is "stt" or "tts", and `base_class` is the class that the service must extend."""

    def __init__(self, settings: PipecatServiceSettings, section: str, base_class: type) -> None:
        self._settings = settings
        module, _, name = (settings.service or "").rpartition(".")
        try:
            service_class = getattr(importlib.import_module(module), name)
        except Exception as error:  # Pipecat raises plain exceptions for a missing extra
            raise SpeechError(f"cannot load {section}.service {settings.service}: {error}") from error
        if not (isinstance(service_class, type) and issubclass(service_class, base_class)):
            raise SpeechError(
                f"{section}.service {settings.service} is not a subclass of {base_class.__name__}"
            )
        self._service_class: Any = service_class
        self._signature = inspect.signature(service_class)
        try:
            self._signature.bind(**self._build_arguments({}, session=None))
        except TypeError as error:
            raise SpeechError(f"{section}.options are invalid for {name}: {error}") from error

    @functools.cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The services' event loop. On the main loop, a service could block it or prevent its shutdown."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="pipecat-service", daemon=True).start()
        return loop

    async def start_service(
        self, stack: AsyncExitStack, frame_types: tuple[type[Frame], ...], **overrides: object
    ) -> RunningService:
        """Start an instance that runs until `stack` closes. `overrides` are fields of its `Settings`."""
        session = None
        if "aiohttp_session" in self._signature.parameters:
            import aiohttp

            session = await stack.enter_async_context(aiohttp.ClientSession())
        # The constructor may load a model.
        service = await asyncio.to_thread(self._service_class, **self._build_arguments(overrides, session))
        frames: asyncio.Queue[Frame] = asyncio.Queue()
        worker = PipelineWorker(
            Pipeline([_FrameCollector(frame_types, frames), service, _FrameCollector(frame_types, frames)]),
            params=PipelineParams(
                audio_in_sample_rate=INPUT_SAMPLE_RATE, audio_out_sample_rate=OUTPUT_SAMPLE_RATE
            ),
            cancel_on_idle_timeout=False,
            idle_timeout_secs=None,
            enable_rtvi=False,
            enable_turn_tracking=False,
        )
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        stack.push_async_callback(asyncio.wait, [asyncio.create_task(runner.run())])
        stack.push_async_callback(worker.cancel)
        return RunningService(service, worker, frames)

    def create_speech_error(self, error: Exception) -> SpeechError:
        """Wrap a service's `error`, with the API key redacted."""
        cause = "timed out" if isinstance(error, TimeoutError) else str(error)
        if self._settings.api_key:
            cause = cause.replace(self._settings.api_key.get_secret_value(), "***")
        return SpeechError(f"{self._service_class.__name__} failed: {cause[:200]}")

    def _build_arguments(self, overrides: Mapping[str, object], session: object) -> dict[str, Any]:
        arguments = dict(self._settings.options)
        explicit_settings = {
            key: value for key, value in {**overrides, "model": self._settings.model}.items() if value
        }
        if service_settings := {**arguments.get("settings", {}), **explicit_settings}:
            arguments["settings"] = self._service_class.Settings(**service_settings)
        if self._settings.api_key:
            arguments["api_key"] = self._settings.api_key.get_secret_value()
        if "aiohttp_session" in self._signature.parameters:
            arguments["aiohttp_session"] = session
        return arguments


class _FrameCollector(FrameProcessor):
    def __init__(self, frame_types: tuple[type[Frame], ...], frames: asyncio.Queue[Frame]) -> None:
        super().__init__()
        self._frame_types, self._frames = (*frame_types, ErrorFrame), frames

    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, self._frame_types):
            self._frames.put_nowait(frame)
        else:
            await self.push_frame(frame, direction)
