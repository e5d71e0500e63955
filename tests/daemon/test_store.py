import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from roomside.bridge.database import DatabaseError, open_database
from roomside.daemon import store_schema
from roomside.daemon.store import MAX_PENDING_TURNS, Store
from roomside.daemon.store_schema import FILE_NAME, MAX_STORED_TEXT_CHARS, MIGRATIONS, SECONDS_PER_DAY
from roomside.daemon.store_settings import TranscriptSettings
from roomside.daemon.turn_record import ToolCallRecord, TurnRecord
from tests.support.tools import skip_or_fail, wait_until


def create_turn(id, room="den", text="hello"):
    return TurnRecord(
        str(id), room, "Frita", 1, 1e9, "voice", text, "hi", "hi", "answered", 1.5, 2.0, None, 4.0
    )


@asynccontextmanager
async def open_store(directory, **settings):
    store = Store(directory, TranscriptSettings(**settings))
    try:
        yield store
    finally:
        await store.close()


async def list_turn_ids(store, **query):
    return [record.id for record in await store.list_turns(**query)]


@pytest.fixture
def clock(monkeypatch):
    """Fake wall and monotonic clocks. `advance_time` moves both; a jump or downtime moves only `unix`."""
    now = SimpleNamespace(unix=1.8e9, monotonic=0.0)

    def advance_time(seconds):
        now.unix += seconds
        now.monotonic += seconds

    now.advance_time = advance_time
    monkeypatch.setattr(
        store_schema, "time", SimpleNamespace(time=lambda: now.unix, monotonic=lambda: now.monotonic)
    )
    return now


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", tmp_path]).returncode:
        skip_or_fail("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


async def test_turns_and_values_persist_across_restarts(tmp_path):
    record = create_turn(1, text="'); DROP TABLE turns; -- \0 ñ 🎾")
    tool_calls = (ToolCallRecord("weather", "succeeded"), ToolCallRecord("unlock \ud800", "denied"))
    record = replace(record, trigger="barge_in", tool_calls=tool_calls, detail="cause")
    async with open_store(tmp_path) as store:
        store.save_turn(record)
        await store.put("stored", {"runs": [1]})
        await store.put("deleted", 1)
        await store.put("deleted", None)
    async with open_store(tmp_path) as store:
        assert await store.list_turns() == [record]
        assert (store.get("stored"), store.get("deleted")) == ({"runs": [1]}, None)


async def test_oversized_text_and_lone_surrogates_are_stored(tmp_path):
    async with open_store(tmp_path) as store:
        store.save_turn(create_turn(1, text="\ud800" + "a" * 1_000_000))
        assert (await store.list_turns())[0].text == "?" + "a" * (MAX_STORED_TEXT_CHARS - 1)


async def test_list_turns_paginates_newest_first_and_filters_by_room(tmp_path):
    async with open_store(tmp_path) as store:
        for number in range(5):
            store.save_turn(create_turn(number, room="hall" if number % 2 else "den"))
        assert await list_turn_ids(store, limit=2) == ["4", "3"]
        assert await list_turn_ids(store, limit=2, before="3") == ["2", "1"]
        assert await list_turn_ids(store, before="4", room="den") == ["2", "0"]
        assert await list_turn_ids(store, before="unknown") == []


async def test_max_turns_bounds_the_rows_and_the_file_size(tmp_path):
    async with open_store(tmp_path, max_turns=3) as store:
        for number in range(60):
            store.save_turn(create_turn(number, text="x" * 4000))
        assert await list_turn_ids(store) == ["59", "58", "57"]
        assert store.path.stat().st_size < 80_000


async def test_disabled_transcripts_store_values_but_no_turns(tmp_path):
    async with open_store(tmp_path, enabled=False) as store:
        store.save_turn(create_turn(1))
        await store.put("key", 1)
    async with open_store(tmp_path) as store:
        assert (await list_turn_ids(store), store.get("key")) == ([], 1)


async def test_deleted_text_is_absent_from_the_disk(tmp_path):
    def is_on_disk(word):
        return any(word in file.read_bytes() for file in tmp_path.iterdir())

    async with open_store(tmp_path) as store:
        store.save_turn(create_turn(1, text="aardvark " * 2000))
        store.save_turn(create_turn(2, text="zebra"))
        assert await store.delete_turns("1") == 1
        assert await store.delete_turns("1") == 0
        assert (is_on_disk(b"aardvark"), is_on_disk(b"zebra")) == (False, True)
        assert await store.delete_turns() == 1
        assert not is_on_disk(b"zebra")


async def test_open_read_and_close_write_nothing(tmp_path):
    async with open_store(tmp_path) as store:
        store.save_turn(create_turn(1))
        await store.put("key", 1)
    for path in (tmp_path, store.path):
        os.utime(path, (0, 0))
    async with open_store(tmp_path) as store:
        await store.list_turns()
        await store.put("key", 1)
    assert (tmp_path.stat().st_mtime, store.path.stat().st_mtime) == (0, 0)


async def test_turns_expire_while_idle(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("roomside.daemon.store.EXPIRY_INTERVAL_SECONDS", 0.01)
    async with open_store(tmp_path, days=7) as store:
        store.save_turn(create_turn("old", text="aardvark"))
        await store.list_turns()
        clock.advance_time(6 * SECONDS_PER_DAY)
        store.save_turn(create_turn("new"))
        assert await list_turn_ids(store) == ["new", "old"]
        clock.advance_time(2 * SECONDS_PER_DAY)
        wait_until(lambda: b"aardvark" not in store.path.read_bytes(), "the expiry")
        assert await list_turn_ids(store) == ["new"]


async def test_turn_age_accumulates_across_restarts(tmp_path, clock):
    async with open_store(tmp_path, days=7) as store:
        store.save_turn(create_turn(1))
        await store.list_turns()
        clock.advance_time(6.5 * SECONDS_PER_DAY)
    async with open_store(tmp_path, days=7) as store:
        assert await list_turn_ids(store) == ["1"]
    clock.unix += 0.6 * SECONDS_PER_DAY
    async with open_store(tmp_path, days=7) as store:
        assert await list_turn_ids(store) == []


@pytest.mark.parametrize("jump", [3650 * SECONDS_PER_DAY, -3650 * SECONDS_PER_DAY])
async def test_wall_clock_jump_and_correction_expire_nothing(tmp_path, clock, jump):
    for number, change in enumerate([jump, 0, -jump]):
        async with open_store(tmp_path) as store:
            store.save_turn(create_turn(number))
            await store.list_turns()
            clock.unix += change
    async with open_store(tmp_path) as store:
        assert await list_turn_ids(store) == ["2", "1", "0"]


async def test_full_disk_queues_writes_and_retries_them(small_disk):
    async with open_store(small_disk) as store:
        store.save_turn(create_turn(0))
        await store.list_turns()
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler"], capture_output=True)
        store.save_turn(create_turn(1))
        store.save_turn(create_turn(2))
        await store.put("key", 1)
        assert await list_turn_ids(store) == ["2", "1", "0"]
        assert await list_turn_ids(store, before="2") == ["1", "0"]
        assert store.get("key") == 1
        assert "full" in store.get_health_issue()[0]
        with pytest.raises(DatabaseError, match="full"):
            await store.delete_turns("0")
        (small_disk / "filler").unlink()
        store.save_turn(create_turn(3))
        await store.list_turns()
        assert store.get_health_issue() is None
    async with open_store(small_disk) as store:
        assert (await list_turn_ids(store), store.get("key")) == (["3", "2", "1", "0"], 1)


async def test_read_only_directory_is_read_and_written_after_remount(small_disk):
    async with open_store(small_disk) as store:
        await store.put("old", 1)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    async with open_store(small_disk) as store:
        await store.put("new", 2)
        assert (store.get("old"), store.get("new")) == (1, 2)
        assert "readonly" in store.get_health_issue()[0]
        subprocess.run(["mount", "-o", "remount,rw", small_disk], check=True)
    async with open_store(small_disk) as store:
        assert store.get("new") == 2


async def test_pending_turns_are_bounded_without_a_state_directory(tmp_path):
    (tmp_path / "file").touch()
    async with open_store(tmp_path / "file" / "state") as store:
        for number in range(MAX_PENDING_TURNS + 5):
            store.save_turn(create_turn(number))
        assert len(await list_turn_ids(store, limit=1000)) == MAX_PENDING_TURNS
        assert "Not a directory" in store.get_health_issue()[0]


async def test_corruption_while_running_is_quarantined_and_values_are_rewritten(tmp_path):
    async with open_store(tmp_path) as store:
        await store.put("conversation", "conv-1")
        store.path.write_bytes(b"garbage!" * 5000)
        store.save_turn(create_turn(1))
    assert (tmp_path / "roomside.db.damaged-1").read_bytes() == b"garbage!" * 5000
    async with open_store(tmp_path) as store:
        assert (await list_turn_ids(store), store.get("conversation")) == (["1"], "conv-1")


async def test_newer_format_is_not_modified(tmp_path):
    open_database(tmp_path / FILE_NAME, [*MIGRATIONS, "SELECT 1"]).close()
    before = (tmp_path / FILE_NAME).read_bytes()
    async with open_store(tmp_path) as store:
        store.save_turn(create_turn(1))
        assert await list_turn_ids(store) == ["1"]
        assert "Upgrade" in store.get_health_issue()[1]
    assert store.path.read_bytes() == before


async def test_two_stores_share_one_file(tmp_path):
    async with open_store(tmp_path) as daemon, open_store(tmp_path) as command:
        for number in range(10):
            daemon.save_turn(create_turn(f"d{number}"))
            command.save_turn(create_turn(f"a{number}"))
        await command.put("from command", 1)
        await command.list_turns()
        await daemon.put("from daemon", time.time())
        assert len(await list_turn_ids(daemon)) == 20
        assert daemon.get("from command") == 1


async def test_format_1_is_migrated_with_a_trigger_for_typed_turns_only(tmp_path):
    shutil.copyfile(Path(__file__).parents[1] / "contract/fixtures" / FILE_NAME, tmp_path / FILE_NAME)
    async with open_store(tmp_path) as store:
        turns = await store.list_turns()
        store.save_turn(new_turn := replace(create_turn(1), trigger="wake_word"))
        assert await store.list_turns() == [new_turn, *turns]
    assert {(turn.source, turn.trigger, turn.tool_calls, turn.detail) for turn in turns} == {
        ("voice", None, (), ""),
        ("text", "typed", (), ""),
    }


async def test_save_value_is_visible_at_once_and_flushed_on_close(tmp_path):
    async with open_store(tmp_path) as store:
        for number in range(5):
            store.save_value("key", number)
            assert store.get("key") == number
    store.save_value("after close", True)
    async with open_store(tmp_path) as store:
        assert (store.get("key"), store.get("after close")) == (4, True)
        assert store.list_keys("after") == ["after close"]


async def test_commit_value_waits_for_an_equal_value_that_is_still_pending(tmp_path):
    async with open_store(tmp_path) as store:
        store.save_value("key", 1)
        await store.commit_value("key", 1)
        with closing(sqlite3.connect(store.path)) as database:
            assert database.execute("SELECT * FROM notes").fetchall() == [("key", "1")]


async def test_commit_value_raises_on_a_full_disk_and_is_retried_without_another_write(
    small_disk, monkeypatch
):
    monkeypatch.setattr("roomside.daemon.store.RETRY_INTERVAL_SECONDS", 0.01)
    async with open_store(small_disk) as store:
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler"], capture_output=True)
        for _ in range(2):
            with pytest.raises(DatabaseError, match="full"):
                await store.commit_value("timers", ["aardvark"])
        (small_disk / "filler").unlink()
        wait_until(lambda: store.get_health_issue() is None, "the retry")
        assert b"aardvark" in store.path.read_bytes()


async def test_commit_value_times_out_on_a_stalled_database(tmp_path, monkeypatch):
    monkeypatch.setattr("roomside.daemon.store.COMMIT_TIMEOUT_SECONDS", 0.01)
    async with open_store(tmp_path) as store:
        with closing(sqlite3.connect(store.path)) as other_connection:
            other_connection.execute("BEGIN EXCLUSIVE")
            with pytest.raises(DatabaseError, match="timed out"):
                await store.commit_value("key", 1)
    async with open_store(tmp_path) as store:
        assert store.get("key") == 1


async def test_delete_all_erases_quarantined_files(tmp_path):
    for name in ("roomside.db.damaged-1", "roomside.db.damaged-1-journal", "memory.db.damaged-1"):
        (tmp_path / name).write_text("aardvark")
    os.link(tmp_path / "roomside.db.damaged-1", tmp_path / "link")
    async with open_store(tmp_path) as store:
        await store.delete_turns("one")
        assert (tmp_path / "roomside.db.damaged-1").exists()
        await store.delete_turns()
    assert [path.name for path in tmp_path.glob("*.damaged-*")] == ["memory.db.damaged-1"]
    assert (tmp_path / "link").read_bytes() == bytes(8)


async def test_quarantined_files_expire_with_the_retention_period(tmp_path):
    for number, age_days in ((1, 31), (2, 29)):
        (path := tmp_path / f"roomside.db.damaged-{number}").write_text("aardvark")
        os.utime(path, (time.time() - age_days * SECONDS_PER_DAY,) * 2)
    async with open_store(tmp_path):
        assert [path.name for path in tmp_path.glob("*.damaged-*")] == ["roomside.db.damaged-2"]
