"""The driver for plain threads."""

import time
from concurrent.futures import wait
from types import CoroutineType, GeneratorType
from typing import Any, TypeVar, cast

from lameduck.effects.flow import CallFunction, Flow, Lag, ReserveThread, Result, Wait, context
from lameduck.errors import StoreError
from lameduck.store.store import Job

T = TypeVar("T")

_NEEDS_A_LOOP = "An async function needs an async run: use `async with` and `await`."


def drive(flow: Flow[T]) -> T:
    """Run a flow to its end. After Ctrl-C, it waits little for a store that is away.

    A signal's handler may raise at any line here. The flow is given that too, to tidy up.
    """
    answer: Any
    failure: BaseException | None = None
    interrupt: KeyboardInterrupt | None = None
    while True:
        try:
            effect = next(flow) if failure is None else flow.throw(failure)
            failure = None
            while True:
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
                        answer = Result(error=TypeError(_NEEDS_A_LOOP), started=False)
                else:
                    answer = _wait(effect)
                effect = flow.send(answer)
        except BaseException as error:
            if cast("GeneratorType[Any, Any, T]", flow).gi_suspended:
                failure = error
                interrupt = error if isinstance(error, KeyboardInterrupt) else interrupt
            elif isinstance(error, StopIteration):
                result: T = error.value
                return result
            elif interrupt and isinstance(error, StoreError):
                raise interrupt from error
            else:
                raise


def _wait(effect: Wait | ReserveThread | Lag) -> int | None:
    """A thread needs no other to call a function, and no task can have kept it waiting."""
    if not isinstance(effect, Wait):
        return 0 if isinstance(effect, Lag) else None
    if effect.until is None:
        time.sleep(effect.seconds)
    else:
        wait([effect.until], effect.seconds)
    return None


def call(effect: CallFunction) -> Result:
    token = context.set(effect.context)
    try:
        return Result(effect.function(*effect.args, **effect.kwargs))
    except BaseException as error:
        return Result(error=error)
    finally:
        context.reset(token)
