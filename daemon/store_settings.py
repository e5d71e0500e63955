"""The `[transcripts]` section of the config."""

from pydantic import BaseModel, ConfigDict, Field


class TranscriptSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = Field(True, description="Store each turn's text and timings. Audio is never stored.")
    days: int = Field(30, ge=1, le=3650, description="Erase a turn after this many days.")
    max_turns: int = Field(5000, ge=1, le=100_000, description="Keep at most this many of the newest turns.")
