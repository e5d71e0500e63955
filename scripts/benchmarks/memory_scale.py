"""Measures the requests of an idle pass, and the sync's resident memory, with 200 and with 20,000 facts.

Every fact goes through a real Stigmem node into a real Letta and the fake Zep, so it is slow.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def read_memory_mb(field):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


async def measure_sync_process(directory, letta, memory, fact_count):
    """Run in a child process that, like the daemon, has already imported pydantic, httpx and Letta's SDK."""
    import letta_client  # noqa: F401

    from roomside.bridge.letta.settings import LettaSettings
    from roomside.bridge.memory.settings import MemorySettings
    from roomside.daemon.logs import setup_logging

    setup_logging("warning")
    settings = MemorySettings(**memory), LettaSettings(**letta)
    before = read_memory_mb("VmRSS")
    from roomside.bridge.memory.sync import MemorySync

    sync = MemorySync(*settings, Path(directory), lambda: False)
    task = asyncio.create_task(sync.run())
    while [item.sent for item in sync.get_status().workers if item.state == "idle"] != [
        0,
        fact_count,
        fact_count,
        0,
    ]:
        await asyncio.sleep(0.5)
    cpu, start = time.process_time(), time.monotonic()
    await asyncio.sleep(20)
    idle_cpu = (time.process_time() - cpu) / (time.monotonic() - start)
    print(json.dumps([read_memory_mb("VmHWM") - before, idle_cpu]))
    task.cancel()


def print_result_row(letta, fact_count):
    from tests.support.letta_proxy import Proxy
    from tests.support.memory import count_delivery_errors, sync_once
    from tests.support.stigmem import run_stigmem_node
    from tests.support.zep import run_fake_zep

    agent = letta.create_agent()
    with run_stigmem_node() as stigmem, run_fake_zep() as zep, tempfile.TemporaryDirectory() as directory:
        fact_ids = [
            stigmem.assert_fact(
                f"user:{index}", f"fact {index}", scope="public", source=f"agent:{index // 400}"
            )["id"]
            for index in range(fact_count)
        ]
        memory = {"stigmem": stigmem.settings, "zep": zep.settings}

        def run_child_process():
            arguments = json.dumps([directory, agent.settings, memory, fact_count])
            return json.loads(
                subprocess.check_output([sys.executable, "-m", __spec__.name, "--child", arguments])
            )

        seeding_mb, _ = run_child_process()
        assert count_delivery_errors(fact_ids, agent, zep) == {"Letta": (0, 0), "Zep": (0, 0)}
        zep.extract_edges(age_seconds=7200)  # The steady state: one old edge for each fact.
        sync_once(Path(directory), agent, **memory)
        restarted_mb, idle_cpu = run_child_process()
        with Proxy(letta.url) as letta_proxy, Proxy(stigmem.url) as stigmem_proxy:
            zep.requests.clear()
            memory["stigmem"] = stigmem.settings | {"url": stigmem_proxy.url}
            sync_once(Path(directory), agent.settings | {"url": letta_proxy.url}, **memory)
            requests = [len(item.requests) for item in (stigmem_proxy, letta_proxy, zep)]
        assert not stigmem.list_imported_rows()
        database_mb = (Path(directory) / "memory.db").stat().st_size / 2**20
    cells = [
        f"{fact_count:,}",
        *requests,
        f"{seeding_mb:.1f}",
        f"{restarted_mb:.1f}",
        f"{idle_cpu:.2%}",
        f"{database_mb:.1f}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        asyncio.run(measure_sync_process(*json.loads(options.child)))
        return
    from tests.support.letta import rest_server

    print("| facts | idle pass: requests to Stigmem | to Letta | to Zep ", end="")
    print("| peak MB added, seeding | after a restart | idle CPU | database MB |\n" + "|---" * 8 + "|")
    with rest_server() as letta:
        for fact_count in options.facts:
            print_result_row(letta, fact_count)


if __name__ == "__main__":
    main()
