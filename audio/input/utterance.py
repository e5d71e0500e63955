"""The state of the utterance that a `TurnDetector` is capturing."""

from dataclasses import dataclass, field
from enum import Enum, auto

from roomside.audio.input.blocks import SILENCE_DB, AnalyzedBlock, measure_active_level_db, seconds_to_blocks
from roomside.audio.input.caller_voice import UtteranceVoice

_MAX_TRAILING_BLOCKS = seconds_to_blocks(0.16)
_MAX_LEVEL_BLOCKS = seconds_to_blocks(6)


class Phase(Enum):
    AFTER_WAKE_WORD = auto()
    """Only the wake word has been captured."""
    SPEAKING = auto()
    PAUSED = auto()
    CLOSING = auto()
    """The utterance accepts no more audio, and waits for its transcript."""


@dataclass
class Utterance:
    phase: Phase
    blocks: list[AnalyzedBlock]
    """The audio since the last final segment, including the pre-roll."""
    voice: UtteranceVoice
    over_playback: bool = False
    suspected_echo: bool = False
    is_unconfirmed: bool = False
    """It started during echo, and may be nothing else. If it ends like this, it has no text."""
    wake_index: int | None = None
    """The index in `blocks` at which the wake word was detected."""
    is_started: bool = False
    """Its level has matched the caller's, and SpeechStarted has been emitted."""
    block_count: int = 0
    silence_block_count: int = 0
    decay_block_count: int = 0
    """The latest consecutive blocks that are far below `peak_db`."""
    levels_db: list[float] = field(default_factory=list)
    """The levels of its first _MAX_LEVEL_BLOCKS blocks of speech."""
    level_db: float = SILENCE_DB
    """The active speech level of `levels_db`."""
    peak_db: float = SILENCE_DB
    final_segments: list[str] = field(default_factory=list)
    job_id: int | None = None
    text: str | None = None
    transcription_failed: bool = False

    @property
    def speech_block_count(self) -> int:
        return self.block_count - self.silence_block_count

    @property
    def blocks_since_onset(self) -> list[AnalyzedBlock]:
        return self.blocks[-self.block_count - 1 :]

    @property
    def speech_blocks(self) -> list[AnalyzedBlock]:
        """`blocks` without the end of a long silence, which may contain another talker."""
        excess_count = max(self.silence_block_count - _MAX_TRAILING_BLOCKS, 0)
        return self.blocks[: max(len(self.blocks) - excess_count, 1)]

    def add_speech_block(self, block: AnalyzedBlock) -> None:
        self.voice.add_block(block.pcm)
        self.peak_db = max(self.peak_db, block.level_db)
        if len(self.levels_db) < _MAX_LEVEL_BLOCKS:
            self.levels_db.append(block.level_db)
            self.level_db = measure_active_level_db(self.levels_db)
