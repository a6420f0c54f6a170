"""Transactions from an event loop. Those that come together share a commit."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from weakref import WeakKeyDictionary

from lameduck.store.store import Job, Store

_MOST = 256
"""Jobs in one commit."""


class Lane:
    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._wake: dict[Job, asyncio.Future[None]] = {}
        self._busy = False
        self._current: list[Job] = []
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, job: Job) -> asyncio.CancelledError | None:
        """Wait until the job is done, whatever happens. Returns a cancellation that came."""
        loop, cancelled = asyncio.get_running_loop(), None
        self._waiting.append(job)
        if not self._busy:
            self._busy = True
            loop.call_soon(self._flush, loop)
        elif self._current and not self._timer and job.store.patience:
            self._timer = loop.call_later(job.store.patience, self._flush, loop)
        while True:
            self._wake[job] = loop.create_future()
            try:
                await self._wake[job]
            except asyncio.CancelledError as error:
                cancelled = error
            if job not in self._wake:
                return cancelled

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        jobs, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
        self._busy, self._current = bool(jobs), jobs
        if not jobs:
            return
        store = jobs[0].store
        try:
            done = all(job.brief for job in jobs) and store.run_at_once(jobs)
        except BaseException:
            self._finish(loop, jobs)
            raise
        if done:
            self._finish(loop, jobs)
        else:
            # Not the loop's own executor, which users' slow functions could fill.
            left = [job for job in jobs if not job.done]
            ran = loop.run_in_executor(_threads(os.getpid()), store.run_all, left)
            ran.add_done_callback(lambda _: self._finish(loop, jobs))

    def _finish(self, loop: asyncio.AbstractEventLoop, jobs: list[Job]) -> None:
        for job in jobs:
            job.interrupt()
            woken = self._wake.pop(job)
            if not woken.done():
                woken.set_result(None)
        if jobs is self._current:  # Else it was overtaken.
            self._current = []
            if self._timer:
                self._timer.cancel()
                self._timer = None
            # After the tasks just woken have run, so that their next jobs share a commit too.
            loop.call_soon(self._flush, loop)


_lanes: "WeakKeyDictionary[asyncio.AbstractEventLoop, WeakKeyDictionary[Store, Lane]]"
_lanes = WeakKeyDictionary()


def lane(store: Store) -> Lane:
    """The running loop's lane to a store."""
    loop = asyncio.get_running_loop()
    try:
        return _lanes[loop][store]
    except KeyError:
        return _lanes.setdefault(loop, WeakKeyDictionary()).setdefault(store, Lane())


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(16, thread_name_prefix="lameduck-store")
