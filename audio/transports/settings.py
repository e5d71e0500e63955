"""The `[audio]` section of the config."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

MAX_INPUT_CHANNEL = 32
_DEVICE_HELP = (
    "`default`, a card's name or part of it as `roomside devices` lists it, or a PCM from the ALSA config."
)


class AudioSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    transport: Literal["card", "none"] = Field(
        "card", description="`none` is for a host with no sound card, which serves only other rooms."
    )
    input: str = Field("default", min_length=1, max_length=200, description=f"The microphone: {_DEVICE_HELP}")
    input_channel: int | Literal["auto"] = Field(
        "auto",
        description="The microphone's channel on a stereo card or an array, from 1. "
        "`auto` uses a card's first channel that carries a signal, or the mix of an ALSA PCM.",
    )
    output: str = Field(
        "default", min_length=1, max_length=200, description=f"The loudspeaker: {_DEVICE_HELP}"
    )
    earcons: bool = Field(True, description="Short sounds for ready, wake, sleep, work and errors.")
    volume: int = Field(100, ge=0, le=100, description="The volume at start; 100 is full scale.")
    echo_cancellation: bool = Field(
        True, description="Turn it off only for a headset, or a speakerphone that cancels its own echo."
    )

    @field_validator("input_channel", mode="before")
    @classmethod
    def _validate_input_channel(cls, value: object) -> object:
        if str(value) not in ("auto", *map(str, range(1, MAX_INPUT_CHANNEL + 1))):
            raise ValueError(f'must be "auto" or a channel number from 1 to {MAX_INPUT_CHANNEL}')
        return value
