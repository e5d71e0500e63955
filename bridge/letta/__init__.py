"""The agent interface, implemented for Letta's REST API and for its App Server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roomside.bridge.agent import KeyValueStore
    from roomside.bridge.letta.backend import LettaBackend
    from roomside.bridge.letta.settings import LettaSettings


def create_backend(settings: LettaSettings, store: KeyValueStore | None = None) -> LettaBackend:
    """Return the backend for the scheme of `settings.url`. Does no I/O.

    Without `store`, named conversations and crash recovery last only as long as the process.
    """
    from roomside.bridge.letta.backend import LettaBackend
    from roomside.bridge.letta.recovery_state import InMemoryStore, RecoveryState

    recovery_state = RecoveryState(store or InMemoryStore())
    if settings.url and settings.url.startswith("ws"):
        from roomside.bridge.letta.app_server.server import AppServer

        return LettaBackend(settings, AppServer(settings), recovery_state)
    from roomside.bridge.letta.rest.server import RestServer

    return LettaBackend(settings, RestServer(settings), recovery_state)
