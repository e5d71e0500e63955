"""Text normalizers on labelled sentences: accuracy, CPU time and added memory.

The TSV has a header row, and the columns: written text, expected reading, kind, and "yes" if a wrong reading
changes the meaning. A line break is written as \\n. `wetext` is measured only if it is installed.
"""

import argparse
import csv
import importlib.util
import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from num2words import num2words


def load_roomside():
    from roomside.audio.text.spoken_text import get_spoken_text

    return get_spoken_text


def load_wetext():
    from wetext import Normalizer

    return Normalizer(lang="en", operator="tn").normalize


def load_pipecat():
    import asyncio

    from pipecat.utils.text.transforms import VoiceFormatter

    formatter, runner = VoiceFormatter(), asyncio.Runner()
    return lambda text: runner.run(formatter(text, "*"))


LOADERS = {"roomside": load_roomside, "wetext": load_wetext, "pipecat": load_pipecat}


def list_spoken_words(text):
    """Return the words of `text`, with plain numbers read as a synthesizer reads them."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text.lower())
    text = re.sub(r"\b(\d+)(?:st|nd|rd|th)\b", lambda match: num2words(match[1], to="ordinal"), text)
    text = re.sub(r"(?<=\d)\.(\d+)", lambda match: f" point {' '.join(match[1])}", text)
    text = re.sub(r"\b\d+\b", lambda match: num2words(match[0]), text)
    return [word for word in re.findall(r"[^\s.,;:!?-]+", text) if word != "and"]


def run_normalizer(name, texts):
    """Return the readings, the CPU milliseconds for each, and the added megabytes."""
    initial_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    normalize = LOADERS[name]()
    readings = [normalize(text) for text in texts]
    started_at = time.process_time()
    for text in texts:
        normalize(text)
    milliseconds = 1000 * (time.process_time() - started_at) / len(texts)
    added_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kilobytes
    return readings, milliseconds, added_kilobytes / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, required=True, metavar="TSV")
    arguments = parser.parse_args()
    with arguments.sentences.open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    texts = [row[0].replace("\\n", "\n") for row in rows]
    changes_meaning = [row[3] == "yes" for row in rows]
    print(f"| normalizer | correct of {len(rows)} | of {sum(changes_meaning)} | CPU time | added memory |")
    print("|---|---|---|---|---|")
    misses = []
    for name in filter(importlib.util.find_spec, LOADERS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            readings, milliseconds, megabytes = pool.submit(run_normalizer, name, texts).result()
        is_correct = [
            list_spoken_words(reading) == list_spoken_words(row[1])
            for reading, row in zip(readings, rows, strict=True)
        ]
        meaning_count = sum(map(all, zip(is_correct, changes_meaning, strict=True)))
        print(
            f"| {name} | {sum(is_correct)} | {meaning_count} | {milliseconds:.2f} ms | {megabytes:.0f} MB |"
        )
        if name == "roomside":
            misses = [(texts[index], readings[index]) for index, ok in enumerate(is_correct) if not ok]
    for text, reading in misses:
        print(f"Roomside reads {text!r} as {reading!r}")


if __name__ == "__main__":
    main()
