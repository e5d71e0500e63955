import asyncio
import socket

from roomside.bridge.memory.sync import MemorySync
from tests.support.memory import create_settings, run_background_sync
from tests.support.processes import find_free_port
from tests.support.tools import wait_until


async def test_hanging_stores_block_neither_event_loop_nor_cancellation(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        memory = {"stigmem": {"url": url}, "zep": {"api_key": "k", "base_url": url}, "timeout_seconds": 600}
        sync = MemorySync(*create_settings({"url": url, "agent": "Frita"}, **memory), tmp_path, lambda: False)
        task = asyncio.create_task(sync.run())
        connections = [(await asyncio.get_running_loop().sock_accept(listener))[0] for _ in range(3)]
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        for connection in connections:
            connection.close()


def test_app_server_worker_is_off_and_reports_missing_archive(tmp_path, zep, caplog):
    with run_background_sync(
        tmp_path, {"url": f"ws://127.0.0.1:{find_free_port()}", "agent": "Frita"}, zep=zep.settings
    ) as harness:
        harness.wait_for_status("zep", state="idle")
        assert harness.get_worker_status("letta").state == "off"
        assert "App Server has no archive" in harness.sync.get_health_issue()[0]
    assert "App Server has no archive" in caplog.text


def test_unusable_state_directory_is_reported_until_fixed(tmp_path, zep):
    (tmp_path / "state").touch()
    with run_background_sync(tmp_path / "state", zep=zep.settings) as harness:
        assert "state directory" in wait_until(harness.sync.get_health_issue, "a problem")[1]
        (tmp_path / "state").unlink()
        harness.wait_for_status("zep", state="idle", problem="")
