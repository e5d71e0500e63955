"""Verifies exactly-once delivery while the daemon is killed repeatedly and each server restarts once.

The daemon, Stigmem and Letta are real. The fake Zep drops responses and limits the request rate.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support.daemon import Daemon, run_roomside
from tests.support.letta import SERVER_SOURCE, rest_server
from tests.support.letta_proxy import Proxy
from tests.support.memory import count_delivery_errors, list_passages, list_write_requests, run_crash_scenario
from tests.support.processes import is_url_healthy, run_process
from tests.support.stigmem import run_stigmem_node
from tests.support.tools import wait_until
from tests.support.zep import run_fake_zep


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    os.environ.pop("TEST_LETTA_URL", None)  # The benchmark kills Letta, so it needs its own server.
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        letta, stigmem, zep = (
            stack.enter_context(run_server()) for run_server in (rest_server, run_stigmem_node, run_fake_zep)
        )
        proxy, agent = stack.enter_context(Proxy(letta.url)), letta.create_agent()
        daemon = Daemon(
            directory,
            letta=agent.settings | {"url": proxy.url},
            audio={"transport": "none"},
            memory={
                "stigmem": stigmem.settings,
                "zep": zep.settings,
                "import_scope": "team",
                "letta": {"learn": True},
            },
        )
        stack.callback(lambda: daemon.process and daemon.kill_process())

        def restart_letta():
            (server,) = (child for child in psutil.Process().children() if SERVER_SOURCE in child.cmdline())
            command, process_options = server.cmdline(), {"env": server.environ(), "cwd": server.cwd()}
            server.kill()
            time.sleep(1)
            health_url = f"{letta.url}/v1/health/"
            stack.enter_context(
                run_process(
                    command, directory / "letta.log", lambda: is_url_healthy(health_url), **process_options
                )
            )

        def log_progress(text):
            print(time.strftime("%X"), text, file=sys.stderr, flush=True)

        def run_sync_pass():
            """Run the CLI sync, and return how many writes it made to the three stores."""
            previous_count = len(list_write_requests(proxy)) + len(zep.messages) + len(stigmem.list_rows())
            zep.extract_edges()
            result = run_roomside("memory", "sync", "--config", daemon.config, timeout=1800)
            assert result.returncode == 0, result.stdout + result.stderr
            return (
                len(list_write_requests(proxy))
                + len(zep.messages)
                + len(stigmem.list_rows())
                - previous_count
            )

        def is_sync_complete():
            time.sleep(5)
            status = run_roomside("memory", "status", "--json", "--config", daemon.config).stdout
            return [item["sent"] for item in json.loads(status)["workers"]][1:] == [
                *[options.facts] * 2,
                options.kills,
            ]

        fact_ids = run_crash_scenario(
            daemon,
            stigmem,
            agent,
            proxy,
            zep,
            fact_count=options.facts,
            kill_count=options.kills,
            restart_letta=restart_letta,
            log=log_progress,
        )
        wait_until(is_sync_complete, "the daemon to finish by itself", 3600)
        second_pass_writes, later_writes = run_sync_pass(), sum(run_sync_pass() for _ in range(10))
        errors_by_store, imported = (
            count_delivery_errors(fact_ids, agent, zep),
            [row["value_v"] for row in stigmem.list_imported_rows()],
        )
        errors_by_store["Stigmem (the agent's own passages)"] = (
            options.kills - len(set(imported)),
            len(imported) - len(set(imported)),
        )
        stray_count = len(list_passages(agent)) - options.facts - options.kills

    print(f"{options.facts:,} facts, {options.kills} kills of the daemon, one of Stigmem and one of Letta\n")
    print("| store | missing | extra |\n|---|---|---|")
    for store, (missing, extra) in errors_by_store.items():
        print(f"| {store} | {missing} | {extra} |")
    print(
        f"\nWrites in a second pass: {second_pass_writes}."
        f" In ten further rounds: {later_writes}. Stray passages: {stray_count}."
    )
    sys.exit(
        any(map(any, errors_by_store.values())) or bool(second_pass_writes or later_writes or stray_count)
    )


if __name__ == "__main__":
    main()
