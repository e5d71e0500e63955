"""The latency that the bridge adds to a bare SDK call, from transcript to first token, on a real Letta.

Both send to one agent in alternating order, and the model answers at once. The bridge uses the daemon's
store, and both offer the same client tool.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from letta_client import AsyncLetta

from roomside.bridge.agent import AssistantText, ClientTool, Request
from roomside.daemon.store import Store
from roomside.daemon.store_settings import TranscriptSettings
from tests.support.letta import rest_server
from tests.support.letta_bridge import open_backend

TARGET_MS = 20
WARM_UP_TURN_COUNT = 3
SERVER_CLEANUP_SECONDS = 0.15
SPEECH_SECONDS = 0.3
"""The time between `prepare_turn` and the transcript, in which the history is refreshed."""
TOOL = {"name": "device_volume", "description": "Set the volume.", "parameters": {"type": "object"}}


async def measure_first_token_ms(started_at, events, is_token):
    token_times = [time.perf_counter() async for event in events if is_token(event)]
    return (token_times[0] - started_at) * 1000


async def measure_latencies(agent, store, turn_count, is_prepared):
    """Return the latencies of the bare SDK and of the bridge, in milliseconds."""
    async with (
        open_backend(agent.settings, store) as backend,
        AsyncLetta(base_url=agent.server.url, api_key=agent.server.token, max_retries=0) as client,
    ):
        conversation = backend.get_conversation(agent.name)

        async def measure_sdk():
            await client.health()  # An open connection is the bare call's best case.
            started_at = time.perf_counter()
            stream = await client.agents.messages.create(
                agent.id, input="hello", streaming=True, stream_tokens=True, client_tools=[TOOL]
            )
            return await measure_first_token_ms(
                started_at, stream, lambda message: message.message_type == "assistant_message"
            )

        async def measure_bridge():
            if is_prepared:
                await conversation.prepare_turn()
                await asyncio.sleep(SPEECH_SECONDS)
            started_at = time.perf_counter()
            turn = conversation.send(Request(1, "hello", tools=[ClientTool(**TOOL, run=None)]))
            return await measure_first_token_ms(
                started_at, turn, lambda event: isinstance(event, AssistantText)
            )

        latencies = {measure_sdk: [], measure_bridge: []}
        for index in range(WARM_UP_TURN_COUNT + turn_count):
            for measure_turn in (measure_sdk, measure_bridge)[:: 1 if index % 2 else -1]:
                await asyncio.sleep(SERVER_CLEANUP_SECONDS)
                latencies[measure_turn].append(await measure_turn())
        return [values[WARM_UP_TURN_COUNT:] for values in latencies.values()]


async def print_report(letta, turn_count):
    print(
        f"| bridge | bare SDK, median ms | bridge, median ms | median difference, ms | at most {TARGET_MS} |"
    )
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        store = Store(Path(directory), TranscriptSettings())
        for label, is_prepared in (("prepared during speech", True), ("not prepared", False)):
            sdk_ms, bridge_ms = await measure_latencies(letta.create_agent(), store, turn_count, is_prepared)
            added_ms = statistics.median(bridge - sdk for bridge, sdk in zip(bridge_ms, sdk_ms, strict=True))
            medians = " | ".join(f"{statistics.median(values):.1f}" for values in (sdk_ms, bridge_ms))
            print(f"| {label} | {medians} | {added_ms:+.1f} | {'yes' if added_ms <= TARGET_MS else 'NO'} |")
        await store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=40, help="turns for each client in each row")
    turn_count = parser.parse_args().turns
    with rest_server() as letta:
        asyncio.run(print_report(letta, turn_count))


if __name__ == "__main__":
    main()
