"""Roomside against Pipecat's stock local pipeline: latency, word errors, idle CPU and memory.

Each system gets the same recordings through a virtual sound card, and asks an agent on one real Letta. The
agent has three custom tools and 20 steps of history. Latency runs from the end of speech to the first audio
of the answer, both located in one recording. The model behind Letta is scripted:

  paced    1 s to the first token, then 50 words at 25 words a second. Nothing is subtracted.
  instant  8 words at once. Letta's time is subtracted, which leaves the device's own delay.
"""

import argparse
import itertools
import json
import re
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from scripts.benchmarks import speech_live, speech_offline
from scripts.benchmarks.speech_clips import compute_word_error_rate, load_clips
from tests.support.letta import rest_server

PARTS = ("latency", "one-core", "wake", "providers", "answers", "noise")
SYSTEM_LABELS = {
    "auto": "Roomside",
    "eager": "Roomside, eager",
    "stock": "stock Pipecat",
    "checkout": "checkout",
}
MODELS = ("paced", "instant")
# Roomside answers these on the device, so they measure nothing of the path through Letta.
LOCAL_COMMAND_PATTERN = re.compile(r"timer|nevermind")
RESULT_ROWS = (
    ("paced: latency, median", "paced_median", "{:.2f} s"),
    ("paced: latency, 95th percentile", "paced_p95", "{:.2f} s"),
    ("paced: median without the first second", "paced_median_after_first_token", "{:.2f} s"),
    ("instant: own delay, median", "instant_median", "{:.2f} s"),
    ("instant: own delay, 95th percentile", "instant_p95", "{:.2f} s"),
    ("word errors", "word_error_rate", "{:.1%}"),
    ("utterances split into several requests", "split_count", "{}"),
    ("utterances unanswered", "unanswered_count", "{}"),
    ("idle, share of a core", "idle_cpu", "{:.1%}"),
    ("idle with an open microphone", "open_microphone_cpu", "{:.1%}"),
    ("resident memory afterwards", "memory_mb", "{:.0f} MB"),
)


def select_clips(directory, half):
    """Interleave one command, two sentences and one order."""
    commands, sentences, orders = (
        load_clips(directory, kind, half) for kind in ("commands", "sentences", "orders")
    )
    commands = [clip for clip in commands if not LOCAL_COMMAND_PATTERN.search(clip.text)]
    rounds = itertools.zip_longest(commands, sentences[::2], sentences[1::2], orders)
    return [clip for clip in itertools.chain(*rounds) if clip]


def run_turns(session, clips, model, **options):
    turns = []
    for turn in session.measure_turns(clips, model, **options):
        latency = "no answer" if turn.latency_seconds is None else f"{turn.latency_seconds:.2f} s"
        print(
            f"{model} {turn.clip_name}: {latency}, {turn.request_count} request(s): {turn.transcript}",
            file=sys.stderr,
        )
        turns.append(turn)
    return turns


def summarize_turns(turns_by_model):
    turns = list(itertools.chain(*turns_by_model.values()))
    result = {
        "word_error_rate": compute_word_error_rate([(turn.reference, turn.transcript) for turn in turns]),
        "split_count": sum(turn.request_count > 1 for turn in turns),
        "unanswered_count": sum(turn.latency_seconds is None for turn in turns),
    }
    for model, model_turns in turns_by_model.items():
        latencies = [
            turn.latency_seconds - (turn.letta_seconds if model == "instant" else 0)
            for turn in model_turns
            if turn.latency_seconds is not None
        ]
        result[f"{model}_turns"] = [asdict(turn) for turn in model_turns]
        if latencies:
            result[f"{model}_latencies"] = latencies
            result[f"{model}_median"], result[f"{model}_p95"] = np.percentile(latencies, (50, 95))
    if "paced_median" in result:
        result["paced_median_after_first_token"] = (
            result["paced_median"] - speech_live.FIRST_TOKEN_DELAY_SECONDS
        )
    return result


def measure_system(system, letta, directory, clips_by_model, options):
    print(f"{SYSTEM_LABELS[system]}:", file=sys.stderr)
    agent, tool_names = speech_live.create_agent(letta)
    run_system = partial(
        speech_live.run_stock_pipeline if system == "stock" else speech_live.run_roomside, agent
    )
    if system == "eager":  # It differs from `auto` only in when a paced answer starts.
        with run_system(directory, speak="eager") as session:
            return summarize_turns({"paced": run_turns(session, clips_by_model["paced"], "paced")})
    if system == "checkout":  # Release 0.1.0 reads every request back unless the tools are trusted.
        executable = options.checkout.resolve() / ".venv/bin/roomside"
        run_system = partial(run_system, executable=executable, trusted_tools=tool_names)
    with run_system(directory) as session:
        result = summarize_turns(
            {model: run_turns(session, clips, model) for model, clips in clips_by_model.items()}
        )
        result["memory_mb"] = session.measure_memory_mb()
        result["idle_cpu"] = result["open_microphone_cpu"] = session.measure_cpu_share(options.idle_seconds)
    if system != "stock":
        with run_system(directory / "wake-word", wake_word="hey_jarvis") as session:
            result["idle_cpu"] = session.measure_cpu_share(options.idle_seconds)
    return result


def measure_one_core(letta, directory, clips):
    agent, _ = speech_live.create_agent(letta)
    with speech_live.run_roomside(agent, directory, one_core=True) as session:
        turns = run_turns(session, clips, "instant", plays_to_end=True)
        overrun_count = session.daemon.log.count("microphone audio was dropped")
    result = summarize_turns({"instant": turns})
    return [
        ("turns answered", f"{len(turns) - result['unanswered_count']} of {len(turns)}"),
        ("own delay, median", f"{result['instant_median']:.2f} s"),
        ("gaps in playback", str(sum(turn.gap_count for turn in turns))),
        ("capture overruns that the daemon logged", str(overrun_count)),
        ("word errors", f"{result['word_error_rate']:.1%}"),
    ]


def print_table(title, headers, rows):
    table = Table(*headers, title=title)
    for row in rows:
        table.add_row(*row)
    Console(width=130).print(table)


def print_comparison(results, turn_count):
    """Print each system's figures, then Roomside's as a ratio of the stock pipeline's and the checkout's."""
    references = [system for system in ("stock", "checkout") if {"auto", system} <= results.keys()]
    rows = []
    for title, key, template in RESULT_ROWS:
        values = {system: result[key] for system, result in results.items() if key in result}
        cells = [template.format(values[system]) if system in values else "" for system in results]
        cells += [
            f"{values['auto'] / values[system]:.2f}" if "auto" in values and values.get(system) else ""
            for system in references
        ]
        if values:
            rows.append((title, *cells))
    headers = ("", *map(SYSTEM_LABELS.get, results), *(f"ratio to {system}" for system in references))
    print_table(f"{turn_count} utterances for each model", headers, rows)


def plot_latencies(results, path):
    from matplotlib.figure import Figure

    results = {system: result for system, result in results.items() if "paced_median" in result}
    figure = Figure(figsize=(8, 0.8 + 0.8 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, (system, result) in enumerate(results.items()):
        latencies, median = result["paced_latencies"], result["paced_median"]
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(latencies))
        color = "tab:green" if system in ("auto", "eager") else "tab:gray"
        axes.scatter(latencies, row + jitter, color=color, alpha=0.7, linewidths=0)
        axes.vlines(median, row - 0.25, row + 0.25, color="black")
        axes.text(median, row - 0.3, f"median {median:.2f} s", ha="center")
    axes.axvspan(0, speech_live.FIRST_TOKEN_DELAY_SECONDS, color="0.92")
    axes.set(yticks=range(len(results)), yticklabels=[SYSTEM_LABELS[system] for system in results])
    axes.set(ylim=(len(results) - 0.5, -0.6), xlim=(0, None))
    axes.set_xlabel("seconds from the end of speech to the first audio (shaded: the model's first token)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def run_live_parts(options):
    # Each model gets its own clips, which doubles the sample for word errors.
    clips = itertools.cycle(select_clips(options.speech, options.half))
    clips_by_model = {model: list(itertools.islice(clips, options.turns)) for model in MODELS}
    with rest_server() as letta, tempfile.TemporaryDirectory() as directory:
        if "latency" in options.parts:
            selected_clips = {model: clips_by_model[model] for model in options.models}
            results = {
                system: measure_system(system, letta, Path(directory, system), selected_clips, options)
                for system in options.systems
            }
            print_comparison(results, options.turns)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
            if options.plot:
                plot_latencies(results, options.plot)
        if "one-core" in options.parts:
            rows = measure_one_core(letta, Path(directory, "one-core"), clips_by_model["instant"])
            print_table("Pinned to one core", ("", "Roomside"), rows)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_option = parser.add_argument
    add_option("--speech", type=Path, required=True, help="the directory of recordings")
    add_option("--half", choices=("even", "odd", "all"), default="even", help="tuning used the odd files")
    add_option("--parts", nargs="+", choices=PARTS, default=["latency"], help="default: latency")
    add_option("--systems", nargs="+", choices=("auto", "eager", "stock"), default=["auto", "eager", "stock"])
    add_option("--checkout", type=Path, help="also measure the Roomside in this checkout's .venv")
    add_option("--models", nargs="+", choices=MODELS, default=MODELS)
    add_option("--turns", type=int, default=16, help="for each system and model")
    add_option("--idle-seconds", type=float, default=15, help="the duration of each CPU measurement")
    add_option("--hours", type=float, default=3, help="of kitchen noise, for the part `noise`")
    add_option("--plot", type=Path, help="plot the paced latencies in this file, such as docs/latency.png")
    add_option("--json", type=Path, help="write every turn to this file")
    options = parser.parse_args()
    if options.turns < 1:
        parser.error(f"--turns must be at least 1, got {options.turns}")
    if "paced" not in options.models:
        options.systems = [system for system in options.systems if system != "eager"]
        if options.plot:
            parser.error("--plot needs the paced model")
    if options.checkout:
        if not (options.checkout / ".venv/bin/roomside").exists():
            parser.error(f"{options.checkout} has no .venv/bin/roomside: run its `scripts/run --version`")
        options.systems.append("checkout")
    return options


def main():
    options = parse_options()
    if {"latency", "one-core"} & set(options.parts):
        run_live_parts(options)
    if "wake" in options.parts:
        print_table(
            "Wake word", ("", "Roomside"), speech_offline.measure_wake_word(options.speech, options.half)
        )
    if "providers" in options.parts:
        headers = ("", "commands", "single words", "sentences", "CPU time")
        print_table(
            "Word errors by provider", headers, speech_offline.measure_providers(options.speech, options.half)
        )
    if "answers" in options.parts:
        approvals = speech_offline.list_approvals(options.speech)
        rows = [(word, f"{sum(each)} of {len(each)}") for word, each in approvals.items()]
        print_table("Spoken answers", ("word", "classified as yes"), rows)
    if "noise" in options.parts:
        headers = ("after", "resident memory", "transcriptions", "wakes")
        print_table(
            "Kitchen noise", headers, speech_offline.measure_noise_soak(options.speech, options.hours)
        )


if __name__ == "__main__":
    main()
