"""Streams facts to and from one archive without `memory.db`: the archive records what has been sent."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from roomside.bridge.memory.clients.letta_archive import MAX_BATCH_SIZE, LettaArchive
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.formats import format_passage, parse_passage
from roomside.bridge.memory.settings import Scope

MAX_INDIVIDUAL_LOOKUPS = 20
"""For more facts than this, listing the archive is cheaper than one search for each fact."""
MAX_RATE_LIMIT_RETRIES = 10


@dataclass(frozen=True)
class PushResult:
    index: int
    outcome: Literal["stored", "present", "refused"]
    error: str = ""


def push_facts(archive: LettaArchive, indexed_facts: Iterable[tuple[int, Fact]]) -> Iterator[PushResult]:
    """Store the facts that `archive` lacks, and yield one result for each index, in any order.

    It keeps one batch and the fingerprints in memory. After a StoreError it is safe to push all facts again.
    """
    remaining = iter(indexed_facts)
    first_facts = list(islice(remaining, MAX_INDIVIDUAL_LOOKUPS + 1))
    if len(first_facts) > MAX_INDIVIDUAL_LOOKUPS:
        present = archive.list_fingerprints()
    else:
        present = set().union(*(archive.list_fingerprints(similar_to=fact) for _, fact in first_facts))
    batch: dict[str, tuple[str, list[int]]] = {}

    def flush_batch() -> Iterator[PushResult]:
        errors = _store_passages(archive, [text for text, _ in batch.values()])
        for (fingerprint, (_, indexes)), error in zip(batch.items(), errors, strict=True):
            if error:
                yield from (PushResult(index, "refused", error) for index in indexes)
            else:
                present.add(fingerprint)
                yield PushResult(indexes[0], "stored")
                yield from (PushResult(index, "present") for index in indexes[1:])
        batch.clear()

    for index, fact in chain(first_facts, remaining):
        if (fingerprint := fact.fingerprint) in present:
            yield PushResult(index, "present")
            continue
        batch.setdefault(fingerprint, (format_passage(fact), []))[1].append(index)
        if len(batch) == MAX_BATCH_SIZE:
            yield from flush_batch()
    yield from flush_batch()


def pull_facts(archive: LettaArchive, scope: Scope, source: str, *, stigmem_only: bool) -> Iterator[Fact]:
    """Yield each passage as a fact, oldest first. The agent's own passages get `scope` and `source`."""
    for passage in chain.from_iterable(archive.iterate_pages()):
        if fact := parse_passage(passage.text, scope):
            yield fact
        elif not stigmem_only:
            yield archive.convert_to_fact(passage, source=source, scope=scope)


def _store_passages(archive: LettaArchive, texts: list[str]) -> Iterator[str]:
    """Yield Letta's reason for rejecting each text, or "" once it is stored."""
    batches = deque([texts] if texts else [])
    retry_count = 0
    while batches:
        batch = batches.popleft()
        error_message = ""
        try:
            if (batch_size := archive.get_batch_size(batch)) < len(batch):
                batches.appendleft(batch[batch_size:])
                batch = batch[:batch_size]
            archive.add_passages(batch)
        except StoreError as error:
            if error.is_rate_limited and retry_count < MAX_RATE_LIMIT_RETRIES:
                time.sleep(error.retry_after_seconds or 2**retry_count)
                retry_count += 1
                batches.appendleft(batch)
                continue
            if not error.is_payload_rejected:
                raise
            if len(batch) > 1:
                batches.extendleft([text] for text in reversed(batch))
                continue
            error_message = str(error)
        retry_count = 0
        yield from (error_message for _ in batch)
