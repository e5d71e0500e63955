"""The `[letta]` section of the config."""

from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator


class LettaSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: str | None = Field(
        None,
        description="The server: `http://` or `https://` for the REST API, `ws://` or `wss://` for the "
        "App Server. There is no default, so nothing goes to Letta Cloud unless it is named here.",
    )
    token: SecretStr | None = Field(None, description="The server's password or API key.")
    agent: str | None = Field(None, min_length=1, description="The agent that answers: a name or an id.")
    conversation: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        description="A named conversation with a history of its own, created on first use. Unset, voice "
        "shares the agent's default conversation with text clients.",
    )
    speak: Literal["auto", "final", "eager"] = Field(
        "auto",
        description="`auto` starts speaking once a step's text is over twice as long as any text that the "
        "agent has recently written before a tool call. `final` waits for the complete answer. `eager` "
        "speaks all assistant text as it streams, including text before a tool call.",
    )
    streaming: bool = Field(
        True,
        description="Stream replies from a REST server. After two consecutive stream faults, Roomside "
        "stops streaming for 30 minutes.",
    )
    trusted_tools: tuple[str, ...] = Field(
        (), description="Tools that may run on a spoken request without a spoken yes."
    )
    request_timeout_seconds: float = Field(
        10, gt=0, le=300, description="How long the server may take to connect or answer a small request."
    )
    quiet_seconds: float = Field(
        10,
        gt=0,
        le=300,
        description="After this much silence in a run, Roomside checks that the server is still there.",
    )
    busy_timeout_seconds: float = Field(
        60, gt=0, le=3600, description="How long a turn waits for another client's run to end."
    )
    run_timeout_seconds: float = Field(
        1200, gt=0, le=86400, description="How long one turn may run before it is cancelled."
    )

    @field_validator("url")
    @classmethod
    def _normalize_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname or parts.port == 0:
            raise ValueError("must look like http://host:8283 (REST) or ws://host:4500 (App Server)")
        if parts.username or parts.password or parts.query or parts.fragment:
            raise ValueError("must contain only an address; give the secret as LETTA_TOKEN")
        path = parts.path.rstrip("/")
        if parts.scheme.startswith("http"):
            path = path.removesuffix("/v1")  # Every REST path starts with it.
        return parts._replace(path=path).geturl()

    @field_validator("token")
    @classmethod
    def _validate_token(cls, token: SecretStr | None) -> SecretStr | None:
        secret = token.get_secret_value().strip() if token else ""
        if not (secret.isascii() and secret.isprintable()):
            raise ValueError("must be one line of ASCII text")
        return SecretStr(secret) if secret else None
