"""The driver for plain threads."""

import time
from concurrent.futures import wait
from types import CoroutineType
from typing import Any, TypeVar

from lameduck.effects.flow import CallFunction, Flow, Lag, ReserveThread, Result, context
from lameduck.errors import StoreError
from lameduck.store.store import Job

T = TypeVar("T")


def drive(flow: Flow[T]) -> T:
    """Run a flow to its end. After Ctrl-C, it waits little for a store that is away."""
    answer: Any = None
    failure: BaseException | None = None
    interrupt: KeyboardInterrupt | None = None
    while True:
        try:
            effect = flow.send(answer) if failure is None else flow.throw(failure)
        except StopIteration as end:
            result: T = end.value
            return result
        except StoreError as error:
            if interrupt:
                raise interrupt from error
            raise
        answer = failure = None
        try:
            if isinstance(effect, Job):
                if interrupt:
                    effect.cancel()
                answer = effect.store.run(effect)
            elif isinstance(effect, CallFunction):
                answer = call(effect)
                if isinstance(answer.error, KeyboardInterrupt):
                    interrupt = answer.error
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
            if isinstance(error, KeyboardInterrupt):
                interrupt = error


def call(effect: CallFunction) -> Result:
    token = context.set(effect.context)
    try:
        return Result(effect.function(*effect.args, **effect.kwargs))
    except BaseException as error:
        return Result(error=error)
    finally:
        context.reset(token)
