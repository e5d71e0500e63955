"""The clocks that the daemon reads. Tests inject virtual ones."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from pathlib import Path


def read_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def reload_system_time_zone() -> None:
    """Make the C library notice a changed /etc/localtime. To `datetime`, None means that zone."""
    time.tzset()


@dataclass(frozen=True)
class Clock:
    get_monotonic_time: Callable[[], float] = time.monotonic
    """Must advance at the rate of the event loop's clock."""
    get_unix_time: Callable[[], float] = time.time
    get_time_zone: Callable[[], tzinfo | None] = reload_system_time_zone
    boot_id: str = field(default_factory=read_boot_id)
    """Monotonic times are comparable between processes that have the same boot id."""

    def convert_to_unix_time(self, monotonic_time: float) -> float:
        return self.get_unix_time() - (self.get_monotonic_time() - monotonic_time)

    def get_local_time(self) -> datetime:
        return datetime.fromtimestamp(self.get_unix_time(), self.get_time_zone())
