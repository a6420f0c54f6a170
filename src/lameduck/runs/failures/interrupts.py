"""A write's commit that Ctrl-C, a time limit or another signal's handler has cut short.

The process knows that the call was not made, or how it ended, so nobody has to be asked.
"""

from collections.abc import Callable
from contextlib import suppress

from lameduck.core.steps import Step
from lameduck.effects.flow import Flow
from lameduck.errors import Refused, StoreError
from lameduck.runs.failures import unstored
from lameduck.runs.session import Session
from lameduck.store.database import Mode, Tx
from lameduck.store.transactions.batches import Job


def record(
    session: Session,
    step: Step,
    error: BaseException,
    after: Callable[[Tx], object] | None = None,
) -> Flow[None]:
    """Store the outcome that ``step`` holds, if its intent stands without one."""
    if step.effect == "read" or isinstance(error, StoreError | Refused | GeneratorExit):
        return
    job = Job(session.access.store, Mode.SYNCED, unstored.catch_up, (session, step, after))
    job.cancel()  # Its caller wants to stop, so it waits little for a store that is away.
    with suppress(StoreError):
        yield job
