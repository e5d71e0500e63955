import pytest

from roomside.bridge.memory.export_policy import ExportPolicy, Redactor
from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.settings import MemorySettings
from tests.support.memory import make_fact_record


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"scope": "local"}, "never goes to another machine"),
        ({"scope": "company"}, "not in memory.letta.scopes"),
        ({"garden_id": "g"}, "garden"),
        ({"sanitizer_warnings": ["injection"]}, "sanitizer"),
        ({"entity": "stigmem:resolution:1"}, "bookkeeping"),
        ({"valid_until": "2020-01-01T00:00:00-08:00"}, "expired"),
    ],
)
def test_policy_rejection_reasons(overrides, reason):
    policy = ExportPolicy.create_for_letta(
        MemorySettings(letta={"scopes": ["local", "team"]}), "http://letta-host:8283"
    )
    assert (
        policy.get_rejection_reason(
            Fact.from_record(make_fact_record(entity="stigmem://home/user/a", valid_until="tomorrow"))
        )
        is None
    )
    assert reason in policy.get_rejection_reason(Fact.from_record(make_fact_record(**overrides)))


def test_local_scope_requires_listing_and_loopback_url():
    local = Fact.from_record(make_fact_record(scope="local"))
    listed = MemorySettings(letta={"scopes": ["local"]})
    assert ExportPolicy.create_for_letta(listed, "http://[::1]:8283").get_rejection_reason(local) is None
    assert ExportPolicy.create_for_letta(listed, "http://localhost.example.com").get_rejection_reason(local)
    assert ExportPolicy.create_for_letta(MemorySettings(), "http://localhost:8283").get_rejection_reason(
        local
    )
    with pytest.raises(ValueError, match="scopes"):
        MemorySettings(zep={"api_key": "k", "scopes": ["local"]})


@pytest.mark.parametrize(
    ("relation", "value", "expected"),
    [
        ("memory:note", "The wifi password is hunter2 upstairs", "The wifi [redacted] upstairs"),
        ("memory:note", "use sk-" + "a" * 30, "use [redacted]"),
        ("memory:note", "call 555-0100", "call [redacted]"),
        ("door:pin", 1234, "[redacted]"),
        ("home:wifiPassword", "hunter2", "[redacted]"),
        ("work:secretary", "She passed the task-force's test", "She passed the task-force's test"),
        ("tennis:topspin", 7, 7),
    ],
)
def test_redaction_replaces_secrets(relation, value, expected):
    redactor = Redactor(MemorySettings(redact=[r"\d{3}-\d{4}"]))
    assert (
        redactor.redact_fact(Fact.from_record(make_fact_record(relation=relation, value=value))).value.v
        == expected
    )
