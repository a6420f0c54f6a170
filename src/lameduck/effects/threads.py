"""Which run and step a thread works for, though it was not given their context.

Work belongs to whoever handed it over. Python passes no context to a new thread or to a pool's
task, so from the first run on, the functions that start those note where the work came from.
"""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import cache, partial, wraps
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from lameduck.effects.flow import Result, context

_STEP = "_lameduck_step"
_SERVE_ANYONE = ("lameduck.", "concurrent.futures.", "multiprocessing.pool.", "anyio.", "trio.")
"""Whose threads belong to no run. In a pool it is the task that does."""
_tasks: dict[object, object] = {}
"""The steps of tasks that have not ended."""
_pools: WeakValueDictionary[int, Any] = WeakValueDictionary()
moments = count(1)


class Origin(NamedTuple):
    block: Any
    """The `Block` whose own code handed the work over, or None."""
    context: object
    """The `context` of the function that did, or None."""
    variables: Context
    """A copy of all its context variables."""
    at: int = 0
    """When, among the `moments`."""
    entered_by: object = None
    """The task or thread that entered the run."""

    def now(self) -> "Origin":
        return Origin(self.block, self.context, self.variables, next(moments), self.entered_by)

    @property
    def is_a_stranger(self) -> bool:
        return self.block is None and self.context is None


NOWHERE = Origin(None, None, Context())
origin: ContextVar[Origin] = ContextVar("lameduck.origin", default=NOWHERE)
"""Of this thread, or of the pool's task that it is doing."""


def current_worker() -> object:
    """The task that is running, or else the thread."""
    try:
        return sys.modules["asyncio"].current_task() or threading.current_thread()
    except (KeyError, AttributeError, RuntimeError):  # It is not imported, or has no loop here.
        return threading.current_thread()


def follow_threads(here: Callable[[], Origin]) -> None:
    """``here`` says what the running code is part of."""
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def starting(thread: threading.Thread) -> None:
        if not ((source := here()).is_a_stranger or _module_of(thread).startswith(_SERVE_ANYONE)):
            run, source = thread.run, source.now()

            def running() -> None:
                vars(thread).pop("run", None)
                _work_for(source, run)

            vars(thread).update({_STEP: source.context, "run": running})
        start(thread)

    @wraps(submit)
    def submitting(pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        # An interpreter pool pickles its tasks.
        if (source := here()).is_a_stranger or _is_ours(task, args) or _is_interpreters(pool):
            return submit(pool, task, *args, **kwargs)
        future = submit(pool, partial(_work_for, source.now(), task), *args, **kwargs)
        return _until_done(future, source.context)

    threading.Thread.start = starting  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]


def follow_thread_pools(here: Callable[[], Origin]) -> None:
    """Those of `multiprocessing`."""

    def handing(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def hand(pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
            if (source := here()).is_a_stranger:
                return method(pool, func, *args, **kwargs)
            result = method(pool, partial(_work_for, source.now(), func), *args, **kwargs)
            vars(result)[_STEP] = source.context
            _pools[id(pool)] = pool
            return result

        return hand

    kind = sys.modules["multiprocessing.pool"].ThreadPool
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        setattr(kind, name, handing(getattr(kind, name)))


def follow_asyncio(here: Callable[[], Origin]) -> None:
    """These tasks have the context, but go on when the wait for them ends."""
    module: Any = sys.modules["asyncio"]
    run, shield = module.run_coroutine_threadsafe, module.shield

    @wraps(run)
    def running(*args: Any, **kwargs: Any) -> Any:
        return _until_done(run(*args, **kwargs), here().context)

    @wraps(shield)
    def shielding(arg: Any) -> Any:
        if module.iscoroutine(arg) or isinstance(arg, module.Task):
            arg = _until_done(module.ensure_future(arg), context.get())
        return shield(arg)

    module.run_coroutine_threadsafe, module.shield = running, shielding


def follow_anyio(here: Callable[[], Origin]) -> None:
    """Its threads have the context, but are left running when asyncio cancels."""
    module: Any = sys.modules["anyio.to_thread"]
    run_sync = module.run_sync

    @wraps(run_sync)
    async def running(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
        def work(*given: Any) -> Any:
            _tasks[work] = step
            try:
                return func(*given)
            finally:
                del _tasks[work]

        step = here().context
        return await run_sync(func if step is None else work, *args, **options)

    module.run_sync = running


def _until_done(future: Any, step: object) -> Any:
    if step is not None and future not in _tasks:
        _tasks[future] = step
        future.add_done_callback(_tasks.pop)
    return future


def _is_ours(task: object, args: tuple[object, ...]) -> bool:
    """Also if it is run in a copy of the context."""
    functions = (one for one in (task, *args[:1]) if type(one) is FunctionType)
    return any(str(one.__module__).startswith("lameduck.") for one in functions)


def _is_interpreters(pool: object) -> bool:
    return type(pool).__name__ == "InterpreterPoolExecutor"


def _module_of(thread: threading.Thread) -> str:
    """Of the code that a thread runs."""
    target = getattr(thread, "_target", None) or getattr(thread, "function", None)  # A Timer's.
    return f"{getattr(getattr(target, 'func', target) or type(thread), '__module__', None)}."


def _work_for(source: Origin, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = origin.set(source)
    try:
        return task(*args, **kwargs)
    finally:
        origin.reset(token)


def have_tasks_of(step: object) -> bool:
    pools = (alive() for alive in _pools.valuerefs())
    working = (pool for pool in pools if pool and any(one.is_alive() for one in list(pool._pool)))
    unready = (result for pool in working for result in list(pool._cache.values()))
    steps = [*list(_tasks.values()), *(vars(result).get(_STEP) for result in unready)]
    return any(one is step for one in steps)


def outliving(
    step: object, result: Result, seconds: float, has_work_out: Callable[[], bool]
) -> "Future[Result] | None":
    """If a step has left others at work: what gives its ``result`` once they have ended.

    A daemon may never end, so it is waited for only some ``seconds``, and a library's not at all.
    """
    give_up = time.monotonic() + seconds

    def counts(thread: threading.Thread) -> bool:
        if vars(thread).get(_STEP) is not step:
            return False
        in_time = time.monotonic() < give_up and threading.main_thread().is_alive()
        return not thread.daemon or (in_time and not is_installed(_module_of(thread)))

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


def is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module.rstrip(".")), "__file__", None) or ""
    return file.startswith(libraries())


@cache
def libraries() -> tuple[str, ...]:
    """The folders of Python's own modules and of installed ones."""
    import sysconfig

    return tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
