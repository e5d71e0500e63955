"""Speaks to a running assistant through the virtual sound card, and times it from the recorded audio."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import psutil
from scipy.signal import correlate

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.audio.stt.whisper.model_files import install_ctranslate2_model
from roomside.audio.tts.voices import get_default_voice, get_model_file
from roomside.daemon.admin.client import AdminClient
from scripts.benchmarks.letta_monitor import LettaMonitor, monitor_letta
from scripts.benchmarks.speech_clips import create_noise_floor
from tests.support.daemon import ROOMSIDE_EXECUTABLE, Daemon
from tests.support.letta import Agent
from tests.support.letta_model import create_paced_reply
from tests.support.processes import run_process
from tests.support.soundcard import SoundCard

FIRST_TOKEN_DELAY_SECONDS = 1.0
WORDS_PER_SECOND = 25
INSTANT_ANSWER = "It is twenty one degrees outside, and sunny."
# Three sentences of 50 words in all. Turns cycle through them, so that no one opening decides the result.
PACED_ANSWERS = (
    "It is twenty one degrees outside at the moment and the sky should stay clear until this evening. Some "
    "cloud will move in from the west after six, but no rain is expected. Tomorrow looks a little cooler, so "
    "you may want a jacket if you are going out early.",
    "I have checked the schedule for this afternoon, and both of the outdoor courts are free after four. The "
    "coach has a lesson on the first one at half past five. If you would like to play for two hours, the "
    "second court is the better choice for you today.",
    "The quickest way to the station is to walk along the river and cross at the old bridge. That takes "
    "about twelve minutes, which leaves plenty of time before the next train. There is also a bus from the "
    "corner, although it is often late at this time of day.",
    "Yes, that should work well with the ingredients that you already have in the kitchen at home. Cook the "
    "onions slowly for ten minutes before you add the rice and the stock. Keep stirring until it turns "
    "creamy, and then finish it with some butter and plenty of grated cheese.",
)
HISTORY_STEP_COUNT = 20
CUSTOM_TOOL_COUNT = 3
AUDIBLE_AMPLITUDE = 200
WARM_UP_SECONDS = 2.0
TRAILING_SILENCE_SECONDS = 0.7
ANSWER_TIMEOUT_SECONDS = 12.0
PLAYBACK_TIMEOUT_SECONDS = 60.0


@dataclass
class TurnMeasurement:
    clip_name: str
    reference: str
    transcript: str
    request_count: int
    gap_count: int
    latency_seconds: float | None = None
    """From the end of speech to the first audio of the answer; None if there was no answer."""
    letta_seconds: float | None = None
    """From the last request to Letta's `end_turn`."""


@dataclass
class Session:
    """One assistant process with its sound card and its agent."""

    card: SoundCard
    agent: Agent
    monitor: LettaMonitor
    pid: int
    stop_speech: Callable[[], object]
    daemon: Daemon | None = None
    answer_timeout_seconds: float = ANSWER_TIMEOUT_SECONDS

    def measure_cpu_share(self, seconds):
        process = psutil.Process(self.pid)
        process.cpu_percent()
        time.sleep(seconds)
        return process.cpu_percent() / 100

    def measure_memory_mb(self):
        process = psutil.Process(self.pid)
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]) / 1e6

    def measure_turns(self, clips, model, *, plays_to_end=False):
        """Speak each clip and yield its measurement. `model` is "paced" or "instant".

        To save time, an answer is stopped once it is audible and Letta has finished, unless `plays_to_end`.
        """
        self.monitor.buffers_replies = model == "instant"
        for index, clip in enumerate(clips):
            paced_reply = create_paced_reply(
                PACED_ANSWERS[index % len(PACED_ANSWERS)], FIRST_TOKEN_DELAY_SECONDS, WORDS_PER_SECOND
            )
            self.agent.script.default_reply = paced_reply if model == "paced" else INSTANT_ANSWER
            yield self._measure_turn(clip, plays_to_end)

    def _measure_turn(self, clip, plays_to_end):
        self.monitor.requests.clear()
        with self.card.record_audio() as recording:
            self.card.play_audio(clip.pcm)
            recording_started_at = time.monotonic() - recording.seconds
            self._wait_for_answer(recording, recording_started_at)
            if not plays_to_end:
                self.stop_speech()
            _wait_for_silence(recording)
        microphone, loudspeaker = recording.read_from(0)
        requests = self.monitor.requests
        texts = [request.text for request in requests]
        # A request that was cancelled and resent with more words counts once in the transcript.
        final_texts = [
            text for text, later in zip(texts, [*texts[1:], ""], strict=False) if not later.startswith(text)
        ]
        turn = TurnMeasurement(
            clip.name, clip.text, " ".join(final_texts), len(requests), count_gaps(loudspeaker)
        )
        if (answer_index := self._find_answer_index(loudspeaker, recording_started_at)) is not None:
            clip_index = int(correlate(microphone.astype(float), clip.pcm.astype(float), "valid").argmax())
            speech_end_index = clip_index + clip.speech_end_index
            if (requests[-1].sent_at - recording_started_at) * INPUT_SAMPLE_RATE > speech_end_index:
                turn.latency_seconds = float(answer_index - speech_end_index) / INPUT_SAMPLE_RATE
                turn.letta_seconds = requests[-1].completed_at - requests[-1].sent_at
        return turn

    def _find_answer_index(self, loudspeaker, recording_started_at):
        """Return the index of the first audible sample after the last request, once Letta has finished it."""
        requests = self.monitor.requests
        if not (requests and requests[-1].completed_at):
            return None
        request_index = max(int((requests[-1].sent_at - recording_started_at) * INPUT_SAMPLE_RATE), 0)
        audible_offsets = np.flatnonzero(np.abs(loudspeaker[request_index:]) > AUDIBLE_AMPLITUDE)
        return request_index + int(audible_offsets[0]) if len(audible_offsets) else None

    def _wait_for_answer(self, recording, recording_started_at):
        speech_ended_at = time.monotonic()
        while self._find_answer_index(recording.speaker, recording_started_at) is None:
            last_activity_at = max([speech_ended_at, *(each.sent_at for each in self.monitor.requests)])
            if time.monotonic() - last_activity_at > self.answer_timeout_seconds:
                return
            time.sleep(0.1)


def _wait_for_silence(recording):
    deadline = time.monotonic() + PLAYBACK_TIMEOUT_SECONDS
    time.sleep(TRAILING_SILENCE_SECONDS)
    while time.monotonic() < deadline:
        start_index = recording.sample_count - int(TRAILING_SILENCE_SECONDS * INPUT_SAMPLE_RATE)
        if np.abs(recording.read_from(start_index)[1]).max() <= AUDIBLE_AMPLITUDE:
            return
        time.sleep(0.1)


def count_gaps(loudspeaker):
    """Count the underruns: loud audio followed by 2 ms or more of digital silence."""
    size = INPUT_SAMPLE_RATE // 1000
    peaks = np.abs(loudspeaker[: len(loudspeaker) // size * size].astype(int)).reshape(-1, size).max(axis=1)
    return int(((peaks[:-3] > 1500) & (peaks[2:-1] <= 32) & (peaks[3:] <= 32)).sum())


def create_agent(letta):
    """Return an agent with history and with custom tools that need no approval, and the tools' names."""
    tool_names = [letta.create_file_tool() for _ in range(CUSTOM_TOOL_COUNT)]
    agent = letta.create_agent(tools=tool_names)
    agent.seed_history(step_count=HISTORY_STEP_COUNT)
    return agent, tool_names


@contextmanager
def _open_room(letta_url):
    with SoundCard() as card, monitor_letta(letta_url) as monitor:
        noise_player = card.play_audio(create_noise_floor(INPUT_SAMPLE_RATE * 900), wait=False)
        try:
            yield card, monitor
        finally:
            noise_player.kill()


@contextmanager
def run_roomside(
    agent, directory, *, executable=ROOMSIDE_EXECUTABLE, wake_word="none", one_core=False, **letta
):
    """Default settings, except for the wake word, which the stock pipeline lacks, and earcons."""
    taskset = ("taskset", "-c", str(max(os.sched_getaffinity(0)))) if one_core else ()
    with (
        _open_room(agent.server.url) as (card, monitor),
        Daemon(
            directory,
            env=card.env,
            command=(*taskset, executable),
            letta=agent.settings | {"url": monitor.url} | letta,
            wake={"word": wake_word},
            audio={"earcons": False},
        ) as daemon,
    ):
        time.sleep(WARM_UP_SECONDS)
        api = AdminClient.for_state_directory(directory / "state")
        yield Session(card, agent, monitor, daemon.pid, lambda: api.send_request("POST", "/stop"), daemon)


@contextmanager
def run_stock_pipeline(agent, directory):
    models = ["--whisper", install_ctranslate2_model(None, "en")]
    models += ["--voice", get_model_file(get_default_voice("en"))]
    directory.mkdir()
    with _open_room(agent.server.url) as (card, monitor):
        command = [sys.executable, "-m", "scripts.benchmarks.speech_stock", *models]
        command += ["--url", monitor.url, "--agent", agent.id]
        env = card.env | {"LETTA_TOKEN": agent.server.token}
        with run_process(command, directory / "stock.log", card.is_microphone_open, env=env) as process:
            time.sleep(WARM_UP_SECONDS)
            yield Session(card, agent, monitor, process.pid, lambda: process.send_signal(signal.SIGUSR1))
