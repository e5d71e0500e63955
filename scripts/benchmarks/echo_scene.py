"""An assistant in the room simulator, and the recordings used as near-end audio."""

import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from roomside.audio.stt.hallucination_filters import split_words
from roomside.daemon.admin.client import AdminClient, ClientError
from scripts.benchmarks import speech_clips, speech_live
from tests.support.acoustics import (
    SAMPLE_RATE,
    Acoustics,
    measure_frame_levels_db,
    set_direct_to_reverberant_ratio,
    synthesize_cough,
)
from tests.support.acoustics_live import LiveRoom
from tests.support.daemon import Daemon
from tests.support.soundcard import SoundCard
from tests.support.speech import synthesize_speech
from tests.support.tools import wait_until

SENTENCES = [
    "The train to the coast leaves at ten past eight, and you should reach the harbour before noon.",
    "Yes, the shop is open today, but it will stop serving hot food at three.",
    "Octopuses have three hearts, and they can taste whatever their arms touch.",
    "If you say hey Jarvis, I will listen, and if you say stop, I will be quiet.",
    "Fold the flour in gently, pour the mixture into a tin, and bake it for thirty five minutes.",
    "No rain is expected this week, although Thursday morning could be foggy and cold.",
    "She broke serve twice in the second set, then saved four match points in the third.",
    "Shall I move the appointment to Friday, or would you rather keep things as they are?",
]
QUESTION = "Tell me something interesting."
GAP_SECONDS = 0.5
"""Longer than any pause within a reply."""


def create_reply_text(sentence_count, first_index=0):
    return " ".join(SENTENCES[(first_index + index) % len(SENTENCES)] for index in range(sentence_count))


def load_acoustics(directory, half, **options):
    """Return one `Acoustics` for each measured impulse response. The talker uses the next response."""
    responses = [pcm for _, _, pcm in speech_clips.load_recordings(directory, "rooms", half)]
    return [
        Acoustics(
            speaker_response=set_direct_to_reverberant_ratio(own, 12),
            talker_response=set_direct_to_reverberant_ratio(other, 6),
            delay_ms=40,
            **options,
        )
        for own, other in zip(responses, [*responses[1:], responses[0]], strict=True)
    ]


def find_onset_index(pcm):
    """Return the start of the first segment of 60 ms or more that is clearly above the clip's noise."""
    levels = measure_frame_levels_db(pcm)
    loud = levels > min(max(levels.max() - 25, np.percentile(levels, 10) + 10), levels.max() - 10)
    return int(np.convolve(loud, np.ones(6), "valid").argmax()) * 160


def load_interruptions(directory, half, count):
    """Return `count` clips, interleaving commands, single words and sentences."""
    commands, single, sentences = (
        speech_clips.load_recordings(directory, kind, half) for kind in ("commands", "words", "sentences")
    )
    # "Yes" over a reply is a backchannel. Subsampling keeps one word from dominating.
    single = [clip for clip in single if clip[1] != "yes"][::3]
    groups = [commands, single, sentences[0::2], sentences[1::2]]
    interleaved = [
        group[index] for index in range(max(map(len, groups))) for group in groups if index < len(group)
    ]
    return [speech_clips.trim_clip(*clip) for clip in interleaved[:count]]


def load_fillers(directory, transcribe):
    """Return (name, samples) for recorded fillers and for synthetic coughs and backchannels.

    The recordings also hold speech: segments in which `transcribe` finds a word of five letters are omitted.
    """
    clips = []
    for name, _, pcm in speech_clips.load_recordings(directory, "fillers", "all"):
        levels = measure_frame_levels_db(pcm)
        active = np.convolve(levels > levels.max() - 28, np.ones(40), "same") > 0
        for start, end in np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2) * 160:
            if end - start > 0.55 * SAMPLE_RATE and all(
                len(word) < 5 for word in split_words(transcribe(pcm[start:end]))
            ):
                clips.append((f"{name} at {start / SAMPLE_RATE:.1f} s", pcm[start:end]))
    clips += [(f"cough {seed}", synthesize_cough(seed)) for seed in range(4)]
    murmurs = [("Mm-hmm.", "kristin"), ("Uh-huh.", "john"), ("Hmm.", "john"), ("Um.", "kristin")]
    return clips + [(text, synthesize_speech(text, voice)) for text, voice in murmurs]


@dataclass
class Scene:
    room: LiveRoom
    agent: object
    daemon: Daemon | None = None
    states: list[str] = field(default_factory=list)
    has_event_stream: bool = False

    def ask_question(self):
        """Speak the question, and return the position at which the reply starts."""
        question = synthesize_speech(QUESTION)
        self.room.start_near_end_speech(question)
        if self.daemon:  # An earcon may come first.
            wait_until(lambda: self.states[-1:] == ["speaking"], "the reply")
        return self.room.wait_for_playback(self.room.position - SAMPLE_RATE // 10)

    def wait_until_idle(self, timeout_seconds=300):
        wait_until(lambda: self.states[-1:] in (["listening"], ["idle"]), "the reply to end", timeout_seconds)

    def record_states(self):
        """Append each room state to `states` until the daemon exits."""
        while self.daemon.process.poll() is None:
            with suppress(ClientError):
                for event in AdminClient.for_state_directory(self.daemon.directory / "state").stream_events():
                    self.has_event_stream = True
                    if event["type"] == "state":
                        self.states.append(event["state"])
            time.sleep(0.1)


def _synthesize_reply_sample():
    """Return the assistant's speech at its rendered level."""
    return synthesize_speech(create_reply_text(2), "assistant") * 1.9


@contextmanager
def open_roomside_scene(letta, acoustics, *, earcons=True):
    """Start `roomside run` with an open microphone, and otherwise the default settings."""
    agent = letta.create_agent()
    settings = {"letta": agent.settings, "wake": {"word": "none"}, "audio": {"earcons": earcons}}
    with (
        tempfile.TemporaryDirectory() as directory,
        SoundCard() as card,
        LiveRoom(card, acoustics, _synthesize_reply_sample()) as room,
        Daemon(directory, env=card.env, **settings) as daemon,
    ):
        scene = Scene(room, agent, daemon)
        wait_until(card.is_microphone_open, "the microphone")
        threading.Thread(target=scene.record_states, daemon=True).start()
        wait_until(lambda: scene.has_event_stream, "the daemon's events")
        room.wait_for_silence(2)
        yield scene


@contextmanager
def open_stock_scene(letta, acoustics):
    with (
        tempfile.TemporaryDirectory() as directory,
        speech_live.run_stock_pipeline(letta.create_agent(), Path(directory, "stock")) as session,
        LiveRoom(session.card, acoustics, _synthesize_reply_sample()) as room,
    ):
        yield Scene(room, None), session.monitor.requests
