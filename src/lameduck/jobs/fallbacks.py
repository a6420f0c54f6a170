"""Whether the writes that followed a parked batch took over its items, or only told of its stop."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json

from lameduck.errors import Parked
from lameduck.runs.session import Session
from lameduck.store import steps
from lameduck.store.database import Tx
from lameduck.store.failures import exceptions, step_errors
from lameduck.store.failures.step_errors import KeptError
from lameduck.store.values import arguments

_MOST_NOTICES = 5


def drop_unless_followed(
    tx: Tx, session: Session, errors: Sequence[KeptError], samples: Sequence[Any]
) -> bool:
    """Forget a batch's stop if it had no fallback, so that the batch goes on."""
    kept = errors[0]
    if kept.body is None or not isinstance(exceptions.load(kept.body)[0], Parked):
        return False
    test = "chain = ? AND seq >= ? AND effect <> 'read' LIMIT ?"
    later = steps.where(tx, test, session.chain, kept.since, _MOST_NOTICES + 1)
    tools = {(step.capability, step.tool) for step in later}
    is_for_each = len(tools) < len(later) or any("/" in step.key for step in later)
    if is_for_each or len(later) > _MOST_NOTICES:
        return False
    items = {"items": [[one, getattr(one, "__dict__", None)] for one in samples]}
    of_items = set(_values(json.decode(arguments.write(items).body)))
    for step in later:
        body = steps.payload(tx, step, "arguments")
        if body is None or b'":[' in body or not of_items.isdisjoint(_values(json.decode(body))):
            return False
    session.fence(tx)
    for one in errors:
        step_errors.delete(tx, one)
    return True


def _values(stored: Any) -> Iterator[object]:
    if isinstance(stored, dict):
        stored = [stored.get("v")] if "$" in stored else list(stored.values())
    if isinstance(stored, list):
        for one in stored:
            yield from _values(one)
    elif stored is not None and not isinstance(stored, bool):
        yield stored
