"""Validates what the schema cannot: the wake word models that a config names."""

from pathlib import Path

from roomside.audio.interfaces import SpeechError
from roomside.daemon.config.schema import Config, ConfigError, load_config


def load_validated_config(path: Path | None) -> Config:
    """Load a config with which every room can open, or raise ConfigError. This call blocks."""
    config = load_config(path)
    config.require_agent()
    validate_wake_words(config)
    return config


def validate_wake_words(config: Config) -> None:
    """Load each custom wake word model once. Raises ConfigError, which names the key."""
    from roomside.audio.input.settings import BUILT_IN_WORDS, NO_WAKE_WORD, WakeSettings, check_wake_word
    from roomside.audio.input.wake_word import WakeWordDetector

    keys_by_word = {room.wake_word: f"rooms.{name}.wake_word" for name, room in config.rooms.items()}
    keys_by_word |= {extra.word: "wake.extra_words" for extra in config.wake.extra_words}
    for word, key in (keys_by_word | {config.wake.word: "wake.word"}).items():
        try:
            if word and check_wake_word(word) not in (*BUILT_IN_WORDS, NO_WAKE_WORD):
                WakeWordDetector(WakeSettings(word=word))
        except (SpeechError, ValueError) as error:
            raise ConfigError(f"{key}: {str(error).removeprefix('wake.word: ')}") from None
