"""What an operator imposes on a capability. Each function is one transaction's body."""

from datetime import datetime

from msgspec.structs import replace

from lameduck.capabilities import learning
from lameduck.core.codes import Code
from lameduck.core.drafts.brownouts import Brownouts, schedule
from lameduck.core.evidence import Evidence
from lameduck.core.receipts import capability_chain
from lameduck.core.relatives import is_about
from lameduck.core.responses.requests import is_endpoint
from lameduck.core.standing import EVERY, LISTING, Brownout, Source, Standing
from lameduck.core.times import micros, show_time
from lameduck.store import standings
from lameduck.store.database import Tx
from lameduck.store.providers import callers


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
    brownouts: Brownouts | None = None,
) -> Standing:
    """Close a capability to new runs at the cutoff, and to all at the deadline."""
    standing = retired(tx, capability, cutoff, deadline, successor, now, brownouts)
    if imposed(tx, EVERY, capability).deadline is None:
        callers.announce(tx, capability, now)
    learning.record(tx, EVERY, capability, standing, now)
    return standing


def retired(
    tx: Tx,
    capability: str,
    cutoff: datetime | None,
    deadline: datetime,
    successor: str | None,
    now: int,
    brownouts: Brownouts | None,
) -> Standing:
    """The standing that `retire` records. What was set before and is not given again stays.

    A retirement that has no cutoff of its own closes at its deadline, wherever that moves.
    """
    check_window(capability, cutoff, deadline, successor)
    held = imposed(tx, EVERY, capability)
    if cutoff is None and held.cutoff and held.cutoff != held.deadline:
        cutoff = min(held.cutoff, deadline)
    return replace(
        held,
        cutoff=cutoff or deadline,
        deadline=deadline,
        successor=successor or held.successor,
        brownouts=schedule(brownouts, held.brownouts, micros(deadline), now),
    )


def set_brownouts(tx: Tx, contract: str, brownouts: tuple[Brownout, ...], now: int) -> None:
    """A contract's terms hold the rest of its retirement, and this standing only its brownouts."""
    held = imposed(tx, EVERY, contract)
    if brownouts and brownouts != held.brownouts:
        learning.record(tx, EVERY, contract, replace(held, brownouts=brownouts), now)
    elif held.brownouts and not brownouts:
        learning.forget(tx, Evidence(contract, EVERY, held), now, Source.OPERATOR)


def revoke(tx: Tx, capability: str, caller: str | None, reason: str | None, now: int) -> None:
    """Deny a capability at once, to one caller or to all."""
    standing = replace(imposed(tx, caller or EVERY, capability), granted=False, reason=reason)
    learning.record(tx, caller or EVERY, capability, standing, now)


def restore(tx: Tx, capability: str, caller: str | None, now: int) -> list[Evidence]:
    """Lift revocations and forget observed losses, also of its HTTP endpoints. Returns them.

    A retirement stays, and so does whatever else says when the capability will end.
    """
    lifted = [one for one in _held(tx, capability, caller) if can_restore(one.standing, now)]
    for evidence in lifted:
        standing = evidence.standing
        keeps_end = is_retirement(standing) or (standing.observed and _ends_later(standing, now))
        if keeps_end and not standing.granted:
            granted = replace(standing, granted=True, loss=None, reason=None, retry_at=None)
            learning.record(tx, evidence.caller, evidence.capability, granted, now)
        else:
            learning.forget(tx, evidence, now, Source.OPERATOR)
    return lifted


def cancel_retirement(tx: Tx, capability: str, now: int) -> list[Evidence]:
    """Call off every end that was set or announced for it. Returns them. A revocation stays."""
    lifted = [one for one in _held(tx, capability, None) if can_cancel(one.standing)]
    for evidence in lifted:
        standing = evidence.standing
        if standing.lost in (None, Code.TOOL_RETIRED):
            learning.forget(tx, evidence, now, Source.OPERATOR)
        else:
            denied = replace(standing, cutoff=None, deadline=None, successor=None)
            denied = replace(denied, deprecated=False, withdrawing=False, brownouts=())
            learning.record(tx, evidence.caller, evidence.capability, denied, now)
    return lifted


def can_restore(standing: Standing, now: int) -> bool:
    """A tool that its server does not list comes back only when the server lists it."""
    if standing.source == LISTING and standing.lost == Code.TOOL_WITHDRAWN:
        return False
    if standing.observed:
        ended = standing.ending and not _ends_later(standing, now)
        return ended or not standing.granted or (standing.rationed and not standing.ending)
    if is_retirement(standing):
        return standing.lost not in (None, Code.TOOL_RETIRED)
    return standing.ending or not standing.granted


def can_cancel(standing: Standing) -> bool:
    return is_retirement(standing) or (standing.observed and standing.ending)


def is_retirement(standing: Standing) -> bool:
    """An operator or a notice has set its end. A notice may also revoke from a later time on."""
    if standing.source == Source.OPERATOR:
        return standing.ending
    return not standing.observed and standing.loss == Code.TOOL_RETIRED


def imposed(tx: Tx, caller: str, capability: str) -> Standing:
    """What an operator has set for it, which may be nothing."""
    tx.lock(capability_chain(capability))
    held = standings.get(tx, caller, capability, Source.OPERATOR)
    return held.standing if held else Standing(source=Source.OPERATOR)


def _ends_later(standing: Standing, now: int) -> bool:
    ends = filter(None, (standing.deadline, standing.credential_expires))
    return standing.ending and all(micros(end) > now for end in ends)


def _held(tx: Tx, capability: str, caller: str | None) -> list[Evidence]:
    endpoints = standings.names_under(tx, f"{capability} ")
    found: list[Evidence] = []
    for name in (capability, *(one for one in endpoints if is_endpoint(one, capability))):
        tx.lock(capability_chain(name))
        found += standings.of_capability(tx, name)
    return [one for one in found if caller is None or is_about(one, caller)]
