"""Stops a resumed program that turns to a new write in place of one that it made before.

A read that is made again, or an error that could not be kept whole, may send it another way. The
writes that followed are then expected. It may skip one that it now finds done, and a list may have
other items by now. But it may not pass one for another write about the same item.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile

from msgspec import json

from lameduck.core.codes import Code
from lameduck.core.run_states import RunState
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, poll, transact
from lameduck.runs import handoffs
from lameduck.runs.admission import Request
from lameduck.runs.failures import rollbacks
from lameduck.runs.session import ExpectedWrite, Session
from lameduck.store import runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import step_errors
from lameduck.store.failures.step_errors import ErrorKind, KeptError
from lameduck.store.steps import StepOutline

_NAME = re.compile(r"[a-z_]*(?:[/:# -]|$)")
_GONE = (State.NOT_DONE, State.UNDONE)
_MOST_EXPECTED = 20
_FOR_SIBLINGS = 0.25
"""Seconds that other tasks and threads get to come to the expected write."""


def item_of(key: str) -> str:
    """``7`` for both ``wallet/7`` and ``card/7``, and nothing for a plain name."""
    name = _NAME.match(key)
    return key[name.end() :] if name else key


def before_reading_again(tx: Tx, session: Session, read: Step) -> None:
    """What followed a read is stored, since its new row will not show that."""
    if session.entry.retries(read.key):
        return
    tool = (read.capability, read.tool)
    after = takewhile(lambda one: one.writes or one.tool != tool, _after(tx, session, read.seq))
    writes = list(islice((one for one in after if one.writes), _MOST_EXPECTED))
    # One tool under several plain names is a loop over those names.
    times = Counter((one.tool, item_of(one.key)) for one in writes)
    single = [one for one in writes if times[one.tool, item_of(one.key)] == 1]
    if not single:
        return
    ahead = _what_was_next(tx, session)
    kept = KeptError(
        chain=session.chain,
        key=f"read/{read.key}",
        number=read.seq,
        kind=ErrorKind.READ_AGAIN.value,
        digest=read.key,
        since=read.seq,
        summary="",
        body=json.encode([ExpectedWrite(one.key, one.tool, read.key, ahead) for one in single]),
    )
    step_errors.put(tx, kept)
    expect(session, kept)


def _what_was_next(tx: Tx, session: Session) -> list[str] | None:
    """A run with needs may park before any step, so its handoff does not say."""
    if session.path.ended_as == RunState.FINISHED:
        return []
    is_parked = session.path.ended_as == RunState.PARKED and not session.plan.totals
    handoff = runs.handoff(tx, session.id) if is_parked else None
    lacked = [one.capability for one in handoff.findings if one.capability] if handoff else []
    return lacked or None


def expect(session: Session, read: KeptError) -> None:
    for write in json.decode(read.body or b"[]", type=list[ExpectedWrite]):
        _expect(session, write)


def after_a_poor_copy(tx: Tx, session: Session, error: KeptError) -> None:
    after = _after(tx, session, error.since - 1)
    if first := next((one for one in after if one.writes and one.key != error.key), None):
        _expect(session, ExpectedWrite(first.key, first.tool, error.key, ahead=[]))


def _expect(session: Session, write: ExpectedWrite) -> None:
    session.path.expected.setdefault(item_of(write.key), {})[write.key] = write


def _after(tx: Tx, session: Session, seq: int) -> Iterator[StepOutline]:
    """The steps of earlier entries that came after a receipt, up to their last write."""
    path = session.path
    if path.earlier is None:
        path.earlier = steps.outline(tx, session.chain, up_to=path.last_write)
    earlier = path.earlier
    first = bisect(earlier, seq, key=lambda one: one.seq)
    return (earlier[place] for place in range(first, len(earlier)))


def stop_if_astray(session: Session, request: Request) -> Flow[None]:
    """Before a write, if the program may have left its path."""
    path, store = session.path, session.access.store
    if not (path.unreadable or path.rollbacks or _replaced_by(session, request)):
        return
    step = yield from transact(store, Mode.READ, stored_step, session, request.key)
    why = None
    if step is None or step.state in _GONE:
        why = next(iter(path.unreadable.values()), None)
        if path.rollbacks and not rollbacks.undone_before(session, request):
            why = rollbacks.NOT_COME_BACK
    if why is None and step is None:
        if session.entry.loop or len(session.active.keys) > 1:
            yield from poll(lambda: not _replaced_by(session, request), _FOR_SIBLINGS)
        why = yield from transact(store, Mode.READ, _why_astray, session, request)
    if why:
        message = f"Step {request.key!r} was not made. {why}"
        session.stop.verdict = verdict = handoffs.stop(Code.RESULT_UNAVAILABLE, message)
        raise (yield from handoffs.park(session, verdict))


def stored_step(tx: Tx, session: Session, key: str) -> Step | None:
    session.check_owner(runs.owner(tx, session.id))
    return steps.get(tx, session.chain, key)


def _replaced_by(session: Session, request: Request) -> list[ExpectedWrite]:
    """The expected writes that the program has not come to, and that this one may stand for."""
    expected, replaced = session.path.expected.get(item_of(request.key), {}), []
    tool = (request.capability, request.tool)
    for key, write in list(expected.items()):
        if key in session.path.reached or key in session.active.keys:
            expected.pop(key, None)
        elif write.tool == tool or not _may_come_next(session, request, write.ahead):
            replaced.append(write)
    return replaced


def _may_come_next(session: Session, request: Request, ahead: list[str] | None) -> bool:
    return ahead is None or any(
        name == request.capability or session.plan.passed[name] for name in ahead
    )


def _why_astray(tx: Tx, session: Session, request: Request) -> str | None:
    for write in _replaced_by(session, request):
        step = steps.get(tx, session.chain, write.key)
        if step and step.state not in _GONE:
            return (
                f"Step {write.after!r} may not have ended as it did before, and the program has "
                f"not come back to {write.key!r}, which it wrote after that. If both writes may "
                f"stand, enter the run with retry_failed=[{write.after!r}]."
            )
    return None
