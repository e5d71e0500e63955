"""Local intents as text (accuracy, false matches, time, memory), and the length of a confirmation."""

import argparse
import asyncio
import csv
import statistics
import time
from pathlib import Path

import psutil

from roomside.bridge.agent import PendingToolCall
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation.questions import format_question
from roomside.daemon.intents.phrases import Phrases

CALENDAR_ARGUMENTS = {
    "title": "Dentist appointment",
    "start": "2027-01-09T16:00:00-05:00",
    "end": "2027-01-09T17:00:00-05:00",
    "attendees": ["sam@example.com"],
}
COMMANDS = ("Set a pasta timer for ten minutes.", "Wake me up at 6:30 on weekdays.", "What time is it?")


def measure_median_ms(recognizer, texts):
    durations = []
    for text in texts:
        started_at = time.thread_time()
        recognizer.recognize_command(text, ["kitchen"])
        durations.append(time.thread_time() - started_at)
    return statistics.median(durations) * 1000


async def measure_question_seconds():
    from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
    from roomside.daemon.config.schema import Config
    from roomside.daemon.speech_models import load_speech_models

    _, synthesizer = load_speech_models(Config(), needs_transcriber=False)
    request = ApprovalRequest(1, "Frita", [PendingToolCall("create_event", CALENDAR_ARGUMENTS)])
    question = format_question(request, Phrases(), {})
    return question, sum([len(pcm) async for pcm in synthesizer.synthesize(question)]) / OUTPUT_SAMPLE_RATE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, help="a TSV file whose `text` column contains no command")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=2027, help="the tests use seed 1")
    arguments = parser.parse_args()

    rss_before = psutil.Process().memory_info().rss
    from roomside.daemon.intents.recognizer import CommandRecognizer

    recognizer = CommandRecognizer(Phrases())
    command_ms = measure_median_ms(recognizer, COMMANDS * 20)
    print(f"added memory: {(psutil.Process().memory_info().rss - rss_before) / 1e6:.1f} MB")
    print(f"CPU time to recognize a command, median: {command_ms:.1f} ms")
    if arguments.sentences:
        with arguments.sentences.open(newline="") as file:
            texts = [row["text"] for row in csv.DictReader(file, delimiter="\t")]
        matches = [text for text in texts if recognizer.recognize_command(text, ["kitchen"])]
        print(f"other sentences taken as a command: {len(matches)} of {len(texts)} {matches}")
        print(f"CPU time to reject one, median: {measure_median_ms(recognizer, texts):.1f} ms")

    from tests.support.intent_samples import score_package_sentences

    failures = score_package_sentences(arguments.seed, arguments.samples)
    right_count = arguments.samples - len(failures)
    print(f"package sentences with the right slots: {right_count} of {arguments.samples} {failures[:10]}")
    question, seconds = asyncio.run(measure_question_seconds())
    print(f"confirmation of a call with four arguments: {seconds:.1f} s ({question})")


if __name__ == "__main__":
    main()
