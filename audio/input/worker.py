"""Runs a room's `AudioRecognition` on a thread, between the transport and the pipeline."""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from roomside.audio.aec import EchoStats
from roomside.audio.enums import ListeningMode
from roomside.audio.input.blocks import BLOCK_SAMPLES, BLOCK_SECONDS, seconds_to_blocks
from roomside.audio.input.events import InputEvent
from roomside.audio.input.processor import RecognitionProcessor
from roomside.audio.input.recognition import AudioRecognition
from roomside.audio.input.settings import ListeningSettings, WakeSettings
from roomside.audio.input.speaker_recognition import ENROLLMENT_SECONDS, SpeakerRecognizer
from roomside.audio.input.speech_recorder import SpeechRecorder
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, HealthIssue, Pcm, SpeechError, Transcriber
from roomside.audio.stt.local import LocalTranscriber

log = logging.getLogger(__name__)

MAX_BACKLOG_SECONDS = 5.0
"""Above this, the oldest blocks are dropped."""
WAKE_MODE_BATCH_BLOCKS = 4
"""In WAKE mode, a thread wake-up with cold caches costs more than processing one block."""
QUIET_BATCH_BLOCKS = 12
"""The batch in a quiet room. It is shorter than a wake word, whose onset restores the smaller batch."""
ERROR_REPORT_SECONDS = 60.0
"""How long an error stays in health, and the minimum interval between its log records."""
CAPTURE_TIMEOUT_SECONDS = 3.0
"""An utterance is closed if no audio arrives for this long."""
RECORDING_TIMEOUT_SECONDS = 60.0

_BLOCK_BYTES = 2 * BLOCK_SAMPLES

type _Operation = Callable[[], list[InputEvent]]


class _CapturedBlock(NamedTuple):
    data: bytes
    render_position: int | None
    is_speech_playing: bool
    ended_at: float


class AudioInputWorker:
    def __init__(
        self,
        transcriber: Transcriber,
        wake: WakeSettings,
        listening: ListeningSettings,
        *,
        language: str,
        hints: Sequence[str],
        echo_cancellation: bool,
        is_speech_playing: Callable[[], bool],
        speaker_recognizer: SpeakerRecognizer | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._recognition = AudioRecognition(
            wake,
            listening,
            language,
            echo_cancellation=echo_cancellation,
            verify_wake_words=isinstance(transcriber, LocalTranscriber),
            speaker_recognizer=speaker_recognizer,
        )
        self._is_speech_playing, self._clock = is_speech_playing, clock
        self.processor = RecognitionProcessor(transcriber, (*listening.vocabulary, *hints), self, clock)

        self._condition = threading.Condition()
        self._partial_block = b""
        self._blocks: deque[_CapturedBlock] = deque(maxlen=seconds_to_blocks(MAX_BACKLOG_SECONDS))
        self._commands: deque[_Operation] = deque()
        self._busy_since: float | None = None
        self._captured_at = clock()
        self._dropped_at = self._failed_at = -math.inf
        self._is_recording = False
        self._thread: threading.Thread | None = None

    # Called by the transport, on any thread.

    def push_render_audio(self, pcm: Pcm) -> None:
        if self._recognition.canceller:
            self._recognition.canceller.push_render_audio(pcm)

    def push_capture_audio(self, pcm: Pcm) -> None:
        now, is_playing, canceller = self._clock(), self._is_speech_playing(), self._recognition.canceller
        position = canceller.render_position if canceller else None
        with self._condition:
            data = self._partial_block + pcm.tobytes()
            complete_bytes = len(data) - len(data) % _BLOCK_BYTES
            self._partial_block = data[complete_bytes:]
            for end in range(_BLOCK_BYTES, complete_bytes + 1, _BLOCK_BYTES):
                if len(self._blocks) == self._blocks.maxlen:
                    self._dropped_at = now
                ended_at = now - (len(data) - end) / 2 / INPUT_SAMPLE_RATE
                self._blocks.append(
                    _CapturedBlock(data[end - _BLOCK_BYTES : end], position, is_playing, ended_at)
                )
            if len(self._blocks) >= self._get_batch_size():
                self._condition.notify()

    def _get_batch_size(self) -> int:
        if self._recognition.mode is not ListeningMode.WAKE:
            return 1
        return QUIET_BATCH_BLOCKS if self._recognition.is_quiet else WAKE_MODE_BATCH_BLOCKS

    @property
    def backlog_seconds(self) -> float:
        """The duration of the audio that is queued or being transcribed.

        A source that is faster than real time should wait while this exceeds 0.5 s.
        """
        return len(self._blocks) * BLOCK_SECONDS + self.processor.transcribing_seconds

    async def wait_until_drained(self) -> None:
        """Wait until all captured audio has been processed and its frames have been pushed."""
        while True:
            with self._condition:
                has_work = self._blocks or self._commands or self._busy_since is not None
                if not (has_work or self.processor.is_busy):
                    return
                self._condition.notify()
            await asyncio.sleep(0.002)

    async def record_speech(self) -> Pcm:
        """Return ENROLLMENT_SECONDS of speech, without pauses and unheard by the room. Raises SpeechError."""
        if self._recognition.mode is ListeningMode.MUTED:
            raise SpeechError("the room's microphone is muted")
        if self._is_recording:
            raise SpeechError("the room is already recording a speaker")
        self._is_recording, recorder = True, SpeechRecorder(ENROLLMENT_SECONDS)
        self._submit_command(partial(self._recognition.start_recording, recorder))
        try:
            return await asyncio.wait_for(asyncio.wrap_future(recorder.result), RECORDING_TIMEOUT_SECONDS)
        except TimeoutError:
            raise SpeechError(
                f"the microphone captured under {ENROLLMENT_SECONDS} s of speech in "
                f"{RECORDING_TIMEOUT_SECONDS:.0f} s"
            ) from None
        finally:
            self._is_recording = False

    # Status and health.

    @property
    def level_db(self) -> float:
        return self._recognition.level_db

    @property
    def echo_stats(self) -> EchoStats | None:
        """None if echo cancellation is off."""
        return self._recognition.canceller.stats if self._recognition.canceller else None

    @property
    def last_progress_at(self) -> float:
        """The start of the current operation, or the current time if the thread is idle."""
        busy_since = self._busy_since
        return self._clock() if busy_since is None else busy_since

    def get_health_issue(self) -> HealthIssue | None:
        now, canceller = self._clock(), self._recognition.canceller
        if now - self._failed_at < ERROR_REPORT_SECONDS:
            return "audio input processing failed", "see the log for the error"
        if now - self._dropped_at < ERROR_REPORT_SECONDS:
            return (
                "the CPU is too slow, so microphone audio is being dropped",
                "give Roomside more CPU time, or move speech to a server (stt.provider, tts.provider)",
            )
        return canceller.get_health_issue() if canceller else None

    # Called by the processor, on the event loop.

    def start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="audio-input", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        with self._condition:
            self._thread = None
            self._condition.notify()

    def set_listening_mode(self, mode: ListeningMode) -> None:
        self._submit_command(partial(self._recognition.set_listening_mode, mode))

    def reset_caller(self) -> None:
        self._submit_command(self._recognition.turn_detector.reset_caller)

    def submit_transcript(self, job_id: int, text: str | None) -> None:
        self._submit_command(partial(self._recognition.process_transcript, job_id, text))

    def _submit_command(self, command: _Operation) -> None:
        with self._condition:
            self._commands.append(command)
            self._condition.notify()

    # The worker thread, which is the only one that mutates `_recognition`.

    def _run(self) -> None:
        drop_logged_at = -math.inf
        while operation := self._wait_for_operation():
            if self._dropped_at > drop_logged_at + ERROR_REPORT_SECONDS:
                drop_logged_at = self._dropped_at
                log.warning("microphone audio was dropped, because the input backlog is full")
            try:
                events = operation()
            except Exception:  # an error in one block must not end the thread
                if self._clock() - self._failed_at > ERROR_REPORT_SECONDS:
                    self._failed_at = self._clock()
                    log.exception("audio input processing failed")
                continue
            with self._condition:
                if events and self._thread:
                    self.processor.submit_events(events, self._captured_at)

    def _wait_for_operation(self) -> _Operation | None:
        """Return the next command or block to process, or None after `stop`."""
        turn_detector = self._recognition.turn_detector
        with self._condition:
            self._busy_since = None
            while self._thread and not (self._commands or self._blocks):
                timeout = CAPTURE_TIMEOUT_SECONDS if turn_detector.has_utterance else None
                if not self._condition.wait(timeout) and not self.processor.is_busy:
                    self._commands.append(turn_detector.close_utterance)
            if not self._thread:
                return None
            self._busy_since = self._clock()
            if self._commands:
                return self._commands.popleft()
            data, position, is_playing, self._captured_at = self._blocks.popleft()
            pcm = np.frombuffer(data, np.int16)
            return partial(self._recognition.process_block, pcm, position, is_playing)
