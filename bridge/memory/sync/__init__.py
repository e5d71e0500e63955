"""The sync jobs and their two runners: `MemorySync` for the daemon and `ForegroundSync` for the CLI."""

from roomside.bridge.memory.sync.background import MemorySync

__all__ = ["MemorySync"]
