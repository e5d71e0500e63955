"""Kamailio and a softphone for benchmarks that have no event loop. Use them in an isolated network."""

from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal

from tests.support.kamailio import PASSWORD
from tests.support.softphone import open_softphone
from tests.support.tools import wait_until

CALLER_NUMBER = "101"


def create_sip_settings(server):
    return {
        "server": server.get_address(),
        "username": "roomside",
        "password": PASSWORD,
        "allow": [CALLER_NUMBER],
        "pin": "none",
    }


@contextmanager
def open_blocking_softphone(server):
    """Once Roomside has registered, yield a function that runs an async one, and the softphone."""
    wait_until(lambda: "registered roomside" in server.log_path.read_text(), "the registration")
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_softphone(server)) as softphone,
    ):
        yield portal.call, softphone
