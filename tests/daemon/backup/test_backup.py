import gzip
import io
import json
import shutil
import sqlite3
import tarfile
import threading
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from roomside.daemon.backup.archive import MAX_EXTRACTED_BYTES, MAX_MEMBER_COUNT
from roomside.daemon.cli import app
from roomside.daemon.config.schema import load_config
from roomside.daemon.instance_lock import lock_state_directory

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "contract/fixtures"
CONFIG = """\
# Mine.
state_dir = "state"
[letta]
url = "http://127.0.0.1:9"
token = "first-s3cr3t"
# token = "old-s3cr3t"
[wake]
word = "words/hey.json"
[stt]
provider = "openai"
url = "http://me:url-s3cr3t@127.0.0.1:9/v1"
[tts]
provider = "pipecat"
service = "pipecat.services.a.b.C"
options = {aws_secret_key = "option-s3cr3t", region = "north"}
[agents.Frita]
voice = "/elsewhere/frita.onnx"
"""
MANIFEST = ("manifest.json", b'{"format": 1}')


@pytest.fixture
def source(tmp_path):
    """The config of a device with both databases and a custom wake word."""
    for name in ("state", "words"):
        (tmp_path / "old" / name).mkdir(parents=True)
    for name in ("roomside.db", "memory.db"):
        shutil.copyfile(FIXTURE_DIRECTORY / name, tmp_path / "old/state" / name)
    (tmp_path / "old/words/hey.json").write_text('{"model": "weights.tflite"}')
    (tmp_path / "old/words/weights.tflite").write_text("weights")
    (tmp_path / "old/state/speakers.json").write_text('{"version": 1}')
    (tmp_path / "old/config.toml").write_text(CONFIG)
    return tmp_path / "old/config.toml"


def run_command(verb, archive_path, config_path, *options, expected_status=0):
    result = CliRunner().invoke(app, [verb, str(archive_path), "-c", str(config_path), *options])
    assert result.exit_code == expected_status, (result.output, result.exception)
    return result.output


def read_rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def create_archive(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members:
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), 1)


def test_round_trip_keeps_state_and_models_and_omits_secrets(tmp_path, source, monkeypatch):
    monkeypatch.setenv("ZEP_API_KEY", "variable-s3cr3t")
    monkeypatch.setenv("LETTA_AGENT", "Frita")
    archive_path, destination = tmp_path / "backup.tar.gz", tmp_path / "new/config.toml"
    run_command("backup", archive_path, source)
    output = run_command("restore", archive_path, destination)

    assert b"s3cr3t" not in gzip.decompress(archive_path.read_bytes())
    assert archive_path.stat().st_mode & 0o777 == 0o600
    for omitted in (
        "letta.token",
        "memory.zep.api_key",
        "stt.url",
        "aws_secret",
        "LETTA_AGENT",
        "frita.onnx",
    ):
        assert omitted in output
    config = load_config(destination)
    assert (config.stt.url, config.tts.options) == ("http://127.0.0.1:9/v1", {"region": "north"})
    assert destination.read_text().startswith("# Mine.")
    assert (tmp_path / "new/words/weights.tflite").read_text() == "weights"
    assert (tmp_path / "new/state/speakers.json").read_text() == '{"version": 1}'
    for name, query in (
        ("roomside.db", "SELECT id, text, reply FROM turns"),
        ("roomside.db", "SELECT * FROM notes"),
        ("memory.db", "SELECT worker, key, state FROM outbox"),
    ):
        assert (
            read_rows(config.state_dir / name, query)
            == read_rows(source.parent / "state" / name, query)
            != []
        )


def test_secrets_are_restored_on_request(tmp_path, source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("ZEP_API_KEY", "variable-s3cr3t")
        run_command("backup", tmp_path / "backup", source, "--include-secrets")
    run_command("restore", tmp_path / "backup", destination := tmp_path / "new/config.toml")
    config = load_config(destination)
    assert config.letta.token.get_secret_value() == "first-s3cr3t"
    assert config.memory.zep.api_key.get_secret_value() == "variable-s3cr3t"
    assert destination.stat().st_mode & 0o777 == 0o600


def test_snapshot_is_consistent_while_another_connection_writes(tmp_path, source):
    stop_event, first_commit = threading.Event(), threading.Event()

    def write_pairs():
        with closing(sqlite3.connect(source.parent / "state/roomside.db", timeout=60)) as database:
            count = 0
            while not stop_event.wait(0.002):
                with database:
                    for key in ("pair/a", "pair/b"):
                        database.execute(
                            "REPLACE INTO notes VALUES (?, ?)", (key, json.dumps([count] * 9000))
                        )
                count += 1
                first_commit.set()

    (writer := threading.Thread(target=write_pairs)).start()
    try:
        assert first_commit.wait(60)
        run_command("backup", tmp_path / "backup", source)
    finally:
        stop_event.set()
        writer.join()
    run_command("restore", tmp_path / "backup", tmp_path / "new/config.toml")
    first, second = read_rows(
        tmp_path / "new/state/roomside.db", "SELECT value FROM notes WHERE key > 'pair' AND key < 'pais'"
    )
    assert first == second


def test_restore_replaces_nothing_without_force_or_while_a_daemon_runs(tmp_path, source):
    run_command("backup", tmp_path / "backup", source)
    assert "--force" in run_command("restore", tmp_path / "backup", source, expected_status=1)
    with lock_state_directory(source.parent / "state"):
        assert "stop it first" in run_command(
            "restore", tmp_path / "backup", source, "--force", expected_status=1
        )
    assert source.read_text() == CONFIG
    (journal_path := source.parent / "state/roomside.db-journal").write_text("stale")
    run_command("restore", tmp_path / "backup", source, "--force")
    assert source.read_text() != CONFIG and not journal_path.exists()


def test_backup_replaces_only_a_previous_backup(tmp_path, source):
    assert "not a backup" in run_command("backup", source, source, expected_status=1)
    assert source.read_text() == CONFIG
    for _ in range(2):
        run_command("backup", tmp_path / "backup", source)


def test_corrupt_database_fails_the_backup(tmp_path, source):
    (source.parent / "state/memory.db").write_text("garbage" * 1000)
    assert "memory.db" in run_command("backup", tmp_path / "backup", source, expected_status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def create_oversized_archive():
    (member := tarfile.TarInfo("state/roomside.db")).size = MAX_EXTRACTED_BYTES + 1
    return gzip.compress(gzip.decompress(create_archive(MANIFEST))[:1024] + member.tobuf())


def create_newer_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA user_version = 99")
        return database.serialize()


_CONFIG_MEMBER = ("config.toml", b"state_dir = 'state'")
_VALID_ARCHIVE = create_archive(MANIFEST, _CONFIG_MEMBER)
INVALID_ARCHIVES = {
    "not a Roomside backup": b"plain text",
    "does not begin with manifest.json": create_archive(_CONFIG_MEMBER),
    "manifest is invalid": create_archive(("manifest.json", b"[]")),
    "has format 2": create_archive(("manifest.json", b'{"format": 2}')),
    "ended before": _VALID_ARCHIVE[:-4],
    "CRC": _VALID_ARCHIVE[:-8] + bytes(4) + _VALID_ARCHIVE[-4:],
    "outside the destination": create_archive(MANIFEST, ("../escaped", b"")),
    "invalid config": create_archive(MANIFEST, ("config.toml", b"[wak]")),
    "corrupt roomside.db": create_archive(MANIFEST, _CONFIG_MEMBER, ("state/roomside.db", b"garbage" * 99)),
    "has format 99": create_archive(MANIFEST, _CONFIG_MEMBER, ("state/memory.db", create_newer_database())),
    "1000 files": create_archive(MANIFEST, *[("file", b"")] * MAX_MEMBER_COUNT),
    "header of over 64 KiB": create_archive(MANIFEST, ("a" * 100_000, b"")),
    "8 GiB": create_oversized_archive(),
}


@pytest.mark.parametrize("expected_message", INVALID_ARCHIVES)
def test_invalid_archive_is_rejected_and_nothing_is_written(tmp_path, expected_message):
    (tmp_path / "backup").write_bytes(INVALID_ARCHIVES[expected_message])
    output = run_command("restore", tmp_path / "backup", tmp_path / "new/config.toml", expected_status=1)
    assert expected_message in output
    assert not list((tmp_path / "new").iterdir())


def test_restore_stops_the_service_writes_its_credentials_and_restarts_it(tmp_path, source, monkeypatch):
    """A script that logs its verb replaces `systemctl`."""
    destination, log_path = tmp_path / "etc/config.toml", tmp_path / "systemctl.log"
    (tmp_path / "systemctl").write_text(
        f"#!/bin/sh\necho $1 >>'{log_path}'\nprintf 'LoadState=loaded\\nActiveState=active\\n'\n"
    )
    (tmp_path / "systemctl").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("roomside.daemon.systemctl.SERVICE_CONFIG_PATH", destination)
    monkeypatch.setattr("roomside.daemon.backup.restore.SERVICE_GROUP", tmp_path.group())
    run_command("backup", tmp_path / "backup", source, "--include-secrets")
    run_command("restore", tmp_path / "backup", destination)
    assert log_path.read_text().split() == ["show", "stop", "restart"]
    credential_path = tmp_path / "etc/credentials/letta_token"
    assert (credential_path.read_text(), credential_path.stat().st_mode & 0o777) == ("first-s3cr3t", 0o600)
