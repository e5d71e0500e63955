"""The sync's persistent state: `memory.db` and the lock files."""
