"""Which run and step a thread works for, though it was not given their context.

Python passes no context to a new thread or to a pool's task, so from the first run on,
`Thread.start` and `ThreadPoolExecutor.submit` note where the work came from.
"""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import cache, partial, wraps
from types import FunctionType
from typing import Any, NamedTuple

from lameduck.effects.flow import Result

_ORIGIN = "_lameduck_origin"
_SERVE_ANYONE = ("lameduck.", "concurrent.futures.", "anyio.", "trio.")
"""Whose threads belong to no run. In a pool it is the task that does."""
_installing = threading.Lock()
_followed: set[str] = set()
_tasks: dict[object, object] = {}
"""The steps of pools' tasks that have not ended."""


class Origin(NamedTuple):
    block: Any
    """The `Block` whose own code set the thread to work, or None."""
    context: object
    """The `context` of the function that did, or None."""
    variables: Context
    """A copy of all its context variables."""


NOWHERE = Origin(None, None, Context())


def origin() -> Origin:
    """Of the work that this thread is doing."""
    found: Origin = vars(threading.current_thread()).get(_ORIGIN, NOWHERE)
    return found


def follow(here: Callable[[], Origin]) -> None:
    """``here`` says what the running code is part of."""
    for module, install in (("threading", _follow_threads), ("anyio.to_thread", _follow_anyio)):
        if module not in _followed and module in sys.modules:
            with _installing:
                if module not in _followed:
                    install(here)
                    _followed.add(module)


def _follow_threads(here: Callable[[], Origin]) -> None:
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(start)
    def starting(thread: threading.Thread) -> None:
        if (source := here()) is not NOWHERE and not _module_of(thread).startswith(_SERVE_ANYONE):
            vars(thread)[_ORIGIN] = source
        start(thread)

    @wraps(submit)
    def submitting(pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        # An interpreter pool pickles its tasks.
        if (source := here()) is NOWHERE or _is_ours(task, args) or _is_interpreters(pool):
            return submit(pool, task, *args, **kwargs)
        future = submit(pool, partial(_work_for, source, task), *args, **kwargs)
        _tasks[future] = source.context
        future.add_done_callback(_tasks.pop)
        return future

    threading.Thread.start = starting  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]


def _follow_anyio(here: Callable[[], Origin]) -> None:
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
    thread = vars(threading.current_thread())
    thread[_ORIGIN] = source
    try:
        return task(*args, **kwargs)
    finally:
        thread.pop(_ORIGIN, None)


def outliving(step: object, result: Result, seconds: float) -> "Future[Result] | None":
    """If a step has left threads at work: what gives its ``result`` once they have ended.

    A daemon may never end, so it is waited for only some ``seconds``, and a library's not at all.
    """
    give_up = time.monotonic() + seconds

    def counts(thread: threading.Thread) -> bool:
        if vars(thread).get(_ORIGIN, NOWHERE).context is not step:
            return False
        in_time = time.monotonic() < give_up and threading.main_thread().is_alive()
        return not thread.daemon or (in_time and not _is_installed(_module_of(thread)))

    def is_busy() -> bool:
        has_tasks = any(one is step for one in list(_tasks.values()))
        return has_tasks or any(map(counts, threading.enumerate()))

    def wait() -> None:
        while is_busy():
            time.sleep(0.01)
        ended.set_result(result)

    if not is_busy():
        return None
    ended: Future[Result] = Future()
    threading.Thread(target=wait, name="lameduck-late", daemon=True).start()
    return ended


def _is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module.rstrip(".")), "__file__", None) or ""
    return file.startswith(libraries())


@cache
def libraries() -> tuple[str, ...]:
    """The folders of Python's own modules and of installed ones."""
    import sysconfig

    return tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
