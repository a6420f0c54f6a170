"""The driver for asyncio. Cancellation is handled here and nowhere else."""

import asyncio
import inspect
from types import CoroutineType
from typing import Any, TypeVar

from lameduck.effects import loops
from lameduck.effects.flow import CallFunction, Flow, Lag, ReserveThread, Result, Wait, context
from lameduck.store.store import Job
from lameduck.store.transactions.loop_queue import queue_for

T = TypeVar("T")


async def drive(flow: Flow[T], *, inline: bool = False) -> T:
    """Run a flow to its end. With ``inline``, transactions block the loop to save a thread hop.

    A commit cannot be called back, so a cancellation that comes during one is held until the flow
    has seen its result. It then stops the next call or wait, or is raised at the end.
    """
    answer: Any = None
    failure: BaseException | None = None
    cancelled: asyncio.CancelledError | None = None
    store = None
    while True:
        try:
            effect = flow.send(answer) if failure is None else flow.throw(failure)
        except StopIteration as end:
            if cancelled:
                raise cancelled from None
            result: T = end.value
            return result
        except Exception as error:
            if cancelled:
                raise cancelled from error
            raise
        answer = failure = None
        try:
            if isinstance(effect, Job):
                if inline:
                    answer = effect.store.run(effect)
                    continue
                if effect.store is not store:
                    store, commit = effect.store, queue_for(effect.store).run
                cancelled = await commit(effect) or cancelled
                answer = effect.outcome()
            elif isinstance(effect, CallFunction):
                answer = Result(None, cancelled, False) if cancelled else await _call(effect)
            elif cancelled:
                raise cancelled
            elif isinstance(effect, ReserveThread):
                answer = await loops.reserve_thread()
            elif isinstance(effect, Lag):
                answer = loops.lag()
            else:
                await _wait(effect)
        except BaseException as error:
            failure = error


async def _call(effect: CallFunction) -> Result:
    token = context.set(effect.context)
    try:
        if inspect.iscoroutinefunction(effect.function):
            value = await effect.function(*effect.args, **effect.kwargs)
            # A wrapper may hand on a call that it never awaited, which has yet to act.
            return Result(await value if type(value) is CoroutineType else value)
        outcome = await loops.call_in_thread(effect)
        return Result(await outcome.value) if inspect.isawaitable(outcome.value) else outcome
    except BaseException as error:
        return Result(error=error)
    finally:
        try:  # noqa: SIM105 (suppress is slow, and this is in every step)
            context.reset(token)
        except ValueError:  # The task was dropped, and is closed from another context.
            pass


async def _wait(effect: Wait) -> None:
    if effect.until is None:
        await asyncio.sleep(effect.seconds)
    else:
        await asyncio.wait([asyncio.wrap_future(effect.until)], timeout=effect.seconds)
