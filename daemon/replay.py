"""Runs a recording through a room's input chain, with no agent and no sound card."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, assert_never

import numpy as np
from numpy.typing import NDArray

from roomside.audio.enums import ListeningMode
from roomside.audio.input.blocks import BLOCK_SAMPLES, BLOCK_SECONDS
from roomside.audio.input.events import (
    InputEvent,
    SpeechIgnored,
    SpeechStarted,
    TranscriptionCancelled,
    TranscriptionRequested,
    UtteranceEnded,
    WakeWordDetected,
)
from roomside.audio.input.recognition import AudioRecognition
from roomside.audio.input.speaker_recognition import SpeakerRecognizer
from roomside.audio.interfaces import Pcm, Transcriber
from roomside.audio.stt.local import LocalTranscriber
from roomside.audio.transports.audio_file import read_audio_blocks
from roomside.daemon.config.schema import Config
from roomside.daemon.conversation.limits import ConversationLimits
from roomside.daemon.intents.agent_names import AgentNameMatcher
from roomside.daemon.intents.classifier import Intent, classify_intent
from roomside.daemon.intents.phrases import Phrases, split_words
from roomside.daemon.room.policy import resolve_wake_settings
from roomside.daemon.speakers.service import SpeakerService

TRANSCRIPTION_DELAY_SECONDS = 0.12
"""The simulated duration of a transcription. It is fixed so that a replay is the same on every machine."""
MAX_TRAILING_SILENCE_SECONDS = 4.0
"""Appended if the file ends inside an utterance. It exceeds the longest endpointing delay."""
PLAYBACK_SILENCE_AMPLITUDE = 32


@dataclass(frozen=True)
class ReplayEvent:
    type: Literal["wake", "speech_started", "utterance"]
    seconds: float
    """The position in the file at which the event was decided."""
    text: str | None = None
    """An utterance's transcript, which is empty for a cough or noise."""

    def to_json(self) -> dict[str, object]:
        text = {} if self.text is None else {"text": self.text}
        return {"type": self.type, "seconds": round(self.seconds, 3), **text}


async def replay_file(path: Path, config: Config, transcriber: Transcriber) -> AsyncIterator[ReplayEvent]:
    """Yield the events that the configured room would act on. Raises AudioFileError or SpeechError.

    Channel 1 of `path` is the microphone. Channel 2, if present, is the loudspeaker.
    """
    speakers = SpeakerService(config.state_dir, config.speakers)
    await speakers.load()
    room = ReplayRoom(config, transcriber, speakers.recognizer)
    silence = np.zeros(BLOCK_SAMPLES, np.int16)
    capture = silence
    for block in _read_fixed_blocks(path):
        capture = block[:, 0].copy()
        for event in await room.process_block(capture, block[:, 1].copy() if block.shape[1] > 1 else silence):
            yield event
    dc_offset = np.full(BLOCK_SAMPLES, capture.mean(), np.int16)  # A step to zero would be a click.
    for _ in range(round(MAX_TRAILING_SILENCE_SECONDS / BLOCK_SECONDS)):
        for event in await room.process_block(dc_offset, silence):
            yield event
        if not room.is_in_utterance:
            break


def _read_fixed_blocks(path: Path) -> Iterator[NDArray[np.int16]]:
    """Yield BLOCK_SAMPLES frames at a time. A final partial block is dropped."""
    remainder = None
    for frames in read_audio_blocks(path):
        frames = frames if remainder is None else np.concatenate([remainder, frames])
        end = len(frames) - len(frames) % BLOCK_SAMPLES
        yield from frames[:end].reshape(-1, BLOCK_SAMPLES, frames.shape[1])
        remainder = frames[end:]


class ReplayRoom:
    """Listens after a wake word, during playback, and in the follow-up window after it or a request."""

    def __init__(
        self, config: Config, transcriber: Transcriber, speaker_recognizer: SpeakerRecognizer | None = None
    ) -> None:
        wake = resolve_wake_settings(config, config.name, "local")
        self._recognition = AudioRecognition(
            wake,
            config.listening,
            config.language,
            echo_cancellation=config.audio.echo_cancellation,
            verify_wake_words=isinstance(transcriber, LocalTranscriber),
            speaker_recognizer=speaker_recognizer,
        )
        self._transcriber, self._hints = transcriber, (*config.listening.vocabulary, *config.agents)
        self._phrases = Phrases(config.language, config.phrases)
        aliases = {name: agent.aliases for name, agent in config.agents.items()}
        self._name_matcher = AgentNameMatcher(aliases, self._phrases) if wake.names else None
        self._is_microphone_open = not (wake.active_words or wake.names)
        self._limits = ConversationLimits(follow_up_seconds=config.conversation.follow_up_seconds)
        self._seconds = self._window_deadline = self._transcript_due = 0.0
        self._is_addressed_speech = False
        self._request: TranscriptionRequested | None = None

    @property
    def is_in_utterance(self) -> bool:
        return self._recognition.turn_detector.has_utterance

    @property
    def _is_addressed(self) -> bool:
        return self._is_microphone_open or self._is_addressed_speech or self._seconds <= self._window_deadline

    async def process_block(self, capture: Pcm, render: Pcm) -> list[ReplayEvent]:
        recognition = self._recognition
        self._seconds += BLOCK_SECONDS
        is_playing = max(int(render.max()), -int(render.min())) > PLAYBACK_SILENCE_AMPLITUDE
        if is_playing:
            self._extend_window(self._limits.follow_up_seconds)
        mode = ListeningMode.OPEN if self._is_addressed or self._name_matcher else ListeningMode.WAKE
        events = [] if mode is recognition.mode else recognition.set_listening_mode(mode)
        if self._seconds > self._window_deadline and not self.is_in_utterance:
            events += recognition.turn_detector.reset_caller()
        if recognition.canceller:
            recognition.canceller.push_render_audio(render)
        events += recognition.process_block(capture, None, is_playing)
        results = [self._handle_event(event) for event in events]
        if (request := self._request) and self._seconds >= self._transcript_due:
            self._request = None
            hints = (*self._hints, *request.hints)
            text = await self._transcriber.transcribe(request.pcm, hints, self._is_addressed)
            events = recognition.process_transcript(request.job_id, text.strip())
            results += map(self._handle_event, events)
        return [result for result in results if result]

    def _extend_window(self, seconds: float) -> None:
        """At least the continuation window stays open, even if follow-ups are off."""
        deadline = self._seconds + max(seconds, self._limits.continuation_seconds)
        self._window_deadline = max(self._window_deadline, deadline)

    def _handle_event(self, event: InputEvent) -> ReplayEvent | None:
        match event:
            case WakeWordDetected():
                self._is_addressed_speech = False
                self._extend_window(self._limits.wake_window_seconds)
                return ReplayEvent("wake", self._seconds)
            case SpeechStarted():
                self._is_addressed_speech = self._is_addressed
                return ReplayEvent("speech_started", self._seconds) if self._is_addressed_speech else None
            case UtteranceEnded():
                is_accepted, self._is_addressed_speech = self._is_utterance_accepted(event), False
                if is_accepted and event.text:
                    self._extend_window(self._limits.follow_up_seconds)
                return ReplayEvent("utterance", self._seconds, event.text) if is_accepted else None
            case TranscriptionRequested():
                self._request, self._transcript_due = event, self._seconds + TRANSCRIPTION_DELAY_SECONDS
            case TranscriptionCancelled():
                self._request = None
            case SpeechIgnored():
                pass
            case _:
                assert_never(event)
        return None

    def _is_utterance_accepted(self, utterance: UtteranceEnded) -> bool:
        if utterance.suspected_echo:
            words = self._phrases.remove_fillers(split_words(utterance.text))
            return classify_intent(words, self._phrases) is Intent.STOP
        return self._is_addressed_speech or bool(
            self._name_matcher and self._name_matcher.match_name(utterance.text)
        )
