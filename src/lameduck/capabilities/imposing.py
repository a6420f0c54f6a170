"""What an operator imposes on a capability. Each function is one transaction's body."""

from datetime import datetime

from msgspec.structs import replace

from lameduck.capabilities import learning
from lameduck.core.evidence import Evidence
from lameduck.core.receipts import capability_chain
from lameduck.core.responses.requests import is_endpoint
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import micros, show_time
from lameduck.store import standings
from lameduck.store.database import Tx


def check_window(
    name: str, cutoff: datetime | None, deadline: datetime, successor: str | None
) -> None:
    end = micros(deadline, "deadline")
    if cutoff and micros(cutoff, "cutoff") > end:
        raise ValueError(f"The cutoff {show_time(cutoff)} is after the deadline {show_time(end)}.")
    if successor == name:
        raise ValueError(f"{name} cannot be its own successor.")


def retire(
    tx: Tx,
    capability: str,
    cutoff: datetime | None,
    deadline: datetime,
    successor: str | None,
    now: int,
) -> Standing:
    """Close a capability to new runs at the cutoff, by default the deadline, and to all then."""
    check_window(capability, cutoff, deadline, successor)
    standing = replace(
        _imposed(tx, EVERY, capability),
        cutoff=cutoff or deadline,
        deadline=deadline,
        successor=successor,
    )
    learning.record(tx, EVERY, capability, standing, now)
    return standing


def successor_of(tx: Tx, capability: str) -> str | None:
    """The one that an operator named, which moving the deadline does not take back."""
    held = standings.get(tx, EVERY, capability, Source.OPERATOR)
    return held.standing.successor if held else None


def revoke(tx: Tx, capability: str, caller: str | None, reason: str | None, now: int) -> None:
    """Deny a capability at once, to one caller or to all."""
    standing = replace(_imposed(tx, caller or EVERY, capability), granted=False, reason=reason)
    learning.record(tx, caller or EVERY, capability, standing, now)


def restore(tx: Tx, capability: str, caller: str | None, now: int) -> list[Evidence]:
    """Lift what was imposed and forget what was observed. Returns what it lifted.

    Giving access back does not call off an end that is yet to come. That takes a second restore.
    What its HTTP endpoints have met is forgotten with it.
    """
    endpoints = [
        name
        for name in standings.names_under(tx, f"{capability} ")
        if is_endpoint(name, capability)
    ]
    return [one for name in (capability, *endpoints) for one in _restore(tx, name, caller, now)]


def _restore(tx: Tx, capability: str, caller: str | None, now: int) -> list[Evidence]:
    tx.lock(capability_chain(capability))
    held = [e for e in standings.of_capability(tx, capability) if caller in (None, e.caller)]
    denied = any(not evidence.standing.granted for evidence in held)
    lifted = []
    for evidence in held:
        standing = evidence.standing
        ends = filter(None, (standing.deadline, standing.credential_expires))
        if denied and standing.ending and all(micros(end) > now for end in ends):
            if standing.granted:
                continue
            granted = replace(standing, granted=True, loss=None, reason=None, retry_at=None)
            learning.record(tx, evidence.caller, capability, granted, now)
        elif standing.ending or not standing.granted or (standing.rationed and standing.observed):
            learning.forget(tx, evidence, now, Source.OPERATOR)
        else:
            continue
        lifted.append(evidence)
    return lifted


def _imposed(tx: Tx, caller: str, capability: str) -> Standing:
    tx.lock(capability_chain(capability))
    held = standings.get(tx, caller, capability, Source.OPERATOR)
    return held.standing if held else Standing(source=Source.OPERATOR)
