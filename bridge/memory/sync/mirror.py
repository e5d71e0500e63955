"""The base of the jobs that export Stigmem's facts: export policy, notices and loop prevention."""

from abc import abstractmethod
from typing import override

from roomside.bridge.memory.export_policy import ExportPolicy
from roomside.bridge.memory.facts import Fact, compute_digest
from roomside.bridge.memory.storage.outbox import OutboxEntry, Resolution
from roomside.bridge.memory.sync.job import JobContext
from roomside.bridge.memory.sync.outbox_sender import OutboxPayload, OutboxSender


class FactMirror[Item](OutboxSender[Item]):
    def __init__(self, name: str, context: JobContext, policy: ExportPolicy) -> None:
        super().__init__(name, context)
        self._policy = policy

    @abstractmethod
    def serialize_fact(self, fact: Fact) -> OutboxPayload[Item]: ...

    @abstractmethod
    def is_imported_from_store(self, fact: Fact) -> bool:
        """Return whether `fact` originated in this job's store, and so must not be sent back to it."""

    @override
    def update_outbox(self) -> None:
        self.repository.expire_due_facts()
        self.outbox.enqueue_facts(self.repository.get_watermark())
        self.requeue_on_policy_change(compute_digest(sorted(self._policy.scopes), self._policy.is_loopback))

    def set_target_id(self, target_id: str | None) -> None:
        """Record the agent's or user's id. If the name now resolves to another id, export all facts again."""
        previous_id = self.database.get_bookmark(self.name, "identity")
        if previous_id != target_id:
            with self.database.open_transaction():
                if previous_id:
                    self.outbox.clear()
                self.database.set_bookmark(self.name, "identity", target_id)

    @override
    def build_payload(self, entry: OutboxEntry) -> OutboxPayload[Item] | Resolution:
        assert entry.fact
        if self.is_imported_from_store(entry.fact):
            return Resolution("skipped")
        fact = self._apply_reinstatements(
            self.redactor.redact_fact(entry.fact), is_active=not entry.end_reason
        )
        if entry.kind == "notice":
            assert entry.end_reason
            ended_at = self.repository.get_end_time(entry.fact.id)
            return self.serialize_fact(fact.create_notice(entry.end_reason, ended_at))
        payload = self.serialize_fact(fact)
        if self.outbox.is_in_store(payload.fingerprint):
            return payload  # It is recorded as sent, so that a notice follows when it ends.
        if entry.end_reason:
            return Resolution("skipped")
        reason = self._policy.get_rejection_reason(entry.fact)
        return Resolution("withheld", reason) if reason else payload

    def _apply_reinstatements(self, fact: Fact, *, is_active: bool) -> Fact:
        """Return the copy of `fact` that is current in the store: one more for each revoked withdrawal."""
        for _ in range(self.repository.count_revoked_tombstones(fact.id)):
            reinstatement = fact.create_reinstatement()
            is_withdrawn = self.outbox.is_in_store(fact.create_notice("tombstoned").fingerprint)
            if is_withdrawn and (is_active or self.outbox.is_in_store(reinstatement.fingerprint)):
                fact = reinstatement
        return fact
