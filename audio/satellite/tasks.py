"""An asyncio helper shared by the satellite and the host."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def run_until_first_completes(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run `coroutines` concurrently, cancel the rest when one completes, and propagate its exception."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
