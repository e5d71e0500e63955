"""Enrolls, lists and deletes speakers, and keeps the rooms' recognizer consistent with the stored ones."""

import asyncio
import hashlib
import logging
import unicodedata
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from roomside.audio import model_cache
from roomside.audio.input.speaker_recognition import (
    EmbeddingFunction,
    SpeakerRecognizer,
    Voiceprint,
    create_voiceprint,
)
from roomside.audio.interfaces import HealthIssue, Pcm, SpeechError
from roomside.daemon.speakers.errors import SpeakerError, SpeakerNotFoundError
from roomside.daemon.speakers.settings import MAX_SPEAKER_NAME_CHARS, SpeakerSettings
from roomside.daemon.speakers.storage import FILE_NAME, StoredSpeaker, read_speakers, write_speakers

log = logging.getLogger(__name__)

MAX_SPEAKERS = 100


@dataclass(frozen=True)
class SpeakerSummary:
    name: str
    enrolled_at: datetime
    agent: str | None
    is_usable: bool
    """False if the speaker was enrolled with another model, or the model did not load."""


@dataclass(frozen=True)
class _LoadedModel:
    compute_embedding: EmbeddingFunction
    sha256: str


class SpeakerService:
    def __init__(self, state_directory: Path, settings: SpeakerSettings) -> None:
        self.settings = settings
        self.recognizer = SpeakerRecognizer()
        self._path = state_directory / FILE_NAME
        self._speakers: list[StoredSpeaker] = []
        self._model: _LoadedModel | None = None
        self._load_error: str | None = None
        self._write_lock = asyncio.Lock()

    async def load(self) -> None:
        """Read the speakers and, if there are any, the model. A failure becomes a health issue."""
        try:
            self._speakers = read_speakers(self._path)
            if self._speakers:
                await self._ensure_model()
        except SpeakerError as error:
            self._load_error = str(error)
            log.error("speaker recognition did not load", extra={"cause": self._load_error})
        self._update_recognizer()

    def list_speakers(self) -> list[SpeakerSummary]:
        return list(map(self._summarize_speaker, self._speakers))

    async def enroll_speaker(self, name: str, record_speech: Callable[[], Awaitable[Pcm]]) -> SpeakerSummary:
        """Record a voice, and store it in place of any speaker with that name. Raises SpeakerError."""
        name = unicodedata.normalize("NFC", " ".join(name.split()))
        if (
            not (len(name) <= MAX_SPEAKER_NAME_CHARS and name[:1].isalnum() and name.isprintable())
            or "/" in name
        ):
            raise SpeakerError(
                f"name must be 1 to {MAX_SPEAKER_NAME_CHARS} printable characters without '/', and start "
                f"with a letter or digit, got {name!r:.100}"
            )
        if len(self._read_other_speakers(name)) >= MAX_SPEAKERS:
            raise SpeakerError(f"at most {MAX_SPEAKERS} speakers can be enrolled")
        model = await self._ensure_model()
        try:
            speech = await record_speech()
            voiceprint = await asyncio.to_thread(create_voiceprint, name, speech, model.compute_embedding)
        except SpeechError as error:
            raise SpeakerError(str(error)) from error
        speaker = StoredSpeaker(
            name=name,
            enrolled_at=datetime.now(UTC),
            model_sha256=model.sha256,
            embedding=voiceprint.embedding.tolist(),
            target_similarity=voiceprint.target_similarity,
            impostor_similarity=voiceprint.impostor_similarity,
        )
        await asyncio.shield(self._replace_speaker(name, speaker))
        return self._summarize_speaker(speaker)

    async def delete_speaker(self, name: str) -> None:
        """Raises SpeakerNotFoundError, or SpeakerError if the file cannot be written."""
        if len(self._read_other_speakers(name)) == len(self._speakers):
            raise SpeakerNotFoundError(f"no speaker is named {name!r:.100}")
        await asyncio.shield(self._replace_speaker(name, None))

    def get_health_issue(self) -> HealthIssue | None:
        if self._load_error:
            return self._load_error, "Check [speakers] in the config, or remove the named file, and restart."
        if names := [speaker.name for speaker in self._speakers if not self._is_usable(speaker)]:
            return f"enrolled with another model: {', '.join(names)}", "Run `roomside speakers enroll` again."
        return None

    def _read_other_speakers(self, name: str) -> list[StoredSpeaker]:
        """Read from the file, so that an unreadable one raises and is never overwritten."""
        self._speakers = read_speakers(self._path)
        return [speaker for speaker in self._speakers if _fold_name(speaker.name) != _fold_name(name)]

    async def _replace_speaker(self, name: str, speaker: StoredSpeaker | None) -> None:
        async with self._write_lock:
            speakers = self._read_other_speakers(name) + ([speaker] if speaker else [])
            await asyncio.to_thread(write_speakers, self._path, speakers)
            self._speakers = speakers
            if self._model or not speakers:
                self._load_error = None
            self._update_recognizer()

    async def _ensure_model(self) -> _LoadedModel:
        self._model = self._model or await asyncio.to_thread(_load_model, self.settings)
        return self._model

    def _update_recognizer(self) -> None:
        if self._model:
            voiceprints = [
                Voiceprint(
                    speaker.name,
                    np.array(speaker.embedding, np.float32),
                    speaker.target_similarity,
                    speaker.impostor_similarity,
                )
                for speaker in filter(self._is_usable, self._speakers)
            ]
            self.recognizer.set_voiceprints(self._model.compute_embedding, voiceprints)

    def _is_usable(self, speaker: StoredSpeaker) -> bool:
        return self._model is not None and speaker.model_sha256 == self._model.sha256

    def _summarize_speaker(self, speaker: StoredSpeaker) -> SpeakerSummary:
        agent = self.settings.agents.get(speaker.name)
        return SpeakerSummary(speaker.name, speaker.enrolled_at, agent, self._is_usable(speaker))


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _load_model(settings: SpeakerSettings) -> _LoadedModel:
    from roomside.audio.input.speaker_embedding import SpeakerEmbedder

    try:
        if settings.model.endswith(".onnx"):
            path = Path(settings.model).expanduser()
        else:
            path = model_cache.fetch_files(settings.model, [settings.model_file]) / settings.model_file
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return _LoadedModel(SpeakerEmbedder(path).compute_embedding, sha256)
    except OSError as error:
        raise SpeakerError(f"speakers.model: cannot read {settings.model}: {error.strerror}") from error
    except SpeechError as error:
        raise SpeakerError(str(error)) from error
