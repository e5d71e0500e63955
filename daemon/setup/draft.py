"""The command-line options of `roomside setup`, and the config changes made so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

from pydantic import ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from roomside.daemon.config.editing import ConfigChanges
from roomside.daemon.config.errors import format_validation_error
from roomside.daemon.config.schema import Config
from roomside.daemon.logs import add_secret


class SetupError(Exception):
    """Setup cannot continue. The message names the cause."""


@dataclass(frozen=True)
class SetupOptions:
    """An option that is given replaces its prompt."""

    url: str | None = None
    token: str | None = None
    agents: Sequence[str] = ()
    microphone: str | None = None
    loudspeaker: str | None = None
    wake_word: str | None = None
    tools_to_trust: Sequence[str] = ()
    tools_to_guard: Sequence[str] = ()
    is_interactive: bool = True
    run_checks: bool = True


class _UnlayeredConfig(Config):
    """Ignores the environment, which would otherwise override the values under validation."""

    @classmethod
    @override
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


class ConfigDraft:
    """Validates each change, and applies it to `config` in memory."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.changes: ConfigChanges = {}
        self.token: str | None = None
        """A new Letta token. It is stored separately from `changes`."""

    def set_values(self, *table_path: str, **values: Any) -> None:
        """Set the keys in `values` that are not None, creating the table. Raises SetupError."""
        values = {key: value for key, value in values.items() if value is not None}
        self._apply_values(table_path, values)
        self.changes.setdefault(table_path, {}).update(values)

    def set_token(self, token: str) -> None:
        add_secret(token)
        self._apply_values(("letta",), {"token": token})
        self.token = token

    def _apply_values(self, table_path: tuple[str, ...], values: dict[str, Any]) -> None:
        table = document = self.config.model_dump()
        for name in table_path:
            table = table.setdefault(name, {})
        table.update(values)
        try:
            self.config = _UnlayeredConfig(**document)
        except ValidationError as error:
            raise SetupError(format_validation_error(error, Config)) from None
