"""The Pipecat processor that executes the speech actions and EarconFrame.

It is not a TTSService, which would queue a pause behind the preceding audio, and could neither withhold a
synthesized speech nor cancel one speech while keeping another.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import override

from pipecat.frames.frames import CancelFrame, EndFrame, Frame, StartFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from roomside.audio.frames import (
    CancelSpeechFrame,
    EarconFrame,
    PauseSpeechFrame,
    PlaybackFinishedFrame,
    PlaybackStartedFrame,
    PlaySpeechFrame,
    SpeechAction,
    SynthesizeSpeechFrame,
)
from roomside.audio.interfaces import Pcm, Synthesizer
from roomside.audio.output.buffering_policy import BufferingPolicy
from roomside.audio.output.earcons import generate_earcon
from roomside.audio.output.mixer import AudioMixer
from roomside.audio.output.playout_buffer import PlayoutBuffer
from roomside.audio.output.speech_handle import SpeechHandle, SpeechOutcome
from roomside.audio.output.synthesis import SynthesisStream
from roomside.audio.text.clause_tokenizer import ClauseTokenizer
from roomside.audio.text.pronunciations import PronunciationLexicon


@dataclass
class _ActiveSpeech:
    stream: SynthesisStream
    task: asyncio.Task[None]


class SpeechOutputProcessor(FrameProcessor):
    """One room's speech and earcons. Pushes PlaybackStartedFrame and PlaybackFinishedFrame upstream.

    Args:
        on_clear_output: Discards audio that was rendered but not yet played, and returns its sample count.
        pronunciations: Replacement spellings of words, as in `[tts.pronunciations]`.
    """

    def __init__(
        self,
        synthesizer: Synthesizer,
        language: str,
        on_clear_output: Callable[[], int],
        pronunciations: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(name="speech_output")
        self._synthesizer = synthesizer
        self._language = language
        self._on_clear_output = on_clear_output
        self._lexicon = PronunciationLexicon(pronunciations or {})
        self._mixer = AudioMixer(self._schedule_state_update)
        self._buffering_policy = BufferingPolicy()
        self._active_speeches: dict[SpeechHandle, _ActiveSpeech] = {}
        self._events: asyncio.Queue[Frame] = asyncio.Queue()
        self._task_group: asyncio.TaskGroup | None = None
        self._main_task: asyncio.Task[None] | None = None

    @property
    def volume(self) -> float:
        """From 0 to 1."""
        return self._mixer.volume

    @volume.setter
    def volume(self, volume: float) -> None:
        self._mixer.volume = min(max(volume, 0.0), 1.0)

    @property
    def is_speech_playing(self) -> bool:
        """Whether the last rendered block ended in speech. Earcons do not count."""
        return self._mixer.is_speech_playing

    def render(self, sample_count: int) -> Pcm:
        """Return the next `sample_count` output samples. Thread-safe."""
        return self._mixer.render(sample_count)

    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        match frame:
            case SynthesizeSpeechFrame() | PlaySpeechFrame() | PauseSpeechFrame() | CancelSpeechFrame():
                if frame.speech.outcome is None:
                    self._execute_action(frame)
                return
            case EarconFrame():
                self._mixer.add_overlay(generate_earcon(frame.earcon), frame.volume)
                return
            case StartFrame():
                self._main_task = asyncio.Task(
                    self._push_events(), eager_start=True, loop=self.get_event_loop()
                )
            case EndFrame() | CancelFrame():
                await self._shut_down()
        await self.push_frame(frame, direction)

    @override
    async def cleanup(self) -> None:
        await super().cleanup()  # type: ignore[no-untyped-call]
        await self._shut_down()

    def _execute_action(self, action: SpeechAction) -> None:
        speech = action.speech
        if isinstance(action, CancelSpeechFrame):
            self._finish_speech(speech, SpeechOutcome.CANCELLED)
            return
        if speech not in self._active_speeches:
            if isinstance(action, PauseSpeechFrame) or not self._task_group:
                return
            self._start_synthesis(speech, self._task_group)
        stream = self._active_speeches[speech].stream
        if isinstance(action, PlaySpeechFrame):
            self._mixer.enqueue_buffer(stream.buffer)
        elif isinstance(action, PauseSpeechFrame):
            self._stop_playback(stream.buffer)
        self._update_speech_state(speech)

    def _start_synthesis(self, speech: SpeechHandle, task_group: asyncio.TaskGroup) -> None:
        tokenizer = ClauseTokenizer(self._language, self._lexicon, is_verbatim=speech.is_verbatim)
        stream = SynthesisStream(speech, tokenizer, self._synthesizer, self._mixer, self._buffering_policy)
        task = task_group.create_task(stream.run())
        task.add_done_callback(lambda _: self._update_speech_state(speech))
        self._active_speeches[speech] = _ActiveSpeech(stream, task)
        speech.on_truncate = functools.partial(self._update_speech_state, speech)

    def _stop_playback(self, buffer: PlayoutBuffer) -> None:
        if self._mixer.remove_buffer(buffer):
            unplayed_sample_count = self._on_clear_output()
            with self._mixer.lock:
                buffer.rewind_for_resume(unplayed_sample_count)

    def _schedule_state_update(self, buffer: PlayoutBuffer) -> None:
        """Called on the transport's thread."""

        def update_owner() -> None:
            for speech, active in list(self._active_speeches.items()):
                if active.stream.buffer is buffer:
                    self._update_speech_state(speech)

        with contextlib.suppress(RuntimeError):  # a sound card's thread may outlive the event loop
            self.get_event_loop().call_soon_threadsafe(update_owner)

    def _update_speech_state(self, speech: SpeechHandle) -> None:
        """Report the start or the end of `speech` if either is due, and wake its synthesis task."""
        if not (active := self._active_speeches.get(speech)):
            return
        stream, buffer = active.stream, active.stream.buffer
        self._report_playback_start(speech, buffer)
        speech.changed.set()
        if speech.is_truncated:
            with self._mixer.lock:
                buffer.truncate_at_clause_end()
        # A speech that failed or was truncated plays its remaining audio only if it is in the mixer's queue.
        has_ended_early = stream.has_failed or speech.is_truncated
        if buffer.is_drained or (has_ended_early and not self._mixer.is_queued(buffer)):
            self._mixer.remove_buffer(buffer)  # the transport still has to play what it was given
            self._finish_speech(
                speech, SpeechOutcome.FAILED if stream.has_failed else SpeechOutcome.COMPLETED
            )

    def _report_playback_start(self, speech: SpeechHandle, buffer: PlayoutBuffer) -> None:
        if speech.started_at is None and buffer.started_at is not None:
            speech.started_at = buffer.started_at
            self._events.put_nowait(PlaybackStartedFrame(speech))

    def _finish_speech(self, speech: SpeechHandle, outcome: SpeechOutcome) -> None:
        played_text = ""
        if active := self._active_speeches.pop(speech, None):
            buffer = active.stream.buffer
            self._stop_playback(buffer)
            self._report_playback_start(speech, buffer)
            active.task.cancel()
            played_text = buffer.get_played_text()
        speech.set_outcome(outcome, played_text)
        self._events.put_nowait(PlaybackFinishedFrame(speech))

    async def _push_events(self) -> None:
        """Push events upstream in order. Also owns the synthesis tasks, which are cancelled with it."""
        async with asyncio.TaskGroup() as self._task_group:
            while True:
                await self.push_frame(await self._events.get(), FrameDirection.UPSTREAM)

    async def _shut_down(self) -> None:
        self._task_group = None
        for speech in list(self._active_speeches):
            self._finish_speech(speech, SpeechOutcome.CANCELLED)
        if self._main_task:
            self._main_task.cancel()
            await asyncio.wait([self._main_task])
