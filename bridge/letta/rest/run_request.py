"""One POST and its run. The POST is never repeated: if its response is lost, the run is polled."""

import asyncio
import logging
import math
import time
from contextlib import aclosing

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.letta.conversation import POLL_INTERVAL_SECONDS
from roomside.bridge.letta.errors import MessageLimitError, summarize_server_text
from roomside.bridge.letta.messages import Json
from roomside.bridge.letta.rest.api import RestApi
from roomside.bridge.letta.rest.errors import ResponseLostError, UnreachableError
from roomside.bridge.letta.rest.runs import RunTracker
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.turn import LettaTurn

log = logging.getLogger(__name__)

MAX_POLL_INTERVAL_SECONDS = 2.0


def _get_elapsed_seconds(moment: float) -> float:
    return time.monotonic() - moment


class RunRequest:
    def __init__(
        self, settings: LettaSettings, api: RestApi, runs: RunTracker, turn: LettaTurn, body: Json
    ) -> None:
        self._settings = settings
        self._api = api
        self._runs = runs
        self._turn = turn
        self._body = body
        self.is_streaming: bool = body["streaming"]
        self.run_id: str | None = None
        self.stop_reason: str | None = None
        self.error_detail = ""
        self.has_response = False
        """At least one message arrived on the request's own connection."""
        self.is_disconnected = False
        """That connection ended before the run did."""
        self.is_cancel_sent = False
        self._last_contact_at = time.monotonic()
        self._disconnected_at = math.inf
        self._missing_since = math.inf
        self._disconnect_error = AgentError(Failure.EMPTY, "the server answered with an empty stream")

    async def send(self, path: str) -> None:
        """Return once the run has ended. Raises `AgentError` if it failed or its state is unknown."""
        reader = asyncio.create_task(self._read_response(path))
        stop_task = asyncio.create_task(self._turn.stop_requested.wait())
        try:
            while not await self._monitor_run(reader, stop_task):
                pass
        finally:
            reader.cancel()
            stop_task.cancel()
            await asyncio.gather(reader, stop_task, return_exceptions=True)

    async def _read_response(self, path: str) -> None:
        try:
            async with aclosing(self._api.start_run(path, self._body)) as messages:
                async for message in messages:
                    self._process_message(message)
        except (ResponseLostError, MessageLimitError) as error:
            # As a plain AgentError, it is not retried when it is raised later.
            self._disconnect_error = AgentError(error.failure, str(error))
        except LookupError, TypeError, AttributeError:
            self._disconnect_error = AgentError(Failure.OFFLINE, "the server's stream could not be parsed")
        except AgentError:
            self._mark_ended()
            raise
        else:
            if self.stop_reason:
                self._mark_ended()
                return
        log.info("The response was lost; polling the run", extra={"cause": str(self._disconnect_error)})
        self._mark_disconnected()

    def _process_message(self, message: Json) -> None:
        self.has_response, self._last_contact_at = True, time.monotonic()
        self.run_id = self.run_id or message.get("run_id")
        if message["message_type"] == "stop_reason":
            self.stop_reason = self.stop_reason or message["stop_reason"]
            if self.stop_reason == "end_turn":
                self._turn.report_answered()
        else:
            self._turn.process_message(message)

    def _mark_ended(self) -> None:
        if self.run_id:
            self._runs.mark_ended(self.run_id)

    def _mark_disconnected(self) -> None:
        self.is_disconnected, self._disconnected_at = True, time.monotonic()

    async def _monitor_run(self, reader: asyncio.Task[None], stop_task: asyncio.Task[bool]) -> bool:
        """Handle the end of the response, a stop or a poll. Return True when the run has ended."""
        quiet_seconds = self._settings.quiet_seconds
        if reader.done():
            backoff_seconds = max(POLL_INTERVAL_SECONDS, _get_elapsed_seconds(self._disconnected_at) / 10)
            await asyncio.sleep(min(backoff_seconds, MAX_POLL_INTERVAL_SECONDS))
        else:
            timeout = max(quiet_seconds - _get_elapsed_seconds(self._last_contact_at), POLL_INTERVAL_SECONDS)
            if stop_task.done() and not self.is_cancel_sent:
                timeout = POLL_INTERVAL_SECONDS
            tasks = [reader] if stop_task.done() else [reader, stop_task]
            await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if reader.done() and not self.is_disconnected:
            reader.result()
            return True
        try:
            if stop_task.done() and not self.is_cancel_sent:
                await self._cancel_run()
            if self.is_disconnected or _get_elapsed_seconds(self._last_contact_at) >= quiet_seconds:
                return await self._poll_run(reader)
        except (ResponseLostError, UnreachableError) as error:
            if self.is_disconnected and isinstance(error, UnreachableError) and error.is_refused:
                self._mark_ended()  # The server has exited, which ended its runs.
                raise
            timeout_seconds = quiet_seconds + self._settings.request_timeout_seconds
            if _get_elapsed_seconds(self._last_contact_at) > timeout_seconds:
                raise
        return False

    async def _cancel_run(self) -> None:
        # Without a connection, only an uncancelled run's end is observable, so it gets `quiet_seconds`.
        is_in_grace_period = _get_elapsed_seconds(self._disconnected_at) < self._settings.quiet_seconds
        if self.stop_reason or (self.is_disconnected and is_in_grace_period):
            return
        if not self.run_id and not self.is_streaming and (run := await self._find_run()):
            self.run_id = run["id"]
        if self.run_id:
            self.is_cancel_sent = await self._runs.cancel_run(self.run_id)

    async def _poll_run(self, reader: asyncio.Task[None]) -> bool:
        run = await (self._api.get(f"/v1/runs/{self.run_id}") if self.run_id else self._find_run())
        self._last_contact_at = time.monotonic()
        if run is None:
            self._missing_since = min(self._missing_since, self._last_contact_at)
            timeout_seconds = self._settings.request_timeout_seconds / (4 if self.is_disconnected else 1)
            if _get_elapsed_seconds(self._missing_since) < timeout_seconds:
                return False
            if self.is_disconnected:
                raise self._disconnect_error
            raise AgentError(Failure.TIMEOUT, "the request never arrived")
        self.run_id = run["id"]
        if not (stop_reason := await self._runs.get_stop_reason(run)):
            if self.is_disconnected and run["status"] == "cancelled":
                raise self._disconnect_error  # Its end may never be recorded. The next turn waits for it.
            return False
        if not self.is_disconnected:
            await asyncio.wait([reader], timeout=MAX_POLL_INTERVAL_SECONDS)
            if reader.done() and not self.is_disconnected:
                return False
            reader.cancel()
            await asyncio.wait([reader])
            self._mark_disconnected()
        self._turn.process_stored_messages(await self._runs.list_messages(run["id"]))
        error = (run.get("metadata") or {}).get("error")
        detail = error.get("detail") if isinstance(error, dict) else error
        self.stop_reason, self.error_detail = stop_reason, summarize_server_text(detail, self._settings)
        self._mark_ended()
        return True

    async def _find_run(self) -> Json | None:
        return await self._runs.find_run(self._body["include_return_message_types"])
