"""Synchronizes facts between Stigmem, Letta's archive and Zep. The adapters are imported on first use."""

from typing import TYPE_CHECKING

from roomside.bridge.memory.errors import StoreError

if TYPE_CHECKING:
    from roomside.bridge.memory.adapters import StigmemLettaAdapter, StigmemZepAdapter

__all__ = ["StigmemLettaAdapter", "StigmemZepAdapter", "StoreError"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from roomside.bridge.memory import adapters

    return getattr(adapters, name)
