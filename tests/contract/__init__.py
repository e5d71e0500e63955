"""Contract tests: what users of Roomside 0.1.0 rely on must keep working.

The tests run the product only as subprocesses, so they can test any installation:

    TEST_CONTRACT_VENV=/path/to/0.1.0/.venv pytest tests/contract

With TEST_CONTRACT_RECORD=1 as well, they rewrite `snapshots/` from that installation. A snapshot is a flat
mapping of properties. A new property passes; a missing or changed one fails, unless `intended_changes.py`
lists it. `record_databases.py` writes `fixtures/`.
"""
