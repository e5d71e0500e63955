"""Text to speech alone: Roomside's streaming Piper beside stock Piper, and the whole output path."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time

import psutil

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from roomside.audio.tts.voices import DEFAULT_VOICES, get_model_file, prepare_voice
from roomside.daemon.logs import setup_logging

VOICE = DEFAULT_VOICES["en"]
REPLIES = (
    "Yes.",
    "The capital of France is Paris.",
    "Of course, I have set a timer for ten minutes.",
    "It is sunny today with a high of twenty degrees and a light breeze coming from the west.",
    "Your first meeting is with the design team. After that you are free until lunch.",
)
LONG_REPLY = " ".join(REPLIES[:0:-1] + REPLIES[:1:-1])  # about 30 s
MODEL_WORDS_PER_SECOND = 25
BLOCK_SECONDS = 0.01


def load_streaming_piper():
    from roomside.audio.text.clause_tokenizer import ClauseTokenizer
    from roomside.audio.tts.local import PiperSynthesizer

    synthesizer = PiperSynthesizer(VOICE)

    async def generate_chunk_durations(text):
        tokenizer = ClauseTokenizer()
        tokenizer.push_text(text)
        tokenizer.end_text()
        for clause in tokenizer.pop_all_clauses():
            async for pcm in synthesizer.synthesize(clause):
                yield len(pcm) / OUTPUT_SAMPLE_RATE

    return generate_chunk_durations


def load_stock_piper():
    from piper_tts import PiperVoice

    voice = PiperVoice.load(get_model_file(VOICE))

    async def generate_chunk_durations(text):
        for chunk in voice.synthesize(text):
            yield len(chunk.audio_float_array) / chunk.sample_rate

    return generate_chunk_durations


async def measure_engine(load_engine, round_count):
    # Imported first, so that neither engine's memory includes them.
    import piper_tts  # noqa: F401

    import roomside.audio.output.processor  # noqa: F401

    initial_rss = psutil.Process().memory_info().rss
    generate_chunk_durations = load_engine()
    first_audio_ms, gap_count, audio_seconds, initial_cpu_seconds = [], 0, 0.0, time.process_time()
    for text in REPLIES * round_count:
        started_at, underrun_at = time.monotonic(), None
        async for duration in generate_chunk_durations(text):
            now = time.monotonic()
            if underrun_at is None:
                first_audio_ms.append(1000 * (now - started_at))
            elif duration and now > underrun_at:
                gap_count += 1
            underrun_at = max(now, underrun_at or now) + duration
            audio_seconds += duration
    cpu_percent = 100 * (time.process_time() - initial_cpu_seconds) / audio_seconds
    megabytes = (psutil.Process().memory_info().rss - initial_rss) / 2**20
    return [statistics.median(first_audio_ms), max(first_audio_ms), gap_count, cpu_percent, megabytes]


def compare_engines(round_count):
    print("| Piper | cores | first audio, median ms | worst ms | gaps | CPU, % of the audio's length | MB |")
    print("|---" * 7 + "|")
    all_cores = sorted(os.sched_getaffinity(0))
    for cores in dict.fromkeys([tuple(all_cores), tuple(all_cores[:1])]):
        os.sched_setaffinity(0, cores)
        for name in ("Roomside", "stock"):
            command = [sys.executable, "-m", __spec__.name, "--only", name, "--rounds", str(round_count)]
            figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            print("|", name, "|", len(cores), *(f"| {figure:.0f}" for figure in figures), "|")
    os.sched_setaffinity(0, all_cores)


def limit_synthesis_cpu(synthesizer, core_fraction):
    """Stretch each step of synthesis to the time that it takes on `core_fraction` of one core."""
    compute_chunk = synthesizer._compute_chunk

    def compute_chunk_slowly(chunks):
        started_at, initial_cpu_seconds = time.monotonic(), time.process_time()
        pcm = compute_chunk(chunks)
        duration = (time.process_time() - initial_cpu_seconds) / core_fraction
        time.sleep(max(0, started_at + duration - time.monotonic()))
        return pcm

    synthesizer._compute_chunk = compute_chunk_slowly


async def play_paced_reply(harness, text, max_audio_seconds):
    """Return the seconds from the first word to the first sample, and the number of underruns."""
    from roomside.audio.frames import CancelSpeechFrame, PlaySpeechFrame
    from roomside.audio.output.speech_handle import SpeechHandle

    speech, words = SpeechHandle(), text.split()
    await harness.send(PlaySpeechFrame(speech))
    started_at, pushed_count, block_count, gap_count, is_in_gap = time.monotonic(), 0, 0, 0, False
    while speech.outcome is None:
        while (
            pushed_count < len(words) and pushed_count <= block_count * BLOCK_SECONDS * MODEL_WORDS_PER_SECOND
        ):
            speech.push_text(f" {words[pushed_count]}")
            pushed_count += 1
        if pushed_count == len(words):
            speech.end_text()
        harness.output.render(round(BLOCK_SECONDS * OUTPUT_SAMPLE_RATE))
        if speech.started_at:
            gap_count += is_in_gap and harness.output.is_speech_playing
            is_in_gap = not harness.output.is_speech_playing
            if time.monotonic() - speech.started_at > max_audio_seconds:
                await harness.send(CancelSpeechFrame(speech))
        block_count += 1
        await asyncio.sleep(started_at + block_count * BLOCK_SECONDS - time.monotonic())
    return speech.started_at - started_at, gap_count


async def measure_output_path(core_fractions):
    from roomside.audio.tts.local import PiperSynthesizer
    from tests.support.speech_output import open_speech_output

    print(
        f"\n| text at {MODEL_WORDS_PER_SECOND} words a second | CPU | first word to first sample, ms | gaps |"
    )
    print("|---" * 4 + "|")
    for core_fraction in (None, *core_fractions):
        synthesizer = PiperSynthesizer(VOICE)
        if core_fraction:
            limit_synthesis_cpu(synthesizer, core_fraction)
        async with open_speech_output(synthesizer) as harness:
            if core_fraction:
                label, results = "a 30 s reply", [await play_paced_reply(harness, LONG_REPLY, 60)]
            else:
                label = "median of 4 replies"
                results = [await play_paced_reply(harness, text, 2.5) for text in REPLIES[1:]]
        delays, gap_counts = zip(*results, strict=True)
        cpu = f"{core_fraction} of a core" if core_fraction else "all"
        print(f"| {label} | {cpu} | {1000 * statistics.median(delays):.0f} | {sum(gap_counts)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="0 skips the comparison with stock Piper")
    parser.add_argument("--core-fractions", type=float, nargs="*", default=[0.25])
    parser.add_argument("--only", choices=("Roomside", "stock"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        load_engine = load_stock_piper if arguments.only == "stock" else load_streaming_piper
        print(json.dumps(asyncio.run(measure_engine(load_engine, arguments.rounds))))
        return
    setup_logging("warning")
    prepare_voice(VOICE)
    if arguments.rounds:
        compare_engines(arguments.rounds)
    asyncio.run(measure_output_path(arguments.core_fractions))


if __name__ == "__main__":
    main()
