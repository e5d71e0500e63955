import asyncio
import threading

from roomside.audio.tts.scheduler import DeadlineScheduler


async def test_earliest_deadline_runs_first_and_cancelled_jobs_are_skipped():
    scheduler, executed, release = DeadlineScheduler(), [], threading.Event()
    blocking_job = scheduler.submit(0, release.wait)
    jobs = {
        deadline: scheduler.submit(deadline, lambda d=deadline: executed.append(d)) for deadline in (3, 1, 2)
    }
    jobs.pop(2).cancel()
    await asyncio.sleep(0)
    release.set()
    await asyncio.gather(blocking_job, *jobs.values())
    assert executed == [1, 3]
