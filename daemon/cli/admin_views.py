"""Terminal output for the daemon's responses. All text from the daemon is sanitized before it is printed."""

import json
import time
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from roomside.daemon.logs import escape_control_characters

type JsonObject = dict[str, Any]

STATUS_COLUMNS = ("Device", "Room", "State", "Agent", "Mic", "Volume", "Timers", "Health", "Up")
STATE_STYLES = {
    "listening": "green",
    "thinking": "magenta",
    "tool_working": "yellow",
    "confirming": "bold yellow",
    "speaking": "blue",
}
LOG_LEVEL_STYLES = {"warning": "yellow", "error": "red", "critical": "bold red"}

console = Console(markup=False, emoji=False, highlight=False)


def _create_text(value: object, style: str = "") -> Text:
    """Return `value` as literal text, with no Rich markup and no terminal escape codes."""
    return Text(escape_control_characters(str(value)), style)


def _print_line(*parts: Text | str) -> None:
    console.print(Text.assemble(*parts), soft_wrap=True)


def format_duration(seconds: float) -> str:
    days, remainder = divmod(int(seconds), 86_400)
    hours, remainder = divmod(remainder, 3600)
    if days:
        return f"{days}d {hours}h"
    return f"{hours}h {remainder // 60}m" if hours else f"{remainder // 60}m {remainder % 60}s"


def format_timestamp(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))


def _format_fields(fields: JsonObject) -> str:
    return " ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())


def print_status(devices: list[JsonObject]) -> None:
    table = Table(*STATUS_COLUMNS, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    notes: list[Text] = []
    for device in devices:
        name = _create_text(device["host"] or device.get("name", "local"), "bold")
        if "error" in device:
            table.add_row(name, "", Text("unreachable", "red"))
            notes.append(Text.assemble(name, ": ", _create_text(device["error"], "red")))
            continue
        failed_checks = [check for check in device["health"]["checks"] if not check["ok"]]
        health = Text(f"{len(failed_checks)} to fix", "red") if failed_checks else Text("ok", "green")
        rows = list(map(_create_room_cells, device["rooms"])) or [[Text("no room", "dim"), *[Text()] * 5]]
        table.add_row(name, *rows[0], health, format_duration(device["uptime_seconds"]))
        for row in rows[1:]:
            table.add_row("", *row)
        for check in failed_checks:
            problem = _create_text(f"{check['name']}: {check['problem']}", "red")
            notes.append(Text.assemble(name, " ", problem, "\n  ", _create_text(check["fix"])))
        if memory := device["memory"]:
            pending, failed = (sum(each[key] for each in memory["workers"]) for key in ("pending", "failed"))
            counts = f" memory: facts {memory['facts']}, pending {pending}, failed {failed}"
            notes.append(Text.assemble(name, _create_text(counts)))
        run_count = sum(len(room.get("runs", ())) for room in device["rooms"])
        if (answer_count := len(device.get("waiting_answers", ()))) or run_count:
            summary = f" unfinished turns {run_count}, waiting answers {answer_count}: see `roomside runs`"
            notes.append(Text.assemble(name, summary))
        if device["console"] and len(devices) == 1:
            notes.append(_create_text(f"Console: {device['console']}"))
    if any("error" not in device for device in devices):
        console.print(table)
        notes = [Text(), *notes] if notes else []
    for note in notes:
        _print_line(note)


def _create_room_cells(room: JsonObject) -> list[Text]:
    return [
        _create_text(room["name"]),
        _create_text(room["state"], STATE_STYLES.get(room["state"], "")),
        _create_text(room["agent"]),
        Text("muted", "red") if room["muted"] else Text("on"),
        _create_text(room["volume"]),
        _create_text(len(room["timers"]) or "-"),
    ]


def print_event(event: JsonObject) -> None:
    event_type = event["type"]
    fields = {key: value for key, value in event.items() if key not in ("type", "time", "room", "generation")}
    if event_type == "snapshot":
        detail = ", ".join(f"{room['name']} is {room['state']}" for room in event["rooms"])
    elif event_type == "turn":
        detail = _summarize_turn(event)
    elif event_type == "runs":
        detail = ", ".join(f"{run['agent']} {run['phase']}" for run in event.get("runs", ())) or "none"
    elif event_type == "health":
        problems = (f"{check['name']}: {check['problem']}" for check in event["checks"] if not check["ok"])
        detail = "; ".join(problems) or "ok"
    elif len(fields) == 1 and isinstance(value := next(iter(fields.values())), str):
        detail = value
    else:
        detail = _format_fields(fields)
    _print_line(
        Text(time.strftime("%H:%M:%S ", time.localtime(event["time"])), "dim"),
        _create_text(f"{event.get('room', ''):<10} ", "bold"),
        _create_text(f"{event_type:<14} ", "cyan"),
        _create_text(detail, STATE_STYLES.get(detail, "") if event_type == "state" else ""),
    )


def print_log_records(records: list[JsonObject]) -> None:
    for record in records:
        fields = {key: value for key, value in record["fields"].items() if value is not None}
        _print_line(
            Text(f"{format_timestamp(record['time'])} ", "dim"),
            _create_text(f"{record['level']:<7} ", LOG_LEVEL_STYLES.get(record["level"], "")),
            _create_text(f"{record['message']} ", "bold"),
            _create_text(_format_fields(fields)),
        )


def print_runs(runs: list[JsonObject], answers: list[JsonObject], device_time: float) -> None:
    if not runs and not answers:
        _print_line("No turn is running, and no answer is waiting.")
    for run in runs:
        elapsed = format_duration(max(0, device_time - run["started_at"]))
        _print_line(_create_text(f"{run['room']}  {run['agent']}  {run['phase']} for {elapsed}", "bold"))
        _print_line("  You: ", _create_text(run["text"]))
        if run["tool_calls"]:
            _print_line("  Tools: ", _create_text(", ".join(run["tool_calls"])))
    for answer in answers:
        header = f"{answer['room']}  waiting since {format_timestamp(answer['answered_at'])}  {answer['id']}"
        _print_line(_create_text(header, "bold"))
        _print_line("  You: ", _create_text(answer["text"]))
        _print_line(_create_text(f"  {answer['agent']}: {' '.join(answer['reply'].splitlines())}"))


def print_detections(detections: list[JsonObject]) -> None:
    if not detections:
        _print_line("No wake without a request, and no ignored speech, is recorded.")
    for detection in detections:
        if detection["kind"] == "wake_without_request":
            description = (
                f"woke on {detection['word']}, no request: {detection['level_db']:+.0f} dB over the noise"
            )
        else:
            description = f"ignored speech: {detection['level_db']:+.0f} dB against the caller"
        score = "" if detection["score"] is None else f", score {detection['score']:.2f}"
        _print_line(
            Text(f"{format_timestamp(detection['time'])}  ", "dim"),
            _create_text(f"{detection['room']}  ", "bold"),
            _create_text(description + score),
        )


def _summarize_turn(turn: JsonObject) -> str:
    latency_ms = turn["first_audio_ms"]
    return str(turn["outcome"]) + ("" if latency_ms is None else f", first audio after {latency_ms:.0f} ms")


def print_turns(turns: list[JsonObject]) -> None:
    if not turns:
        _print_line("No turns are stored.")
    # Raw segments skip Rich's layout, which takes seconds for a full history.
    console.print(Segments(segment for turn in turns for segment in _render_turn(turn)), crop=False, end="")


def _render_line(label: str, style: str, text: str = "") -> Iterator[Segment]:
    yield Segment(escape_control_characters(label), Style.parse(style))
    yield Segment(f"{escape_control_characters(text)}\n")


def _render_turn(turn: JsonObject) -> Iterator[Segment]:
    # A remote 0.1.0 daemon sends no trigger, tool_calls or detail.
    trigger = (turn.get("trigger") or "").replace("_", " ")
    header = (format_timestamp(turn["started_at"]), turn["room"], trigger, _summarize_turn(turn), turn["id"])
    yield from _render_line("  ".join(filter(None, header)), "dim")
    if turn["text"]:
        yield from _render_line("  You: ", "bold", turn["text"])
    for call in turn.get("tool_calls", ()):
        yield from _render_line("  Tool: ", "bold yellow", f"{call['name']} ({call['outcome']})")
    for index, line in enumerate(turn["reply"].splitlines()):
        yield from _render_line("    " if index else f"  {turn['agent']}: ", "bold blue", line)
    if turn["outcome"] == "interrupted":
        yield from _render_line("  Heard: ", "bold yellow", turn["heard"] or "nothing")
    if turn.get("detail"):
        yield from _render_line("  Cause: ", "bold red", turn["detail"])
    yield Segment.line()
