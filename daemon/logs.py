"""Structured logging: one line for each record, with secret redaction and rate limiting."""

import json
import logging
import os
import re
import sys
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, override

MAX_RECENT_RECORDS = 500
MAX_VALUE_CHARS = 2000
MAX_TRACEBACK_CHARS = 8000
RATE_LIMIT_WINDOW_SECONDS = 60.0
MAX_WARNINGS_PER_WINDOW = 10
"""The limit for each message. The next record written reports the number dropped as `repeats_skipped`."""
MAX_INFO_RECORDS_PER_WINDOW = 120
AUDIT_LOGGER_NAME = "roomside.audit"
"""Records who changed what. Exempt from the log level and from rate limiting."""
_MAX_RATE_LIMIT_WINDOWS = 1000

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_URL_USERINFO = re.compile(r"(?<=://)[^/\s@]{1,512}@")
_UNQUOTED_VALUE = re.compile(r"[\w.,:/@+-]+")

_secrets: list[str] = []
_recent_records: deque[dict[str, Any]] = deque(maxlen=MAX_RECENT_RECORDS)


def add_secret(value: str) -> None:
    """Register `value` for replacement by `redact_secrets`."""
    if value and value not in _secrets:
        # Libraries quote rejected values, so register the escaped form too.
        _secrets[:] = sorted({*_secrets, value, repr(value)[1:-1]}, key=len, reverse=True)


def redact_secrets(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[secret]")
    return _URL_USERINFO.sub("[secret]@", text)


def get_recent_records() -> list[dict[str, Any]]:
    """Return the latest records, oldest first: `time`, `level`, `logger`, `message` and `fields`."""
    return list(_recent_records)


def setup_logging(level: str | int = "info") -> None:
    """Log to the journal under systemd, and to stderr otherwise. Idempotent."""
    root = logging.getLogger()
    root.handlers = [
        *(h for h in root.handlers if not isinstance(h, _StructuredHandler)),
        _StructuredHandler(_is_stderr_journal()),
    ]
    package_logger = logging.getLogger("roomside")
    package_logger.setLevel(level.upper() if isinstance(level, str) else level)
    # Below WARNING, libraries log request bodies and transcripts.
    root.setLevel(max(logging.WARNING, package_logger.level))
    logging.getLogger(AUDIT_LOGGER_NAME).setLevel(logging.INFO)
    logging.captureWarnings(True)

    from loguru import logger

    logger.remove()
    logger.add(_forward_loguru_record, level=root.level, format="{message}", backtrace=False, diagnose=False)


def _forward_loguru_record(message: Any) -> None:
    record = message.record
    error = record["exception"]
    logging.getLogger(record["name"]).log(
        record["level"].no, record["message"], exc_info=tuple(error) if error else None
    )


def _is_stderr_journal() -> bool:
    """JOURNAL_STREAM is inherited, so compare it with the device and inode of stderr."""
    if "JOURNAL_STREAM" not in os.environ:
        return False
    stderr = os.fstat(2)
    return os.environ["JOURNAL_STREAM"] == f"{stderr.st_dev}:{stderr.st_ino}"


@dataclass
class _RateLimitWindow:
    started_at: float
    count: int = 0


class _StructuredHandler(logging.Handler):
    def __init__(self, use_journal: bool) -> None:
        super().__init__()
        self._use_journal = use_journal
        self._windows: dict[tuple[str, int, str], _RateLimitWindow] = {}

    @override
    def emit(self, record: logging.LogRecord) -> None:
        try:
            dropped_count = self._apply_rate_limit(record)
            if dropped_count is not None:
                self._write(record, dropped_count)
        except Exception:
            # Handler.handleError would print the record's arguments without redaction.
            print(f"A record from {record.name} could not be logged", file=sys.stderr)

    def _apply_rate_limit(self, record: logging.LogRecord) -> int | None:
        """Return None to drop `record`, or else the number of its repeats that were dropped."""
        if record.levelno <= logging.DEBUG or record.name == AUDIT_LOGGER_NAME:
            return 0
        max_count = (
            MAX_WARNINGS_PER_WINDOW if record.levelno >= logging.WARNING else MAX_INFO_RECORDS_PER_WINDOW
        )
        # Roomside's messages are constants. A library's messages vary, so they share one limit per logger.
        key = (record.name, record.levelno, str(record.msg) if record.name.startswith("roomside") else "")
        now, dropped_count = time.monotonic(), 0
        window = self._windows.get(key)
        if window is None or now - window.started_at > RATE_LIMIT_WINDOW_SECONDS:
            dropped_count = max(window.count - max_count, 0) if window else 0
            if len(self._windows) >= _MAX_RATE_LIMIT_WINDOWS:
                self._windows.clear()
            window = self._windows[key] = _RateLimitWindow(now)
        window.count += 1
        return dropped_count if window.count <= max_count else None

    def _write(self, record: logging.LogRecord, dropped_count: int) -> None:
        message = redact_secrets(record.getMessage())[:MAX_VALUE_CHARS]
        fields = {
            key: _sanitize_field(value)
            for key, value in vars(record).items()
            if key not in _STANDARD_ATTRIBUTES
        }
        if dropped_count:
            fields["repeats_skipped"] = dropped_count
        if record.exc_info and record.exc_info[0]:
            fields["traceback"] = redact_secrets(logging.Formatter().formatException(record.exc_info))[
                -MAX_TRACEBACK_CHARS:
            ]
        level = record.levelname.lower()
        _recent_records.append(
            {
                "time": record.created,
                "level": level,
                "logger": record.name,
                "message": message,
                "fields": fields,
            }
        )
        pairs = (f"{key}={_quote_field(value)}" for key, value in fields.items() if value is not None)
        line = " ".join((escape_control_characters(message), *pairs))
        if self._use_journal:
            _send_to_journal(record, line, fields)
        else:
            timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
            name = record.name.removeprefix("roomside.")
            sys.stderr.write(f"{timestamp}.{int(record.msecs):03} {level:<7} {name}: {line}\n")


def _send_to_journal(record: logging.LogRecord, line: str, fields: dict[str, Any]) -> None:
    from systemd.journal import JournalHandler, sendv

    sendv(
        f"MESSAGE={line}",
        f"PRIORITY={JournalHandler.map_priority(record.levelno)}",
        "SYSLOG_IDENTIFIER=roomside",
        f"LOGGER={record.name}",
        *(f"ROOMSIDE_{key.upper()}={value}" for key, value in fields.items() if value is not None),
    )


def _sanitize_field(value: object) -> object:
    if isinstance(value, float):
        return round(value, 3)
    if value is None or isinstance(value, int):
        return value
    return redact_secrets(str(value))[:MAX_VALUE_CHARS].encode(errors="replace").decode()


def _quote_field(value: object) -> str:
    text = str(value)
    return (
        text
        if _UNQUOTED_VALUE.fullmatch(text)
        else escape_control_characters(json.dumps(text, ensure_ascii=False))
    )


def escape_control_characters(text: str) -> str:
    """Escape line breaks, terminal control codes and other non-printable characters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
