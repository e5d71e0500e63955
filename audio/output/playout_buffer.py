"""The synthesized audio of one speech, and the position of each clause in it."""

from dataclasses import dataclass

import numpy as np

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm

# A paused speech resumes this much earlier, at the quietest block: usually between two words.
_MIN_REWIND_SAMPLES, _MAX_REWIND_SAMPLES = OUTPUT_SAMPLE_RATE * 3 // 10, OUTPUT_SAMPLE_RATE * 8 // 10
_REWIND_BLOCK_SAMPLES = OUTPUT_SAMPLE_RATE // 50
_HISTORY_SAMPLES = 3 * OUTPUT_SAMPLE_RATE + _MAX_REWIND_SAMPLES  # covers a transport buffer of 3 s

DEFAULT_HIGH_WATERMARK_SAMPLES = 4 * OUTPUT_SAMPLE_RATE
LOW_WATERMARK_SAMPLES = OUTPUT_SAMPLE_RATE // 2
"""Below this level, synthesis does not wait for the punctuation that ends a clause."""
SAMPLES_PER_CHARACTER = OUTPUT_SAMPLE_RATE // 15
"""The typical speaking rate, for text whose duration is not yet known."""


@dataclass
class _ClauseSpan:
    text: str
    start: int
    end: int | None = None


class PlayoutBuffer:
    """Positions are sample offsets from the start of the speech. Modify it only under the mixer's lock.

    Attributes:
        volume: From 0 to 1, or None for the mixer's volume.
        is_complete: No more audio will be appended.
        is_buffering: The mixer must not read yet, because an underrun would follow.
        high_watermark: Synthesis starts no clause while this many samples are buffered.
        started_at: Monotonic time of the first read.
    """

    def __init__(self, volume: float | None = None) -> None:
        self.volume = volume
        self.is_complete = False
        self.is_buffering = False
        self.high_watermark = DEFAULT_HIGH_WATERMARK_SAMPLES
        self.started_at: float | None = None
        self._samples: Pcm = np.zeros(0, np.int16)
        self._samples_offset = 0
        self._read_position = 0
        self._previously_played_position = 0
        self._min_rewind_position = 0
        self._clauses: list[_ClauseSpan] = []

    @property
    def write_position(self) -> int:
        return self._samples_offset + len(self._samples)

    @property
    def buffered_sample_count(self) -> int:
        return self.write_position - self._read_position

    @property
    def is_drained(self) -> bool:
        return self.is_complete and not self.buffered_sample_count

    def begin_clause(self, text: str) -> None:
        self._clauses.append(_ClauseSpan(text, self.write_position))

    def end_clause(self) -> None:
        self._clauses[-1].end = self.write_position

    def append(self, pcm: Pcm) -> None:
        expired_count = max(0, self._read_position - _HISTORY_SAMPLES - self._samples_offset)
        self._samples = np.concatenate([self._samples[expired_count:], pcm])
        self._samples_offset += expired_count

    def peek_samples(self, sample_count: int) -> Pcm:
        return self._samples[self._read_position - self._samples_offset :][:sample_count]

    def read(self, sample_count: int) -> Pcm:
        pcm = self.peek_samples(sample_count)
        self._read_position += len(pcm)
        return pcm

    def truncate_at_clause_end(self) -> None:
        """Complete the buffer after the playing clause. Has no effect while that clause is being written."""
        end = self._read_position
        if started_clauses := [clause for clause in self._clauses if clause.start < self._read_position]:
            if started_clauses[-1].end is None:
                return
            end = max(end, started_clauses[-1].end)
        self._samples = self._samples[: end - self._samples_offset]
        self.is_complete, self.is_buffering = True, False

    def rewind_for_resume(self, unplayed_sample_count: int) -> None:
        """Move back over `unplayed_sample_count` samples that the transport discarded, then to a word gap.

        Each rewind at one position is shorter than the last, so a repeatedly paused speech still advances.
        """
        paused_at = max(self._read_position - unplayed_sample_count, self._samples_offset)
        self._previously_played_position = max(self._previously_played_position, paused_at)
        earliest = max(paused_at - _MAX_REWIND_SAMPLES, self._min_rewind_position, self._samples_offset)
        earliest = min(earliest, paused_at)
        block_count = (paused_at - _MIN_REWIND_SAMPLES - earliest) // _REWIND_BLOCK_SAMPLES
        clause_starts = [each.start for each in self._clauses[-50:] if earliest <= each.start <= paused_at]
        if clause_starts or block_count < 1:
            self._read_position = clause_starts[-1] if clause_starts else earliest
        else:
            window = self._samples[earliest - self._samples_offset :][: block_count * _REWIND_BLOCK_SAMPLES]
            block_levels = np.abs(window.astype(np.int32)).reshape(block_count, -1).sum(axis=1)
            self._read_position = earliest + int(block_levels.argmin()) * _REWIND_BLOCK_SAMPLES
        self._min_rewind_position = (self._read_position + paused_at) // 2

    def get_played_text(self) -> str:
        """Return the words played so far. Within a clause, durations are estimated from word lengths."""
        played_position = max(self._read_position, self._previously_played_position)
        played_words: list[str] = []
        for clause in self._clauses:
            weights = [
                (word, len(word) + 1 + 4 * sum(map(str.isdigit, word))) for word in clause.text.split()
            ]
            total_weight = sum(weight for _, weight in weights)
            length = total_weight * SAMPLES_PER_CHARACTER if clause.end is None else clause.end - clause.start
            played_weight = (played_position - clause.start) / max(length, 1) * total_weight
            for word, weight in weights:
                if played_weight < weight / 2:
                    break
                played_words.append(word)
                played_weight -= weight
        return " ".join(played_words)
