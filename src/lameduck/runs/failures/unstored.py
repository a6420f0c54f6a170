"""A write's outcome that the store could not take, as when its disk was full.

The process still knows it, so it is stored once the store works again, and nobody has to be asked.
"""

from collections.abc import Callable

from lameduck import journal
from lameduck.core.steps import DONE, Step
from lameduck.runs.session import Ownership, Session
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Tx
from lameduck.store.jobs import jobs


def catch_up(tx: Tx, session: Session, step: Step, after: Callable[[Tx], object] | None) -> None:
    tx.lock(step.chain)
    held = steps.get(tx, step.chain, step.key)
    if held is None or held.seq != step.seq:
        return
    shared = session.ownership is Ownership.SHARED
    was_left = not journal.still_open(runs.owner(tx, session.id), step, shared)
    if held.state == step.state == DONE and held.result is None and step.result is not None:
        journal.conclude(tx, step, step.ended or 0)
        if was_left:
            receipts.seal(tx, step.chain)
    else:
        journal.conclude_again(tx, step, shared, after)
    if was_left:
        jobs.wake(tx, session.id)
