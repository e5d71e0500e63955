"""One established call: its message, its PIN entry, and then its room."""

import asyncio
import logging
import re
import secrets
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

import baresip

from roomside.audio.interfaces import Synthesizer
from roomside.audio.transports.sip import SipTransport
from roomside.daemon.config.schema import Config
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.phone.lockout import PinGuard
from roomside.daemon.phone.prompts import PromptPlayer
from roomside.daemon.room.limits import MAX_TEXT_CHARS
from roomside.daemon.room.registry import RoomRegistry
from roomside.daemon.room.session import RoomSession
from roomside.daemon.room.waiting_answers import WaitingAnswer

log = logging.getLogger(__name__)

PIN_TIMEOUT_SECONDS = 30.0
MAX_QUEUED_KEY_COUNT = 64
APPROVAL_BY_KEY = {"1": True, "2": False}


class PhoneCall:
    """No room exists, and so no transcriber or agent is reached, until the PIN is correct.

    Args:
        pin_guard: None if no PIN is required.
    """

    def __init__(
        self,
        call: baresip.Call,
        number: str,
        config: Config,
        rooms: RoomRegistry,
        synthesizer: Synthesizer,
        pin_guard: PinGuard | None,
    ) -> None:
        self.number = number
        self.room_name = f"phone-{re.sub(r'[*+]', '', number)}-{secrets.token_hex(3)}"
        self._call = call
        self._settings = config.sip
        self._rooms = rooms
        self._pin_guard = pin_guard
        self._phrases = Phrases(config.language, config.phrases)
        self._prompts = PromptPlayer(synthesizer, config)
        self._transport = SipTransport(call.audio, self._prompts)
        self._keys = asyncio.Queue[str](MAX_QUEUED_KEY_COUNT)
        self._room: RoomSession | None = None
        self._ended = asyncio.Event()
        call.on(lambda event: self._ended.set() if event.event is baresip.Event.CALL_CLOSED else None)
        call.on_dtmf(lambda event: self._handle_key(event.digit))
        if call.state is baresip.CallState.CLOSED:
            self._ended.set()

    async def run(
        self, agent: str | None = None, message: str = "", answers: Sequence[WaitingAnswer] = ()
    ) -> None:
        """Return once the call has ended, and with `sip.ring_back` its background runs too.

        `message` is spoken before the PIN is asked for, and `answers` after it is correct.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._settings.max_call_minutes * 60
        async with asyncio.TaskGroup() as group:
            transfer = group.create_task(self._transport.transfer_audio())
            if not self._pin_guard or await self._run_until_ended(
                self._authenticate_caller(self._pin_guard, message), deadline
            ):
                async with self._rooms.open_room(self.room_name, self._transport, "phone", agent) as room:
                    self._room = room
                    self._announce_opening(room, message, answers)
                    await self._run_until_ended(room.wait_closed(), deadline)
                    self._transport.has_loudspeaker = False
                    room.hang_up()
                    await self.hang_up()
                    if self._settings.ring_back:
                        await room.wait_for_background_runs()
            transfer.cancel()

    async def hang_up(self) -> None:
        with suppress(baresip.BaresipError):
            await self._call.hangup()

    async def _run_until_ended[T](self, operation: Coroutine[Any, Any, T], deadline: float) -> T | None:
        """Return the result of `operation`, or None if the call ends or reaches `deadline` first."""
        task, ended = asyncio.create_task(operation), asyncio.create_task(self._ended.wait())
        try:
            timeout = deadline - asyncio.get_running_loop().time()
            if not (await asyncio.wait([task, ended], timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[
                0
            ]:
                log.info("A call reached sip.max_call_minutes", extra={"number": self.number})
            return task.result() if task.done() else None
        finally:
            task.cancel()
            ended.cancel()

    async def _authenticate_caller(self, pin_guard: PinGuard, message: str) -> bool:
        await self._prompts.speak_text(message)
        phrase_key = "phone_pin"
        while not pin_guard.is_locked_out(self.number):
            await self._prompts.speak_text(self._phrases.format_phrase(phrase_key))
            try:
                async with asyncio.timeout(PIN_TIMEOUT_SECONDS):
                    digits = await self._read_digits(pin_guard.digit_count)
            except TimeoutError:
                return False
            if pin_guard.verify_pin(self.number, digits):
                return True
            log.warning("A caller entered a wrong PIN", extra={"number": self.number})
            phrase_key = "phone_wrong_pin"
        await self._prompts.speak_text(self._phrases.format_phrase("phone_locked_out"))
        return False

    async def _read_digits(self, digit_count: int) -> str:
        """`*` starts again, and `#` ends a shorter entry."""
        digits = ""
        while len(digits) < digit_count:
            match await self._keys.get():
                case "#" if digits:
                    break
                case "*" | "#":
                    digits = ""
                case digit:
                    digits += digit
        return digits

    def _announce_opening(self, room: RoomSession, message: str, answers: Sequence[WaitingAnswer]) -> None:
        if message and self._pin_guard:
            room.note_announcement(message)
        elif message:
            room.announce_text(message)
        for answer in answers:
            room.announce_text(answer.reply[:MAX_TEXT_CHARS])
            self._rooms.waiting_answers.remove_answers(answer.id)
        if not answers and (self._pin_guard or not message):
            room.announce_text(self._phrases.format_phrase("phone_greeting"))

    def _handle_key(self, key: str) -> None:
        if not self._room:
            with suppress(asyncio.QueueFull):
                self._keys.put_nowait(key)
        elif (confirmation := self._room.confirmation) and key in APPROVAL_BY_KEY:
            self._room.resolve_confirmation(confirmation.id, approved=APPROVAL_BY_KEY[key])
