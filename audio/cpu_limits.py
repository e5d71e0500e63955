"""The CPU capacity that this process may use: its affinity mask and its cgroup's quota."""

import math
import os
from contextlib import suppress
from pathlib import Path

_MAX_INFERENCE_THREADS = 4


def get_available_cores(root: Path = Path("/")) -> float:
    """Return the core count, or the lowest CPU quota of this process's cgroup and its ancestors if lower."""
    limits = [float(os.process_cpu_count() or 1)]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                cgroup = Path(path.lstrip("/"))
                limits += (_read_quota(mount / each) for each in (cgroup, *cgroup.parents))
    return min(limits)


def get_inference_thread_count() -> int:
    """Threads beyond a cgroup's quota would spend it on waiting for each other."""
    return min(math.ceil(get_available_cores()), _MAX_INFERENCE_THREADS)


def _read_quota(directory: Path) -> float:
    """Return the quota in cores of a version 2 or version 1 cgroup. It is infinite if there is none."""
    for filenames in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((directory / name).read_text() for name in filenames).split()
            return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf
