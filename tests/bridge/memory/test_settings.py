import pytest

from roomside.bridge.memory.settings import MemorySettings


@pytest.mark.parametrize(
    "section",
    [
        {"redact": ["("]},
        {"redact": ["a*"]},
        {"redact": ["a{99999999999}"]},
        {"redact": ["(" * 5000 + "a" + ")" * 5000]},
        {"redact": ["a"] * 101},
        {"letta": {"agents": ["a"] * 17}},
        {"stigmem": {"url": "stigmem-host:8765"}},
        {"stigmem": {"url": "http://user:hunter2@host"}},
        {"stigmem": {"api_key": "hunter2\nX: y"}},
        {"zep": {"transcripts": True}},
    ],
)
def test_invalid_settings_are_rejected_without_echoing_secret(section):
    with pytest.raises(ValueError, match="validation error") as raised:
        MemorySettings(**section)
    assert "hunter2" not in str(raised.value)
