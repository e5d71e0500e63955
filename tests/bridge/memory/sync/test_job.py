from roomside.bridge.memory.sync.foreground import open_foreground_sync
from tests.support.memory import create_settings


def test_keys_in_stored_error_messages_are_redacted(tmp_path):
    settings = create_settings(
        {"token": "letta-token"}, zep={"api_key": "zep-key", "base_url": "http://127.0.0.1"}
    )
    with open_foreground_sync(*settings, tmp_path) as sync:
        (job,) = sync.jobs
        job.outbox.enqueue_body("turn", "key", "{}")
        (entry,) = job.outbox.list_due_entries(1)
        job.outbox.record_attempt({entry.id: "fingerprint"}, 0)
        job.outbox.record_in_store(["fingerprint"])
        job.outbox.record_dropped(["fingerprint"], "400 for letta-token")
        assert sync.get_status().workers[0].problem.endswith("400 for [secret]")
        job.save_issue(("403 for zep-key", ""))
        assert sync.get_status().workers[0].problem == "403 for [secret]"
