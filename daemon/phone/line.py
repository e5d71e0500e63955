"""The SIP stack, and its registration with the server."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import baresip

from roomside.audio.interfaces import HealthIssue
from roomside.daemon.phone.settings import ServerAddress, SipSettings, parse_server_address

CODECS = ("g722", "pcmu", "pcma")
JITTER_BUFFER_MS = "40-200"
RTP_TIMEOUT_SECONDS = 30
UNREGISTER_TIMEOUT_SECONDS = 2.0
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 1.0, 30.0
REFUSED_RETRY_SECONDS = 300.0
"""Servers ban an address that repeats a wrong password."""
REFUSAL_STATUSES = (401, 403, 404, 407)
NETWORK_FIX = "Check sip.server, the network and the server. It is retried."


async def find_local_address(server: ServerAddress) -> str:
    """Return this machine's address on the route to `server`, without sending to it. Raises OSError."""
    family, _, _, _, address = (
        await asyncio.get_running_loop().getaddrinfo(
            server.host.strip("[]"),
            server.port,
            family=socket.AF_INET6 if server.host.startswith("[") else socket.AF_INET,
            type=socket.SOCK_DGRAM,
        )
    )[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


class SipLine:
    """One account. Every request goes through the server, and only the server's are accepted."""

    def __init__(self, settings: SipSettings) -> None:
        self.server = parse_server_address(settings.server or "")
        self.issue: HealthIssue | None = (f"not yet registered with {settings.server}", NETWORK_FIX)
        self._settings = settings
        self._domain = settings.domain or self.server.host
        self._user_agent: baresip.UserAgent | None = None
        self._failed = asyncio.Event()

    @asynccontextmanager
    async def open_stack(self, local_address: str) -> AsyncIterator[baresip.UserAgent]:
        """Signalling is bound to `local_address`. The stack binds a call's media ports to every address."""
        # It logs each malformed packet and each retry. The causes that matter reach `issue`.
        logging.getLogger("baresip").setLevel(logging.CRITICAL)
        transport = self.server.transport
        directives = {
            "sip_transports": transport,
            "filter_registrar": transport,
            "sip_cuser_random": "yes",
            "dns_getaddrinfo": "yes",
            "call_hold_other_calls": "no",
            "audio_jitter_buffer_ms": JITTER_BUFFER_MS,
        }
        runtime = baresip.Runtime()
        await runtime.start(
            baresip.Config(
                net_interface=local_address,
                max_concurrent_calls=self._settings.max_calls,
                rtp_timeout=RTP_TIMEOUT_SECONDS,
                extra_config_text="".join(f"{key} {value}\n" for key, value in directives.items()),
            )
        )
        try:
            user_agent = await baresip.UserAgent.create(
                runtime, self._create_account(), transfer_policy="reject"
            )
            user_agent.on(self._handle_event)
            self._user_agent = user_agent
            try:
                yield user_agent
            finally:
                self._user_agent = None
                if not self.issue:
                    with suppress(baresip.BaresipError):
                        await user_agent.unregister(timeout=UNREGISTER_TIMEOUT_SECONDS)
        finally:
            await runtime.close()

    async def maintain_registration(self, user_agent: baresip.UserAgent, local_address: str) -> None:
        """Register, and retry after each failure. Returns when `local_address` is no longer the right one."""
        retry_seconds = MIN_RETRY_SECONDS
        while True:
            try:
                await user_agent.register()
            except baresip.RegistrationError as error:
                is_refused = error.status in REFUSAL_STATUSES
                fix = "Check sip.username and sip.password, then restart." if is_refused else NETWORK_FIX
                self.issue = (f"not registered with {self._settings.server}: {error}", fix)
                await asyncio.sleep(REFUSED_RETRY_SECONDS if is_refused else retry_seconds)
                retry_seconds = min(retry_seconds * 2, MAX_RETRY_SECONDS)
            else:
                retry_seconds = MIN_RETRY_SECONDS
                await self._failed.wait()  # The stack refreshes a registration by itself.
            with suppress(OSError):
                if await find_local_address(self.server) != local_address:
                    return

    async def dial_number(self, number: str) -> baresip.Call:
        if self.issue or not self._user_agent:
            raise baresip.RegistrationError(self.issue[0] if self.issue else "not registered")
        return await self._user_agent.dial(f"sip:{number}@{self._domain};transport={self.server.transport}")

    def _create_account(self) -> baresip.Account:
        settings, server = self._settings, self.server
        return baresip.Account(
            user=settings.username or "",
            domain=self._domain,
            password=settings.password.get_secret_value() if settings.password else "",
            auth_user=settings.auth_username,
            registrar=f"{server.host}:{server.port};transport={server.transport}",
            reg_interval=settings.register_seconds,
            transport=server.transport,
            audio_codecs=CODECS,
            media_encryption="srtp" if server.transport == "tls" else "none",
        )

    def _handle_event(self, event: baresip.StackEvent) -> None:
        if event.event is baresip.Event.REGISTER_OK:
            self.issue = None
            self._failed.clear()
        elif event.event is baresip.Event.REGISTER_FAIL:
            self.issue = self.issue or (
                f"not registered with {self._settings.server}: {event.text}",
                NETWORK_FIX,
            )
            self._failed.set()
