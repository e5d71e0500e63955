from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.storage.database import SyncDatabase
from roomside.bridge.memory.storage.fact_repository import FactRepository
from tests.support.memory import make_fact_record


@given(st.permutations(range(4)))
def test_retraction_ends_earlier_facts_in_any_read_order(tmp_path_factory, order):
    history = [("Paris", 1), ("Rome", 1), ("retracted", 0), ("Oslo", 1)]
    with closing(SyncDatabase(tmp_path_factory.mktemp("state"))) as database, database.open_transaction():
        repository = FactRepository(database)
        for index in order:
            value, confidence = history[index]
            fact = Fact.from_record(make_fact_record(id=value, value=value, confidence=confidence))
            repository.add_fact(fact, asserted_at=index, content_id=value)
        assert [row["id"] for row in repository.list_active_facts()] == ["Oslo"]
        assert repository.get_end_time("Paris") == 2
