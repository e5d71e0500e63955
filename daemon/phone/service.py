"""Admits incoming calls, places outgoing ones, and owns the task of each."""

import asyncio
import logging
import re
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import baresip

from roomside.audio.interfaces import HealthIssue, Synthesizer
from roomside.daemon.config.schema import Config
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.phone.call import PhoneCall
from roomside.daemon.phone.errors import NumberNotAllowedError, PhoneError
from roomside.daemon.phone.line import NETWORK_FIX, SipLine, find_local_address
from roomside.daemon.phone.lockout import PinGuard
from roomside.daemon.phone.settings import NO_PIN, normalize_number
from roomside.daemon.room.registry import RoomRegistry
from roomside.daemon.room.waiting_answers import WaitingAnswer
from roomside.daemon.token_bucket import TokenBucket

log = logging.getLogger(__name__)

RING_TIMEOUT_SECONDS = 45.0
RESOLVE_RETRY_SECONDS = 5.0
STATUS_FORBIDDEN = 403
_URI_USER = re.compile(r"(?:sips?:([^@;]+)[^@]*@|tel:([^;]+))", re.IGNORECASE)


def parse_caller_number(uri: str) -> str | None:
    """Return the normalized user part of `uri`, or None if it has no valid one."""
    with suppress(ValueError):
        if match := _URI_USER.match(uri):
            return normalize_number(unquote(match[1] or match[2]))
    return None


class PhoneService:
    """A change to `[sip]` needs a new instance."""

    def __init__(
        self, get_config: Callable[[], Config], rooms: RoomRegistry, synthesizer: Synthesizer
    ) -> None:
        self._get_config = get_config
        self._rooms = rooms
        self._synthesizer = synthesizer
        self._settings = settings = get_config().sip
        self._line = SipLine(settings)
        self._pin_guard = None if settings.pin == NO_PIN else PinGuard(settings.pin or "")
        self._calls: list[baresip.Call] = []
        self._dial_lock = asyncio.Lock()
        self._tasks = asyncio.TaskGroup()
        self._refusal_log_limit = TokenBucket(10, 1 / 60)

    def get_health_issue(self) -> HealthIssue | None:
        return self._line.issue

    async def run(self) -> None:
        """Run until cancelled. A change of the local address restarts the stack, and ends its calls."""
        while True:
            try:
                local_address = await find_local_address(self._line.server)
            except OSError as error:
                self._line.issue = (f"cannot reach {self._settings.server}: {error.strerror}", NETWORK_FIX)
                await asyncio.sleep(RESOLVE_RETRY_SECONDS)
                continue
            self._tasks, self._calls = asyncio.TaskGroup(), []
            with suppress(_AddressChangedError):
                async with self._line.open_stack(local_address) as user_agent, self._tasks:
                    user_agent.on_incoming(lambda call: self._start_task(self._answer_call(call)))
                    await self._line.maintain_registration(user_agent, local_address)
                    raise _AddressChangedError

    async def place_call(
        self, number: str, message: str, agent: str | None = None, answers: Sequence[WaitingAnswer] = ()
    ) -> PhoneCall:
        """Return once `number` has answered. Raises PhoneError, or ValueError for a malformed number."""
        number = normalize_number(number)
        if number not in self._settings.allow:
            raise NumberNotAllowedError(f"{number} is not in sip.allow")
        try:
            async with self._dial_lock:
                if self._count_open_calls() >= self._settings.max_calls:
                    raise PhoneError(f"{self._settings.max_calls} calls are already open (sip.max_calls)")
                call = await self._line.dial_number(number)
                phone_call = self._create_call(call, number)
            try:
                await call.wait_established(RING_TIMEOUT_SECONDS)
            except asyncio.CancelledError:
                await phone_call.hang_up()
                raise
        except baresip.CallTimeout:
            raise PhoneError(f"{number} did not answer within {RING_TIMEOUT_SECONDS:g} s") from None
        except baresip.BaresipError as error:
            raise PhoneError(f"The call to {number} failed: {error}") from None
        self._start_task(self._run_call(phone_call, agent, message, answers))
        return phone_call

    async def _answer_call(self, call: baresip.Call) -> None:
        number = parse_caller_number(call.peer or "")
        with suppress(baresip.BaresipError):  # The caller can hang up at any point.
            if number not in self._settings.allow or number is None:
                await self._refuse_call(call, number, "not in sip.allow")
            elif self._pin_guard and self._pin_guard.is_locked_out(number):
                await self._refuse_call(call, number, "locked out after wrong PINs")
            else:
                phone_call = self._create_call(call, number)
                try:
                    await call.answer()
                    await call.wait_established()
                except baresip.BaresipError:
                    await phone_call.hang_up()
                else:
                    await self._run_call(phone_call)

    async def _refuse_call(self, call: baresip.Call, number: str | None, cause: str) -> None:
        if self._refusal_log_limit.try_consume():
            log.warning("A call was refused", extra={"number": number, "cause": cause})
        await call.reject(STATUS_FORBIDDEN)

    async def _run_call(
        self,
        call: PhoneCall,
        agent: str | None = None,
        message: str = "",
        answers: Sequence[WaitingAnswer] = (),
    ) -> None:
        log.info("A call started", extra={"number": call.number})
        try:
            await call.run(agent, message, answers)
        finally:
            await call.hang_up()
            log.info("A call ended", extra={"number": call.number})
        answers = [each for each in self._rooms.waiting_answers.list_answers() if each.room == call.room_name]
        if self._settings.ring_back and answers:
            config = self._get_config()
            message = Phrases(config.language, config.phrases).format_phrase("phone_ring_back")
            try:
                await self.place_call(call.number, message, answers[-1].agent, answers)
            except PhoneError as error:
                log.warning("A ring-back failed, so its answer stays waiting", extra={"cause": str(error)})

    def _create_call(self, call: baresip.Call, number: str) -> PhoneCall:
        self._calls = [each for each in (*self._calls, call) if each.state is not baresip.CallState.CLOSED]
        return PhoneCall(call, number, self._get_config(), self._rooms, self._synthesizer, self._pin_guard)

    def _count_open_calls(self) -> int:
        return sum(call.state is not baresip.CallState.CLOSED for call in self._calls)

    def _start_task(self, operation: Coroutine[Any, Any, None]) -> None:
        async def run_isolated() -> None:
            try:
                await operation
            except Exception:
                log.exception("A call failed")

        self._tasks.create_task(run_isolated())


class _AddressChangedError(Exception):
    """Cancels the tasks of the calls."""
