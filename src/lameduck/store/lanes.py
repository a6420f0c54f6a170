"""Transactions from an event loop. Those that come together share a commit."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from lameduck.store.committing import Attempts
from lameduck.store.database import Tx
from lameduck.store.store import Job, Store

_MOST = 256
"""Jobs in one commit."""
_FEW = 4
"""More jobs than this are worth a thread, which keeps the server busy while their bodies run."""
_CAN_WATCH = os.name != "nt"
"""The default loop on Windows cannot watch a socket."""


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
        store, brief = jobs[0].store, all(job.brief for job in jobs)
        try:
            if brief and store.run_at_once(jobs):
                self._finish(loop, jobs)
            elif brief and not store.database.serial and len(jobs) <= _FEW and _CAN_WATCH:
                self._launch(loop, Attempts(store.database, jobs), jobs)
            else:
                self._in_thread(loop, jobs, store.run_all, [job for job in jobs if not job.done])
        except BaseException:
            self._finish(loop, jobs)
            raise

    def _launch(self, loop: asyncio.AbstractEventLoop, attempts: Attempts, jobs: list[Job]) -> None:
        """The loop itself waits for a commit's answer. All else that may wait goes to a thread."""

        def look(socket: int, tx: Tx) -> None:
            loop.remove_reader(socket)  # Before a lost connection closes it.
            answer = tx.answered()
            if answer is None:
                loop.add_reader(socket, look, socket, tx)
            elif answer:
                try:
                    attempts.finish()
                finally:
                    self._finish(loop, jobs)
            else:
                self._in_thread(loop, jobs, attempts.finish)

        socket = attempts.launch()
        if socket is not None and attempts.tx:
            loop.add_reader(socket, look, socket, attempts.tx)
        elif attempts.launched:
            self._in_thread(loop, jobs, attempts.finish)
        else:
            self._in_thread(loop, jobs, jobs[0].store.run_all, jobs)

    def _in_thread(
        self,
        loop: asyncio.AbstractEventLoop,
        jobs: list[Job],
        work: Callable[..., None],
        *args: Any,
    ) -> None:
        # Not the loop's own executor, which users' slow functions could fill.
        ran = loop.run_in_executor(_threads(os.getpid()), work, *args)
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
