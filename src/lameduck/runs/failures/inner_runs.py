"""A run that is entered inside another may be the fallback of one of that one's steps.

So the outer run's errors are stored when it is entered, with its id. They are replayed for as long
as one of its writes stands, just as if the outer run had made that write. See `paths`.
"""

from collections.abc import Sequence

from lameduck.effects.flow import Flow, assign, transact
from lameduck.runs import admission
from lameduck.runs.admission import Admitted, Request
from lameduck.runs.failures import paths
from lameduck.runs.session import Session
from lameduck.store import receipts, runs
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import step_errors
from lameduck.store.failures.step_errors import ErrorKind, KeptError

_NO_KEY = ""


def entered(inner: Session, around: Sequence[Session]) -> Flow[None]:
    for outer in around:
        if outer.path.pending or outer.path.has_inner_runs:
            store, inside = outer.access.store, admission.current()
            yield from transact(store, Mode.SYNCED, _keep_errors, outer, inner, inside)


def _keep_errors(tx: Tx, outer: Session, inner: Session, inside: Admitted | None) -> None:
    tx.lock(outer.chain)
    if outer.owner is None or runs.owner(tx, outer.id) != outer.owner:
        return
    number = next(outer.path.numbers)
    paths.keep_noted(outer, _NO_KEY, "", number, inside, tx)
    is_at_hand = inner.access.store.name == outer.access.store.name
    kept = KeptError(
        chain=outer.chain,
        key=_NO_KEY,
        number=number,
        kind=ErrorKind.INNER_RUN.value,
        digest=inner.id if is_at_hand else "",
        since=receipts.last(tx, outer.chain)[0] + 1,
        summary="",
        body=None,
    )
    step_errors.put(tx, kept)
    assign(tx, outer.path, has_inner_runs=True)


def left(inner: Session, around: Sequence[Session]) -> Flow[None]:
    """A run that was stopped has found another way, if this one wrote."""
    stopped = [one for one in around if one.path.has_inner_runs and one.stop.verdict]
    store = inner.access.store
    if stopped and (yield from transact(store, Mode.READ, step_errors.last_write, inner.chain)):
        for outer in stopped:
            paths.note_admitted(outer, Request(_NO_KEY, "", "", "write", "", None))
