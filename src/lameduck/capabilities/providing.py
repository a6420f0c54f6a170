"""A provider's side of quotas and leases. Each function is a part of the caller's transaction."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from lameduck.capabilities.gate import Gate
from lameduck.core.assess import assess
from lameduck.core.estimate import Estimate
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.leases import LONGEST, NOT_OFFERED, Lease, length
from lameduck.core.policy import Policy
from lameduck.core.receipts import capability_chain
from lameduck.core.relatives import family_of
from lameduck.core.standing import EVERY, Source
from lameduck.core.times import SECOND, micros, moment, show_span
from lameduck.core.verdict import Need, Verdict
from lameduck.errors import Refused
from lameduck.store import leases
from lameduck.store.database import Tx
from lameduck.store.leases import Promise
from lameduck.store.providers import callers

MOST_OPEN = 1000
"""Leases that one caller may have open."""
_STRICT = Policy(margin=0, max_wait=0)
_AT_ONCE = Policy(margin=0, max_wait=0, per_step=1 / SECOND)


class Leased(Struct, frozen=True):
    """What an operator's change has to wait for."""

    leases: int
    calls: int
    until: datetime


def gate_for(tx: Tx, caller: str, now: int, *, observed: bool = False) -> Gate:
    """A provider goes by what was imposed. A proxy also goes by what it has ``observed``."""

    def heeds(evidence: Evidence) -> bool:
        standing = evidence.standing
        return standing.kind != Source.LIMIT and (observed or not standing.observed)

    return Gate(tx, caller, now, heeds)


def promise(
    tx: Tx, lease: object, caller: str, capability: str, now: int, part: str = ""
) -> Promise | None:
    """The promise that covers a call, if ``lease`` is this caller's and has a call left."""
    if not (isinstance(lease, str) and lease.isascii() and lease.isalnum() and len(lease) <= 64):
        return None
    tx.lock(capability_chain(capability))
    for one in leases.of(tx, lease, caller, now):
        if (one.capability, one.part) == (capability, part) and one.calls > 0:
            return one
    return None


class Allowed(Struct):
    """The gate has nothing against a call, which is charged once it is sure to be made."""

    gate: Gate
    need: Need
    covered: Promise | None

    def charge(self) -> None:
        self.gate.charge(self.need, self.covered)


def allow(
    gate: Gate, name: str, known: list[Evidence], covered: Promise | None, *, depends: bool = True
) -> Allowed | Refused:
    """Judge one call. A provider cannot see whose run it belongs to, so no reservation binds it."""
    need = gate.load(name, evidence=known, depends=depends, promised=covered is not None)
    verdict = gate.judge([need], _STRICT, _one_call, reservations=False)
    return _refused(verdict) or Allowed(gate, need, covered)


def refusal_by(name: str, known: list[Evidence], now: int) -> Refused | None:
    """`allow` with no store, for standings that count no calls."""
    stated = {name: [one.standing for one in known]}
    return _refused(assess({name: 1}, stated, now=moment(now), policy=_AT_ONCE, depends_on={name}))


def _one_call() -> Estimate:
    return Estimate(0, "one call")


def without_brownouts(known: list[Evidence]) -> list[Evidence]:
    """They spare open drafts."""
    return [
        replace(one, standing=replace(one.standing, brownouts=()))
        if one.standing.brownouts
        else one
        for one in known
    ]


def is_earlier(tx: Tx, caller: str, name: str, known: list[Evidence]) -> bool:
    """Whether it has a cutoff, and the caller came before that."""
    closing = {one.capability for one in known if one.standing.cutoff}
    return bool(closing) and callers.is_known(tx, caller, sorted({name, *closing}))


def grant(
    tx: Tx,
    caller: str,
    calls: Mapping[tuple[str, str], int],
    needed: int,
    now: int,
    renews: str | None = None,
    ends: Iterable[int] = (),
    observed: bool = False,
    for_drafts: Collection[str] = (),
) -> Lease | Refused:
    """Promise ``calls``, by (capability, part), for at least ``needed``, or say why not.

    ``ends`` are further times that it must not outlast. A refused renewal leaves the old lease.
    ``for_drafts`` are the contracts of which no new work is asked.
    """
    if needed > LONGEST:
        message = f"A lease lasts {show_span(LONGEST)} at most, not {show_span(needed)}."
        return Refused(NOT_OFFERED, message)
    totals: Counter[str] = Counter()
    for (capability, _), number in calls.items():
        totals[capability] += number
    # With these held, a change by an operator either sees this lease or is seen by it.
    for name in sorted({name for capability in totals for name in scopes(capability)}):
        tx.lock(capability_chain(name))
    mine = {one.id for one in leases.open_at(tx, now) if one.caller == caller}
    renews = renews if renews in mine else None
    if not renews and len(mine) >= MOST_OPEN:
        return Refused(NOT_OFFERED, f"You have {MOST_OPEN} leases open. Release some.")
    gate, limits = gate_for(tx, caller, now, observed=observed), list(ends)
    needs = []
    for name, number in totals.items():
        known = gate.standings(name)
        known = without_brownouts(known) if name in for_drafts else known
        # A proxy knows its callers by their runs, and each run is new work.
        depends = bool(renews) or (not observed and is_earlier(tx, caller, name, known))
        needs.append(gate.load(name, number, evidence=known, depends=depends, renews=renews))
    for standing in (one.standing for need in needs for one in need.evidence):
        limits += [micros(end) for end in (standing.deadline, standing.credential_expires) if end]
    verdict = gate.judge(needs, _STRICT, lambda: Estimate(needed, "asked for"), reservations=False)
    if why := _refused(verdict):
        return why
    lease, lasts = renews or os.urandom(16).hex(), length(needed, now, limits)
    release(tx, caller, renews, now)
    for (capability, part), number in calls.items():
        leases.sweep(tx, capability, now)
        leases.put(tx, Promise(lease, capability, part, caller, number, now + lasts))
    return Lease(lease, dict(totals), lasts / SECOND)


def release(tx: Tx, caller: str, lease: str | None, now: int) -> None:
    for one in leases.of(tx, lease, caller, now) if lease else ():
        tx.lock(capability_chain(one.capability))
        leases.delete(tx, one)


def open_under(tx: Tx, name: str, caller: str | None, now: int) -> list[Promise]:
    return [
        one
        for one in leases.open_at(tx, now)
        if name in scopes(one.capability) and one.calls
        if caller in (None, EVERY, family_of(one.caller))
    ]


def awaited(tx: Tx, name: str, caller: str | None, now: int) -> Leased | None:
    """The leases that hold back a change to ``name``, and when the last of them ends."""
    if not (found := open_under(tx, name, caller, now)):
        return None
    until = moment(max(one.until for one in found))
    return Leased(len({one.id for one in found}), sum(one.calls for one in found), until)


def cancel(tx: Tx, name: str, caller: str | None, now: int) -> None:
    """Closing as unsafe wins at once."""
    tx.lock(capability_chain(name))
    for one in open_under(tx, name, caller, now):
        tx.lock(capability_chain(one.capability))
        leases.delete(tx, one)


def _refused(verdict: Verdict) -> Refused | None:
    if verdict.code is None:
        return None
    why = " ".join(dict.fromkeys(finding.message for finding in verdict.reasons))
    return Refused(verdict.code, why, successor=verdict.successor, retry_at=verdict.retry_at)
