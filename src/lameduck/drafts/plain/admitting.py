"""Admitting a call to an ordinary route or tool, from a mount or from `Lifecycle.admit`."""

from contextvars import ContextVar
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from lameduck.capabilities import providing, quotas
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import announcing
from lameduck.core.drafts.terms import version_of
from lameduck.core.evidence import Evidence
from lameduck.core.standing import EVERY, Standing
from lameduck.core.times import SECOND, micros, moment
from lameduck.drafts.provider import Provider
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, standings
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import callers


class Ruling(Struct, frozen=True):
    """What the gate made of one call, with what its caller is to be told."""

    capability: str
    standing: Standing
    announced: datetime | None
    refusal: Refused | None
    wait: int | None
    """Seconds until a refused call may be tried again."""
    by_mount: bool = False
    """The call is counted already, so the handler's own `admit` of that name is not."""


rulings: ContextVar[list[Ruling] | None] = ContextVar("lameduck.rulings", default=None)
"""Those of the request that a mount is answering. A handler's own `admit` adds to them."""


def admit(
    provider: Provider, owner: str, capability: str, *, lease: str | None = None
) -> Flow[Standing]:
    """Ask before a call that no mount covers, and count it. Returns its standing, or raises.

    Inside a mounted application, the standing and a refusal become part of the answer.
    """
    checks.name(owner, "owner")
    checks.name(capability, "capability")
    earlier = rulings.get()
    if earlier and earlier[0].capability == capability and earlier[0].by_mount:
        return earlier[0].standing
    ruling = yield from provider._transact(Mode.WRITE, rule, owner, capability, lease)
    if earlier is not None:
        earlier.append(ruling)
    if ruling.refusal:
        raise ruling.refusal
    return ruling.standing


def rule(tx: Tx, now: int, caller: str, capability: str, lease: object) -> Ruling:
    if version_of(capability) and contracts.get(tx, capability):
        raise ValueError(f"{capability} is a contract, whose own calls are admitted already.")
    covered = providing.promise(tx, lease, caller, capability, now)
    gate = providing.gate_for(tx, caller, now)
    known = gate.standings(capability)
    retired = {one.capability for one in known if one.standing.deadline}
    names = sorted({capability, *retired})
    earlier = providing.is_earlier(tx, caller, capability, known)
    allowed = providing.allow(gate, capability, known, covered, depends=earlier)
    refusal = allowed if isinstance(allowed, Refused) else None
    if not isinstance(allowed, Refused):
        allowed.charge()
    for name in names:
        standings.mention(tx, name, EVERY if refusal else caller)
        if retired:
            callers.count(tx, name, caller, now, refused=bool(refusal))
    ending = announcing.first_to_end(known)
    announced = callers.announced_at(tx, ending.capability) if ending else None
    ruling = ruling_of(capability, known, announced, refusal, now)
    if not ruling.standing.granted or not any(map(quotas.is_imposed, known)):
        return ruling
    return replace(
        ruling, standing=quotas.shown(tx, ruling.standing, gate.standings(capability), now)
    )


def ruling_of(
    capability: str, known: list[Evidence], announced: int | None, refusal: Refused | None, now: int
) -> Ruling:
    standing, ending = announcing.standing_of(known), announcing.first_to_end(known)
    since = None
    if ending and standing.deadline:
        # A notice, or an earlier release, set it without an announcement.
        since = moment(announced) if announced else ending.standing.observed_at
        since = min(since or moment(now), standing.deadline)
    if refusal is None:
        # A lease has outlasted the revocation.
        return Ruling(capability, replace(standing, granted=True, reason=None), since, None, None)
    if refusal.code == Code.DEPRECATED and ending:
        standing = replace(standing, cutoff=ending.standing.cutoff)
    return Ruling(capability, standing, since, refusal, seconds_to_wait(refusal, now))


def seconds_to_wait(refusal: Refused, now: int) -> int | None:
    return max(-((now - micros(refusal.retry_at)) // SECOND), 0) if refusal.retry_at else None


def to_tell(found: list[Ruling]) -> Ruling | None:
    """Of a request's rulings, the one that ends first, or else the latest that limits anything."""
    dated = [(one.standing.deadline, one) for one in found if one.standing.deadline]
    if dated:
        return min(dated, key=lambda pair: pair[0])[1]
    return next((one for one in reversed(found) if one.standing.limits), None)


def behind(error: BaseException, found: list[Ruling]) -> Ruling | None:
    """The ruling whose refusal a handler let through, even if its framework wrapped that."""
    refused = next((one for one in found if one.refusal is error), None)
    return refused or (behind(error.__cause__, found) if error.__cause__ else None)
