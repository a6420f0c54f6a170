"""Says so when a run finishes although a loop or a batch in it was stopped.

The write that followed may have been a summary, or a fallback for all of those items. Only the
program's author knows which, so they are not sent and the run is not held up.
"""

import warnings
from collections import Counter
from contextlib import suppress

from lameduck.effects.flow import Flow, transact
from lameduck.errors import StoreError
from lameduck.runs.failures.detours import item_of
from lameduck.runs.session import Session
from lameduck.store import steps
from lameduck.store.database import Mode, Tx
from lameduck.store.failures import step_errors

_BATCH, _NOT_ITEMS = "batch/", ("need/", "agent-")


def warn(session: Session) -> Flow[None]:
    with suppress(StoreError):
        if keys := (yield from transact(session.access.store, Mode.READ, _keys, session.chain)):
            more = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
            warnings.warn(
                f"Run {session.id!r} has finished without {keys[0]!r}{more}: the program caught "
                "Parked and went on to write. Unless that write was their fallback, enter the run "
                "again with retry_failed=True. A job takes that option too.",
                RuntimeWarning,
                stacklevel=1,
            )


def _keys(tx: Tx, chain: str) -> list[str]:
    """Of the stopped items, unless each may have had a fallback under another name."""
    errors = step_errors.of_run(tx, chain)
    parks = {one.key: one.since for one in errors if one.summary == "Parked" and item_of(one.key)}
    made = {one.key: one.seq for one in steps.outline(tx, chain, up_to=2**62)} if parks else {}
    names = Counter(_name_of(key) for key in parks.keys() | made.keys() if item_of(key))
    stopped = [
        key
        for key in parks
        if key not in made and not key.startswith(_NOT_ITEMS)
        if names[_name_of(key)] > 1 or key.startswith(_BATCH)
    ]
    if not stopped:
        return []
    loops, since = set(map(_name_of, stopped)) - {""}, parks[stopped[0]]
    later = [key for key, seq in made.items() if seq >= since and item_of(key)]
    return stopped if len(stopped) > sum(_name_of(key) not in loops for key in later) else []


def _name_of(key: str) -> str:
    return key.removesuffix(item_of(key))
