import pytest


@pytest.fixture(scope="session")
def letta_rest():
    """A real Letta REST server."""
    from tests.support.letta import rest_server

    with rest_server() as server:
        yield server


@pytest.fixture
def letta(letta_rest):
    """The REST server. The agents of this test are deleted afterwards, so that their names can be reused."""
    previous_agents, letta_rest.agents = letta_rest.agents, []
    yield letta_rest
    letta_rest.delete_agents()
    letta_rest.agents = previous_agents


@pytest.fixture(scope="session")
def letta_app():
    """A real Letta App Server, from PyPI."""
    from tests.support.letta_app import app_server

    with app_server() as server:
        yield server


@pytest.fixture(scope="session")
def letta_app_npm():
    """The newer release of the App Server, from npm."""
    from tests.support.letta_app import app_server

    with app_server(distribution="npm") as server:
        yield server
