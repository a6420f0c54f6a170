"""The driver for plain threads."""

import time
from concurrent.futures import wait
from types import CoroutineType
from typing import Any, TypeVar

from lameduck.effects.flow import CallFunction, Flow, Lag, ReserveThread, Result, context
from lameduck.store.store import Job

T = TypeVar("T")


def drive(flow: Flow[T]) -> T:
    """Run a flow to its end."""
    answer: Any = None
    failure: BaseException | None = None
    interrupted = False
    while True:
        try:
            effect = flow.send(answer) if failure is None else flow.throw(failure)
        except StopIteration as end:
            result: T = end.value
            return result
        answer = failure = None
        try:
            if isinstance(effect, Job):
                if interrupted:
                    effect.cancel()
                answer = effect.store.run(effect)
            elif isinstance(effect, CallFunction):
                answer = call(effect)
                interrupted = interrupted or isinstance(answer.error, KeyboardInterrupt)
                if type(answer.value) is CoroutineType:
                    answer.value.close()
                    message = "An async function needs an async run: use `async with` and `await`."
                    answer = Result(error=TypeError(message), started=False)
            elif isinstance(effect, ReserveThread):
                answer = None
            elif isinstance(effect, Lag):
                answer = 0
            elif effect.until is None:
                time.sleep(effect.seconds)
            else:
                wait([effect.until], effect.seconds)
        except BaseException as error:
            failure = error
            interrupted = interrupted or isinstance(error, KeyboardInterrupt)


def call(effect: CallFunction) -> Result:
    token = context.set(effect.context)
    try:
        return Result(effect.function(*effect.args, **effect.kwargs))
    except BaseException as error:
        return Result(error=error)
    finally:
        context.reset(token)
