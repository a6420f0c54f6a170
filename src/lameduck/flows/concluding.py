"""The second half of a step: its outcome, with the evidence that its answers gave."""

import itertools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lameduck import telemetry
from lameduck.core.receipts import run_chain
from lameduck.core.standing import Standing
from lameduck.core.steps import DONE, UNSETTLED, State, Step
from lameduck.errors import StoreError
from lameduck.flows import (
    journal,
    learning,
)
from lameduck.flows.admission import Ticket
from lameduck.flows.effects import Flow
from lameduck.flows.session import Session, count
from lameduck.store import receipts, runs, steps
from lameduck.store.batches import Job
from lameduck.store.database import Mode, Tx

_ticks = itertools.count()


def finish(
    session: Session,
    ticket: Ticket,
    step: Step,
    reports: Sequence[tuple[str, Standing]] = (),
    after: Callable[[Tx], object] | None = None,
) -> Flow[None]:
    """Commit the outcome that ``step`` holds, and what the call's answers said of capabilities.

    It is not synced: a power cut can only turn it into "unknown". ``after`` joins the transaction.
    """
    name, now = step.capability, session.clock.now()
    step.ended = now
    try:
        # A lock may pass. After that the result goes, in case it is what the store has no room for.
        for failures in range(3):
            try:
                args = (session, ticket, step, reports, after)
                yield Job(session.store, Mode.WRITE, _conclude, args, brief=True)
                break
            except StoreError as error:
                if not step.result:
                    raise
                step = replace(step, result=None, error=str(error)) if failures else step
    except BaseException:
        ticket.span.end(failed=True)
        raise
    finally:
        if ticket.tried:
            session.access.trials.discard(name)
        session.changes += 1
    if ticket.span is not telemetry.NO_SPAN:
        telemetry.concluded(ticket.span, step)
    history = session.access.histories[name]
    if step.state == DONE:
        if not session.clock.jumped_since(step.started - ticket.lead):
            history.add(max(ticket.lead - ticket.waited, 0) + max(now - step.started, 1))
            session.access.timed[name] = next(_ticks)
        history.answered = now
    session.last_step = now
    if name in session.totals:
        session.last_planned_step = now


def _still_open(owner: str | None, step: Step, shared: bool) -> bool:
    """Else the answer is late: the chain may have been sealed, and nobody would seal it again."""
    return owner == step.owner or (shared and owner is not None)


def _conclude_again(tx: Tx, step: Step, shared: bool, after: Callable[[Tx], object] | None) -> None:
    """Write an outcome that the database lost in a crash. A shared run replays no reads."""
    tx.lock(step.chain)
    held, now = steps.get(tx, step.chain, step.key), step.ended or 0
    run = step.chain.removeprefix(run_chain(""))
    if step.effect == "read":
        owner = None if shared else runs.owner(tx, run)
        if owner == step.owner and (held is None or held.seq < step.seq):
            journal.conclude_read(tx, step, now, used=held is not None)
    elif held and held.seq == step.seq and held.state in UNSETTLED and held.state != step.state:
        journal.conclude(tx, step, now)
        if not _still_open(runs.owner(tx, run), step, shared):
            receipts.seal(tx, step.chain)
        if after:
            after(tx)


def _conclude(
    tx: Tx,
    session: Session,
    ticket: Ticket,
    step: Step,
    reports: Sequence[tuple[str, Standing]],
    after: Callable[[Tx], object] | None,
) -> None:
    now, owner = step.ended or 0, session.owner
    if step.effect == "read":
        tx.lock(session.chain)
        owner, _, used = runs.position(tx, session.id, step.key, session.firm)
        if owner == step.owner or session.shared:
            journal.conclude_read(tx, step, now, used=used)
    elif journal.conclude(tx, step, now) != step.seq + 1:  # Whoever takes a run adds to its chain.
        owner = runs.owner(tx, session.id, None if session.shared else owner)
    if session.owner is None or not _still_open(owner, step, session.shared):
        receipts.seal(tx, session.chain)
    else:
        tx.if_lost(_conclude_again, step, session.shared, after)
    count(tx, session.flying, step.capability, -1)
    if ticket.tried and step.state == State.DONE:
        learning.overturn(tx, ticket.tried, now)
    for capability, standing in reports:
        answered = session.access.history(tx, capability).answered
        learning.record(tx, session.access.caller, capability, standing, now, answered)
    if after:
        after(tx)
