"""The settings that `[stt]` and `[tts]` share for remote providers."""

from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

_URL_SCHEMES = {"wyoming": ("tcp",), "openai": ("http", "https")}
_EXAMPLE_URLS = {"wyoming": "tcp://speech-host:10300", "openai": "http://speech-host:8000/v1"}


class RemoteSettings(BaseModel):
    """The base of `[stt]` and `[tts]`, each of which restricts `provider` to its own values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    provider: str
    url: str | None = Field(
        None, description="The server: `tcp://host:port` for `wyoming`, `http://host/v1` for `openai`."
    )
    api_key: SecretStr | None = Field(None, description="The provider's secret, if it needs one.")
    timeout_seconds: float = Field(
        10, gt=0, le=300, description="How long to wait for a server's response before it counts as down."
    )
    fallback: bool = Field(
        True, description="While the provider is down, use the default local model if it is installed."
    )
    service: str | None = Field(
        None,
        pattern=r"^pipecat\.services(\.\w+){2,}$",
        description="For `pipecat`, the class: `pipecat.services.<maker>.<module>.<Class>`.",
    )
    options: dict[str, Any] = Field({}, repr=False, description="For `pipecat`, more arguments of the class.")

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        if (self.provider == "pipecat") != bool(self.service):
            raise ValueError('service and provider = "pipecat" go together')
        if self.provider in _URL_SCHEMES:
            parts = urlsplit(self.url or "")
            has_port = parts.port is not None or parts.scheme != "tcp"
            if not (parts.scheme in _URL_SCHEMES[self.provider] and parts.hostname and has_port):
                raise ValueError(f"provider {self.provider} needs a url like {_EXAMPLE_URLS[self.provider]}")
        elif self.url:
            raise ValueError(f"url is for the providers wyoming and openai, not {self.provider}")
        return self
