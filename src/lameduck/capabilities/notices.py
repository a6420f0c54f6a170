"""Storing a verified notice: its receipt, and the standings that it sets."""

from typing import Any

from lameduck.capabilities import learning
from lameduck.core.notices import Amendment
from lameduck.core.receipts import Kind, capability_chain
from lameduck.store import notices, receipts, standings
from lameduck.store.database import Tx


def accept(tx: Tx, digest: str, changes: list[Amendment], proof: dict[str, Any], now: int) -> int:
    """Returns how many changes took effect: none of a replay, or of what a later notice settled."""
    if not notices.first_sight(tx, digest):
        return 0
    by_capability: dict[str, list[Amendment]] = {}
    for change in changes:
        by_capability.setdefault(change.capability, []).append(change)
    applied = 0
    for capability, own in sorted(by_capability.items()):
        chain = capability_chain(capability)
        tx.lock(chain)
        current = [change for change in own if _takes_effect(tx, change)]
        outcome = {"callers": sorted({one.caller for one in own}), "superseded": not current}
        receipts.append(tx, chain, Kind.NOTICE, now, proof | outcome, signed=True)
        for change in current:
            if change.standing:
                learning.record(tx, change.caller, capability, change.standing, now)
            elif held := standings.get(tx, change.caller, capability, change.source):
                learning.forget(tx, held, now, change.source)
        receipts.seal(tx, chain)
        applied += len(current)
    return applied


def _takes_effect(tx: Tx, change: Amendment) -> bool:
    """A caller who has a new certificate loses nothing with the old one."""
    spared = bool(change.credential) and notices.has_another_credential(tx, change)
    return not (spared and change.standing) and notices.advance(tx, change)
