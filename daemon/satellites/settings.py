"""The `[satellites]` section of the config."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from roomside.audio.satellite.protocol import DEFAULT_PORT
from roomside.daemon.admin.settings import Principal

RoomName = Annotated[str, StringConstraints(pattern=r"^\w[\w .-]{0,63}$")]
MachineName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,63}$", to_lower=True)]


class SatelliteSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = Field(False, description="Serve satellites on this machine's tailnet address.")
    port: int = Field(DEFAULT_PORT, ge=1, le=65535, description="The port that satellites connect to.")
    owner: bool = Field(True, description="Admit the machines of the user who owns this Tailscale node.")
    allow: tuple[Principal, ...] = Field(
        (), description="Other Tailscale logins and tags (`tag:name`) whose machines may be satellites."
    )
    rooms: dict[RoomName, MachineName] = Field(
        {},
        description='Room names for Tailscale machines, such as `kitchen = "pi-zero"`. '
        "Any other satellite's room is named after its machine.",
    )
    max_rooms: int = Field(16, ge=1, le=48, description="How many satellites may have a room at once.")

    @model_validator(mode="after")
    def _validate_unique_machines(self) -> Self:
        machines = list(self.rooms.values())
        for machine in machines:
            if machines.count(machine) > 1:
                raise ValueError(f"the machine {machine} is given more than one room")
        return self
