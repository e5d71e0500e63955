"""The `[wake]` and `[listening]` sections."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

NO_WAKE_WORD = "none"
BUILT_IN_WORDS = ("hey_jarvis", "okay_nabu", "hey_mycroft", "alexa")
MAX_EXTRA_WORDS = 8
MAX_VOCABULARY_CHARS = 500
"""Whisper's prompt holds about this much, besides the agents' names."""


def check_wake_word(word: str) -> str:
    """Return a model's path unchanged, or the canonical name of a built-in word. Raises ValueError."""
    if word.endswith((".json", ".tflite")):
        return word
    choices = (*BUILT_IN_WORDS, NO_WAKE_WORD)
    name = re.sub(r"^ok_", "okay_", "_".join(re.findall(r"[^\W_]+", word.lower())))
    if name in choices:
        return name
    closest = get_close_matches(name, choices, n=1, cutoff=0)[0]
    raise ValueError(
        f"{word!r} is not one of {', '.join(choices)}, or a .json or .tflite file; did you mean {closest!r}?"
    )


def get_wake_word_name(word: str) -> str:
    """The name under which a configured `word` is reported: a built-in name, or the stem of a path."""
    return Path(word).stem


class ExtraWakeWord(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    word: str = Field(description="A built-in wake word, or the path of a model.")
    agent: str | None = Field(None, min_length=1, description="Its agent, in place of the room's.")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        return {"word": value} if isinstance(value, str) else value

    @field_validator("word")
    @classmethod
    def _validate_word(cls, word: str) -> str:
        if (word := check_wake_word(word)) == NO_WAKE_WORD:
            raise ValueError(f"{NO_WAKE_WORD!r} is valid only for wake.word")
        return word


class WakeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    word: str = Field(
        default="hey_jarvis",
        description="`hey_jarvis`, `okay_nabu`, `hey_mycroft`, `alexa`, the path of a microWakeWord model "
        "(its `.json` or `.tflite`), or `none` for an open microphone.",
    )
    extra_words: tuple[ExtraWakeWord, ...] = Field(
        default=(),
        max_length=MAX_EXTRA_WORDS,
        description='More wake words, each optionally with an agent: `["alexa", {word = "okay_nabu", '
        'agent = "Frita"}]`. A room with an open microphone uses none of them.',
    )
    sensitivity: Literal["low", "normal", "high"] = Field(
        default="normal", description="Higher misses fewer wake words in noise, and has more false wakes."
    )
    names: bool = Field(
        default=False,
        description="Also wake when an utterance begins with an agent's name. All speech in the room is then "
        "transcribed on the device, which costs CPU time.",
    )

    _validate_word = field_validator("word")(check_wake_word)

    @model_validator(mode="after")
    def _check_unique_names(self) -> Self:
        words = [extra.word for extra in self.extra_words]
        names = list(map(get_wake_word_name, words if self.word in words else [self.word, *words]))
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two wake words have the name {duplicate!r}")
        return self

    @property
    def active_words(self) -> list[str]:
        """The built-in names and model paths to detect. Empty for an open microphone."""
        if self.word == NO_WAKE_WORD:
            return []
        return list(dict.fromkeys([self.word, *(extra.word for extra in self.extra_words)]))

    def get_agent(self, name: str) -> str | None:
        """The agent of the wake word reported as `name`, or None for the room's agent."""
        return next(
            (extra.agent for extra in self.extra_words if get_wake_word_name(extra.word) == name), None
        )


class ListeningSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    pace: Literal["quick", "natural", "patient"] = Field(
        default="natural",
        description="How long a pause ends your turn. Each waits longer after an unfinished sentence.",
    )
    max_utterance_seconds: float = Field(
        default=30, ge=3, le=120, description="A turn that lasts this long is ended and answered."
    )
    vocabulary: tuple[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], ...] = Field(
        default=(),
        description="Names of people, places and devices, which prime speech to text. "
        f"At most {MAX_VOCABULARY_CHARS} characters in all.",
    )

    @field_validator("vocabulary")
    @classmethod
    def _check_vocabulary_length(cls, vocabulary: tuple[str, ...]) -> tuple[str, ...]:
        if (length := len(", ".join(vocabulary))) > MAX_VOCABULARY_CHARS:
            raise ValueError(f"must be at most {MAX_VOCABULARY_CHARS} characters in all, got {length}")
        return vocabulary
