"""Which run and step a thread works for, though it was not given their context.

Work belongs to whoever handed it over. Python passes no context to a new thread or to a pool's
task, so from the first run on, the functions that start those note where the work came from.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import cache, partial, wraps
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple

from lameduck.effects import unfinished

_SERVE_ANYONE = ("lameduck.", "concurrent.futures.", "multiprocessing.pool.", "anyio.", "trio.")
"""Whose threads belong to no run. In a pool it is the task that does."""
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

            vars(thread)["run"] = running
            if not (thread.daemon and is_installed(_module_of(thread))):
                vars(thread)[unfinished.STEP] = source.context
        start(thread)

    @wraps(submit)
    def submitting(pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        # An interpreter pool pickles its tasks.
        if (source := here()).is_a_stranger or _is_ours(task, args) or _is_interpreters(pool):
            return submit(pool, task, *args, **kwargs)
        future = submit(pool, partial(_work_for, source.now(), task), *args, **kwargs)
        return unfinished.until_done(future, source.context)

    unfinished.follow_joins()
    threading.Thread.start = starting  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]


def follow_pools(here: Callable[[], Origin]) -> None:
    """Those of `multiprocessing`. Only a thread can be told whom it works for."""
    module = sys.modules["multiprocessing.pool"]

    def handing(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def hand(pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
            if (source := here()).is_a_stranger:
                return method(pool, func, *args, **kwargs)
            if isinstance(pool, module.ThreadPool):
                func = partial(_work_for, source.now(), func)
            return unfinished.in_pool(pool, method(pool, func, *args, **kwargs), source.context)

        return hand

    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        setattr(module.Pool, name, handing(getattr(module.Pool, name)))


def follow_anyio(here: Callable[[], Origin]) -> None:
    """Its threads have the context, but are left running when asyncio cancels."""
    module: Any = sys.modules["anyio.to_thread"]
    run_sync = module.run_sync

    @wraps(run_sync)
    async def running(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
        def work(*given: Any) -> Any:
            ended: Future[None] = unfinished.until_done(Future(), step)
            try:
                return func(*given)
            finally:
                ended.set_result(None)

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
    token = origin.set(source)
    try:
        return task(*args, **kwargs)
    finally:
        origin.reset(token)


def is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module.rstrip(".")), "__file__", None) or ""
    return file.startswith(libraries())


@cache
def libraries() -> tuple[str, ...]:
    """The folders of Python's own modules and of installed ones."""
    import sysconfig

    return tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
