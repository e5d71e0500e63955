"""Household scenes, live: `roomside run` on the virtual sound card, and a real Letta whose model takes 5 s.

radio      a request with a radio 15 dB down throughout, against the same request in quiet
bystander  another person speaks 2.5 s after the request, from 10 dB quieter to 6 dB louder
sentences  five synthetic sentences, with pauses of 0.3 to 1.5 s
"""

import argparse
import re
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scripts.benchmarks.household_scenes import WAKE_WORD, Corpus, Scene
from scripts.benchmarks.speech_clips import create_noise_floor, trim_clip
from tests.support.letta import rest_server
from tests.support.letta_model import Reply
from tests.support.soundcard import SAMPLE_RATE, SoundCard
from tests.support.speech import synthesize_speech
from tests.support.spoken_room import open_spoken_room

MODEL_DELAY_SECONDS = 5
TRAILING_SECONDS = MODEL_DELAY_SECONDS + 2.5
SENTENCES = {
    "garden": "We spent the morning in the garden.",
    "window": "Somebody left the window open.",
    "telephone": "Then the telephone started to ring.",
    "birthday": "It was my sister, about her birthday.",
    "present": "What kind of present should I buy?",
}


@dataclass(frozen=True)
class SceneResult:
    turns: list
    model_texts: list
    """The user messages that the scene added to the model's context, as of its last request."""
    request_seconds: float
    """From the end of the scene's speech to the last turn's request."""
    last_word_seconds: float
    """From the same time to the end of that turn's speech."""

    @property
    def is_answered_once(self):
        return [turn["outcome"] for turn in self.turns].count("answered") == 1


def play_scene(room, agent, scene, radio_db=None, trailing_seconds=TRAILING_SECONDS):
    """Return None if no request followed the wake word."""
    requests, turn_count = agent.script.requests, len(room.daemon.read_turns())
    request_count, text_count = len(requests), len(requests[-1].user_texts) if requests else 0
    pcm = scene.render(trailing_seconds, radio_db)
    room.card.play_audio(pcm)
    speech_ended_at = time.time() - trailing_seconds
    room.wait_for_state("idle", "listening")
    room.api.send_request("POST", "/stop")
    room.wait_for_state("idle")
    if len(requests) == request_count:
        return None
    turns, request = room.daemon.read_turns()[turn_count:], requests[-1]
    last_word_seconds = turns[-1]["started_at"] - speech_ended_at
    print(f"  # {last_word_seconds:+.1f} s {[(turn['text'], turn['outcome']) for turn in turns]}", flush=True)
    return SceneResult(
        turns, request.user_texts[text_count:], request.started_at - speech_ended_at, last_word_seconds
    )


def create_request_scene(corpus, index):
    scene = Scene(corpus, index)
    scene.add_wake_word(3)
    scene.add_speech(corpus.speakers[index].load_sentence(3), 0.2)
    return scene


def measure_radio(room, agent, corpus, count):
    scenes = [create_request_scene(corpus, index) for index in range(count)]
    pairs = [[play_scene(room, agent, scene, radio_db) for radio_db in (None, -15)] for scene in scenes]
    pairs = [pair for pair in pairs if all(pair)]
    delays = [radio.request_seconds - quiet.request_seconds for quiet, radio in pairs]
    on_time_count = sum(
        radio.is_answered_once and delay <= 0.3 for (_, radio), delay in zip(pairs, delays, strict=True)
    )
    return (
        f"{on_time_count} of {len(pairs)} woken requests answered once, within 0.3 s of the quiet room's "
        f"time; median extra delay {statistics.median(delays):+.2f} s"
    )


def measure_bystander(room, agent, corpus, count):
    outcomes = []
    for index in range(count):
        scene = create_request_scene(corpus, index)
        start_seconds = scene.add_speech(
            corpus.speakers[index + 1].load_sentence(4), 2.5, (6, 0, -10)[index % 3]
        )
        # Only as much as is spoken before the reply, which the bystander could otherwise interrupt.
        bystander_seconds = min(scene.speech_end_seconds - start_seconds, 2)
        scene.speech_end_seconds = start_seconds + bystander_seconds
        if result := play_scene(room, agent, scene, trailing_seconds=0):
            outcomes.append(result.is_answered_once and result.last_word_seconds < -bystander_seconds)
    return f"{sum(outcomes)} of {len(outcomes)} requests were neither cancelled nor joined"


def measure_sentences(room, agent, corpus, count):
    outcomes, rng = [], np.random.default_rng(0)
    for index in range(count):
        scene = Scene(corpus, index)
        scene.add_wake_word(1)
        for text, pause_seconds in zip(
            SENTENCES.values(), rng.permutation([0.3, 0.6, 0.9, 1.2, 1.5]), strict=True
        ):
            clip = trim_clip("", text, synthesize_speech(text, ("norman", "bryce")[index % 2]))
            scene.add_speech(clip, pause_seconds)
        if result := play_scene(room, agent, scene):
            keywords = re.findall("|".join(SENTENCES), " ".join(result.model_texts).lower())
            outcomes.append(result.is_answered_once and keywords == list(SENTENCES))
    return f"each reached the model once and in order, with one answer, in {sum(outcomes)} of {len(outcomes)}"


PARTS = {"radio": measure_radio, "bystander": measure_bystander, "sentences": measure_sentences}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speech", required=True, help="the directory of recordings")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--half", choices=("odd", "even"), default="even")
    parser.add_argument("--count", type=int, default=10, help="scenes for each part")
    options = parser.parse_args()
    corpus = Corpus(options.speech, options.half)
    with rest_server() as letta, tempfile.TemporaryDirectory() as directory, SoundCard() as card:
        agent = letta.create_agent()
        agent.script.default_reply = Reply("Noted.", first_token_delay_seconds=MODEL_DELAY_SECONDS)
        card.play_audio(create_noise_floor(3600 * SAMPLE_RATE, level_db=-75), wait=False)
        settings = {"letta": agent.settings, "wake": {"word": WAKE_WORD}, "audio": {}}
        with open_spoken_room(Path(directory), card, **settings) as room:
            for part in options.parts:
                print(f"{part}: {PARTS[part](room, agent, corpus, options.count)}", flush=True)


if __name__ == "__main__":
    main()
