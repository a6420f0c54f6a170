"""Transactions from an event loop. Those that come together share a commit."""

import asyncio
import os
import sys
from _thread import start_new_thread
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from lameduck.store.database import Database, Mode
from lameduck.store.transactions.batches import Attempts, Job, JobRunner
from lameduck.store.transactions.connections import FEW

_MOST = 256
"""Jobs in one commit."""
_IN_A_ROW = 3
"""Jobs that a task which seems to be alone may run before the loop gets a turn."""
_SLOW = 0.5
"""Seconds after which a thread takes over the wait for an answer, to find out why it is late."""
_CAN_WATCH = os.name != "nt"
"""The default loop on Windows cannot watch a socket."""


class LoopQueue:
    """The jobs that one event loop has for one store. Those that wait share a commit."""

    def __init__(self) -> None:
        self._waiting: list[Job] = []
        self._wake: dict[Job, asyncio.Future[None]] = {}
        self._busy = False
        self._current: list[Job] = []
        self._timer: asyncio.TimerHandle | None = None
        self._at_once = 0
        """How many more jobs need not wait for others to share their commit."""

    async def run(self, job: Job) -> asyncio.CancelledError | None:
        """Wait until the job is done, whatever happens. Returns a cancellation that came."""
        is_alone = self._at_once and not (self._current or self._waiting)
        if is_alone and job.brief and job.mode <= Mode.WRITE:
            self._at_once -= 1
            if job.store.run_at_once((job,)):
                return None
        loop, cancelled = asyncio.get_running_loop(), None
        if (task := asyncio.current_task(loop)) and task.cancelling():
            job.cancel()
        self._waiting.append(job)
        if not self._busy:
            loop.call_soon(self._flush, loop)
            self._busy = True
        elif self._current and not self._timer and job.store.patience:
            self._timer = loop.call_later(job.store.patience, self._flush, loop)
        while True:
            woken = self._wake[job] = loop.create_future()
            try:
                if cancelled:
                    with _shield():
                        await woken
                else:
                    await woken
            except asyncio.CancelledError as error:
                cancelled = error
                job.cancel()
                loop.call_soon(self._catch_up, loop)
            if job not in self._wake:
                return cancelled

    def _catch_up(self, loop: asyncio.AbstractEventLoop) -> None:
        """A signal's handler that exits may cost the loop a callback. Cancellations follow it."""
        if all(job.done for job in self._current):
            self.finish(loop, self._current)

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        jobs, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
        self._busy, self._current = bool(jobs), jobs
        if not jobs:
            return
        try:
            self._at_once = _IN_A_ROW if len(jobs) == 1 else 0
            store, brief = jobs[0].store, all(job.brief and not job.done for job in jobs)
            if brief and store.run_at_once(jobs):
                self.finish(loop, jobs)
            elif brief and _loop_can_commit(jobs):
                _LoopCommit(self, loop, jobs).launch()
            else:
                self.in_thread(loop, jobs, store.run_all, jobs)
        except BaseException:
            self.finish(loop, jobs)
            raise

    def in_thread(
        self,
        loop: asyncio.AbstractEventLoop,
        jobs: list[Job],
        work: Callable[..., None],
        *args: Any,
    ) -> None:
        def tell_loop(_: object) -> None:
            with suppress(RuntimeError):  # It was closed.
                loop.call_soon_threadsafe(self.finish, loop, jobs)

        # Not the loop's own executor, which users' slow functions could fill.
        _threads(os.getpid()).submit(work, *args).add_done_callback(tell_loop)

    def finish(self, loop: asyncio.AbstractEventLoop, jobs: list[Job]) -> None:
        for job in jobs:
            job.interrupt()
            woken = self._wake.pop(job, None)
            if woken and not woken.done():
                woken.set_result(None)
        if jobs is self._current:  # Else it was overtaken.
            self._current = []
            if self._timer:
                self._timer.cancel()
                self._timer = None
            # After the tasks just woken have run, so that their next jobs share a commit too.
            loop.call_soon(self._flush, loop)


def _shield() -> AbstractContextManager[object]:
    """AnyIO cancels a task again on every turn of the loop, so that a wait would spin."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()


def _loop_can_commit(jobs: list[Job]) -> bool:
    """Among writers a read could write too, which nothing would then sync."""
    alike = len({not job.mode for job in jobs}) == 1
    return alike and len(jobs) <= FEW and _CAN_WATCH and not jobs[0].store.database.serial


class _LoopCommit:
    """A commit whose answer the loop itself waits for. All else that may wait goes to a thread."""

    def __init__(self, queue: LoopQueue, loop: asyncio.AbstractEventLoop, jobs: list[Job]) -> None:
        self._queue, self._loop, self._jobs = queue, loop, jobs
        self._attempts = Attempts(jobs[0].store.database, jobs)
        self._process, self._handed_over = os.getpid(), False

    def launch(self) -> None:
        socket = self._attempts.launch()
        if socket is not None:
            timer = self._loop.call_later(_SLOW, self._stop_looking, socket)
            self._loop.add_reader(socket, self._look, socket, timer)
        elif self._attempts.launched:
            self._land(at_once=False)
        else:
            self._queue.in_thread(self._loop, self._jobs, self._jobs[0].store.run_all, self._jobs)

    def _look(self, socket: int, timer: asyncio.TimerHandle) -> None:
        answer: bool | None = False
        try:
            self._loop.remove_reader(socket)  # Before a lost connection closes it.
            if (answer := self._attempts.answered()) is None:
                self._loop.add_reader(socket, self._look, socket, timer)
        finally:
            if answer is not None:
                timer.cancel()
                self._land(at_once=answer)

    def _stop_looking(self, socket: int) -> None:
        self._loop.remove_reader(socket)
        self._land(at_once=False)

    def _land(self, *, at_once: bool) -> None:
        try:
            if at_once:
                self._attempts.finish()
            else:
                self._queue.in_thread(
                    self._loop, self._jobs, self._attempts.finish_unless_cancelled
                )
                self._handed_over = True
        finally:
            if not self._handed_over:
                self._queue.finish(self._loop, self._jobs)

    def __del__(self) -> None:
        """Its loop was closed, and the connection has to go back. This may run inside any lock."""
        if self._attempts.launched and not self._handed_over and self._process == os.getpid():
            with suppress(RuntimeError):  # Python is exiting.
                start_new_thread(self._attempts.finish, ())


_queues: "WeakKeyDictionary[asyncio.AbstractEventLoop, WeakKeyDictionary[Database, LoopQueue]]"
_queues = WeakKeyDictionary()


def queue_for(store: JobRunner) -> LoopQueue:
    """The running loop's queue for a store."""
    loop = asyncio.get_running_loop()
    try:
        return _queues[loop][store.database]
    except KeyError:
        return _queues.setdefault(loop, WeakKeyDictionary()).setdefault(store.database, LoopQueue())


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(16, thread_name_prefix="lameduck-store")
