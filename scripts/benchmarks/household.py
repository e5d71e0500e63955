"""Wake words and target-speaker tracking in simulated households, faster than real time.

    scripts/benchmark household --speech DIR [--parts PART...] [--half even]

The thresholds were tuned on the odd half of the speakers and rooms.
"""

import argparse
import itertools
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from roomside.audio.enums import Earcon, ListeningMode
from roomside.audio.input.blocks import BLOCK_SAMPLES
from roomside.audio.input.events import SpeechStarted, UtteranceEnded, WakeWordDetected
from roomside.audio.input.settings import BUILT_IN_WORDS
from roomside.audio.input.speaker_embedding import SpeakerEmbedder
from roomside.audio.input.speaker_recognition import ENROLLMENT_SECONDS, SpeakerRecognizer, create_voiceprint
from roomside.audio.input.speech_recorder import SpeechRecorder
from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from scripts.benchmarks.household_scenes import WAKE_WORD, Corpus, Scene
from scripts.benchmarks.speech_clips import compute_word_error_rate, create_noise_floor
from scripts.benchmarks.speech_offline import load_blocking_transcriber
from tests.support.acoustics import Acoustics
from tests.support.acoustics_offline import OfflineRoom, create_reply_audio
from tests.support.offline_recognition import OfflineRecognition
from tests.support.speaker_model import install_speaker_model

MAX_EXTRA_DELAY_SECONDS = 0.3


@dataclass(frozen=True)
class RequestResult:
    texts: list
    delay_seconds: float
    """From the end of the request to the end of the last utterance with words."""


def return_fixed_text(*_):
    """A transcriber for the parts that score no words."""
    return "Alexa, these are the words of a sentence."


def process_scene(pcm, transcribe=return_fixed_text, **options):
    """Return (seconds, event) pairs, or None if the wake word was missed."""
    harness = OfflineRecognition(transcribe, WAKE_WORD, **options)
    harness.process_audio(pcm)
    return harness.events if any(isinstance(event, WakeWordDetected) for _, event in harness.events) else None


def select_utterances(events, start_seconds=0):
    return [
        (seconds, event)
        for seconds, event in events
        if isinstance(event, UtteranceEnded) and event.text and seconds > start_seconds
    ]


def join_texts(events):
    return " ".join(event.text for _, event in select_utterances(events))


def run_request(scene, transcribe, radio_db):
    if (events := process_scene(scene.render(4, radio_db), transcribe)) is None:
        return None
    utterances = select_utterances(events)
    end_seconds = utterances[-1][0] if utterances else float("inf")
    return RequestResult([event.text for _, event in utterances], end_seconds - scene.speech_end_seconds)


def measure_radio(corpus, count, levels_db=(-15, -10)):
    transcribe = load_blocking_transcriber()
    clips = (corpus.commands + [speaker.load_sentence(0) for speaker in corpus.speakers[:count]])[:count]
    scenes = [Scene(corpus, index) for index in range(len(clips))]
    for index, (scene, clip) in enumerate(zip(scenes, clips, strict=True)):
        scene.add_wake_word(4)
        scene.add_speech(clip, (-0.3, 0.2, 1.0)[index % 3])
    quiet_results = [run_request(scene, transcribe, None) for scene in scenes]
    for level_db in levels_db:
        results = [run_request(scene, transcribe, level_db) for scene in scenes]
        rows = [row for row in zip(clips, quiet_results, results, strict=True) if all(row)]
        extra_delays = [result.delay_seconds - quiet.delay_seconds for _, quiet, result in rows]
        on_time_count = sum(delay <= MAX_EXTRA_DELAY_SECONDS for delay in extra_delays)
        split_count = sum(len(result.texts) > len(quiet.texts) for _, quiet, result in rows)
        quiet_errors, errors = (
            compute_word_error_rate([(row[0].text, " ".join(row[column].texts)) for row in rows])
            for column in (1, 2)
        )
        print(
            f"radio at {level_db} dB: {on_time_count} of {len(rows)} woken requests ended within "
            f"{MAX_EXTRA_DELAY_SECONDS} s of the quiet room's time; {split_count} had more utterances; "
            f"median extra delay "
            f"{statistics.median(extra_delays):+.2f} s; word errors {errors:.0%}, in quiet {quiet_errors:.0%}"
        )


def measure_follow_ups(corpus, count):
    speakers = corpus.speakers[:count]
    requests = [speaker.load_sentence(1) for speaker in speakers]
    for kind, clips in (("sentence", [s.load_sentence(2) for s in speakers]), ("word", corpus.words[:count])):
        for level_db in (6, 0, -6, -10, -15):
            accepted, started = [], []
            for index, (request, clip) in enumerate(zip(requests, clips, strict=False)):
                scene = Scene(corpus, index)
                scene.add_wake_word(2)
                scene.add_speech(request, 0.2)
                start_seconds = scene.add_speech(clip, 2.5, level_db)
                if events := process_scene(scene.render(2)):
                    accepted.append(bool(select_utterances(events, start_seconds)))
                    started.append(any(s > start_seconds and e == SpeechStarted() for s, e in events))
            print(
                f"follow-up {kind} at {level_db:+} dB: {sum(accepted)} of {len(accepted)} accepted, "
                f"{sum(started)} started speech"
            )


def measure_barge_ins(corpus, count):
    """A talker speaks 3 s into a reply whose echo is 10 dB above the caller."""
    for level_db in (6, 0, -6, -10):
        transcribe = load_blocking_transcriber() if level_db == 0 else return_fixed_text
        accepted, delays, transcripts = [], [], []
        for index, speaker in enumerate(corpus.speakers[:count]):
            acoustics = Acoustics(talker_response=corpus.responses[index % len(corpus.responses)], seed=index)
            room = OfflineRoom(acoustics, transcribe=transcribe, wake_word=WAKE_WORD)
            room.play_earcon(Earcon.READY)
            room.advance_time(1.5)
            for clip in (corpus.wake_clips[index % len(corpus.wake_clips)], speaker.load_sentence(1)):
                room.simulator.add_near_end_speech(clip.pcm)
                room.advance_time(len(clip.pcm) / INPUT_SAMPLE_RATE + 0.6)
            if room.harness.recognition.mode is not ListeningMode.OPEN:
                continue
            clip = speaker.load_sentence(2)
            seconds = len(clip.pcm) / INPUT_SAMPLE_RATE + 1.5
            if level_db == 0:
                room.simulator.add_near_end_speech(clip.pcm)
                quiet_text = join_texts(room.advance_time(seconds))
            room.pending_reply = create_reply_audio(12)
            room.advance_time(3)
            room.simulator.add_near_end_speech(clip.pcm, level_db)
            events = room.advance_time(seconds)
            if level_db == 0:
                transcripts.append((clip.text, quiet_text, join_texts(events)))
            accepted.append(bool(select_utterances(events)))
            onset_seconds = np.argmax(np.abs(clip.pcm) > np.abs(clip.pcm).max() / 10) / INPUT_SAMPLE_RATE
            delays += [time - onset_seconds for time, event in events if event == SpeechStarted()][:1]
        print(
            f"barge-in at {level_db:+} dB: {sum(accepted)} of {len(accepted)} accepted, {len(delays)} paused "
            f"the reply, after a median of {statistics.median(delays or [math.nan]):.2f} s"
        )
        if transcripts:
            quiet, errors = (compute_word_error_rate([(t[0], t[i]) for t in transcripts]) for i in (1, 2))
            print(f"  word errors {errors:.0%}; the same clips with no reply {quiet:.0%}")


def select_wakes(events):
    return [event for event in events if isinstance(event, WakeWordDetected)]


def measure_wake_recall(corpus, count):
    """Each clip is spoken in each room."""
    transcribe = load_blocking_transcriber()
    for radio_db in (None, -15):
        scores = []
        for index, clip in enumerate(corpus.wake_clips[:count] * len(corpus.responses)):
            scene = Scene(corpus, index + index // len(corpus.wake_clips[:count]))
            scene.add_speech(clip, 2.5)
            wakes = select_wakes(
                OfflineRecognition(transcribe, WAKE_WORD).process_audio(scene.render(1.2, radio_db))
            )
            scores.append(wakes[0].score if wakes else 0)
        print(
            f"{WAKE_WORD} {f'with a radio at {radio_db} dB' if radio_db else 'in quiet'}: "
            f"{sum(map(bool, scores))} of {len(scores)} woke"
        )


def measure_false_wakes(corpus, _count):
    """Both halves of all recordings, with all built-in words active."""
    harness = OfflineRecognition(
        load_blocking_transcriber(), BUILT_IN_WORDS[0], extra_words=BUILT_IN_WORDS[1:]
    )
    false_wakes, sample_count = {word: [] for word in BUILT_IN_WORDS}, 0
    for name, text, pcm in corpus.read_all_recordings():
        pcm = np.append(
            pcm, create_noise_floor(INPUT_SAMPLE_RATE * (3 if name.startswith("wake/") else 1) // 2)
        )
        sample_count += len(pcm)
        for chunk in np.split(pcm, range(16 * BLOCK_SAMPLES, len(pcm), 16 * BLOCK_SAMPLES)):
            for wake in select_wakes(harness.process_audio(chunk)):
                harness.recognition.set_listening_mode(ListeningMode.WAKE)
                if wake.word != text.replace(" ", "_"):
                    false_wakes[wake.word].append(f"{name} ({wake.score:.3f})")
    for word, names in false_wakes.items():
        print(
            f"{word}: {len(names)} false wakes in {sample_count / INPUT_SAMPLE_RATE / 60:.0f} minutes {names}"
        )


def enroll_speakers(corpus, speakers, embedder):
    """Return a recognizer of `speakers`, each enrolled from sentences 4 to 9 in the first room."""
    voiceprints = []
    for speaker in speakers:
        scene, recorder = Scene(corpus, 0), SpeechRecorder(ENROLLMENT_SECONDS)
        for index in range(4, 10):
            scene.add_speech(speaker.load_sentence(index), 0.1)
        harness = OfflineRecognition(return_fixed_text)
        harness.recognition.start_recording(recorder)
        for _ in range(8):  # Six short sentences may contain too little speech.
            if not recorder.result.done():
                harness.process_audio(scene.render(1))
        voiceprints.append(
            create_voiceprint(speaker.name, recorder.result.result(0), embedder.compute_embedding)
        )
    recognizer = SpeakerRecognizer()
    recognizer.set_voiceprints(embedder.compute_embedding, voiceprints)
    return recognizer


def measure_speakers(corpus, count):
    """Households of four enrolled people and one guest. Half of the conversations are in another room."""
    embedder, results = SpeakerEmbedder(install_speaker_model()), defaultdict(list)
    transcribe = load_blocking_transcriber()
    for household in itertools.batched(corpus.speakers[: count // 5 * 5], 5, strict=True):
        recognizer = enroll_speakers(corpus, household[:4], embedder)
        for index, caller in enumerate(household):
            scene, is_guest = Scene(corpus, corpus.speakers.index(caller)), index == 4
            scene.add_wake_word(1.5)
            scene.add_speech(caller.load_sentence(0), 0.2)
            other_seconds = scene.add_speech(household[index - 1].load_sentence(1), 2)
            follow_up_seconds = scene.add_speech(caller.load_sentence(2), 2, (-6, 6)[index % 2])
            if not (events := process_scene(scene.render(2), transcribe, speaker_recognizer=recognizer)):
                continue
            request = [event for seconds, event in select_utterances(events) if seconds < other_seconds][-1]
            follow_ups = select_utterances(events, follow_up_seconds)
            if is_guest:
                results["guests not named"].append(request.speaker is None)
            else:
                results["enrolled callers named correctly"].append(request.speaker == caller.name)
            is_ignored = select_utterances(events, other_seconds) == follow_ups
            results["other voices at the caller's level ignored"].append(is_ignored)
            results["caller's follow-ups at 6 dB more or less accepted"].append(bool(follow_ups))
    for name, outcomes in results.items():
        print(f"{name}: {sum(outcomes)} of {len(outcomes)}")


PARTS = {
    "speakers": measure_speakers,
    "wake": measure_wake_recall,
    "false-wakes": measure_false_wakes,
    "radio": measure_radio,
    "follow-up": measure_follow_ups,
    "barge-in": measure_barge_ins,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--speech", required=True, help="the directory of recordings")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--half", choices=("odd", "even"), default="even")
    parser.add_argument("--count", type=int, default=50, help="scenes for each condition")
    arguments = parser.parse_args()
    corpus = Corpus(arguments.speech, arguments.half)
    for part in arguments.parts:
        PARTS[part](corpus, arguments.count)


if __name__ == "__main__":
    main()
