"""Tracks the availability of a remote speech provider, and substitutes a local model while it is down."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from roomside.audio.interfaces import HealthIssue, SpeechError

log = logging.getLogger(__name__)

PROBE_INTERVAL_SECONDS = 20.0


class FallbackAdapter[T]:
    """After a failure, requests go directly to the fallback, and the provider is probed in the background.

    Args:
        section: The config section, "stt" or "tts".
        load_fallback: Loads the local model, and may block. None if there is no fallback.
        probe_provider: Raises SpeechError while the provider is down.
    """

    def __init__(
        self,
        section: str,
        load_fallback: Callable[[], T] | None,
        probe_provider: Callable[[], Awaitable[object]],
    ) -> None:
        self._section = section
        self._load_fallback = load_fallback
        self._probe_provider = probe_provider
        self._load_task: asyncio.Task[T] | None = None
        self._probe_task: asyncio.Task[None] | None = None
        self._failure_cause: str | None = None
        self._failed_at = 0.0

    async def get_active_fallback(self) -> T | None:
        """Return the local model if the provider is down and the model loads, otherwise None."""
        if not self._failure_cause or not self._load_fallback:
            return None
        is_probing = self._probe_task and not self._probe_task.done()
        if not is_probing and time.monotonic() - self._failed_at >= PROBE_INTERVAL_SECONDS:
            self._probe_task = asyncio.create_task(self._run_probe())
        return await self.get_local_model()

    async def get_local_model(self) -> T | None:
        """Return the local model, loading it on first use, or None if it is unavailable."""
        if not self._load_fallback:
            return None
        self._load_task = self._load_task or asyncio.create_task(asyncio.to_thread(self._load_fallback))
        try:
            return await asyncio.shield(self._load_task)
        except SpeechError as error:
            log.error("the local model did not load", extra={"section": self._section, "cause": str(error)})
            self._load_fallback = None
            return None

    async def activate_fallback(self, error: SpeechError) -> T:
        """Record the provider's `error` and return the local model. Raises `error` if there is none."""
        self._record_failure(error)
        if (fallback := await self.get_active_fallback()) is None:
            raise error
        return fallback

    def record_success(self) -> None:
        if self._failure_cause:
            log.info("the speech provider recovered", extra={"section": self._section})
        self._failure_cause = None

    def get_health_issue(self) -> HealthIssue | None:
        if not self._failure_cause:
            return None
        fix = f"Check the provider, and [{self._section}] in the config."
        if self._load_fallback:
            return f"{self._failure_cause}; using the local fallback model", fix
        return (
            self._failure_cause,
            f"{fix} With `fallback` on, `roomside models pull` installs a local model.",
        )

    def _record_failure(self, error: SpeechError) -> None:
        if not self._failure_cause:
            log.warning("the speech provider failed", extra={"section": self._section, "cause": str(error)})
        self._failure_cause = str(error)
        self._failed_at = time.monotonic()

    async def _run_probe(self) -> None:
        try:
            await self._probe_provider()
        except SpeechError as error:
            self._record_failure(error)
        else:
            self.record_success()
