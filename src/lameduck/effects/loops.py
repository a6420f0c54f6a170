"""What a call may have to wait for on an event loop: a thread, and the tasks before it."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context

from lameduck.effects.blocking import call
from lameduck.effects.flow import CallFunction, Result

_DEFAULT_THREADS = min(32, (os.cpu_count() or 1) + 4)
"""As in asyncio's own executor."""


class _LoopState:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.free = asyncio.Semaphore(threads)
        self.turn_began: float | None = None

    def end_turn(self) -> None:
        self.turn_began = None


_states: dict[asyncio.AbstractEventLoop, _LoopState] = {}


def _state_of(loop: asyncio.AbstractEventLoop) -> _LoopState:
    # A loop has no public way to tell the size of an executor that the user has set.
    executor = getattr(loop, "_default_executor", None)
    threads = getattr(executor, "_max_workers", _DEFAULT_THREADS)
    state = _states.get(loop)
    if state is None or state.threads != threads:
        for closed in [other for other in list(_states) if other.is_closed()]:
            _states.pop(closed, None)
        state = _states[loop] = _LoopState(threads)
    return state


async def reserve_thread() -> Callable[[], None]:
    """Returns what gives the thread back, which may be called more than once."""
    free = _state_of(asyncio.get_running_loop()).free
    await free.acquire()
    held = [free]

    def give_back() -> None:
        if held:
            held.pop().release()

    return give_back


def lag() -> float:
    """The seconds since the first task asked in this turn of the loop."""
    loop = asyncio.get_running_loop()
    state, now = _state_of(loop), time.monotonic()
    if state.turn_began is None:
        state.turn_began = now
        loop.call_soon(state.end_turn)
    return now - state.turn_began


async def call_in_thread(effect: CallFunction) -> Result:
    """A thread cannot be cancelled, so a cancellation says whether the function was entered."""
    ended: Future[Result] = Future()

    def work() -> None:
        if ended.set_running_or_notify_cancel():
            ended.set_result(call(effect))

    try:
        await asyncio.get_running_loop().run_in_executor(None, copy_context().run, work)
        return ended.result()
    except (asyncio.CancelledError, RuntimeError) as error:  # The executor may have been shut down.
        if ended.cancel():
            return Result(error=error, started=False)
        return Result(error=error, running=ended)
    finally:
        if effect.thread_done:
            effect.thread_done()
