"""Measures the latency from Stigmem to the archive, and the throughput of a bulk push, on real servers."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from roomside.bridge import StigmemLettaAdapter
from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.formats import format_passage
from roomside.bridge.memory.settings import MemorySettings
from roomside.daemon.logs import setup_logging
from tests.support.letta import rest_server
from tests.support.memory import list_passages, make_fact_record, run_background_sync
from tests.support.stigmem import run_stigmem_node
from tests.support.tools import wait_until


def measure_latencies(letta, fact_count):
    """Return the seconds from each write to Stigmem until an archive search finds it, on default settings."""
    agent, generator, seconds = letta.create_agent(), random.Random(1), []
    poll_seconds = MemorySettings().poll_seconds
    with (
        run_stigmem_node() as stigmem,
        tempfile.TemporaryDirectory() as directory,
        run_background_sync(
            Path(directory), agent, stigmem=stigmem.settings, poll_seconds=poll_seconds
        ) as harness,
    ):
        harness.wait_for_status("letta", state="idle")
        for index in range(fact_count):
            time.sleep(generator.uniform(0, poll_seconds))
            start = time.perf_counter()
            fact_id = stigmem.assert_fact(f"user:{index}", "news")["id"]
            wait_until(lambda: letta.client.agents.passages.list(agent.id, search=fact_id), "the fact")  # noqa: B023
            seconds.append(time.perf_counter() - start)
    return seconds


def measure_throughput(letta, fact_count, push):
    agent, facts = letta.create_agent(), [make_fact_record(index) for index in range(fact_count)]
    start = time.perf_counter()
    push(agent, facts)
    seconds = time.perf_counter() - start
    assert len(list_passages(agent)) == fact_count
    return fact_count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--new", type=int, default=12, help="facts whose arrival is timed")
    parser.add_argument("--bulk", type=int, default=200, help="facts in each push")
    options = parser.parse_args()
    setup_logging("warning")

    def push_sequentially(agent, facts):
        for item in facts:
            letta.client.agents.passages.create(agent.id, text=format_passage(Fact.from_record(item)))

    def push_in_bulk(agent, facts):
        adapter.batch_push_to_letta(facts, agent_id=agent.id)

    with rest_server() as letta, StigmemLettaAdapter(letta.url, letta.token) as adapter:
        measure_throughput(letta, 5, push_sequentially)  # Warms the server and both clients.
        measure_throughput(letta, 5, push_in_bulk)
        sequential_rate, bulk_rate = (
            measure_throughput(letta, options.bulk, push_sequentially),
            measure_throughput(letta, options.bulk, push_in_bulk),
        )
        seconds = measure_latencies(letta, options.new)
    print("| measure | result |\n|---|---|")
    print(f"| new fact to archive, median of {len(seconds)} | {statistics.median(seconds):.2f} s |")
    print(f"| new fact to archive, worst | {max(seconds):.2f} s |")
    print(f"| {options.bulk} facts, one SDK call after another | {sequential_rate:.1f} a second |")
    print(
        f"| {options.bulk} facts, bulk push | {bulk_rate:.1f} a second"
        f" ({bulk_rate / sequential_rate:.1f} times) |"
    )


if __name__ == "__main__":
    main()
