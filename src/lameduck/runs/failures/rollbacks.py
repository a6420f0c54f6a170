"""A rollback that the program went on from is part of its path, and is not made again.

It is stored as an error is, with the next write. A later entry is given the results of the steps
that it undid, until the program asks for it again.
"""

import sys

from msgspec import json

from lameduck.core.codes import Code
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, transact
from lameduck.runs import handoffs
from lameduck.runs.admission import Request
from lameduck.runs.failures import detours
from lameduck.runs.session import Session
from lameduck.store import steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import step_errors
from lameduck.store.failures.step_errors import ErrorKind, KeptError

_KEY = "rollback/"
_MARK = "__lameduck_rollback__"
"""On the error that the program was handling."""


def describe(tx: Tx, session: Session) -> KeptError | None:
    """Only the steps that the program had come to count. Those of a crashed entry begin afresh."""
    path, undone = session.path, steps.in_state(tx, session.chain, State.UNDONE)
    keys = [one.key for one in undone if one.owner == session.owner or one.key in path.reached]
    if not keys:
        return None
    return KeptError(
        chain=session.chain,
        key=_KEY,
        number=next(path.numbers),
        kind=ErrorKind.ROLLBACK.value,
        digest="",
        summary="",
        body=json.encode(keys),
    )


def note(session: Session, kept: KeptError) -> None:
    session.path.pending[_KEY, str(kept.number)] = kept
    _mark(kept)


def _mark(kept: KeptError) -> None:
    if handled := sys.exception():
        vars(handled)[_MARK] = kept


def drop_for(tx: Tx, session: Session, ending: BaseException) -> None:
    """The error that led to it has ended the entry, so all is tried again."""
    kept = vars(ending).get(_MARK)
    if kept and kept.chain == session.chain:
        step_errors.delete(tx, kept)


def expect(session: Session, kept: KeptError) -> None:
    session.path.rollbacks.append((kept, frozenset(json.decode(kept.body or b"[]"))))


def undone_before(session: Session, request: Request) -> Flow[Step | None]:
    """The step with its result, if the next rollback undid it and it was not made again since."""

    def load(tx: Tx) -> Step | None:
        step = detours.stored_step(tx, session, request.key)
        request.recognise(step)
        if step is None or step.state != State.UNDONE or step.digest != request.digest:
            return None
        step.result = steps.payload(tx, step, "result")
        return step

    if request.undoes or request.key not in session.path.rollbacks[0][1]:
        return None
    session.path.is_at_rollback = True
    step = yield from transact(session.access.store, Mode.READ, load)
    if step:
        why = (
            f"Step {step.key!r} was undone by a rollback that the program has not come back to. "
            "To make it again, enter the run with retry_failed=True."
        )
        session.path.unreadable[_KEY] = why
        session.stop.verdict = handoffs.stop(Code.RESULT_UNAVAILABLE, why)
        session.stop.keep_for(_KEY)
    return step


def was_made_before(session: Session) -> bool:
    """Passes over the next rollback of an earlier entry, if the program has come to that."""
    path = session.path
    if not path.is_at_rollback:
        return False
    _mark(path.rollbacks.pop(0)[0])
    path.is_at_rollback = False
    path.unreadable.pop(_KEY, None)
    return True
