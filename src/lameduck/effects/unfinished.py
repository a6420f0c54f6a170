"""What a step has left going: a write that was given up on has not ended until that has."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from lameduck.effects.flow import Result, context

STEP = "_lameduck_step"
"""On a thread, or on the result of a pool of `multiprocessing`."""
_tasks: dict[object, tuple[object, Any]] = {}
"""By future, its step and the event loop that it needs, if any."""
_pools: WeakValueDictionary[int, Any] = WeakValueDictionary()
_awaited: dict[object, tuple[object, Callable[[Any], object]]] = {}
"""By thread, process or task that outlasted a step's wait: the step, and whether it goes on."""


def until_done(future: Any, step: object, loop: Any = None) -> Any:
    if step is not None and future not in _tasks:
        _tasks[future] = (step, loop)
        future.add_done_callback(_tasks.pop)
    return future


def in_pool(pool: object, result: Any, step: object) -> Any:
    _pools[id(pool)] = pool
    if hasattr(result, "__dict__"):  # `imap` in chunks gives a generator.
        vars(result)[STEP] = step
    return result


def has_tasks(step: object) -> bool:
    pools = filter(None, [alive() for alive in _pools.valuerefs()])
    unready = (
        one for pool in pools if pool._state != "TERMINATE" for one in pool._cache.copy().values()
    )
    steps = [its for its, loop in _tasks.copy().values() if not loop or _goes_round(loop)]
    return any(one is step for one in (*steps, *(vars(result).get(STEP) for result in unready)))


def outlasts_a_wait(step: object) -> bool:
    waits = _awaited.copy().items() if threading.main_thread().is_alive() else ()
    return any(its is step and goes_on(work) for work, (its, goes_on) in waits)


def _goes_round(loop: Any) -> bool:
    return bool(loop.is_running()) and threading.main_thread().is_alive()


def _waited_for(work: object, goes_on: Callable[[Any], object]) -> None:
    if (step := context.get()) is None:
        return
    _awaited[work] = (step, goes_on)
    for one, (_, still) in _awaited.copy().items():
        if not still(one):
            _awaited.pop(one, None)


def _follow_waits(kind: type, names: list[str], goes_on: Callable[[Any], object]) -> None:
    def following(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def wait(work: object, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(work, *args, **kwargs)
            finally:
                _waited_for(work, goes_on)

        return wait

    for name in names:
        setattr(kind, name, following(getattr(kind, name)))


def follow_joins() -> None:
    _follow_waits(threading.Thread, ["join"], lambda thread: thread.is_alive())


def follow_subprocesses(_: object) -> None:
    kind = sys.modules["subprocess"].Popen
    poll = kind.poll
    _follow_waits(kind, ["wait", "communicate"], lambda process: poll(process) is None)


def follow_processes(_: object) -> None:
    module = sys.modules["multiprocessing.process"]
    _follow_waits(module.BaseProcess, ["join"], lambda one: one in module.active_children())


def follow_process_pools(here: Callable[[], Any]) -> None:
    kind = sys.modules["concurrent.futures.process"].ProcessPoolExecutor
    submit = kind.submit

    @wraps(submit)
    def submitting(*args: Any, **kwargs: Any) -> Any:
        return until_done(submit(*args, **kwargs), here().context)

    kind.submit = submitting


def follow_asyncio(here: Callable[[], Any]) -> None:
    """Its tasks have the context, but these go on when the wait for them ends."""
    module: Any = sys.modules["asyncio"]
    run, shield, wait = module.run_coroutine_threadsafe, module.shield, module.wait

    @wraps(run)
    def running(coro: Any, loop: Any) -> Any:
        return until_done(run(coro, loop), here().context, loop)

    @wraps(shield)
    def shielding(arg: Any) -> Any:
        if module.iscoroutine(arg):
            arg = until_done(module.ensure_future(arg), context.get(), module.get_running_loop())
        return shield(arg)

    @wraps(wait)
    async def waiting(*args: Any, **options: Any) -> Any:
        done, pending = await wait(*args, **options)
        # In a race, the others may be readers that never end.
        if options.get("return_when", module.ALL_COMPLETED) == module.ALL_COMPLETED:
            for task in (one for one in pending if isinstance(one, module.Task)):
                _waited_for(task, lambda one: not one.done() and _goes_round(one.get_loop()))
        return done, pending

    def following(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        async def exiting(one: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return await method(one, *args, **kwargs)
            finally:
                _waited_for(one, lambda it: it.returncode is None and _goes_round(it._loop))

        return exiting

    module.run_coroutine_threadsafe, module.shield, module.wait = running, shielding, waiting
    process = module.subprocess.Process
    process.wait, process.communicate = following(process.wait), following(process.communicate)


def outliving(
    step: object, result: Result, seconds: float, has_work_out: Callable[[], bool]
) -> "Future[Result] | None":
    """If a step has left others at work: what gives its ``result`` once they have ended.

    A daemon may never end, so it is waited for only some ``seconds``, and a library's not at all.
    """
    give_up = time.monotonic() + seconds

    def counts(thread: threading.Thread) -> bool:
        in_time = time.monotonic() < give_up and threading.main_thread().is_alive()
        return vars(thread).get(STEP) is step and (in_time or not thread.daemon)

    def is_busy() -> bool:
        return has_work_out() or any(map(counts, threading.enumerate()))

    def wait() -> None:
        while is_busy():
            time.sleep(0.01)
        ended.set_result(result)

    if not is_busy():
        return None
    ended: Future[Result] = Future()
    threading.Thread(target=wait, name="lameduck-late", daemon=True).start()
    return ended
