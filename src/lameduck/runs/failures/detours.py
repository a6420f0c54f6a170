"""Stops a resumed program that turns to a new write in place of one that it made before.

A read that is made again, or an error that could not be kept whole, may send it another way. The
writes that followed are then expected: it has to come back to them before it makes a new one.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from msgspec import json

from lameduck.core.codes import Code
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, poll, transact
from lameduck.runs import handoffs
from lameduck.runs.admission import Request
from lameduck.runs.failures import rollbacks
from lameduck.runs.session import Session
from lameduck.store import runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import step_errors
from lameduck.store.failures.step_errors import ErrorKind, KeptError
from lameduck.store.steps import StepOutline

_FROM_AN_ID = re.compile(r"[\w.+-]*@.*|[^\W_]*\d.*")
_AFTER_A_WORD = re.compile(r"[\W_].*")
_GONE = (State.NOT_DONE, State.UNDONE)
_FOR_SIBLINGS = 0.25
"""Seconds that other tasks and threads get to come to the expected write."""


def before_reading_again(tx: Tx, session: Session, read: Step) -> None:
    """What followed a read is stored, since its new row will not show that."""
    if session.entry.retries(read.key):
        return
    if keys := _writes_that_follow(tx, session, read):
        kept = KeptError(
            chain=session.chain,
            key=f"read/{read.key}",
            number=read.seq,
            kind=ErrorKind.READ_AGAIN.value,
            digest=read.key,
            since=read.seq,
            summary="",
            body=json.encode(keys),
        )
        step_errors.put(tx, kept)
        expect(session, kept)


def _writes_that_follow(tx: Tx, session: Session, read: Step) -> list[str]:
    """Up to its tool's next read, or to a loop: a list may well have other items by now."""
    writes = []
    for one in _after(tx, session, read.seq):
        if one.writes:
            writes.append(one)
        elif one.tool == read.tool:
            others = writes
            break
    else:
        others = list(_after(tx, session, 0))
        if sum(one.tool == read.tool and not one.writes for one in others) > 1:
            others = writes  # It is the last of the reads of a loop, and concerns one item.
    kinds = Counter(_kind(one) for one in others if one.writes)
    return [one.key for one in takewhile(lambda one: kinds[_kind(one)] == 1, writes)]


def expect(session: Session, read: KeptError) -> None:
    session.path.expected.update(dict.fromkeys(json.decode(read.body or b"[]"), read.digest))


def after_a_poor_copy(tx: Tx, session: Session, error: KeptError) -> None:
    after = _after(tx, session, error.since - 1)
    if first := next((one for one in after if one.writes and one.key != error.key), None):
        session.path.expected[first.key] = error.key


def _after(tx: Tx, session: Session, seq: int) -> Iterator[StepOutline]:
    """The steps of earlier entries that came after a receipt, up to their last write."""
    path = session.path
    if path.earlier is None:
        path.earlier = steps.outline(tx, session.chain, up_to=path.last_write)
    earlier = path.earlier
    first = bisect(earlier, seq, key=lambda one: one.seq)
    return (earlier[place] for place in range(first, len(earlier)))


def _kind(write: StepOutline) -> tuple[str, str]:
    """Alike for the items of a loop, whose keys are such as ``mail-ada`` and ``mail-bob``."""
    return write.tool, _AFTER_A_WORD.sub("", _without_id(write.key))


def _without_id(key: str) -> str:
    return _FROM_AN_ID.sub("", key)


def stop_if_astray(session: Session, request: Request) -> Flow[None]:
    """Before a write, if the program may have left its path."""
    path, store = session.path, session.access.store
    step = yield from transact(store, Mode.READ, stored_step, session, request.key)
    why = None
    if step is None or step.state in _GONE:
        why = next(iter(path.unreadable.values()), None)
        if path.rollbacks and not rollbacks.undone_before(session, request):
            why = rollbacks.NOT_COME_BACK
    if why is None and step is None and _missed(session):
        if session.entry.loop or len(session.active.keys) > 1:
            yield from poll(lambda: not _missed(session), _FOR_SIBLINGS)
        why = yield from transact(store, Mode.WRITE, _why_astray, session, request)
    if why:
        message = f"Step {request.key!r} was not made. {why}"
        session.stop.verdict = verdict = handoffs.stop(Code.RESULT_UNAVAILABLE, message)
        raise (yield from handoffs.park(session, verdict))


def stored_step(tx: Tx, session: Session, key: str) -> Step | None:
    session.check_owner(runs.owner(tx, session.id))
    return steps.get(tx, session.chain, key)


def _missed(session: Session) -> list[str]:
    path = session.path
    for key in list(path.expected):
        if key in path.reached or key in session.active.keys:
            path.expected.pop(key, None)
    return list(path.expected)


def _why_astray(tx: Tx, session: Session, request: Request) -> str | None:
    session.fence(tx)
    expected = session.path.expected
    for key, cause in list(expected.items()):
        missed = steps.get(tx, session.chain, key)
        if key not in expected or missed is None or missed.state in _GONE:
            expected.pop(key, None)
        elif _is_next_item(missed, request) or _stopped_there(tx, session, missed, request):
            _forget(tx, session, cause)
        else:
            return (
                f"Step {cause!r} may not have ended as it did before, and the program has not "
                f"come back to {key!r}, which it wrote after that. If both writes may stand, "
                f"enter the run with retry_failed=[{cause!r}]."
            )
    return None


def _is_next_item(missed: Step, request: Request) -> bool:
    return missed.tool == request.tool and _without_id(missed.key) == _without_id(request.key)


def _stopped_there(tx: Tx, session: Session, missed: Step, request: Request) -> bool:
    """The run had parked for this write, so the program only skips one that it now finds done."""
    handoff = runs.handoff(tx, session.id)
    lacked = {finding.capability for finding in handoff.findings} if handoff else ()
    return request.capability != missed.capability and request.capability in lacked


def _forget(tx: Tx, session: Session, cause: str) -> None:
    expected = session.path.expected
    for key in [key for key, its in list(expected.items()) if its == cause]:
        expected.pop(key, None)
    for kept in step_errors.of_step(tx, session.chain, f"read/{cause}"):
        if kept.kind == ErrorKind.READ_AGAIN:
            step_errors.delete(tx, kept)
