"""Leaving a run: recording how it ended, and giving it up."""

import math
import os
from contextlib import suppress
from threading import Thread

from lameduck import journal
from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff
from lameduck.core.masks import scrubbed, without
from lameduck.core.raised import is_pause
from lameduck.core.run_states import RunState
from lameduck.core.steps import State
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow, poll, transact
from lameduck.errors import StoreError
from lameduck.runs import handoffs, recovery
from lameduck.runs.failures import left_out, paths
from lameduck.runs.session import Session
from lameduck.store import demand, receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.jobs import history

_lingering: set[tuple[int, str, str]] = set()
"""By process, store and id: runs that were left, and stay owned until their last write ends."""


def leave(session: Session, error: BaseException | None) -> Flow[Handoff | None]:
    """Record how the run ended, and give it up. Returns its handoff if it ends parked."""
    if session.owner is None or session.entry.left:
        return None
    session.entry.closing = True
    parks = [one for one in handoffs.errors_in(error) if handoffs.is_own(one, session)]
    try:
        if error is None or isinstance(error, Exception):
            # Siblings of the task that failed get to finish their steps and groups.
            def quiet() -> bool:
                return not session.active.keys and not any(
                    g.admitted for g in list(session.active.groups)
                )

            yield from poll(quiet, session.plan.policy.spans.max_wait / SECOND)
    finally:
        session.entry.left = True
        if parks:  # A sibling, or tidying up, may have made a step since.
            session.stop.verdict = session.stop.verdict or Verdict.of([*parks[0].handoff.findings])
        elif error is not None and is_pause(error):
            message = "Its framework paused it to ask someone. It goes on when that resumes it."
            session.stop.verdict = session.stop.verdict or handoffs.stop(Code.PAUSED, message)
        under_way = sorted(session.active.writes)
        ending = _linger(session, error, under_way[0]) if under_way else _release(session, error)
        handoff = yield from ending
    for parked in parks:
        parked.revise(session.stop.handoff or parked.handoff)
    if (handoff or error) and session.entry.send_alerts and isinstance(error, Exception | None):
        yield from session.entry.send_alerts()
    if session.stop.handoff and session.state == RunState.FINISHED and error is None:
        yield from left_out.warn(session)
    return handoff


def _release(session: Session, error: BaseException | None) -> Flow[Handoff | None]:
    owner, store, released = session.owner or "", session.access.store, False
    try:
        handoff = yield from transact(store, Mode.SYNCED, _leave, session, error)
        released = True
    finally:
        session.owner = None
        store.drop_owner(owner)
        if not released:
            store.eventually(give_up, session)
    return handoff


def _place(session: Session) -> tuple[int, str, str]:
    return os.getpid(), session.access.store.name, session.id


def _linger(session: Session, error: BaseException | None, key: str) -> Flow[Handoff]:
    """Park now, but keep the run: whoever had it next could take a running write for lost."""

    def release_later() -> None:
        try:
            drive(poll(lambda: not session.active.writes, math.inf))
            with suppress(StoreError):
                drive(_release(session, error))
        finally:
            _lingering.discard(_place(session))

    message = f"Step {key!r} is still under way. Resume the run once its answer has come."
    verdict = session.stop.verdict or handoffs.stop(Code.OUTCOME_UNKNOWN, message)
    _lingering.add(_place(session))
    session.entry.lingers = True
    try:
        return (yield from handoffs.park(session, verdict)).handoff
    finally:
        Thread(target=release_later, name="lameduck-late", daemon=True).start()


def give_up(tx: Tx, session: Session) -> None:
    """Other processes take the run for owned while this one lives, until the store says not."""
    tx.lock(session.chain)
    if row := runs.get(tx, session.id):
        recovery.recover(tx, row, session.access.clock.now())


def _leave(tx: Tx, session: Session, error: BaseException | None) -> Handoff | None:
    tx.lock(session.chain)
    failed, verdict, handoff = error is not None, None, None
    now, in_flight = session.access.clock.now(), any(session.plan.in_flight.values())
    smooth = session.entry.new and not (
        failed or in_flight or session.stop.handoff or session.shared
    )
    owner, loose_ends = runs.loose_ends(tx, session.id, session.owner if smooth else None)
    if owner != session.owner and not (session.shared and runs.get(tx, session.id)):
        return None
    if in_flight and not session.shared:
        session.stop.changes += len(journal.abandon(tx, session.chain, now))
    if error is not None:
        paths.drop_ending(tx, session, error)
    if loose_ends or in_flight or session.stop.verdict:
        verdict = _unfinished(tx, session)
    if verdict is None and session.entry.lingers:
        message = "A step ended after the run was left. Resume the run to carry it on."
        verdict = handoffs.stop(Code.INTERRUPTED, message)
    if verdict:
        handoff = handoffs.park_in(tx, session, verdict)
    elif session.state not in (RunState.FINISHED, RunState.ROLLED_BACK):
        session.move(tx, RunState.FAILED if failed else RunState.FINISHED)
    if error is not None or not session.entry.new:
        history.put_error(tx, session.id, _error_text(session, error))
    if session.entry.job:
        session.entry.job.left(tx, session, error)
    receipts.seal(tx, session.chain, likely_new=smooth and not loose_ends)
    runs.release(tx, session.id)
    if session.plan.reserved:
        demand.unreserve(tx, session.id)
    for name in sorted(session.plan.depends.intersection(session.access.histories)):
        session.access.histories[name].store(tx, name, session.access.caller)
    return handoff


def _error_text(session: Session, error: BaseException | None) -> str | None:
    """None where the handoff says it all, or the run's work is over."""
    error = next((e for e in handoffs.errors_in(error) if not handoffs.is_own(e, session)), None)
    if error is None or session.state not in (RunState.PARKED, RunState.FAILED):
        return None
    text = type(error).__name__
    if session.stop.private:
        return text
    with suppress(Exception):  # Its own __str__ may raise.
        text = f"{text}: {error}".removesuffix(": ")
    return scrubbed(without(text, [*session.stop.secrets, *session.active.secrets]))


def _unfinished(tx: Tx, session: Session) -> Verdict | None:
    refusal = session.stop.verdict
    if refusal and refusal.code not in (Code.OUTCOME_UNKNOWN, Code.GROUP_INCOMPLETE):
        return refusal
    if steps.any_unknown(tx, session.chain):
        if (
            refusal is None
            and session.stop.handoff
            and session.stop.changes == session.stop.changes_handed_off
        ):
            refusal = Verdict.of(list(session.stop.handoff.findings))
        first = steps.in_state(tx, session.chain, State.UNKNOWN, 1)[0]
        return refusal or handoffs.unknown_outcome(first.key)
    if refusal and refusal.code == Code.OUTCOME_UNKNOWN:
        message = "A step's outcome became known after the run had stopped. Resume the run."
        return handoffs.stop(Code.INTERRUPTED, message)
    if groups := runs.open_groups(tx, session.id):
        message = f"The group that starts at step {groups[0]!r} is half done."
        advice = "Resume the run to finish it, or call rollback() to undo it."
        return refusal or handoffs.stop(Code.GROUP_INCOMPLETE, f"{message} {advice}")
    return refusal


def lingers(session: Session) -> bool:
    """This process has left the run, and still owns it."""
    return _place(session) in _lingering
