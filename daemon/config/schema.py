"""The config's schema, and `load_config`."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Any, override

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from roomside.audio.input.settings import ListeningSettings, WakeSettings
from roomside.audio.stt.settings import SttSettings
from roomside.audio.transports.settings import AudioSettings
from roomside.audio.tts.settings import TtsSettings
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.settings import MemorySettings
from roomside.daemon.admin.settings import AdminSettings
from roomside.daemon.config.errors import ConfigError, find_closest_match, format_validation_error
from roomside.daemon.config.files import find_config
from roomside.daemon.config.secrets import list_secrets
from roomside.daemon.config.sources import read_config_values
from roomside.daemon.conversation.settings import AgentSettings, ConversationSettings, RoomSettings
from roomside.daemon.intents.phrases import PhraseSettings
from roomside.daemon.logs import add_secret
from roomside.daemon.phone.settings import SipSettings
from roomside.daemon.satellites.settings import SatelliteSettings
from roomside.daemon.speakers.settings import SpeakerSettings
from roomside.daemon.store_settings import TranscriptSettings
from roomside.daemon.timers.settings import QuietHoursSettings, TimerSettings

__all__ = ["Config", "ConfigError", "find_config", "load_config"]

ENVIRONMENT_PREFIX = "ROOMSIDE_"


def _get_default_state_directory() -> Path:
    if systemd_directory := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directory)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "roomside"


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        frozen=True,
        extra="forbid",
        env_prefix=ENVIRONMENT_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        hide_input_in_errors=True,
    )

    state_dir: Path = Field(
        default_factory=_get_default_state_directory,
        description="The directory for transcripts, timers and the memory database. By default "
        "`/var/lib/roomside` under systemd, otherwise `~/.local/state/roomside`. Models are elsewhere.",
    )
    name: str = Field(
        "local", pattern=r"^\w[\w .-]{0,63}$", description="The name of this device's own room."
    )
    language: str = Field("en", pattern=r"^[a-z]{2,3}$", description="The language code, such as `de`.")
    letta: LettaSettings = Field(default_factory=LettaSettings)
    agents: dict[str, AgentSettings] = {}
    audio: AudioSettings = Field(default_factory=AudioSettings)
    wake: WakeSettings = Field(default_factory=WakeSettings)
    listening: ListeningSettings = Field(default_factory=ListeningSettings)
    speakers: SpeakerSettings = Field(default_factory=SpeakerSettings)
    conversation: ConversationSettings = Field(default_factory=ConversationSettings)
    stt: SttSettings = Field(default_factory=SttSettings)
    tts: TtsSettings = Field(default_factory=TtsSettings)
    phrases: PhraseSettings = Field(default_factory=PhraseSettings)
    timers: TimerSettings = Field(default_factory=TimerSettings)
    quiet_hours: QuietHoursSettings = Field(default_factory=QuietHoursSettings)
    transcripts: TranscriptSettings = Field(default_factory=TranscriptSettings)
    admin: AdminSettings = Field(default_factory=AdminSettings)
    memory: MemorySettings = Field(default_factory=MemorySettings)
    satellites: SatelliteSettings = Field(default_factory=SatelliteSettings)
    sip: SipSettings = Field(default_factory=SipSettings)
    rooms: dict[str, RoomSettings] = {}

    @field_validator("state_dir")
    @classmethod
    def _reject_null_character(cls, path: Path) -> Path:
        if "\0" in str(path):
            raise ValueError("must not contain a null character")
        return path

    @field_validator("name", mode="before")
    @classmethod
    def _compose_name(cls, name: object) -> object:
        return unicodedata.normalize("NFC", name) if isinstance(name, str) else name

    @field_validator("language", mode="before")
    @classmethod
    def _normalize_language(cls, language: object) -> object:
        """Reduce `EN`, `en-GB` or `en_US.UTF-8` to `en`."""
        return re.split("[-_]", language.strip().lower())[0] if isinstance(language, str) else language

    @classmethod
    @override
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    def require_agent(self) -> str:
        """Return the default agent. Raises ConfigError unless Letta is configured."""
        if not self.letta.url:
            raise ConfigError(
                "letta.url is not set: put it in the config, set LETTA_URL, or run `roomside setup`"
            )
        if agent := self.letta.agent or next(iter(self.agents), None):
            return agent
        raise ConfigError("letta.agent is not set: `roomside agents` lists the choices")

    def get_trusted_tools(self, agent: str, room: str | None = None) -> frozenset[str]:
        """Return the union of `trusted_tools` under `[letta]`, `[agents.AGENT]` and `[rooms.ROOM]`."""
        tables = (self.letta, self.agents.get(agent), self.rooms.get(room or ""))
        return frozenset(tool for table in tables if table for tool in table.trusted_tools)


def load_config(path: Path | None, *, relative_to: Path | None = None) -> Config:
    """Load the config that `find_config(path)` locates, and register its secrets. Raises ConfigError."""
    path = find_config(path)
    values = read_config_values(path, relative_to)
    _reject_ignored_names(values)
    source = path or "the environment"
    try:
        config = Config(**values)
        secrets = list(list_secrets(config))
    except ValidationError as error:
        raise ConfigError(f"{source}: {format_validation_error(error, Config)}") from None
    except SettingsError as error:
        raise ConfigError(f"the environment: {error}; write a list as JSON") from None
    except RecursionError:
        raise ConfigError(f"{source}: tables are nested too deeply") from None
    for secret in secrets:
        add_secret(secret)
    return config


def _reject_ignored_names(values: dict[str, Any]) -> None:
    """pydantic-settings ignores a variable for an unknown table, and treats `_keys` as its own arguments."""
    for name in os.environ:
        table, delimiter, _ = name.removeprefix(ENVIRONMENT_PREFIX).lower().partition("__")
        if name.startswith(ENVIRONMENT_PREFIX) and delimiter and table not in Config.model_fields:
            closest_table = find_closest_match(table, Config.model_fields).upper()
            raise ConfigError(
                f"{name} names no section; did you mean {ENVIRONMENT_PREFIX}{closest_table}__...?"
            )
    for key in values:
        if key.startswith("_"):
            raise ConfigError(
                f"unknown key {key!r:.80}; did you mean {find_closest_match(key, Config.model_fields)}?"
            )
