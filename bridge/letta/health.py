"""The backend's health: the last connection error, and agents that cannot be resolved."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from roomside.bridge.agent import AgentError, Failure

log = logging.getLogger(__name__)

FAILURE_FIXES = {
    Failure.OFFLINE: "Check letta.url, that the server is running, and the network. Roomside keeps trying.",
    Failure.TIMEOUT: "Check the network and the server's load. Roomside keeps trying.",
    Failure.UNAUTHORISED: "Set LETTA_TOKEN to the server's password or API key.",
    Failure.NO_AGENT: "Set letta.agent, or the room's agent, to a name or id that `roomside agents` lists.",
}


class HealthTracker:
    def __init__(self, url: str) -> None:
        self._url = url
        self._connection_error: AgentError | None = None
        self._agent_error: AgentError | None = None
        self.check_requested = asyncio.Event()
        """Set when the periodic check should run early."""

    def get_issue(self) -> tuple[str, str] | None:
        error = self._connection_error or self._agent_error
        return (f"Letta: {error}", FAILURE_FIXES[error.failure]) if error else None

    def set_agent_error(self, error: AgentError | None) -> None:
        """Record whether a configured agent is missing or ambiguous."""
        if error and str(error) != str(self._agent_error):
            log.warning("A configured agent cannot be used", extra={"cause": str(error)})
        self._agent_error = error

    @contextmanager
    def track_call(self) -> Iterator[None]:
        """Update the connection's health from the block's result, and raise only `AgentError`."""
        try:
            with self.convert_parse_errors():
                yield
        except AgentError as error:
            if error.failure is Failure.NO_AGENT:
                self.check_requested.set()
            elif error.failure in FAILURE_FIXES:
                self._set_connection_error(error)
            raise
        if self._connection_error:
            log.info("Letta can be used again")
        self._connection_error = None

    @contextmanager
    def convert_parse_errors(self) -> Iterator[None]:
        """Raise `AgentError` when a response has an unexpected structure."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.debug("A response from Letta could not be parsed", exc_info=True)
            detail = f"{self._url} does not answer like a Letta server ({type(error).__name__})"
            raise AgentError(Failure.OFFLINE, detail) from error

    def _set_connection_error(self, error: AgentError) -> None:
        if not self._connection_error:
            log.warning("Letta cannot be used", extra={"failure": error.failure.value, "cause": str(error)})
            self.check_requested.set()
        self._connection_error = error
