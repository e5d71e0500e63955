"""Browser calls: each has its own room until the call ends or its user loses authorization."""

import asyncio
import importlib
import logging
import secrets
from collections.abc import Sequence

from roomside.daemon.admin import access
from roomside.daemon.admin.access import AuthenticatedUser, Authorizer, RequestRefusedError, Role
from roomside.daemon.admin.dependencies import AdminDependencies

log = logging.getLogger(__name__)

BROWSER_ROOM_PREFIX = "browser-"


class VoiceSessionManager:
    def __init__(self, daemon: AdminDependencies, authorizer: Authorizer) -> None:
        self._daemon = daemon
        self._authorizer = authorizer
        self._tasks_by_room: dict[str, asyncio.Task[None]] = {}

    async def open_session(
        self, user: AuthenticatedUser, offer_sdp: str, agent: str | None, bind_addresses: Sequence[str]
    ) -> tuple[str, str]:
        """Return the new room's name and the SDP answer. Media is bound only to `bind_addresses`."""
        limit = self._daemon.get_config().admin.voice_sessions
        if len(self._tasks_by_room) >= limit:
            raise RequestRefusedError(
                f"At most {limit} browser calls may be open (admin.voice_sessions)", 429
            )
        room_name = BROWSER_ROOM_PREFIX + secrets.token_hex(3)
        answer_sdp = asyncio.Future[str]()
        task = self._tasks_by_room[room_name] = asyncio.create_task(
            self._run_session(room_name, user, offer_sdp, agent, bind_addresses, answer_sdp)
        )
        task.add_done_callback(lambda _: (self._tasks_by_room.pop(room_name), answer_sdp.cancel()))
        return room_name, await answer_sdp

    async def close_session(self, room_name: str) -> bool:
        """Return whether the session existed."""
        task = self._tasks_by_room.get(room_name)
        if task:
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])
        return task is not None

    async def close(self) -> None:
        await asyncio.gather(*map(self.close_session, list(self._tasks_by_room)))

    async def _run_session(
        self,
        room_name: str,
        user: AuthenticatedUser,
        offer_sdp: str,
        agent: str | None,
        bind_addresses: Sequence[str],
        answer_sdp: asyncio.Future[str],
    ) -> None:
        try:
            # aiortc and its codecs are large: import them on the first call, off the event loop.
            await asyncio.to_thread(importlib.import_module, "roomside.audio.transports.webrtc")
            from roomside.audio.transports.webrtc import accept_offer

            agent = agent and await self._daemon.resolve_agent_name(agent)
            async with (
                accept_offer(offer_sdp, bind_addresses) as (sdp, transport),
                self._daemon.rooms.open_room(room_name, transport, kind="browser", agent=agent) as room,
            ):
                answer_sdp.set_result(sdp)
                closed = asyncio.create_task(room.wait_closed())
                try:
                    while not closed.done() and await self._authorizer.is_still_authorized(
                        user, Role.OPERATOR
                    ):
                        await asyncio.wait([closed], timeout=access.REAUTHORIZATION_INTERVAL_SECONDS)
                finally:
                    closed.cancel()
        except Exception as error:
            if answer_sdp.done():
                log.exception("A voice session failed", extra={"room": room_name})
            else:
                answer_sdp.set_exception(error)
