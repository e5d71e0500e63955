"""The result of a check, and its schema in `roomside doctor --json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from roomside.daemon.logs import redact_secrets


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: Verdict
    detail: str
    fix: str = ""
    values: Mapping[str, float | str | None] = field(default_factory=dict)
    """Measurements for scripts. The keys are external names."""

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "verdict": self.verdict.value,
            "detail": redact_secrets(self.detail),
            "fix": redact_secrets(self.fix),
            "values": dict(self.values),
        }
