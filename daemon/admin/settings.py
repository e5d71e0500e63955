"""The `[admin]` table."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from roomside.daemon.admin.addresses import DEFAULT_PORT

Principal = Annotated[str, StringConstraints(pattern=r"^(tag:[A-Za-z0-9-]+|[^@\s]+@[^@\s]*)$")]
"""A Tailscale login, such as `ada@example.com`, or a tag, such as `tag:dashboard`."""

Origin = Annotated[str, StringConstraints(pattern=r"^https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?$")]


class AdminSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = Field(True, description="Serve the admin API and the console.")
    tailnet: bool = Field(
        True, description="Admit tailnet peers, directly or through `tailscale serve`. Off: local only."
    )
    port: int = Field(DEFAULT_PORT, ge=1, le=65535, description="The HTTP port on the tailnet address.")
    owner: bool = Field(True, description="The user who owns this Tailscale node is an operator.")
    operators: tuple[Principal, ...] = Field(
        (), description="Tailscale logins and tags (`tag:name`) that may see and change everything."
    )
    viewers: tuple[Principal, ...] = Field(
        (), description="Tailscale logins and tags that may see everything but the log, and change nothing."
    )
    grant: str | None = Field(
        None,
        pattern=r"^[a-z0-9.-]+/\S+$",
        description="A Tailscale app capability, such as `example.com/cap/roomside`, whose values give "
        'a role: `{"role": "viewer"}` or `{"role": "operator"}`.',
    )
    origins: tuple[Origin, ...] = Field(
        (), description="Other web origins, such as `https://dash.example.ts.net`, that may use the API."
    )
    voice_sessions: int = Field(4, ge=0, le=32, description="Maximum number of concurrent browser calls.")
    tailscale_socket: Path = Field(
        Path("/run/tailscale/tailscaled.sock"), description="Tailscale's LocalAPI socket."
    )
