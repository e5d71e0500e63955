"""The synchronous input chain: echo cancellation, wake word, VAD and endpointing, timed in blocks."""

import itertools
import math
from collections import deque
from dataclasses import replace

import numpy as np

from roomside.audio.aec import AecOutput, DcBlocker, DoubleTalkDetector, EchoCanceller
from roomside.audio.enums import ListeningMode
from roomside.audio.input.blocks import (
    SILENCE_DB,
    WAKE_WORD_BLOCKS,
    AnalyzedBlock,
    measure_level_db,
    seconds_to_blocks,
)
from roomside.audio.input.caller_tracker import BACKGROUND_WINDOW_BLOCKS, MIN_BACKGROUND_BLOCKS
from roomside.audio.input.events import (
    InputEvent,
    TranscriptionCancelled,
    TranscriptionRequested,
    WakeWordDetected,
)
from roomside.audio.input.settings import ListeningSettings, WakeSettings
from roomside.audio.input.speaker_recognition import SpeakerRecognizer
from roomside.audio.input.speech_recorder import SpeechRecorder
from roomside.audio.input.turn_detector import WAKE_PRE_ROLL_BLOCKS, TurnDetector
from roomside.audio.input.vad import SileroVad
from roomside.audio.input.wake_verification import (
    VERIFICATION_AUDIO_BLOCKS,
    VERIFICATION_TIMEOUT_BLOCKS,
    WakeVerification,
    is_word_over_background,
)
from roomside.audio.input.wake_word import WakeWordDetector, WakeWordMatch
from roomside.audio.interfaces import Pcm

_VAD_WARM_UP_BLOCKS = seconds_to_blocks(0.5)
_PLAYBACK_HANGOVER_BLOCKS = seconds_to_blocks(0.5)
"""If the echo delay is unknown, speech detected this soon after playback was rendered started during it."""
_DETECTION_LATENCY_BLOCKS = seconds_to_blocks(0.3)
"""The same, measured from the time at which the playback left the loudspeaker."""
_MAX_EARCON_SPEECH_PROBABILITY = 0.95
"""Above this, speech is accepted during an earcon even if the double-talk detector has not converged."""
_ACTIVITY_MARGIN_DB = 8.0
_NOISE_FLOOR_RISE_DB_PER_BLOCK = 0.05
_MIN_NOISE_FLOOR_DB = -75.0
"""Below any microphone's self-noise. It keeps digital silence from inflating a wake word's SNR."""


class AudioRecognition:
    def __init__(
        self,
        wake: WakeSettings,
        listening: ListeningSettings,
        language: str,
        *,
        echo_cancellation: bool,
        verify_wake_words: bool = True,
        speaker_recognizer: SpeakerRecognizer | None = None,
    ) -> None:
        """`verify_wake_words` requests transcripts of unaddressed audio, so it needs a local transcriber."""
        self.canceller = EchoCanceller() if echo_cancellation else None
        self._dc_blocker = DcBlocker()
        self._double_talk_detector = DoubleTalkDetector()
        self._wake_detector = WakeWordDetector(wake) if wake.active_words else None
        self._verifies_wake_words = verify_wake_words
        self._verification: WakeVerification | None = None
        self._verification_ids = itertools.count(-1, -1)
        """Negative, to be distinct from the turn detector's job ids."""
        self._vad = SileroVad()
        wake_phrase = self._wake_detector.phrases[0] if self._wake_detector else None
        self.turn_detector = TurnDetector(
            listening, language, wake_phrase, speaker_recognizer, self._measure_noise_floor_db
        )
        self._recorder: SpeechRecorder | None = None
        self.mode = ListeningMode.WAKE if self._wake_detector else ListeningMode.OPEN
        self._levels_db: deque[float] = deque([SILENCE_DB], maxlen=seconds_to_blocks(8))
        self._vad_backlog: deque[AnalyzedBlock] = deque(
            maxlen=BACKGROUND_WINDOW_BLOCKS + WAKE_PRE_ROLL_BLOCKS
        )
        """The latest blocks of WAKE mode, in which the VAD does not run."""
        self._blocks_since_playback = math.inf
        self._has_speech_echo = False
        self._noise_floor_db = 0.0
        self._inactive_block_count = 0

    @property
    def is_quiet(self) -> bool:
        """Whether the level has stayed near the noise floor for the duration of a wake word."""
        return self._inactive_block_count > WAKE_WORD_BLOCKS

    @property
    def level_db(self) -> float:
        """The level of the latest block after echo cancellation, in dBFS."""
        return self._levels_db[-1]

    def set_listening_mode(self, mode: ListeningMode) -> list[InputEvent]:
        events = [] if mode is self.mode else self._cancel_verification()
        self.mode = mode
        if mode is ListeningMode.MUTED:
            self.turn_detector.clear_history()
            self._vad_backlog.clear()
            self._levels_db.append(SILENCE_DB)
        if mode is ListeningMode.OPEN:
            return events
        return events + self.turn_detector.reset_caller() + self.turn_detector.discard_utterance()

    def process_block(
        self, pcm: Pcm, render_position: int | None = None, is_speech_playing: bool = False
    ) -> list[InputEvent]:
        """`render_position` and `is_speech_playing` are their values at the time `pcm` was captured."""
        if self.mode is ListeningMode.MUTED:
            return []
        pcm = self._dc_blocker.process_block(pcm)
        aec_output = self.canceller.process_capture_block(pcm, render_position) if self.canceller else None
        pcm = aec_output.pcm if aec_output else pcm
        level_db = self._track_level(pcm)
        self._blocks_since_playback = 0 if is_speech_playing else self._blocks_since_playback + 1
        self._has_speech_echo = bool(aec_output and aec_output.echo_possible) and (
            self._has_speech_echo or self._blocks_since_playback < _PLAYBACK_HANGOVER_BLOCKS
        )

        if self._recorder and not self._recorder.result.done():
            self._recorder.add_block(self._analyze_block(pcm, level_db, aec_output))
            return []
        self._recorder = None

        events: list[InputEvent] = []
        if self.mode is ListeningMode.OPEN:
            events = self.turn_detector.process_block(self._analyze_block(pcm, level_db, aec_output))
        else:
            has_echo = bool(aec_output and aec_output.echo_possible)
            block = AnalyzedBlock(pcm, level_db, suspected_earcon=has_echo)
            if self._verification is None:
                self._skip_block(block)
            else:
                self._verification.held_blocks.append(block)
                if len(self._verification.held_blocks) >= VERIFICATION_TIMEOUT_BLOCKS:
                    events = self._cancel_verification()
        return events + self._detect_wake_word(pcm)

    def process_transcript(self, job_id: int, text: str | None) -> list[InputEvent]:
        """Complete a TranscriptionRequested event. `text` is None if the transcription failed."""
        verification = self._verification
        if verification is None or verification.job_id != job_id:
            return self.turn_detector.process_transcript(job_id, text)
        if not verification.is_confirmed(text or ""):
            return self._cancel_verification()
        self._verification = None
        events = self._accept_wake_word(verification.match, verification.snr_db)
        for block in verification.held_blocks:
            events += self.turn_detector.process_block(self._add_speech_probability(block))
        return events

    def start_recording(self, recorder: SpeechRecorder) -> list[InputEvent]:
        """Divert all speech to `recorder` until it is done. It causes no wake and no utterance."""
        self._recorder = recorder
        self.turn_detector.clear_history()
        return self._cancel_verification() + self.turn_detector.close_utterance()

    def _detect_wake_word(self, pcm: Pcm) -> list[InputEvent]:
        if self._wake_detector is None:
            return []
        is_in_conversation = (
            self.turn_detector.caller.is_set_by_wake_word
            or self._blocks_since_playback < _PLAYBACK_HANGOVER_BLOCKS
        )
        match = self._wake_detector.detect_wake_word(
            pcm, is_in_conversation, lambda: is_word_over_background(list(self._levels_db))
        )
        if match is None or self._is_echo_only():
            return []
        if not match.needs_verification:
            return self._cancel_verification() + self._accept_wake_word(match, self._measure_wake_snr_db())
        if not self._verifies_wake_words or self._verification or self.mode is not ListeningMode.WAKE:
            return []
        self._verification = WakeVerification(
            match, next(self._verification_ids), self._measure_wake_snr_db()
        )
        pcm = np.concatenate([block.pcm for block in list(self._vad_backlog)[-VERIFICATION_AUDIO_BLOCKS:]])
        return [TranscriptionRequested(self._verification.job_id, pcm, (match.phrase,))]

    def _accept_wake_word(self, match: WakeWordMatch, snr_db: float) -> list[InputEvent]:
        self.mode = ListeningMode.OPEN
        self._process_vad_backlog()
        events = self.turn_detector.process_wake_word(match.phrase)
        return [*events, WakeWordDetected(match.name, snr_db, match.score)]

    def _cancel_verification(self) -> list[InputEvent]:
        verification, self._verification = self._verification, None
        if verification is None:
            return []
        for block in verification.held_blocks:
            self._skip_block(block)
        return [TranscriptionCancelled()]

    def _skip_block(self, block: AnalyzedBlock) -> None:
        self._vad_backlog.append(block)
        self.turn_detector.skip_block(block)

    def _track_level(self, pcm: Pcm) -> float:
        self._levels_db.append(level_db := measure_level_db(pcm))
        self._noise_floor_db = min(level_db, self._noise_floor_db + _NOISE_FLOOR_RISE_DB_PER_BLOCK)
        is_active = level_db > self._noise_floor_db + _ACTIVITY_MARGIN_DB
        self._inactive_block_count = 0 if is_active else self._inactive_block_count + 1
        return level_db

    def _is_echo_only(self) -> bool:
        return bool(self._has_speech_echo and self.canceller and self.canceller.is_echo_only())

    def _analyze_block(self, pcm: Pcm, level_db: float, aec_output: AecOutput | None) -> AnalyzedBlock:
        probability = self._run_vad(pcm)
        if not (aec_output and self.canceller):
            over_playback = self._blocks_since_playback < _PLAYBACK_HANGOVER_BLOCKS
            return AnalyzedBlock(pcm, level_db, probability, over_playback)
        gated_probability = self._double_talk_detector.gate_probability(aec_output, probability)
        if not self._has_speech_echo:
            # Gating could clip a syllable, so during an earcon it only controls the start of speech.
            suspected_earcon = not gated_probability and probability < _MAX_EARCON_SPEECH_PROBABILITY
            return AnalyzedBlock(pcm, level_db, probability, suspected_earcon=suspected_earcon)
        if aec_output.cancellation_failed:
            return AnalyzedBlock(pcm, level_db, probability, over_playback=True, suspected_echo=True)
        hangover_blocks = _PLAYBACK_HANGOVER_BLOCKS
        if (delay_ms := self.canceller.stats.delay_ms) is not None:
            hangover_blocks = seconds_to_blocks(delay_ms / 1000) + _DETECTION_LATENCY_BLOCKS
        over_playback = self._blocks_since_playback < hangover_blocks
        return AnalyzedBlock(
            pcm if aec_output.suppressed_pcm is None else aec_output.suppressed_pcm,
            level_db,
            gated_probability,
            over_playback,
            self._double_talk_detector.onset_blocks,
            is_near_end_confirmed=self._double_talk_detector.is_confirmed,
        )

    def _run_vad(self, pcm: Pcm) -> float:
        self._process_vad_backlog()
        return self._vad.get_speech_probability(pcm)

    def _process_vad_backlog(self) -> None:
        """Warm up the VAD on the blocks of WAKE mode, and find the background speech in them."""
        if not self._vad_backlog:
            return
        blocks = list(self._vad_backlog)
        self._vad_backlog.clear()
        activity_db = min(block.level_db for block in blocks) + _ACTIVITY_MARGIN_DB
        active_count = sum(block.level_db > activity_db for block in blocks[:-WAKE_PRE_ROLL_BLOCKS])
        first_index = 0 if active_count >= MIN_BACKGROUND_BLOCKS else -_VAD_WARM_UP_BLOCKS
        self._vad.reset()
        blocks[first_index:] = map(self._add_speech_probability, blocks[first_index:])
        self.turn_detector.caller.add_background_blocks(blocks)

    def _add_speech_probability(self, block: AnalyzedBlock) -> AnalyzedBlock:
        return replace(block, speech_probability=self._vad.get_speech_probability(block.pcm))

    def _measure_wake_snr_db(self) -> float:
        word_db = float(np.percentile(list(self._levels_db)[-WAKE_WORD_BLOCKS:], 85))
        return word_db - self._measure_noise_floor_db()

    def _measure_noise_floor_db(self) -> float:
        return max(float(np.percentile(self._levels_db, 20)), _MIN_NOISE_FLOOR_DB)
