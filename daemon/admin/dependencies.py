"""What the admin server needs from the rest of the daemon."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from roomside.bridge.agent import AgentInfo
from roomside.daemon.config.schema import Config
from roomside.daemon.events import EventBus
from roomside.daemon.health import Health
from roomside.daemon.room.registry import RoomRegistry
from roomside.daemon.speakers.service import SpeakerService
from roomside.daemon.store import Store

if TYPE_CHECKING:  # Loaded only when they are enabled.
    from roomside.bridge.memory.sync import MemorySync
    from roomside.daemon.phone.service import PhoneService


@dataclass(frozen=True, kw_only=True)
class AdminDependencies:
    """The getters return objects that a config reload replaces."""

    get_config: Callable[[], Config]
    events: EventBus
    health: Health
    store: Store
    rooms: RoomRegistry
    speakers: SpeakerService
    get_memory_sync: Callable[[], MemorySync | None]
    get_phone: Callable[[], PhoneService | None]
    list_agents: Callable[[], Awaitable[Sequence[AgentInfo]]]
    resolve_agent_name: Callable[[str], Awaitable[str]]
    reload_config: Callable[[], Awaitable[list[str]]]
    """Returns the changed sections that need a restart."""
    started_at: float
    """Monotonic time."""
