"""Clients for Letta, Stigmem and Zep. This package does not depend on audio or Pipecat."""

from typing import TYPE_CHECKING

from roomside.bridge import memory

if TYPE_CHECKING:
    from roomside.bridge.memory import StigmemLettaAdapter, StigmemZepAdapter, StoreError

__all__ = ["StigmemLettaAdapter", "StigmemZepAdapter", "StoreError"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(memory, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
