"""Persistent state for crash recovery: the conversations in use, and the identity of this process.

The daemon and `roomside ask` share one store. Each process therefore holds a numbered slot, which the
kernel releases when the process exits. A run sent from a slot that is now free is an orphan.
"""

import errno
import secrets
import socket
from typing import Any

from roomside.bridge.agent import AgentError, Failure, KeyValueStore
from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID, Json

KEY_PREFIX = "letta/1"
MAX_PROCESS_SLOTS = 64

type ConversationKey = tuple[str, str | None]
"""An agent id and a conversation name, which is None for the default conversation."""


class InMemoryStore:
    """A `KeyValueStore` that is not persistent."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        return self._values.get(key)

    async def put(self, key: str, value: Any) -> None:
        self._values[key] = value


class RecoveryState:
    def __init__(self, store: KeyValueStore) -> None:
        self.store = store
        self.device_id = ""
        self.process_slot = 0
        self._slot_socket: socket.socket | None = None

    async def acquire_slot(self) -> None:
        """Load `device_id` and take the lowest free slot, unless this process already holds one."""
        if self._slot_socket is not None:
            return
        self.device_id = self.store.get(f"{KEY_PREFIX}/device") or secrets.token_hex(8)
        for slot in range(MAX_PROCESS_SLOTS):
            if slot_socket := self._bind_slot(slot):
                self._slot_socket, self.process_slot = slot_socket, slot
                break
        else:
            detail = f"{MAX_PROCESS_SLOTS} Roomside processes already share this state directory"
            raise AgentError(Failure.BUSY, detail)
        await self.store.put(f"{KEY_PREFIX}/device", self.device_id)

    def close(self) -> None:
        if self._slot_socket:
            self._slot_socket.close()

    def is_responsible_for(self, slot: int) -> bool:
        """Return whether `slot` is this process's or is free, so that this process cleans up its runs."""
        if slot == self.process_slot:
            return True
        if slot_socket := self._bind_slot(slot):
            slot_socket.close()
        return slot_socket is not None

    def list_conversations(self, url: str) -> list[ConversationKey]:
        """Return the conversations that were used on the server at `url`."""
        return [(agent_id, name) for agent_id, name in self.store.get(f"{KEY_PREFIX}/server/{url}") or ()]

    async def set_conversation_used(self, url: str, key: ConversationKey, *, is_used: bool) -> None:
        used_keys = self.list_conversations(url)
        if is_used != (key in used_keys):
            other_keys = [list(other_key) for other_key in used_keys if other_key != key]
            await self.store.put(f"{KEY_PREFIX}/server/{url}", other_keys + [list(key)] * is_used)

    def _bind_slot(self, slot: int) -> socket.socket | None:
        """Bind the slot's name in the abstract socket namespace, or return None if it is taken."""
        slot_socket = socket.socket(socket.AF_UNIX)
        try:
            slot_socket.bind(f"\0roomside-{self.device_id}-{slot}")
        except OSError as error:
            slot_socket.close()
            if error.errno == errno.EADDRINUSE:
                return None
            raise
        return slot_socket


class ConversationRecord:
    """The identity of one conversation, and its stored JSON object.

    Fields: `id`, a named conversation's server id; `ended`, REST runs whose status never shows their end;
    `open`, the App Server turn in flight, as `{"seat": process slot, "message": id, "mode": previous mode}`.
    """

    def __init__(self, recovery_state: RecoveryState, agent_id: str, name: str | None) -> None:
        self.recovery_state = recovery_state
        self.agent_id = agent_id
        self.name = name
        self._store_key = f"{KEY_PREFIX}/conversation/{agent_id}/{name or ''}"
        self.id: str = self.read().get("id", "") if name else DEFAULT_CONVERSATION_ID
        """Empty until a named conversation has been created."""

    def read(self) -> Json:
        return self.recovery_state.store.get(self._store_key) or {}

    async def update(self, **fields: Any) -> None:
        await self.recovery_state.store.put(self._store_key, self.read() | fields)
