import logging
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loguru import logger as loguru

from roomside.daemon import logs

log = logging.getLogger("roomside.test")


@pytest.fixture
def read_lines(capsys, monkeypatch):
    root, package_logger = logging.getLogger(), logging.getLogger("roomside")
    levels = root.level, package_logger.level
    monkeypatch.setattr(root, "handlers", [])
    monkeypatch.setattr(logs, "_secrets", [])
    logs.setup_logging("info")
    yield lambda: [line.split(maxsplit=2)[2] for line in capsys.readouterr().err.splitlines()]
    loguru.remove()
    logging.captureWarnings(False)
    root.setLevel(levels[0])
    package_logger.setLevel(levels[1])


def test_fields_follow_the_message_and_cannot_forge_a_line(read_lines):
    logs.setup_logging("info")
    log.info(
        "Turn", extra={"room": "den", "ms": 1.23456, "none": None, "text": 'a" b=1\nerror \x1b[2J\u2028'}
    )
    assert read_lines() == ['info    test: Turn room=den ms=1.235 text="a\\" b=1\\nerror \\u001b[2J\\u2028"']


@given(st.text(st.characters(exclude_categories=())))
def test_escaped_text_is_printable(text):
    assert logs.escape_control_characters(text).isprintable()


def test_secrets_are_redacted_in_output_and_recent_records(read_lines):
    secret = "hunter2\\key"
    logs.add_secret(secret)
    try:
        raise ValueError(f"bad header {secret!r}")
    except ValueError:
        log.exception("Sent %s", secret, extra={"url": "http://me:hunter2@host/", "cut": "x" * 1995 + secret})
    output = f"{read_lines()} {logs.get_recent_records()[-1]}"
    assert "hunte" not in output
    assert "bad header '[secret]'" in logs.get_recent_records()[-1]["fields"]["traceback"]


def test_library_records_below_warning_are_dropped_at_debug_level(read_lines):
    logs.setup_logging("debug")
    logging.getLogger("httpx").info("a whole request")
    loguru.debug("a frame")
    loguru.warning("100% of {braces}")
    assert [line.split(": ")[1] for line in read_lines()] == ["100% of {braces}"]


def test_repeated_warnings_are_rate_limited_and_counted(read_lines, monkeypatch):
    for number in range(1000):
        log.warning("Overrun", extra={"number": number})
    log.warning("Something else")
    assert len(read_lines()) == logs.MAX_WARNINGS_PER_WINDOW + 1
    later = logs.time.monotonic() + logs.RATE_LIMIT_WINDOW_SECONDS + 1
    monkeypatch.setattr(logs, "time", SimpleNamespace(**{**vars(logs.time), "monotonic": lambda: later}))
    log.warning("Overrun")
    assert read_lines() == ["warning test: Overrun repeats_skipped=990"]


def test_recent_records_are_bounded(read_lines):
    for number in range(logs.MAX_RECENT_RECORDS + 10):
        log.info(f"Message {number}")
    recent = logs.get_recent_records()
    assert (len(recent), recent[0]["message"]) == (logs.MAX_RECENT_RECORDS, "Message 10")


def test_audit_records_ignore_level_and_rate_limit(read_lines):
    logs.setup_logging("error")
    for _ in range(logs.MAX_INFO_RECORDS_PER_WINDOW + 5):
        logging.getLogger(logs.AUDIT_LOGGER_NAME).info("Admin change")
    assert len(read_lines()) == logs.MAX_INFO_RECORDS_PER_WINDOW + 5
