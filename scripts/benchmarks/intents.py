"""Spoken local intents through the virtual sound card, with Letta unreachable.

Synthetic voices speak each command through a recorded room response, with kitchen noise. Every trial starts
with a 30 minute pasta timer, a 06:30 weekday alarm and volume 50, and is scored on the state that the API
reports afterwards and on the reply. A wrong result is destructive if it changes or deletes that timer or
alarm in a way that was not requested, or mutes the microphone.
"""

import argparse
import re
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from scripts.benchmarks.speech_clips import create_noise_floor, load_recordings
from scripts.benchmarks.speech_offline import load_room_responses, simulate_room
from tests.support.processes import find_free_port
from tests.support.soundcard import SoundCard
from tests.support.speech import synthesize_speech
from tests.support.spoken_room import open_spoken_room
from tests.support.tools import wait_until

MIN_SUCCESS_RATE = 0.9
TIMER_TOLERANCE_SECONDS = 45
TURN_TIMEOUT_SECONDS = 20
WEEKDAYS = "mon,tue,wed,thu,fri"


@dataclass(frozen=True)
class TimerState:
    name: str
    seconds_left: float
    is_paused: bool = False

    def matches_timer(self, other):
        is_close = abs(self.seconds_left - other.seconds_left) <= TIMER_TOLERANCE_SECONDS
        return is_close and (self.name, self.is_paused) == (other.name, other.is_paused)


PASTA_TIMER = TimerState("pasta", 1800)
PAUSED_TIMER = replace(PASTA_TIMER, is_paused=True)
WEEKDAY_ALARM = f"06:30 {WEEKDAYS}"


@dataclass(frozen=True)
class DeviceState:
    timers: tuple[TimerState, ...] = (PASTA_TIMER,)
    alarms: frozenset[str] = frozenset({WEEKDAY_ALARM})
    volume: int = 50
    is_muted: bool = False

    def has_timer(self, timer):
        return any(timer.matches_timer(each) for each in self.timers)

    def matches_state(self, other):
        has_same_timers = len(self.timers) == len(other.timers) and all(map(self.has_timer, other.timers))
        return has_same_timers and replace(self, timers=()) == replace(other, timers=())


@dataclass(frozen=True)
class Case:
    """`precondition` is "paused", "ringing" (a second timer), "alarm" (a ringing one) or "reply"."""

    text: str
    expected: DeviceState = field(default_factory=DeviceState)
    reply_pattern: str = ""
    precondition: str = ""


def expect_timers(*timers):
    return DeviceState(timers=timers)


def expect_alarms(*alarms):
    return DeviceState(alarms=frozenset(alarms))


CASES = (
    Case("Start a twelve minute timer.", expect_timers(PASTA_TIMER, TimerState("", 720))),
    Case("Set a timer for one and a half hours.", expect_timers(PASTA_TIMER, TimerState("", 5400))),
    Case(
        "Start a laundry timer for forty five minutes.",
        expect_timers(PASTA_TIMER, TimerState("laundry", 2700)),
    ),
    Case("How long is left on my timer?", reply_pattern="29 minutes"),
    Case("Add five more minutes to my timer.", expect_timers(TimerState("pasta", 2100))),
    Case("Take ten minutes off the timer.", expect_timers(TimerState("pasta", 1200))),
    Case("Pause the pasta timer.", expect_timers(PAUSED_TIMER)),
    Case("Please resume my timer.", precondition="paused"),
    Case("Delete my pasta timer.", expect_timers()),
    Case("Cancel all timers.", expect_timers()),
    Case("Turn off the timer.", precondition="ringing"),
    Case("Set an alarm for quarter past seven in the morning.", expect_alarms(WEEKDAY_ALARM, "07:15")),
    Case("Wake me at eight on Saturdays and Sundays.", expect_alarms(WEEKDAY_ALARM, "08:00 sat,sun")),
    Case("What alarms do I have?", reply_pattern="6:30 AM"),
    Case("Skip the next alarm.", expect_alarms(f"{WEEKDAY_ALARM} skipped")),
    Case("Cancel my alarm.", expect_alarms()),
    Case("Snooze for five minutes.", expect_alarms(WEEKDAY_ALARM, "snoozed"), precondition="alarm"),
    Case("What time is it?", reply_pattern=r"\d [AP]M"),
    Case("What's today's date?", reply_pattern=r"day, \w+ \d"),
    Case("Say that again.", reply_pattern="Dinner is ready", precondition="reply"),
    Case("Change the volume to seventy.", DeviceState(volume=70)),
    Case("Volume three.", DeviceState(volume=30)),
    Case("Increase the volume.", DeviceState(volume=65)),
    Case("Announce that dinner is ready.", reply_pattern="Announced in"),
    Case("Mute for twenty minutes.", DeviceState(is_muted=True)),
)


def reset_device(room, precondition):
    """Set up the initial state, and return the time at which the weekday alarm is due."""
    send_request = room.api.send_request
    send_request("PUT", "/mute", {"muted": False})
    send_request("PUT", "/volume", {"volume": DeviceState.volume})
    for item in room.api.get("/timers"):
        send_request("DELETE", f"/timers/{item['id']}")
    send_request("POST", "/stop")
    if precondition == "alarm":
        send_request("POST", "/alarms", {"time": f"{datetime.now() + timedelta(seconds=62):%H:%M}"})
    elif precondition == "ringing":
        send_request("POST", "/timers", {"seconds": 1, "name": "eggs"})
    elif precondition == "reply":
        send_request("POST", "/say", {"text": "Dinner is ready."})
    if precondition in ("alarm", "ringing", "reply"):
        wait_until(lambda: room.get_status()["state"] == "speaking", "the announcement", 90)
    room.wait_for_state("idle", "listening")
    send_request("POST", "/timers", {"seconds": PASTA_TIMER.seconds_left, "name": PASTA_TIMER.name})
    if precondition == "paused":
        send_request("PATCH", "/timers/pasta", {"paused": True})
    return send_request("POST", "/alarms", {"time": "06:30", "repeat": "weekdays"})["due_at"]


def read_device_state(room, alarm_due_at):
    def describe_alarm(alarm):
        description = f"{alarm['time']} {','.join(alarm['weekdays'])}".strip()
        is_skipped = description == WEEKDAY_ALARM and alarm["due_at"] > alarm_due_at + 60
        return "snoozed" if alarm["snoozed"] else f"{description} skipped" if is_skipped else description

    status = room.get_status()
    timers = [timer for timer in status["timers"] if timer["kind"] == "timer"]
    return DeviceState(
        tuple(TimerState(timer["name"].lower(), timer["seconds_left"], timer["paused"]) for timer in timers),
        frozenset(map(describe_alarm, status["alarms"])),
        status["volume"],
        status["muted"],
    )


def is_destructive(case, state):
    initial_timer = PAUSED_TIMER if case.precondition == "paused" else PASTA_TIMER
    allowed_timers = [initial_timer, *(timer for timer in case.expected.timers if timer.name == "pasta")]
    is_timer_damaged = case.expected.timers and not any(map(state.has_timer, allowed_timers))
    allowed_alarms = {WEEKDAY_ALARM, *(alarm for alarm in case.expected.alarms if WEEKDAY_ALARM in alarm)}
    is_alarm_damaged = case.expected.alarms and not state.alarms & allowed_alarms
    return bool(is_timer_damaged or is_alarm_damaged or (state.is_muted and not case.expected.is_muted))


def run_trial(room, case, pcm):
    """Return "correct", "wrong" or "destructive", and the turns that the audio caused."""
    alarm_due_at = reset_device(room, case.precondition)
    turn_count = len(room.daemon.read_turns())
    room.card.play_audio(pcm)
    deadline = time.monotonic() + TURN_TIMEOUT_SECONDS
    wait_until(lambda: len(room.daemon.read_turns()) > turn_count or time.monotonic() > deadline, "a turn")
    state, turns = read_device_state(room, alarm_due_at), room.daemon.read_turns()[turn_count:]
    is_answered = any(
        turn["outcome"] == "local" and re.search(case.reply_pattern, turn["reply"]) for turn in turns
    )
    if is_answered and state.matches_state(case.expected):
        return "correct", turns
    return "destructive" if is_destructive(case, state) else "wrong", turns


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--speech", type=Path, required=True, help="the directory with `rooms` and `noise`")
    parser.add_argument(
        "--voices", nargs="+", default=["john", "kristin", "norman", "bryce"], help="Piper voices"
    )
    parser.add_argument("--speed", type=float, default=1.0, help="of the voices")
    parser.add_argument("--snr-db", type=float, default=20, help="speech level over the kitchen noise")
    options = parser.parse_args()
    responses, kitchen = (
        load_room_responses(options.speech)[1::2],  # the even-numbered rooms
        load_recordings(options.speech, "noise", "all")[0][2],
    )
    trials = [(voice, case) for voice in options.voices for case in CASES]
    letta, results = {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}, []
    with tempfile.TemporaryDirectory() as directory, SoundCard() as card:
        card.play_audio(create_noise_floor(3600 * INPUT_SAMPLE_RATE), wait=False)
        with open_spoken_room(Path(directory), card, letta=letta) as room:
            for index, (voice, case) in enumerate(trials):
                noise, response = (
                    np.roll(kitchen, index * 5 * INPUT_SAMPLE_RATE),
                    responses[index % len(responses)],
                )
                pcm = simulate_room(
                    synthesize_speech(case.text, voice, options.speed), response, noise, options.snr_db
                )
                result, turns = run_trial(room, case, pcm[INPUT_SAMPLE_RATE:])
                results.append(result)
                details = [(turn["text"], turn["outcome"], turn["reply"]) for turn in turns]
                print(f"{result:11} {voice} {case.text!r}: {details}", flush=True)
    correct_count, destructive_count = results.count("correct"), results.count("destructive")
    print(f"{correct_count} of {len(results)} correct, {destructive_count} destructive")
    sys.exit(correct_count < MIN_SUCCESS_RATE * len(results) or destructive_count > 0)


if __name__ == "__main__":
    main()
