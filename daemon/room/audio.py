"""A room's audio input and output, as the callbacks that its transport drives."""

import time

from roomside.audio.input.settings import WakeSettings
from roomside.audio.input.speaker_recognition import SpeakerRecognizer
from roomside.audio.input.worker import AudioInputWorker
from roomside.audio.interfaces import HealthIssue, Pcm, Synthesizer, Transcriber, Transport
from roomside.audio.output.processor import SpeechOutputProcessor
from roomside.daemon.config.schema import Config

INPUT_STALL_SECONDS = 30.0


class RoomAudio:
    def __init__(
        self,
        config: Config,
        transcriber: Transcriber,
        synthesizer: Synthesizer,
        transport: Transport,
        wake: WakeSettings,
        *,
        echo_cancellation: bool,
        speaker_recognizer: SpeakerRecognizer,
    ) -> None:
        self.transport = transport
        self.output = SpeechOutputProcessor(
            synthesizer, config.language, transport.clear_output_buffer, config.tts.pronunciations
        )
        self.input = AudioInputWorker(
            transcriber,
            wake,
            config.listening,
            language=config.language,
            hints=list(config.agents),
            echo_cancellation=echo_cancellation,
            speaker_recognizer=speaker_recognizer,
            is_speech_playing=lambda: self.output.is_speech_playing,
        )

    def render(self, sample_count: int) -> Pcm:
        return self.output.render(sample_count)

    def push_render_audio(self, pcm: Pcm) -> None:
        self.input.push_render_audio(pcm)

    def push_capture_audio(self, pcm: Pcm) -> None:
        self.input.push_capture_audio(pcm)

    def is_responsive(self) -> bool:
        return time.monotonic() - self.input.last_progress_at < INPUT_STALL_SECONDS

    def get_health_issue(self) -> HealthIssue | None:
        return self.transport.get_health_issue() or self.input.get_health_issue()
