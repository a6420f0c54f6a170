"""A resumed run takes the path that it took before.

An error is noted when the program is given it, and stored with the intent of the next write that
the program asks for. While that write or a later one stands, later entries are given the error
again. One that ends an entry is dropped, so that its step is tried again.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.masks import scrubbed
from lameduck.core.raised import is_cancellation, is_pause
from lameduck.core.steps import UNSETTLED, State, Step
from lameduck.core.times import SECOND
from lameduck.effects.flow import Flow, Result, Wait, assign, transact
from lameduck.errors import Parked, Refused
from lameduck.runs import joining, settling
from lameduck.runs.admission import Admitted, Request
from lameduck.runs.failures import detours, raising, rollbacks
from lameduck.runs.session import Group, Invocation, Path, Session
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import exceptions, step_errors
from lameduck.store.failures.step_errors import ErrorKind, KeptError

_MARK = "__lameduck_origin__"
_CANCELLED = "CancelledError"
_DEEPEST_CAUSE = 16


class _Origin(NamedTuple):
    """Set on an error, to know it again if it ends the entry."""

    owner: str | None
    key: str
    digest: str
    read: bool = False
    """A model reads it, so it is stored already."""
    replayed: bool = False
    alike: bool = True
    """Else the program may have let it pass only because the copy lacks something."""


def load(tx: Tx, session: Session, spent: Counter[str], state: str) -> None:
    """Take up the errors that this entry has to be given, and drop the others."""
    stored, entry = step_errors.of_run(tx, session.chain), session.entry
    path = Path(last_write=step_errors.last_write(tx, session.chain), ended_as=state)
    assign(tx, session, path=path)
    if not stored:
        return
    path.numbers, is_retried = count(stored[-1].number + 1), entry.retry_failed is True
    last: dict[str, KeptError] = {}
    for kept in stored:
        stands = kept.since <= path.last_write
        path.has_inner_runs |= stands and kept.kind == ErrorKind.INNER_RUN
        if kept.kind == ErrorKind.READ_AGAIN and stands and not entry.retries(kept.digest):
            detours.expect(session, kept)
        elif kept.kind == ErrorKind.ROLLBACK and stands and not is_retried:
            path.rollbacks.append(rollbacks.take_up(kept))
        elif kept.kind in (ErrorKind.READ_AGAIN, ErrorKind.ROLLBACK):
            step_errors.delete(tx, kept)
        elif kept.kind == ErrorKind.READ or (stands and not entry.retries(kept.key)):
            last[kept.key] = kept
            if path.rollbacks and kept.kind != ErrorKind.READ:
                path.rollbacks[-1].errors_after.append(kept)
            else:
                path.ahead.setdefault(kept.key, []).append(kept)
        else:
            step_errors.delete(tx, kept)
            is_retried |= stands  # A rollback may have been for this error.
    skipped = set()
    for key, kept in last.items():
        step = steps.get(tx, session.chain, key)
        if step and step.state in (State.NOT_DONE, State.FAILED) and _is_spent(kept):
            skipped.add(key)
            spent[step.capability] += 1
    assign(tx, session.plan, skipped=skipped)


def _is_spent(kept: KeptError) -> bool:
    return kept.kind in (ErrorKind.ERROR, ErrorKind.READ)


def note(
    session: Session,
    key: str,
    digest: str,
    error: BaseException,
    kind: ErrorKind,
    *,
    invocation: Invocation | None = None,
    seconds: float = 0,
) -> KeptError | None:
    """The program is about to be given an error. ``seconds`` is how long it has waited."""
    origin: _Origin | None = vars(error).get(_MARK)
    if origin and origin.read and origin[:3] == (session.owner, key, digest):
        return None
    if is_pause(error) or not (isinstance(error, Exception) or is_cancellation(error)):
        return None
    kept = _kept(session, key, digest, error, kind, invocation, seconds)
    if before := session.path.pending.pop((key, digest), None):
        kept.times += before.times
    session.path.pending[key, digest] = kept
    vars(error)[_MARK] = _Origin(session.owner, key, digest)
    return kept


def note_step(
    session: Session,
    request: Request,
    invocation: Invocation,
    error: BaseException,
    kind: ErrorKind,
    asked: float,
) -> None:
    key, digest, seconds = request.key, request.digest, time.monotonic() - asked
    note(session, key, digest, error, kind, invocation=invocation, seconds=seconds)


def note_refusal(
    session: Session, request: Request, invocation: Invocation, error: BaseException, asked: float
) -> None:
    """The step raises in place of a result."""
    if isinstance(error, Parked) or not isinstance(error, Refused):
        note_step(session, request, invocation, error, ErrorKind.REFUSAL, asked)
    elif error.code == Code.RESULT_UNAVAILABLE:
        session.path.unreadable[request.key] = str(error)
    if isinstance(error, Parked) and request.effect != "read":
        session.stop.keep_for(request.key)


def note_admitted(session: Session, request: Request) -> None:
    """Only a write can be a stopped write's fallback, and not if that is to be tried again."""
    stopped, entry = session.stop.of_writes, session.entry
    stopped.pop(request.key, None)
    if request.effect != "read" and entry.retry_failed is not True:
        for key in [key for key in list(stopped) if not entry.retries(key)]:
            stopped.pop(key, None)
    session.stop.verdict = next(reversed(stopped.copy().values()), None)


def note_result(session: Session, request: Request) -> None:
    path = session.path
    path.unreadable.pop(request.key, None)
    path.pending.pop((request.key, request.digest), None)
    path.writes += request.effect != "read"


def _kept(
    session: Session,
    key: str,
    digest: str,
    error: BaseException,
    kind: ErrorKind,
    invocation: Invocation | None,
    seconds: float = 0,
) -> KeptError:
    summary, body = f"{_CANCELLED}: {seconds:.3f}", None
    if isinstance(error, Exception):
        secrets = raising.secrets_of(session, invocation) if invocation else ()
        summary, body = scrubbed(type(error).__name__), exceptions.dump(error, secrets)
    return KeptError(
        chain=session.chain,
        key=key,
        number=next(session.path.numbers),
        kind=kind.value,
        digest=digest,
        summary=summary,
        body=body,
    )


def keep_noted(
    session: Session, key: str, digest: str, before: int, inside: Admitted | None, tx: Tx
) -> None:
    """With a write's intent: store the errors that were noted ``before`` it was asked for."""
    pending = session.path.pending
    since = receipts.last(tx, session.chain)[0] + 1
    for call, kept in list(pending.items()):
        follows = session.path.followed_by.get(kept.key)
        if follows and not follows(key, inside):
            continue
        # A call that is merely tried again has not been gone on from.
        if kept.number < before and call != (key, digest):
            pending.pop(call, None)
            tx.on_rollback.append(partial(pending.setdefault, call, kept))
            step_errors.put(tx, replace(kept, since=since))


def keep_read(call: Admitted, invocation: Invocation, error: BaseException, tx: Tx) -> None:
    """With a step's outcome: store the error that a model is about to read."""
    session, step = call.session, call.step
    if step.state == State.UNKNOWN:
        return
    kept = _kept(session, step.key, step.digest, error, ErrorKind.READ, invocation)
    step_errors.put(tx, replace(kept, since=step.seq + 1))
    vars(error)[_MARK] = _Origin(session.owner, step.key, step.digest, read=True)


def note_undone(group: Group, error: BaseException) -> Flow[None]:
    """What ended a group stands for all the errors inside it, so that it is not made again."""
    session, first = group.session, group.id
    if first is None:
        return
    for call in [call for call in list(session.path.pending) if call[0] in group.calls]:
        if call[1] != ErrorKind.GROUP:
            session.path.pending.pop(call, None)
    invocation = next(reversed(group.calls.values()))
    kind = ErrorKind.GROUP
    kept = note(session, first, kind.value, error, kind, invocation=invocation)

    def replace_stored(tx: Tx) -> None:
        session.fence(tx)
        stored = [one for key in group.calls for one in step_errors.of_step(tx, session.chain, key)]
        inside = [one for one in stored if one.kind != ErrorKind.GROUP]
        for one in inside:
            step_errors.delete(tx, one)
        if inside and kept:
            step_errors.put(tx, replace(kept, since=max(one.since for one in inside)))

    yield from transact(session.access.store, Mode.WRITE, replace_stored)
    for key in group.calls:
        session.path.ahead.pop(key, None)


def due(session: Session, request: Request, invocation: Invocation) -> Flow[KeptError | None]:
    """The error that this call ended in before, if it has to end in it again."""
    path, key = session.path, request.key
    step = yield from transact(session.access.store, Mode.READ, detours.stored_step, session, key)
    request.recognise(step)
    same = step is not None and step.digest == request.digest
    if step and same and step.state == State.UNKNOWN and step.effect == "write":
        yield from settling.settle(session, step, invocation, wait=False)
        step = yield from transact(
            session.access.store, Mode.READ, detours.stored_step, session, key
        )
    errors = path.ahead[key]
    if step and same and step.state == State.DONE:
        # It may have happened after all, or with other arguments than those that failed.
        errors[:] = [one for one in errors if one.since <= step.seq]
        if not any(one.times for one in errors if one.digest in (step.digest, ErrorKind.GROUP)):
            errors.clear()
    kept = next((one for one in errors if one.times), None)
    if kept:
        kept.times -= 1
    elif errors and _is_still_failing(path, errors[-1], step):
        kept = errors[-1]
    else:
        del path.ahead[key]
        return None
    path.given_at[key] = path.writes
    if request.group and step and step.state in UNSETTLED and kept.kind != ErrorKind.GROUP:
        request.group.unknown.add(key)
    return kept


def _is_still_failing(path: Path, last: KeptError, step: Step | None) -> bool:
    """A loop that goes by the clock may ask more often than before it turns to its fallback."""
    tried_since = step is not None and step.seq >= last.since
    gone_on = last.kind == ErrorKind.READ or path.writes > path.given_at[last.key]
    return not (tried_since or gone_on)


def read_before(session: Session, key: str) -> Flow[KeptError | None]:
    """The error of a failed write, which is never made again under its key."""
    args = (session.chain, key)
    stored = yield from transact(session.access.store, Mode.READ, step_errors.of_step, *args)
    return next((one for one in reversed(stored) if one.kind == ErrorKind.READ), None)


def replay_step(
    session: Session, request: Request, invocation: Invocation, kept: KeptError
) -> Flow[Result]:
    group = request.group
    if group and kept.kind != ErrorKind.GROUP:
        joining.join(group, request, invocation)
        group.busy.discard(request.key)
        group.passed[request.capability] += kept.kind != ErrorKind.REFUSAL
    result = yield from replay(session, kept, request.capability)
    if group and (kept.kind == ErrorKind.GROUP or isinstance(result.error, Parked)):
        group.stop = result.error
    if isinstance(result.error, Parked):
        raise result.error
    return result


def replay(session: Session, kept: KeptError, capability: str | None = None) -> Flow[Result]:
    origin = _Origin(session.owner, kept.key, kept.digest, kept.kind == ErrorKind.READ, True)
    if capability and _is_spent(kept):
        session.plan.passed[capability] += 1
    if kept.body is not None:
        error, alike = exceptions.load(kept.body)
    elif kept.summary.startswith(_CANCELLED):
        yield from _await_cancellation(session, kept, origin)
        error, alike = TimeoutError(), True
    else:
        error, alike = yield from _from_format_1(session, kept)
    vars(error)[_MARK] = origin._replace(alike=alike)
    if not alike and kept.kind != ErrorKind.READ:
        yield from transact(
            session.access.store, Mode.READ, detours.after_a_poor_copy, session, kept
        )
    advice = f" To try it again, enter the run with retry_failed=[{kept.key!r}]."
    with suppress(AttributeError, TypeError):  # a frozen error
        error.add_note(
            f"Step {kept.key!r} of run {session.id!r} ended so before, and the program went on."
            + ("" if kept.kind == ErrorKind.READ else advice)
        )
    return Result(error=error, started=False)


def _await_cancellation(session: Session, kept: KeptError, origin: _Origin) -> Flow[None]:
    """Only the scope that cancelled a step can cancel it again, so it is given the time to."""
    seconds = float(kept.summary.partition(": ")[2] or 0) + 1
    try:
        if session.entry.loop:
            yield Wait(min(seconds, session.plan.policy.spans.max_wait / SECOND))
    except BaseException as error:
        vars(error)[_MARK] = origin
        raise


def _from_format_1(session: Session, kept: KeptError) -> Flow[tuple[Exception, bool]]:
    """A loss reached the program as `Parked`."""
    if kept.summary.startswith("Lost: "):
        handoff = yield from transact(session.access.store, Mode.READ, runs.handoff, session.id)
        if handoff:
            return Parked(handoff), True
    return exceptions.from_summary(kept.summary)


def was_replayed(error: BaseException | None) -> bool:
    origin: _Origin | None = getattr(error, _MARK, None)
    return origin is not None and origin.replayed


def drop_ending(tx: Tx, session: Session, error: BaseException) -> None:
    """Those that ended the entry are tried again, unless what followed them is still unknown."""
    origins = {one for one in _origins(error) if one.owner == session.owner and one.alike}
    dropped = []
    for origin in origins:
        for kept in step_errors.of_step(tx, session.chain, origin.key):
            if kept.digest == origin.digest and kept.kind != ErrorKind.READ:
                unknown = steps.in_state(tx, session.chain, State.UNKNOWN, 1)
                if not unknown or unknown[0].seq < kept.since or unknown[0].key == kept.key:
                    step_errors.delete(tx, kept)
                    dropped.append(kept)
    rollbacks.drop_after(tx, session, dropped)


def _origins(error: BaseException | None, depth: int = 0) -> Iterator[_Origin]:
    """An error that was merely being handled when another came is not among them."""
    if error is None or depth > _DEEPEST_CAUSE:
        return
    if origin := vars(error).get(_MARK):
        yield origin
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for one in (*members, error.__cause__):
        yield from _origins(one, depth + 1)
