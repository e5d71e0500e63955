"""The daemon, which joins the audio path to a Letta agent."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roomside.daemon.agent.processor import LettaAgentProcessor

__all__ = ["LettaAgentProcessor"]


def __getattr__(name: str) -> object:
    """Import the processor on first use, so that the CLI starts without loading Pipecat."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from roomside.daemon.agent.processor import LettaAgentProcessor

    return LettaAgentProcessor
