"""`speakers.json`, which holds an embedding and its calibration for each speaker, and no audio."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, ValidationError

from roomside.daemon.config.editing import write_file_atomically
from roomside.daemon.speakers.errors import SpeakerError

FILE_NAME = "speakers.json"


class StoredSpeaker(BaseModel):
    """The field names are the stored format."""

    name: str
    enrolled_at: AwareDatetime
    model_sha256: str
    embedding: list[FiniteFloat] = Field(min_length=1)
    target_similarity: FiniteFloat
    impostor_similarity: FiniteFloat


class _SpeakerFile(BaseModel):
    version: Literal[1]
    speakers: list[StoredSpeaker]


def read_speakers(path: Path) -> list[StoredSpeaker]:
    try:
        return _SpeakerFile.model_validate_json(path.read_bytes()).speakers
    except FileNotFoundError:
        return []
    except OSError as error:
        raise SpeakerError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError:
        raise SpeakerError(f"{path} is damaged, or was written by a later release") from None


def write_speakers(path: Path, speakers: Iterable[StoredSpeaker]) -> None:
    try:
        write_file_atomically(path, _SpeakerFile(version=1, speakers=list(speakers)).model_dump_json(), 0o600)
    except OSError as error:
        raise SpeakerError(f"cannot write {path}: {error.strerror}") from error
