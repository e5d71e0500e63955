"""The health checks: each component reports its current issue, and the fix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from roomside.daemon.logs import redact_secrets

type Probe = Callable[[], tuple[str, str] | None]
"""Returns an issue and its fix, or None. It does no I/O."""


@dataclass(frozen=True)
class HealthCheck:
    name: str
    ok: bool
    problem: str = ""
    fix: str = ""

    def to_json(self) -> dict[str, object]:
        return {"name": self.name, "ok": self.ok, "problem": self.problem, "fix": self.fix}


class Health:
    def __init__(self) -> None:
        self._probes: dict[str, Probe] = {}

    @contextmanager
    def register_probe(self, name: str, probe: Probe) -> Iterator[None]:
        self._probes[name] = probe
        try:
            yield
        finally:
            self._probes.pop(name, None)

    def run_checks(self) -> list[HealthCheck]:
        issues = ((name, probe()) for name, probe in self._probes.items())
        return [HealthCheck(name, not issue, *map(redact_secrets, issue or ())) for name, issue in issues]
