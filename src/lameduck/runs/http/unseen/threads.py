"""Which step a thread works for, though it was not given the step's context."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any

from lameduck.core.steps import State
from lameduck.runs import admission
from lameduck.runs.admission import Admitted

_STEP = "_lameduck_step"


def write_step() -> Admitted | None:
    """The running write step that this code is part of, or that set this thread to work."""
    call = admission.current() or vars(threading.current_thread()).get(_STEP)
    if call is None or call.unseen is None:
        return None
    return call if call.step.state in (State.STARTED, State.UNDOING) else None


def follow_steps() -> None:
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def starting(thread: threading.Thread) -> None:
        # Our threads and a pool's serve anyone. In a pool it is the task that is the step's.
        module = str(getattr(getattr(thread, "_target", None), "__module__", None))
        shared = module.startswith((ThreadPoolExecutor.__module__, "lameduck."))
        if not shared and (call := write_step()):
            vars(thread)[_STEP] = call
        start(thread)

    @wraps(submit)
    def submitting(pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        if call := write_step():
            task = partial(_work_for, call, task)
        return submit(pool, task, *args, **kwargs)

    threading.Thread.start = starting  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submitting  # type: ignore[method-assign]


def _work_for(call: Admitted, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    thread = vars(threading.current_thread())
    thread[_STEP] = call
    try:
        return task(*args, **kwargs)
    finally:
        del thread[_STEP]
