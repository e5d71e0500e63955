"""Adapts any Pipecat TTSService to the SynthesisClient interface."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, suppress

from pipecat.frames.frames import ErrorFrame, Frame, TTSAudioRawFrame, TTSSpeakFrame, TTSStoppedFrame
from pipecat.services.tts_service import TTSService

from roomside.audio.interfaces import SpeechError
from roomside.audio.providers.client import RawAudioChunk
from roomside.audio.providers.pipecat_factory import PipecatServiceFactory
from roomside.audio.tts.settings import TtsSettings

type _Result = RawAudioChunk | SpeechError | None
"""None marks the end of a clause."""
type _ResultCallback = Callable[[_Result], None]
type _RequestQueue = asyncio.Queue[tuple[str, _ResultCallback]]

# An event loop references its tasks weakly, and an idle instance outlives the adapter.
_instance_tasks: set[asyncio.Task[None]] = set()


class PipecatTtsAdapter:
    """Keeps a pool of service instances for each voice, since an instance handles one clause at a time."""

    def __init__(self, settings: TtsSettings) -> None:
        self._timeout_seconds = settings.timeout_seconds
        self._factory = PipecatServiceFactory(settings, "tts", TTSService)
        self._idle_instances: dict[str | None, list[_RequestQueue]] = defaultdict(list)

    async def synthesize(self, text: str, voice: str | None, speed: float) -> AsyncGenerator[RawAudioChunk]:
        results: asyncio.Queue[_Result] = asyncio.Queue()
        caller_loop = asyncio.get_running_loop()

        def on_result(result: _Result) -> None:
            with suppress(RuntimeError):  # the caller's event loop has closed
                caller_loop.call_soon_threadsafe(results.put_nowait, result)

        self._factory.loop.call_soon_threadsafe(self._dispatch_request, voice, text, on_result)
        while result := await results.get():
            if isinstance(result, SpeechError):
                raise result
            yield result

    def _dispatch_request(self, voice: str | None, text: str, on_result: _ResultCallback) -> None:
        if self._idle_instances[voice]:
            self._idle_instances[voice].pop().put_nowait((text, on_result))
        else:
            task = asyncio.create_task(self._run_instance(voice, text, on_result))
            _instance_tasks.add(task)
            task.add_done_callback(_instance_tasks.discard)

    async def _run_instance(self, voice: str | None, text: str, on_result: _ResultCallback) -> None:
        """Serve requests until the first failure. A later request starts a new instance."""
        requests: _RequestQueue = asyncio.Queue()
        async with AsyncExitStack() as stack:
            try:
                _, worker, frames = await self._factory.start_service(
                    stack, (TTSAudioRawFrame, TTSStoppedFrame), voice=voice
                )
                while True:
                    await worker.queue_frame(TTSSpeakFrame(text, append_to_context=False))
                    await self._forward_audio(frames, on_result)
                    self._idle_instances[voice].append(requests)
                    text, on_result = await requests.get()
                    while not frames.empty():  # such as errors from a connection that has since recovered
                        frames.get_nowait()
            except Exception as error:
                on_result(self._factory.create_speech_error(error))

    async def _forward_audio(self, frames: asyncio.Queue[Frame], on_result: _ResultCallback) -> None:
        while True:
            async with asyncio.timeout(self._timeout_seconds):
                frame = await frames.get()
            if isinstance(frame, ErrorFrame):
                raise SpeechError(frame.error)
            if not isinstance(frame, TTSAudioRawFrame):
                return on_result(None)
            on_result(RawAudioChunk(frame.audio, frame.sample_rate, frame.num_channels))
