"""An event loop whose clock jumps to the next timer, so that hours pass in milliseconds."""

import asyncio
import functools
import inspect
import selectors
from typing import override


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """For code that uses no threads or sockets. It raises if every task waits and no timer is set."""

    def __init__(self):
        self._now = 1000.0
        loop = self

        class Selector(selectors.SelectSelector):
            @override
            def select(self, timeout=None):
                if timeout is None:
                    raise RuntimeError("deadlock: every task waits, and no timer is set")
                loop._now += timeout
                return []

        super().__init__(Selector())

    @override
    def time(self):
        return self._now


def run_in_virtual_time(test):
    """Decorate an async test so that it runs on a VirtualTimeLoop."""

    @functools.wraps(test)
    def run_test(*arguments, **fixtures):
        return asyncio.run(test(*arguments, **fixtures), loop_factory=VirtualTimeLoop)

    del run_test.__wrapped__
    run_test.__signature__ = inspect.signature(test)
    return run_test
