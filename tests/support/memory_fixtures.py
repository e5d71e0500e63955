import pytest


@pytest.fixture(scope="session")
def stigmem_server():
    from tests.support.stigmem import run_stigmem_node

    with run_stigmem_node() as node:
        node.save_snapshot()
        yield node


@pytest.fixture
def stigmem(stigmem_server):
    """A real Stigmem node with no facts."""
    stigmem_server.restore_snapshot()
    return stigmem_server


@pytest.fixture
def zep():
    """A fake Zep server with no users."""
    from tests.support.zep import run_fake_zep

    with run_fake_zep() as fake_zep:
        yield fake_zep
