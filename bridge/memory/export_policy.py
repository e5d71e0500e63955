"""Decides which facts may be sent to a store, and redacts their text."""

import ipaddress
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from roomside.bridge.memory.facts import MAX_FIELD_CHARS, MAX_VALUE_CHARS, Fact, FactValue
from roomside.bridge.memory.settings import MemorySettings

REDACTED = "[redacted]"

_SECRET_KEYWORD = (
    r"(?<![a-z])(?:pass(?:word|code|phrase)|api[ _-]?key|(?:access|auth)[ _-]?token|secret[ _-]?key)"
)
_SECRET_RELATION = re.compile(
    rf"{_SECRET_KEYWORD}$|(?<![a-z])(?:pin|secret|token|private[_-]?key)$", re.IGNORECASE
)
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])")
_SECRET_PATTERNS = (
    r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)",
    r"\b(?:sk-|gh[pousr]_|github_pat_|xox[abprs]-|tskey-|hf_)[\w-]{16,}",
    r"\bAKIA[A-Z0-9]{16}\b",
    r"\bBearer [\w.~+/=-]{16,}",
    rf"(?i){_SECRET_KEYWORD}(?: is\b:?|[\"']? ?[:=]) ?(?:\"[^\"\n]{{0,200}}\"|\S+)",
)


class Redactor:
    """Applies `memory.redact` and `memory.redact_secrets`."""

    def __init__(self, settings: MemorySettings) -> None:
        self._redact_secrets = settings.redact_secrets
        builtin_patterns = _SECRET_PATTERNS if settings.redact_secrets else ()
        self._patterns = [re.compile(pattern) for pattern in builtin_patterns + settings.redact]

    def redact_text(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(REDACTED, text)
        return text

    def redact_fact(self, fact: Fact) -> Fact:
        value = fact.value
        if value.v is not None:
            is_secret = self._redact_secrets and _SECRET_RELATION.search(
                _CAMEL_CASE_BOUNDARY.sub("_", fact.relation)
            )
            text = REDACTED if is_secret else self.redact_text(value.text)
            if text != value.text:
                value = FactValue(type="text" if value.type == "text" else "string", v=text[:MAX_VALUE_CHARS])
        fields = {
            name: self.redact_text(getattr(fact, name))[:MAX_FIELD_CHARS]
            for name in ("entity", "relation", "source")
        }
        return fact.model_copy(update=fields | {"value": value})


@dataclass(frozen=True)
class ExportPolicy:
    """The export rules of one store."""

    scopes: Collection[str]
    scopes_setting_name: str
    is_loopback: bool = False

    @classmethod
    def create_for_letta(cls, settings: MemorySettings, url: str | None) -> Self:
        return cls(settings.letta.scopes, "memory.letta.scopes", _is_loopback_url(url or ""))

    def get_rejection_reason(self, fact: Fact) -> str | None:
        """Return why `fact` must be withheld, or None if it may be sent."""
        if fact.scope == "local" and not self.is_loopback:
            return "scope local never goes to another machine"
        if fact.scope not in self.scopes:
            return f"scope {fact.scope} is not in {self.scopes_setting_name}"
        if fact.garden_id:
            return "it belongs to a garden, which only its members may read"
        if fact.sanitizer_warnings or fact.sanitizer_redacted:
            return "Stigmem's sanitizer flagged it"
        if fact.source == "system:stigmem" or re.match("stigmem:(?!//)", fact.entity):
            return "it is Stigmem's own bookkeeping"
        if (expires_at := fact.expires_at) is not None and expires_at <= time.time():
            return "it has expired"
        return None


def _is_loopback_url(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
