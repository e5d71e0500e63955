"""Groups the speech that is not the caller's into segments, and reports each once."""

from collections.abc import Iterable, Iterator

from roomside.audio.input.blocks import AnalyzedBlock, measure_active_level_db, seconds_to_blocks
from roomside.audio.input.caller_tracker import CallerTracker
from roomside.audio.input.events import SpeechIgnored

MIN_SEGMENT_BLOCKS = seconds_to_blocks(0.3)
MAX_SEGMENT_BLOCKS = seconds_to_blocks(10)
SEGMENT_GAP_BLOCKS = seconds_to_blocks(0.7)


class IgnoredSpeechMeter:
    def __init__(self, caller: CallerTracker) -> None:
        self._caller = caller
        self._levels_db: list[float] = []
        self._silence_block_count = 0

    def add_blocks(self, blocks: Iterable[AnalyzedBlock]) -> Iterator[SpeechIgnored]:
        for block in blocks:
            if block.is_speech and not (block.suspected_echo or block.suspected_earcon):
                self._levels_db.append(block.level_db)
                self._silence_block_count = 0
            else:
                self._silence_block_count += 1
            if self._silence_block_count == SEGMENT_GAP_BLOCKS or len(self._levels_db) >= MAX_SEGMENT_BLOCKS:
                yield from self.end_segment()

    def remove_blocks(self, count: int) -> None:
        """Remove the latest `count` blocks of speech, which turned out to be the start of an utterance."""
        del self._levels_db[max(len(self._levels_db) - count, 0) :]

    def end_segment(self) -> list[SpeechIgnored]:
        levels_db, self._levels_db = self._levels_db, []
        if self._caller.level_db is None or len(levels_db) < MIN_SEGMENT_BLOCKS:
            return []
        return [SpeechIgnored(measure_active_level_db(levels_db) - self._caller.level_db)]
