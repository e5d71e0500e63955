"""The `[timers]` and `[quiet_hours]` sections."""

from datetime import time
from typing import Self

from pydantic import Field, field_validator, model_validator

from roomside.daemon.conversation.settings import Section


class TimerSettings(Section):
    alarm_volume: int = Field(100, ge=10, le=100, description="The volume to which an alarm rises.")
    snooze_minutes: float = Field(9, ge=1, le=120, description="How long a snooze lasts.")
    spread_after_seconds: float = Field(
        60, ge=0, description="A timer that rings this long also rings in the other rooms."
    )


class QuietHoursSettings(Section):
    start: time | None = Field(None, description='The local time at which they begin, such as `"22:00"`.')
    end: time | None = Field(None, description="The local time at which they end.")
    volume: int = Field(
        40, ge=0, le=100, description="The highest volume, except for alarms and urgent text."
    )

    @field_validator("start", "end", mode="before")
    @classmethod
    def _pad_hour(cls, value: object) -> object:
        if isinstance(value, int | float):
            raise ValueError(f'must be a time of day such as "22:00", got {value}')
        return value.strip().zfill(5) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _require_both_times(self) -> Self:
        if (self.start is None) != (self.end is None):
            raise ValueError("start and end must be set together")
        if any(value and value.tzinfo for value in (self.start, self.end)):
            raise ValueError("start and end are local times, and take no UTC offset")
        return self

    def contains_time(self, local_time: time) -> bool:
        if self.start is None or self.end is None:
            return False
        if self.start <= self.end:
            return self.start <= local_time < self.end
        return local_time >= self.start or local_time < self.end
