"""The `[memory]` section of the config."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, SecretStr, model_validator

Scope = Literal["local", "team", "company", "public"]


def _validate_url(text: str) -> str:
    url = HttpUrl(text)
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("give only the scheme, host, port and path; the key has a setting of its own")
    return str(url).rstrip("/")


def _validate_pattern(text: str) -> str:
    try:
        compiled = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if compiled.match(""):
        raise ValueError("the pattern matches empty text, so it would match everywhere")
    return text


def _validate_api_key(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]*", secret.get_secret_value()):
        raise ValueError("an API key must be printable ASCII, with no spaces or line breaks")
    return secret


def get_secret_value(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


BaseUrl = Annotated[str, AfterValidator(_validate_url)]
ApiKey = Annotated[SecretStr, AfterValidator(_validate_api_key)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class StigmemSettings(_Section):
    url: BaseUrl | None = Field(None, description="The Stigmem node, such as `http://stigmem-host:8765`.")
    api_key: ApiKey | None = Field(None, description="A key with `read`, `write` and `audit.read`.")
    source_entity: str = Field(
        "agent:roomside",
        pattern=r"^\S+$",
        max_length=2048,
        description="The source of imported facts. Stigmem marks them attested if it is the key's entity.",
    )


class ArchiveSettings(_Section):
    agents: tuple[str, ...] | None = Field(
        None,
        max_length=16,
        description="The agents whose archives are synced, by name or id. Unset: `letta.agent`. `[]`: none.",
    )
    scopes: tuple[Scope, ...] = Field(
        ("team", "company", "public"),
        description="The scopes that go to the archives. `local` goes only to a Letta on this machine.",
    )
    learn: bool = Field(
        False,
        description="Import the passages that the agents wrote themselves into Stigmem, where every key with "
        "`read` permission can read them.",
    )


class ZepSettings(_Section):
    api_key: ApiKey | None = Field(None, description="Zep's API key. Setting it enables the Zep sync.")
    base_url: BaseUrl | None = Field(None, description="Zep's API, ending in `/api/v4`. Unset: Zep Cloud.")
    user: str = Field(
        "roomside", min_length=1, max_length=200, description="The Zep user whose graph holds the facts."
    )
    scopes: tuple[Literal["team", "company", "public"], ...] = Field(
        ("public",), description="The scopes that go to Zep. `local` never does."
    )
    learn: bool = Field(
        True,
        description="Import into Stigmem the facts that Zep extracts from transcripts or other clients.",
    )
    transcripts: bool = Field(False, description="Send the rooms' transcripts to Zep.")

    @model_validator(mode="after")
    def _require_api_key(self) -> Self:
        if (self.base_url or self.transcripts) and not self.api_key:
            raise ValueError("base_url and transcripts require an API key: set ZEP_API_KEY")
        return self


class MemorySettings(_Section):
    stigmem: StigmemSettings = Field(StigmemSettings(), description="The shared fact store.")
    letta: ArchiveSettings = Field(ArchiveSettings(), description="The agents' archives.")
    zep: ZepSettings = Field(ZepSettings(), description="Zep's graph.")
    import_scope: Scope = Field(
        "local",
        description="The scope of imported facts. A store that lists this scope receives them too.",
    )
    redact: tuple[Annotated[str, AfterValidator(_validate_pattern)], ...] = Field(
        (), max_length=100, description="Regular expressions. What they match is sent as `[redacted]`."
    )
    redact_secrets: bool = Field(True, description="Also redact passwords, API keys and private keys.")
    poll_seconds: float = Field(
        2, ge=0.05, le=3600, description="The polling interval of Stigmem's change feed."
    )
    learn_seconds: float = Field(
        60, ge=0.05, le=86400, description="The polling interval for imports from the archives and Zep."
    )
    timeout_seconds: float = Field(60, ge=0.1, le=600, description="The timeout of a request to a store.")
    settle_seconds: float = Field(
        120,
        ge=0,
        le=3600,
        description="How long a write with no response may still commit. It is not retried before then.",
    )

    @property
    def enabled(self) -> bool:
        return bool(self.stigmem.url or self.zep.api_key)
