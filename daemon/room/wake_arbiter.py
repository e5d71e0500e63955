"""Selects one room when several detect the same wake word."""

import asyncio

COLLECTION_SECONDS = 0.3
"""How long the first room waits for the others. It exceeds the spread of network and detector delays."""
SAME_UTTERANCE_SECONDS = 1.2
"""A room that reports after the selection, but within this time, detected the same utterance."""


class WakeArbiter:
    def __init__(self) -> None:
        self._rounds_by_word: dict[str, tuple[float, dict[str, float]]] = {}

    async def arbitrate_wake(self, room: str, word: str, level_db: float) -> bool:
        """Return whether `room` detected `word` at the highest level."""
        now = asyncio.get_running_loop().time()
        opened_at, levels = self._rounds_by_word.get(word, (-SAME_UTTERANCE_SECONDS, {}))
        if now - opened_at >= SAME_UTTERANCE_SECONDS or room in levels:
            opened_at, levels = self._rounds_by_word[word] = (now, {})
        elif now - opened_at >= COLLECTION_SECONDS:
            return False
        levels[room] = level_db
        await asyncio.sleep(opened_at + COLLECTION_SECONDS - now)
        return max(levels, key=levels.__getitem__) == room
