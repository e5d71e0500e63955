"""Endpointing: a pure state machine from analyzed blocks and transcripts to events.

An utterance is transcribed as soon as it pauses. The transcript then sets the endpointing delay.
Only speech that passes the thresholds of the `CallerTracker` starts or extends an utterance.
"""

import itertools
from collections import deque
from collections.abc import Callable

import numpy as np

from roomside.audio.input.blocks import (
    BLOCK_SAMPLES,
    BLOCK_SECONDS,
    SILENCE_DB,
    WAKE_WORD_BLOCKS,
    AnalyzedBlock,
    measure_active_level_db,
    seconds_to_blocks,
)
from roomside.audio.input.caller_tracker import CallerTracker
from roomside.audio.input.caller_voice import CallerVoice, UtteranceVoice
from roomside.audio.input.end_of_utterance import UtteranceCompleteness, classify_end_of_utterance
from roomside.audio.input.events import (
    InputEvent,
    SpeechIgnored,
    SpeechStarted,
    TranscriptionCancelled,
    TranscriptionRequested,
    UtteranceEnded,
)
from roomside.audio.input.ignored_speech import IgnoredSpeechMeter
from roomside.audio.input.settings import ListeningSettings
from roomside.audio.input.speaker_recognition import SpeakerRecognizer
from roomside.audio.input.speech_gate import BACKGROUND_HANGOVER_BLOCKS, TAIL_BLOCKS, SpeechGate
from roomside.audio.input.utterance import Phase, Utterance
from roomside.audio.input.wake_phrase import strip_wake_phrase

ENDPOINTING_DELAY_SECONDS = {
    pace: dict(zip(UtteranceCompleteness, delays, strict=True))
    for pace, delays in {
        # COMPLETE, SLOW, UNCERTAIN, INCOMPLETE
        "quick": (0.13, 0.3, 0.45, 0.9),
        "natural": (0.19, 0.6, 0.7, 1.3),
        "patient": (0.8, 1.3, 1.4, 2.5),
    }.items()
}

VAD_DEACTIVATION_THRESHOLD = 0.35
VAD_NEAR_PEAK_THRESHOLD = 0.15
"""The deactivation threshold for a block within NEAR_PEAK_RANGE_DB of the utterance's peak."""
NEAR_PEAK_RANGE_DB = 12.0
DECAY_RANGE_DB = 25.0
"""A block this far below the utterance's peak is the decay of a word, and does not end a pause."""
VAD_DECAY_THRESHOLD = 0.85
"""The deactivation threshold for such a block, because the probability falls later than the level."""
MAX_DECAY_BLOCKS = 3
"""A pause is backdated to the start of the decay, by at most this much."""

MIN_SPEECH_BLOCKS = 2
PRE_ROLL_BLOCKS = seconds_to_blocks(0.5)
TRANSCRIPTION_DELAY_BLOCKS = 2
WAKE_PRE_ROLL_BLOCKS = seconds_to_blocks(1.3)
WAKE_TAIL_BLOCKS = seconds_to_blocks(0.1)
"""Speech this soon after a detection may be the end of the wake word."""
WAKE_LATENCY_BLOCKS = seconds_to_blocks(0.13)
"""The typical delay from the end of the wake word to its detection."""
WAKE_GAP_BLOCKS = seconds_to_blocks(0.25)
"""After this much silence, the wake word's audio is discarded and the request is a new utterance."""
MIN_FINAL_SEGMENT_BLOCKS = seconds_to_blocks(6)
"""Longer audio before a pause is not transcribed again, which keeps the cost of a long turn linear."""
MIN_SEGMENT_GAP_BLOCKS = seconds_to_blocks(0.16)
MAX_SUSPECTED_ECHO_BLOCKS = seconds_to_blocks(3)


BACKGROUND_PRE_ROLL_BLOCKS = seconds_to_blocks(0.25)
ONSET_MARGIN_DB = 3.0
"""The level of a syllable is a poor estimate of a talker's, so an onset must exceed the minimum by this."""
ONSET_MARGIN_BLOCKS = seconds_to_blocks(1.5)
"""The margin falls linearly to 0 over this much speech, and is 0 at a pause."""
PEAK_MARGIN_DB = 8.0
"""A block this far above the minimum level starts the utterance, regardless of the speech before it."""
MARGINAL_RANGE_DB = 2.0
"""This close to the minimum level, an utterance waits longer, so that its level covers a whole sentence."""
MAX_CANDIDATE_BLOCKS = seconds_to_blocks(5)
CANDIDATE_TIMEOUT_BLOCKS = seconds_to_blocks(0.7)
"""An utterance that has not started is ignored after this much silence."""
ONSET_GATE_BLOCKS = 3
"""The VAD lags the level, so the gate may have been exceeded this long before an onset."""

_PADDING_BLOCK = AnalyzedBlock(np.zeros(BLOCK_SAMPLES, np.int16), SILENCE_DB)


class TurnDetector:
    def __init__(
        self,
        settings: ListeningSettings,
        language: str,
        wake_phrase: str | None,
        speaker_recognizer: SpeakerRecognizer | None = None,
        measure_noise_floor_db: Callable[[], float] = lambda: SILENCE_DB,
    ) -> None:
        self.caller = CallerTracker()
        self._speaker_recognizer = speaker_recognizer
        self._measure_noise_floor_db = measure_noise_floor_db
        self._caller_voice = CallerVoice(speaker_recognizer)
        self._endpointing_delay_blocks = {
            completeness: seconds_to_blocks(seconds)
            for completeness, seconds in ENDPOINTING_DELAY_SECONDS[settings.pace].items()
        }
        self._max_utterance_blocks = seconds_to_blocks(settings.max_utterance_seconds)
        self._language = language[:2].lower()
        self._wake_phrase = wake_phrase
        self._history: deque[AnalyzedBlock] = deque(maxlen=WAKE_PRE_ROLL_BLOCKS)
        self._unused_block_count = 0
        """The number of latest blocks that belong to no earlier utterance or wake word."""
        self._consecutive_speech_blocks = 0
        self._gate = SpeechGate(self.caller)
        self._ignored_speech = IgnoredSpeechMeter(self.caller)
        self._job_ids = itertools.count()
        self._utterance: Utterance | None = None

    @property
    def has_utterance(self) -> bool:
        return self._utterance is not None

    def skip_block(self, block: AnalyzedBlock) -> None:
        """Keep a block on which the VAD did not run, for the pre-roll of a later utterance."""
        self._history.append(block)
        self._unused_block_count += 1

    def process_block(self, block: AnalyzedBlock) -> list[InputEvent]:
        self.skip_block(block)
        self._consecutive_speech_blocks = self._consecutive_speech_blocks + 1 if block.is_speech else 0
        utterance = self._utterance
        self._gate.add_block(
            block.level_db, utterance.level_db if utterance and utterance.is_started else None
        )
        if utterance is None:
            return self._process_idle_block(block)
        utterance.block_count += 1
        if block.is_near_end_confirmed or (block.is_speech and block.onset_blocks is None):
            utterance.is_unconfirmed = False
        if utterance.phase is Phase.CLOSING:
            utterance.silence_block_count += 1
            return []
        utterance.blocks.append(block)
        if utterance.phase is Phase.AFTER_WAKE_WORD:
            return self._process_block_after_wake_word(utterance, block)
        if utterance.suspected_echo and not block.suspected_echo:
            return self.close_utterance()
        if block.suspected_echo and not utterance.suspected_echo:
            block = AnalyzedBlock(block.pcm, block.level_db)
        max_blocks = self._max_utterance_blocks if utterance.is_started else MAX_CANDIDATE_BLOCKS
        if utterance.block_count >= (MAX_SUSPECTED_ECHO_BLOCKS if utterance.suspected_echo else max_blocks):
            return self.close_utterance()
        if utterance.phase is Phase.SPEAKING:
            return self._process_speaking_block(utterance, block)
        return self._process_paused_block(utterance, block)

    def process_wake_word(self, phrase: str) -> list[InputEvent]:
        """Make the talker the caller, and replace any utterance with one that starts with the wake word."""
        blocks = list(self._history)
        utterance = self._utterance
        if utterance and not (utterance.is_started and self.caller.is_set_by_wake_word):
            self.caller.add_background_blocks(utterance.blocks_since_onset)
        self.caller.remove_background_blocks(WAKE_PRE_ROLL_BLOCKS)
        self._ignored_speech.remove_blocks(WAKE_PRE_ROLL_BLOCKS)
        self.caller.set_wake_level(
            measure_active_level_db([block.level_db for block in blocks[-WAKE_WORD_BLOCKS:]])
        )
        events = self.discard_utterance()
        self._caller_voice.reset()
        self._wake_phrase = phrase
        self._utterance = Utterance(
            Phase.AFTER_WAKE_WORD, blocks, UtteranceVoice(self._speaker_recognizer), wake_index=len(blocks)
        )
        return events

    def process_transcript(self, job_id: int, text: str | None) -> list[InputEvent]:
        """`text` is None if the transcription failed."""
        utterance = self._utterance
        if utterance is None or utterance.job_id != job_id:
            return []
        utterance.job_id, utterance.transcription_failed = None, text is None
        if text is not None and self._wake_phrase and not utterance.final_segments:
            request = strip_wake_phrase(
                text, self._wake_phrase, was_detected=utterance.wake_index is not None
            )
            has_request_audio = utterance.speech_block_count >= WAKE_GAP_BLOCKS
            if utterance.wake_index is not None and (request is None or (has_request_audio and not request)):
                # The transcript has an unrecognisable wake phrase, or nothing else: retry without its audio.
                del utterance.blocks[: max(utterance.wake_index - WAKE_LATENCY_BLOCKS, 0)]
                utterance.wake_index = None
                return self._request_transcription(utterance)
            text = text if request is None else request
        utterance.text = text or ""
        return self._end_utterance_if_due(utterance)

    def reset_caller(self) -> list[InputEvent]:
        events: list[InputEvent] = [*self._ignored_speech.end_segment()]
        self.caller.reset()
        self._caller_voice.reset()
        return events

    def discard_utterance(self) -> list[InputEvent]:
        utterance, self._utterance, self._consecutive_speech_blocks = self._utterance, None, 0
        return [TranscriptionCancelled()] if utterance and utterance.job_id is not None else []

    def clear_history(self) -> None:
        """Exclude all earlier audio from the pre-roll of the next utterance."""
        self._history.clear()

    def close_utterance(self) -> list[InputEvent]:
        """End the utterance with the audio so far, without an endpointing delay."""
        utterance = self._utterance
        if utterance is None or utterance.phase is Phase.AFTER_WAKE_WORD:
            return self.discard_utterance()
        if not (utterance.is_started or utterance.suspected_echo):
            self._utterance = None
            return self._ignore_utterance(utterance)
        phase, utterance.phase = utterance.phase, Phase.CLOSING
        if phase is Phase.SPEAKING:
            return self._request_transcription(utterance)
        return self._end_utterance_if_due(utterance)

    def _ignore_blocks(self, blocks: list[AnalyzedBlock]) -> list[InputEvent]:
        self.caller.add_background_blocks(blocks)
        return [*self._ignored_speech.add_blocks(blocks)]

    def _ignore_utterance(self, utterance: Utterance) -> list[InputEvent]:
        return [*self._ignore_blocks(utterance.blocks_since_onset), *self._ignored_speech.end_segment()]

    def _process_idle_block(self, block: AnalyzedBlock) -> list[InputEvent]:
        min_speech_blocks = MIN_SPEECH_BLOCKS if block.onset_blocks is None else 1
        is_onset = self._consecutive_speech_blocks >= min_speech_blocks and not block.suspected_earcon
        if not is_onset or self._gate.blocks_below_threshold > ONSET_GATE_BLOCKS:
            return self._ignore_blocks([block])
        pre_roll = BACKGROUND_PRE_ROLL_BLOCKS if self.caller.has_background else PRE_ROLL_BLOCKS
        if block.onset_blocks is not None:
            onset_pre_roll = block.onset_blocks + 4
            pre_roll = min(onset_pre_roll, pre_roll) if self.caller.has_background else onset_pre_roll
        blocks = list(self._history)[-min(pre_roll, self._unused_block_count) :]
        utterance = Utterance(
            Phase.SPEAKING,
            _pad_pre_roll(blocks),
            UtteranceVoice(self._speaker_recognizer),
            block.over_playback,
            block.suspected_echo,
            is_unconfirmed=block.onset_blocks is not None,
        )
        self._utterance = utterance
        onset_count = min(self._consecutive_speech_blocks - 1, ONSET_GATE_BLOCKS)
        self.caller.remove_background_blocks(onset_count)
        self._ignored_speech.remove_blocks(onset_count)
        for earlier_block in blocks[-ONSET_GATE_BLOCKS - 1 :]:
            utterance.add_speech_block(earlier_block)
        return self._start_utterance_if_caller(utterance)

    def _start_utterance_if_caller(self, utterance: Utterance) -> list[InputEvent]:
        if utterance.is_started or utterance.suspected_echo:
            return []
        min_level_db = self.caller.min_level_db
        margin_db = ONSET_MARGIN_DB * max(1 - len(utterance.levels_db) / ONSET_MARGIN_BLOCKS, 0)
        if utterance.level_db < min_level_db + (0 if utterance.phase is Phase.PAUSED else margin_db):
            if utterance.peak_db < min_level_db + PEAK_MARGIN_DB:
                return []
            if utterance.block_count > ONSET_MARGIN_BLOCKS:
                self._cut_preceding_speech(utterance)
        utterance.is_started = True
        return [SpeechStarted()]

    def _cut_preceding_speech(self, utterance: Utterance) -> None:
        """The caller has started over another talker, whose speech becomes the background."""
        self.caller.add_background_blocks(
            utterance.blocks[-utterance.block_count : -BACKGROUND_PRE_ROLL_BLOCKS]
        )
        utterance.blocks = _pad_pre_roll(utterance.blocks[-BACKGROUND_PRE_ROLL_BLOCKS:])
        utterance.block_count, utterance.wake_index, utterance.levels_db = 0, None, []
        utterance.voice = UtteranceVoice(self._speaker_recognizer)
        utterance.add_speech_block(utterance.blocks[-1])

    def _process_block_after_wake_word(self, utterance: Utterance, block: AnalyzedBlock) -> list[InputEvent]:
        is_speech = block.speech_probability >= VAD_DEACTIVATION_THRESHOLD and self._gate.is_open
        utterance.silence_block_count = 0 if is_speech else utterance.silence_block_count + 1
        if (
            self._consecutive_speech_blocks >= MIN_SPEECH_BLOCKS
            and self._gate.blocks_below_threshold == 0
            and not (block.suspected_echo or block.suspected_earcon)
            and utterance.block_count >= WAKE_TAIL_BLOCKS + MIN_SPEECH_BLOCKS
        ):
            utterance.phase = Phase.SPEAKING
            utterance.add_speech_block(block)
            return self._start_utterance_if_caller(utterance)
        if utterance.silence_block_count >= WAKE_GAP_BLOCKS or utterance.block_count >= WAKE_PRE_ROLL_BLOCKS:
            self._utterance, self._unused_block_count = None, utterance.silence_block_count
        return []

    def _process_speaking_block(self, utterance: Utterance, block: AnalyzedBlock) -> list[InputEvent]:
        is_near_peak = block.level_db > utterance.peak_db - NEAR_PEAK_RANGE_DB
        threshold = VAD_NEAR_PEAK_THRESHOLD if is_near_peak else VAD_DEACTIVATION_THRESHOLD
        is_decay = block.level_db < utterance.peak_db - DECAY_RANGE_DB and block.onset_blocks is None
        utterance.decay_block_count = min(utterance.decay_block_count + 1, MAX_DECAY_BLOCKS) * is_decay
        if not (self._gate.is_open or utterance.suspected_echo):
            utterance.silence_block_count = self._gate.blocks_below_threshold - TAIL_BLOCKS
        elif block.speech_probability >= (VAD_DECAY_THRESHOLD if is_decay else threshold):
            utterance.silence_block_count = 0
            utterance.add_speech_block(block)
            return self._start_utterance_if_caller(utterance)
        else:
            utterance.silence_block_count = max(
                utterance.silence_block_count + 1, utterance.decay_block_count
            )
            if utterance.silence_block_count < TRANSCRIPTION_DELAY_BLOCKS:
                return []
        utterance.phase = Phase.PAUSED
        events = self._start_utterance_if_caller(utterance)
        if utterance.is_started or utterance.suspected_echo:
            events += self._request_transcription(utterance)
        return events

    def _process_paused_block(self, utterance: Utterance, block: AnalyzedBlock) -> list[InputEvent]:
        is_in_range = self._gate.is_open and block.level_db >= utterance.peak_db - DECAY_RANGE_DB
        if not (block.is_speech and is_in_range):
            utterance.silence_block_count += 1
            if utterance.is_started or utterance.suspected_echo:
                return self._end_utterance_if_due(utterance)
            return self.close_utterance() if utterance.silence_block_count >= CANDIDATE_TIMEOUT_BLOCKS else []
        if (
            utterance.text
            and len(utterance.blocks) > MIN_FINAL_SEGMENT_BLOCKS
            and utterance.silence_block_count >= MIN_SEGMENT_GAP_BLOCKS
        ):
            utterance.final_segments.append(utterance.text)
            del utterance.blocks[: -(utterance.silence_block_count - TRANSCRIPTION_DELAY_BLOCKS + 1)]
            utterance.wake_index = None
        events: list[InputEvent] = [] if utterance.job_id is None else [TranscriptionCancelled()]
        utterance.phase, utterance.silence_block_count, utterance.decay_block_count = Phase.SPEAKING, 0, 0
        utterance.job_id = utterance.text = None
        utterance.add_speech_block(block)
        return events

    def _request_transcription(self, utterance: Utterance) -> list[InputEvent]:
        utterance.voice.submit_blocks()
        utterance.job_id = next(self._job_ids)
        hints = (self._wake_phrase,) if self._wake_phrase and utterance.wake_index is not None else ()
        pcm = self._gate.extract_speech(utterance.speech_blocks, utterance.level_db)
        return [TranscriptionRequested(utterance.job_id, pcm, hints, utterance.over_playback)]

    def _end_utterance_if_due(self, utterance: Utterance) -> list[InputEvent]:
        if utterance.text is None:
            return []
        text = " ".join(filter(None, [*utterance.final_segments, utterance.text]))
        completeness = UtteranceCompleteness.COMPLETE
        if not utterance.suspected_echo:
            hangover_blocks = BACKGROUND_HANGOVER_BLOCKS if self.caller.has_background else 0
            seconds = (utterance.speech_block_count + MIN_SPEECH_BLOCKS - hangover_blocks) * BLOCK_SECONDS
            completeness = classify_end_of_utterance(text, seconds, self._language)
        silence_blocks = utterance.silence_block_count
        delay_blocks = self._endpointing_delay_blocks[completeness]
        if utterance.level_db < self.caller.min_level_db + MARGINAL_RANGE_DB and not utterance.suspected_echo:
            delay_blocks = max(delay_blocks, CANDIDATE_TIMEOUT_BLOCKS)
        if utterance.phase is Phase.PAUSED and silence_blocks < delay_blocks:
            return []
        self._utterance, self._unused_block_count = None, silence_blocks
        text = "" if utterance.is_unconfirmed else text
        ignored_events = self._verify_caller(utterance) if text and not utterance.suspected_echo else None
        ended = UtteranceEnded(
            text if ignored_events is None else "",
            silence_blocks * BLOCK_SECONDS,
            utterance.over_playback,
            utterance.suspected_echo,
            utterance.transcription_failed,
            self.caller.is_ambiguous,
            self._caller_voice.speaker if ignored_events is None else None,
            utterance.level_db - self._measure_noise_floor_db(),
        )
        return [ended, *(ignored_events or ())]

    def _verify_caller(self, utterance: Utterance) -> list[InputEvent] | None:
        """Return None if `utterance` is the caller's, otherwise the events that report it as ignored."""
        if utterance.level_db < self.caller.min_level_db:
            return self._ignore_utterance(utterance)
        sample, caller_db = utterance.voice.wait_for_sample(), self.caller.level_db
        if caller_db is not None and (score := self._caller_voice.get_mismatch_score(sample)) is not None:
            return [SpeechIgnored(utterance.level_db - caller_db, score)]
        self._caller_voice.add_sample(sample)
        self.caller.add_caller_utterance(utterance.level_db)
        if not self.caller.is_set_by_wake_word:  # it is the background of a later wake word
            self.caller.add_background_blocks(utterance.blocks_since_onset)
        return None


def _pad_pre_roll(blocks: list[AnalyzedBlock]) -> list[AnalyzedBlock]:
    """Whisper misrecognises a word at the very start of its window, so a short pre-roll is zero-padded."""
    return [_PADDING_BLOCK] * (PRE_ROLL_BLOCKS - len(blocks)) + blocks
