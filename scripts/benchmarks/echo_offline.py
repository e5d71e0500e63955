"""The echo benchmark without a daemon: the input chain and Whisper in the room simulator, on simulated time.

It does not depend on the machine's load. The reply pauses as soon as speech is detected.
"""

from roomside.audio.enums import Earcon  # Before NumPy: `roomside.audio` limits BLAS.

# isort: split
import numpy as np

from roomside.audio.input.events import SpeechStarted, UtteranceEnded
from roomside.daemon.intents.classifier import Intent, classify_intent
from roomside.daemon.intents.phrases import Phrases, split_words
from scripts.benchmarks import echo, echo_scene
from scripts.benchmarks.speech_clips import compute_word_error_rate
from tests.support.acoustics import SAMPLE_RATE
from tests.support.acoustics_offline import OfflineRoom, create_barge_in_transcribe
from tests.support.speech import synthesize_speech

OUTPUT_DELAY_MS = 100
"""The sound card's buffers, through which playback continues after a pause."""


def open_rooms(options):
    """Yield a room for each device, after its ready earcon."""
    sentences = [synthesize_speech(text, "assistant") * 1.9 for text in echo_scene.SENTENCES]
    reply = np.concatenate([np.pad(pcm, (0, SAMPLE_RATE // 5)) for pcm in sentences]).astype(np.int16)
    transcribe = create_barge_in_transcribe(echo.get_transcriber())
    for acoustics in echo.load_rooms(options):
        room = OfflineRoom(acoustics, reply[: 10 * SAMPLE_RATE], transcribe)
        room.simulator.shift_delay(OUTPUT_DELAY_MS)
        room.play_earcon(Earcon.READY)
        room.advance_time(2.5)
        yield room, reply


def talk_over_reply(room, reply, pcm, rng):
    """Return the seconds from the onset of `pcm` to the pause, or inf, and the transcript."""
    room.pending_reply = np.roll(reply, rng.integers(len(reply)))
    room.advance_time(rng.uniform(0.6, 2))
    room.simulator.add_near_end_speech(pcm)
    events = room.advance_time(len(pcm) / SAMPLE_RATE + 0.3)
    while room.is_paused:
        events += room.advance_time(0.2)
    start_times = [seconds for seconds, event in events if isinstance(event, SpeechStarted)]
    texts = [event.text for _, event in events if isinstance(event, UtteranceEnded) and event.text]
    return min(start_times, default=np.inf) - echo_scene.find_onset_index(pcm) / SAMPLE_RATE, " ".join(texts)


def measure_self_interruptions(options):
    seconds, events, rooms = options.minutes * 60, [], list(open_rooms(options))
    for room, reply in rooms:
        events += room.play_reply(np.resize(reply, round(seconds / len(rooms) * SAMPLE_RATE)))
    texts = [event.text for _, event in events if isinstance(event, UtteranceEnded) and event.text]
    return [
        (f"echo at {options.echo_db:+g} dB, user silent: minutes of replies", f"{options.minutes:g}"),
        ("  self-interruptions", sum(isinstance(event, SpeechStarted) for _, event in events)),
        ("  utterances with words", f"{len(texts)} {texts}"),
    ]


def measure_barge_in(options):
    clips = echo_scene.load_interruptions(options.speech, options.half, options.interruptions)
    rooms, rng = list(open_rooms(options)), np.random.default_rng(0)
    latencies, pairs, echo_free_pairs = [], [], []
    for index, clip in enumerate(clips):
        room, reply = rooms[(index + index // len(rooms)) % len(rooms)]
        latency, text = talk_over_reply(room, reply, clip.pcm, rng)
        latencies.append(latency)
        pairs.append((clip.text, text))
        echo_free_pairs.append((clip.text, echo.transcribe_without_echo(clip, room.simulator.acoustics)))
        echo.print_detail(f"{clip.name}: {latency:.2f} s, {text!r}; with no reply {echo_free_pairs[-1][1]!r}")
    return [
        (
            f"echo at {options.echo_db:+g} dB, user interrupts: detected within 1 s",
            echo.format_pass_count(np.array(latencies) <= 1),
        ),
        ("  median time to detect", f"{np.median(latencies) * 1000:.0f} ms"),
        ("  word errors", f"{compute_word_error_rate(pairs):.1%}"),
        (
            "  word errors, same clips and rooms with no reply",
            f"{compute_word_error_rate(echo_free_pairs):.1%}",
        ),
    ]


def measure_fillers(options):
    sounds = echo_scene.load_fillers(options.speech, echo.get_transcriber().transcribe_blocking)
    phrases, rng, is_ignored = Phrases(), np.random.default_rng(0), []
    for room, reply in open_rooms(options):
        for name, pcm in sounds:
            text = talk_over_reply(room, reply, pcm, rng)[1]
            words = phrases.remove_fillers(split_words(text))
            is_ignored.append(
                classify_intent(words, phrases) is Intent.NONE or phrases.consists_of(words, "aside")
            )
            if not is_ignored[-1]:
                echo.print_detail(f"{name}: {text!r}")
    return [("fillers and coughs: no request", echo.format_pass_count(is_ignored))]


PARTS = {"silent": measure_self_interruptions, "interrupt": measure_barge_in, "fillers": measure_fillers}


def main():
    options = echo.create_parser(__doc__, *PARTS).parse_args()
    for name in options.parts:
        echo.print_rows(PARTS[name](options))


if __name__ == "__main__":
    main()
