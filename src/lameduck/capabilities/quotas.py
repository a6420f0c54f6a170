"""Quotas that an operator sets: for one caller, for each, or for all to share."""

from msgspec.structs import replace

from lameduck.capabilities import learning
from lameduck.core import checks, quota
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.receipts import capability_chain
from lameduck.core.relatives import family_of
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import SECOND, Span, moment, span
from lameduck.store import leases, standings
from lameduck.store.database import Tx

SET = f"{Source.OPERATOR}:quota"
EACH = f"{Source.OPERATOR}:each"
_USED = f"{Source.OPERATOR}:used"
"""One caller's calls against the quota that each caller has."""


def change(
    tx: Tx,
    capability: str,
    calls: int | None,
    per: Span | None,
    *,
    caller: str | None,
    shared: bool,
    now: int,
) -> bool:
    """Set a quota or, with no ``calls``, lift one. False if there was none to lift."""
    if (calls is None) != (per is None):
        raise ValueError("A quota needs both calls and per. To lift one, give neither.")
    if caller and shared:
        raise ValueError("A quota is either one caller's or shared.")
    if calls is None or per is None:
        return lift(tx, capability, caller, shared, now)
    period = span(per, "per", zero=False)
    impose(tx, capability, checks.count(calls, "calls"), period, caller, shared, now)
    return True


def impose(
    tx: Tx, capability: str, calls: int, per: int, caller: str | None, shared: bool, now: int
) -> None:
    """A caller's own quota takes the place of the one that each caller has."""
    source = SET if caller or shared else EACH
    standing = Standing(limit=calls, per=per / SECOND, source=source)
    learning.record(tx, caller or EVERY, capability, standing, now)


def lift(tx: Tx, capability: str, caller: str | None, shared: bool, now: int) -> bool:
    tx.lock(capability_chain(capability))
    held = standings.get(tx, caller or EVERY, capability, SET if caller or shared else EACH)
    if held:
        learning.forget(tx, held, now, Source.OPERATOR)
    return held is not None


def current(tx: Tx, name: str, caller: str) -> list[Evidence]:
    """All that applies to a caller under exactly this name, locked if it can be changed."""
    by_source = standings.locked(tx, name, caller)
    family = family_of(caller)
    each, used = by_source.pop((EVERY, EACH), None), by_source.pop((family, _USED), None)
    if each and (family, SET) not in by_source:
        by_source[family, EACH] = replace(each, caller=family, usage=used.usage if used else ())
    return list(by_source.values())


def store(tx: Tx, evidence: Evidence) -> None:
    """Put back what `current` gave."""
    if evidence.standing.source == EACH:
        evidence = replace(evidence, standing=Standing(source=_USED))
    standings.put(tx, evidence)


def is_imposed(evidence: Evidence) -> bool:
    return evidence.standing.source in (SET, EACH)


def promised(tx: Tx, evidence: Evidence, now: int, besides: str | None = None) -> int:
    """The calls that open leases may still make against a quota."""
    return sum(
        one.calls
        for one in leases.open_at(tx, now)
        if one.id != besides
        and evidence.caller in (EVERY, family_of(one.caller))
        and evidence.capability in scopes(one.capability)
    )


def most_promised(tx: Tx, known: list[Evidence], now: int, besides: str | None = None) -> int:
    return max((promised(tx, one, now, besides) for one in known if is_imposed(one)), default=0)


def shown(tx: Tx, standing: Standing, known: list[Evidence], now: int) -> Standing:
    """A standing with the quota that binds first, as its caller should plan by it."""
    tightest = None
    for one in filter(is_imposed, known):
        supply = quota.supply(one, now, promised(tx, one, now))
        if supply and (tightest is None or supply.available < tightest[0].available):
            tightest = supply, one
    if tightest is None:
        return standing
    supply, imposed = tightest
    # The window slides, so only this much later is all that has been used sure to be back.
    whole = max((at for at, _ in supply.refills[: -1 if supply.available else None]), default=0)
    return replace(
        standing,
        remaining=supply.available,
        limit=imposed.standing.limit,
        per=imposed.standing.per,
        pool=imposed.capability,
        resets_at=moment(whole or now + supply.period),
    )
