"""Helpers of the memory tests and benchmarks."""

import asyncio
import random
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx

from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.settings import MemorySettings
from roomside.bridge.memory.sync import MemorySync
from roomside.bridge.memory.sync.foreground import open_foreground_sync
from tests.support.tools import wait_until


def make_fact_record(index=0, **overrides):
    return {
        "id": f"f{index}",
        "entity": f"user:person-{index}",
        "relation": "memory:role",
        "value": {"type": "string", "v": f"cook number {index}"},
        "source": "agent:test",
        "scope": "team",
        "confidence": 1.0,
    } | overrides


def list_passages(agent):
    """Return the text of each passage, oldest first. It uses none of Roomside's code."""
    url = f"{agent.server.url}/v1/agents/{agent.id}/archival-memory"
    headers = {"Authorization": f"Bearer {agent.server.token}"}
    texts, query = [], {"limit": 200}
    while page := httpx.get(url, params=query, headers=headers, timeout=240).raise_for_status().json():
        texts += [passage["text"] for passage in page]
        if len(page) < query["limit"]:
            break
        query["after"] = page[-1]["id"]
    return texts


def list_passage_fields(agent):
    """Return the fields of each `[stigmem]` passage as a dict, oldest first."""
    return [
        dict(line.split(":", 1) for line in text.split("\n")[1:])
        for text in list_passages(agent)
        if text.startswith("[stigmem]\n")
    ]


def list_field_values(agent, field_name="value"):
    """Return one field of each `[stigmem]` passage, sorted."""
    return sorted(fields[field_name] for fields in list_passage_fields(agent))


def insert_passage(agent, text, **options):
    """Add a passage as the agent's archival_memory_insert tool does, and return its id."""
    return agent.server.client.agents.passages.create(agent.id, text=text, **options)[0].id


def list_write_requests(proxy):
    return [request for request in proxy.requests if not request.startswith("GET")]


def create_settings(agent, **memory):
    """Return MemorySettings and LettaSettings. `agent` is a test agent, a `[letta]` section or None."""
    letta_section = agent if isinstance(agent, dict) else agent.settings if agent else {}
    return MemorySettings(**{"poll_seconds": 0.05} | memory), LettaSettings(**letta_section)


def sync_once(state_directory, agent=None, **memory):
    """Run the foreground sync, and return each worker's status by its name, without the agent suffix."""
    with open_foreground_sync(*create_settings(agent, **memory), state_directory) as sync:
        return {worker.name.partition(":")[0]: worker for worker in sync.run_to_completion().workers}


def advance_wall_clock(monkeypatch, offset_seconds):
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + offset_seconds)


class SyncHarness:
    def __init__(self, state_directory, agent, is_busy, **memory):
        self.is_busy = is_busy
        self.sync = MemorySync(*create_settings(agent, **memory), state_directory, lambda: self.is_busy)

    def get_worker_status(self, name):
        return next(worker for worker in self.sync.get_status().workers if worker.name.startswith(name))

    def wait_for_status(self, name, timeout_seconds=200, **expected):
        def get_matching_status():
            status = self.get_worker_status(name)
            return all(getattr(status, field) == value for field, value in expected.items()) and status

        try:
            return wait_until(get_matching_status, f"{name} to have {expected}", timeout_seconds)
        except TimeoutError as error:
            raise AssertionError(f"{error}: {self.sync.get_status()}") from None


@contextmanager
def run_background_sync(state_directory, agent=None, is_busy=False, **memory):
    """Run a MemorySync on its own event loop, and yield its SyncHarness."""
    harness = SyncHarness(state_directory, agent, is_busy, **memory)
    stop_event = threading.Event()

    async def main():
        task = asyncio.create_task(harness.sync.run())
        await asyncio.to_thread(stop_event.wait)
        task.cancel()

    thread = threading.Thread(target=asyncio.run, args=(main(),))
    thread.start()
    try:
        yield harness
    finally:
        stop_event.set()
        thread.join()


def run_crash_scenario(
    daemon, stigmem, agent, proxy, zep, *, fact_count, kill_count, restart_letta, log=lambda text: None
):
    """Kill `daemon` repeatedly while facts arrive, and interrupt each server once. Return the facts' ids.

    `proxy` is between the daemon and Letta.
    """
    generator = random.Random(7)
    fact_ids = []
    daemon.start()
    for kill_index in range(kill_count):
        write_started = threading.Event()

        def detect_write(data, write_started=write_started):
            if data.startswith(b"POST") and b"/archiv" in data[:60]:
                write_started.set()
            return data

        insert_passage(agent, f"The agent learned thing number {kill_index}.")
        if kill_index == kill_count // 3:
            stigmem.kill_process()
            stigmem.start()
            log("Stigmem was killed and restarted")
        daemon.process.send_signal(signal.SIGSTOP)  # A backlog builds up, so that the kill interrupts work.
        for index in range(len(fact_ids), fact_count * (kill_index + 1) // kill_count):
            fact_ids.append(
                stigmem.assert_fact(f"user:person-{index}", f"fact {index}", scope="public")["id"]
            )
        proxy.transform_request = detect_write
        zep.faults.append(("drop_response", "drop_request", 429)[kill_index % 3])
        daemon.process.send_signal(signal.SIGCONT)
        should_restart_letta = kill_index == 2 * kill_count // 3
        # Every second kill occurs during a write to Letta, and the others at a random time.
        if kill_index % 2 == 0 or should_restart_letta:
            assert write_started.wait(300), daemon.log
            time.sleep(generator.uniform(0, 0.1))
        else:
            time.sleep(generator.uniform(0, 2))
        if should_restart_letta:
            restart_letta()
            log("Letta was interrupted")
        daemon.kill_process()
        log(f"kill {kill_index + 1} of {kill_count}")
        daemon.start()
    return fact_ids


def count_delivery_errors(fact_ids, agent, zep):
    """Return the counts of missing and of duplicate facts, for Letta and for Zep."""
    actual_by_store = {
        "Letta": Counter(list_field_values(agent, "stigmem_id")),
        "Zep": Counter(message["metadata"]["stigmem_id"] for message in zep.messages),
    }
    expected = Counter(fact_ids)
    return {
        store: ((expected - actual).total(), (actual - expected).total())
        for store, actual in actual_by_store.items()
    }
