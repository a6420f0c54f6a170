"""Refusing an action whose subject has changed since someone looked at it."""

from hashlib import sha256

from msgspec import json

from lameduck.core.codes import Code
from lameduck.core.receipts import capability_chain
from lameduck.errors import Refused
from lameduck.store import contracts, standings
from lameduck.store.database import Tx


def fingerprint(tx: Tx, name: str) -> str:
    """A digest of what operators and notices have set for a capability or a contract.

    What is observed is left out. It changes by itself, and comes back by itself.
    """
    found = sorted(
        standings.of_capability(tx, name), key=lambda it: (it.caller, it.standing.source)
    )
    parts: list[object] = [
        (one.caller, one.standing)
        for one in found
        if not one.standing.observed and (one.standing.ending or not one.standing.granted)
    ]
    if terms := contracts.get(tx, name):
        parts += [terms.cutoff, terms.deadline, terms.successor, terms.closed, terms.reason]
    return sha256(json.encode(parts)).hexdigest()[:16]


def check(tx: Tx, name: str, seen: str | None) -> None:
    """For a contract, lock its terms first."""
    if seen is None:
        return
    tx.lock(capability_chain(name))
    if seen != fingerprint(tx, name):
        raise Refused(
            Code.OUT_OF_DATE,
            f"Someone has changed {name} since you looked, so nothing was done. "
            "See how it stands now, and decide again.",
        )
