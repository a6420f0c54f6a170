"""A rollback that the program went on from is part of its path, and is not made again.

It is stored as an error is, with the next write, and holds the steps that it undid. A later entry
is given their results, and the errors that came before it, until the program asks for it again.
"""

import sys
from collections.abc import Collection

from msgspec import json
from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.steps import State, Step
from lameduck.runs import handoffs
from lameduck.runs.admission import Request
from lameduck.runs.session import EarlierRollback, Session
from lameduck.store import steps
from lameduck.store.database import Tx
from lameduck.store.failures import step_errors
from lameduck.store.failures.step_errors import ErrorKind, KeptError

_KEY = "rollback/"
NOT_COME_BACK = (
    "The program has not come back to a rollback that it made before. "
    "To make the undone steps again, enter the run with retry_failed=True."
)


def about_to_undo(tx: Tx, session: Session, groups: Collection[str] | None) -> list[Step]:
    """Only the steps that the program has come to. What a crashed entry left begins afresh."""
    return [
        replace(one, arguments=None, result=steps.payload(tx, one, "result"))
        for one in steps.in_groups(tx, session.chain, groups)
        if one.state == State.DONE
        and (one.owner == session.owner or one.key in session.path.reached)
    ]


def drop_those_ahead(tx: Tx, session: Session) -> None:
    """Another rollback came first, and has undone what followed them."""
    for earlier in session.path.rollbacks:
        for kept in (earlier.kept, *earlier.errors_after):
            step_errors.delete(tx, kept)


def note(session: Session, undone: list[Step]) -> None:
    path = session.path
    path.rollbacks = []
    # An error of the program's own is not replayed, so it may not come to this rollback again.
    is_for_a_result = sys.exception() is None and any(one.effect != "read" for one in undone)
    if not (path.pending or is_for_a_result):
        return
    kept = KeptError(
        chain=session.chain,
        key=_KEY,
        number=next(path.numbers),
        kind=ErrorKind.ROLLBACK.value,
        digest="",
        summary="",
        body=json.encode([one for one in undone if one.effect != "read" or one.result]),
    )
    # By number, as an error before it stands even if its call is tried again.
    path.pending = {(one.key, str(one.number)): one for one in (*path.pending.values(), kept)}


def drop_after(tx: Tx, session: Session, errors: list[KeptError]) -> None:
    """These errors are tried again, and a rollback that followed one was made for it."""
    for kept in step_errors.of_step(tx, session.chain, _KEY) if errors else ():
        if kept.kind == ErrorKind.ROLLBACK and any(one.number < kept.number for one in errors):
            step_errors.delete(tx, kept)


def take_up(kept: KeptError) -> EarlierRollback:
    undone = {one.key: one for one in json.decode(kept.body or b"[]", type=list[Step])}
    return EarlierRollback(kept, undone, {key for key in undone if undone[key].effect != "read"})


def undone_before(session: Session, request: Request) -> Step | None:
    """The step as it was before the next rollback undid it."""
    earlier = session.path.rollbacks[0]
    step = None if request.undoes else earlier.undone.get(request.key)
    request.recognise(step)
    if step is None or step.digest != request.digest:
        return None
    earlier.writes_ahead.discard(step.key)
    session.stop.verdict = handoffs.stop(Code.RESULT_UNAVAILABLE, NOT_COME_BACK)
    session.stop.keep_for(_KEY)
    return step


def was_made_before(session: Session) -> bool:
    """Passes over the next rollback of an earlier entry, if the program has come to that."""
    path = session.path
    if not path.rollbacks or path.rollbacks[0].writes_ahead:
        return False
    errors = [one for some in path.ahead.values() for one in some if one.kind != ErrorKind.READ]
    if any(one.key not in path.reached for one in errors):
        return False
    earlier = path.rollbacks.pop(0)
    for kept in errors:
        path.ahead.pop(kept.key, None)
    for kept in earlier.errors_after:
        path.ahead.setdefault(kept.key, []).append(kept)
    return True
