"""Measurements that need no clock: simulated rooms are fed to the recognition core faster than real time."""

import time
from collections import defaultdict

import numpy as np
import psutil

from roomside.audio.allocator import release_memory
from roomside.audio.enums import ListeningMode
from roomside.audio.frames import UtteranceFrame
from roomside.audio.input.events import WakeWordDetected
from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.audio.stt import load_transcriber
from roomside.audio.stt.settings import SttSettings
from roomside.daemon.intents.agent_names import AgentNameMatcher
from roomside.daemon.intents.classifier import Intent, UtteranceClassifier
from roomside.daemon.intents.phrases import Phrases
from scripts.benchmarks.speech_clips import (
    compute_word_error_rate,
    load_clips,
    load_recordings,
    pad_with_noise_floor,
)
from tests.support.acoustics import Acoustics, RoomSimulator, set_direct_to_reverberant_ratio
from tests.support.offline_recognition import OfflineRecognition

WAKE_WORDS = ("alexa", "hey jarvis", "okay nabu", "hey mycroft")
KITCHEN_SNR_DB = 10
PROVIDERS = (("whisper", "base"), ("faster-whisper", "base"), ("whisper", "tiny"))


def load_blocking_transcriber(**settings):
    return load_transcriber(SttSettings(threads=1, **settings), "en").transcribe_blocking


def load_room_responses(directory):
    """Return the recorded impulse responses, scaled for a talker across the room."""
    recordings = load_recordings(directory, "rooms", "all")
    return [set_direct_to_reverberant_ratio(response, 6) for _, _, response in recordings]


def simulate_room(pcm, response, noise, snr_db):
    """Return `pcm` as a microphone receives it through `response`, with 2 s of noise before and 1 s after."""
    noise_db = Acoustics.talker_db - snr_db
    room = RoomSimulator(Acoustics(echo_db=None, noise=noise, noise_db=noise_db, talker_response=response))
    leading_noise = room.capture_audio(np.zeros(2 * INPUT_SAMPLE_RATE))
    room.add_near_end_speech(pcm)
    return np.concatenate([leading_noise, room.capture_audio(np.zeros(len(pcm) + INPUT_SAMPLE_RATE))])


def count_wakes(wake_word, pcm):
    events = OfflineRecognition(lambda *_: "", wake_word.replace(" ", "_")).process_audio(pcm)
    return sum(isinstance(event, WakeWordDetected) for event in events)


def measure_wake_word(directory, half):
    """Return the rows of the wake word table."""
    kitchen, responses = load_recordings(directory, "noise", "all")[0][2], load_room_responses(directory)
    clips = load_clips(directory, "wake", half)
    clean, noisy = [], []
    for index, clip in enumerate(clip for clip in clips if clip.text in WAKE_WORDS):
        clean.append(count_wakes(clip.text, pad_with_noise_floor(clip.pcm, 2, 1)) > 0)
        noise, response = np.roll(kitchen, index * 3 * INPUT_SAMPLE_RATE), responses[index % len(responses)]
        noisy.append(count_wakes(clip.text, simulate_room(clip.pcm, response, noise, KITCHEN_SNR_DB)) > 0)
    speech = np.concatenate([pcm for _, _, pcm in load_recordings(directory, "chatter", half)])
    near_misses = np.concatenate(
        [pad_with_noise_floor(clip.pcm, 2, 0) for clip in clips if clip.text == "jarvis"]
    )
    return [
        ("woke on clean clips", f"{sum(clean)} of {len(clean)}"),
        (f"woke across a room, kitchen noise {KITCHEN_SNR_DB} dB below", f"{sum(noisy)} of {len(noisy)}"),
        (
            f"wakes in {len(speech) / INPUT_SAMPLE_RATE:.0f} s of unaddressed speech, all four words",
            str(sum(count_wakes(wake_word, speech) for wake_word in WAKE_WORDS)),
        ),
        ('wakes on "jarvis" without "hey"', str(count_wakes("hey jarvis", near_misses))),
    ]


def measure_providers(directory, half):
    """Yield rows of provider, WER for each kind of speech, and CPU time per utterance on one thread."""
    clip_sets = [load_clips(directory, kind, half) for kind in ("commands", "words", "sentences")]
    for provider, model in PROVIDERS:
        transcribe = load_blocking_transcriber(provider=provider, model=model)
        started_at = time.process_time()
        rates = [
            compute_word_error_rate([(clip.text, transcribe(clip.pcm)) for clip in clips])
            for clips in clip_sets
        ]
        seconds = (time.process_time() - started_at) / sum(map(len, clip_sets))
        yield (f"{provider} {model}", *(f"{rate:.0%}" for rate in rates), f"{seconds * 1000:.0f} ms")


def list_approvals(directory):
    """Return, for each recorded word, whether each of its recordings would approve a tool call."""
    transcribe, approvals = load_blocking_transcriber(), defaultdict(list)
    classifier = UtteranceClassifier(Phrases(), AgentNameMatcher({}, Phrases()), (), lambda *_: None)
    for clip in load_clips(directory, "words", "all"):
        recognition = OfflineRecognition(transcribe)
        recognition.process_audio(pad_with_noise_floor(clip.pcm, 1, 2))
        intents = [
            classifier.classify_utterance(UtteranceFrame(text, 0, 0), "").intent for text in recognition.texts
        ]
        approvals[clip.text].append(Intent.YES in intents)
    return approvals


def measure_noise_soak(directory, hours):
    """Yield rows of resident memory in kitchen noise, with an open microphone for one minute in five."""
    kitchen = load_recordings(directory, "noise", "all")[0][2]
    harness = OfflineRecognition(load_blocking_transcriber(), "hey_jarvis", echo_cancellation=True)
    minute_count, wake_count = round(hours * 60), 0
    for minute in range(1, minute_count + 1):
        harness.recognition.set_listening_mode(ListeningMode.OPEN if minute % 5 == 1 else ListeningMode.WAKE)
        start = minute * 61 * INPUT_SAMPLE_RATE
        harness.process_audio(kitchen.take(np.arange(start, start + 60 * INPUT_SAMPLE_RATE), mode="wrap"))
        wake_count += sum(isinstance(event, WakeWordDetected) for _, event in harness.events)
        harness.events.clear()
        if minute % max(minute_count // 6, 1) == 0:
            release_memory()
            memory_mb = psutil.Process().memory_info().rss / 1e6
            yield f"{minute} min", f"{memory_mb:.1f} MB", str(harness.job_count), str(wake_count)
