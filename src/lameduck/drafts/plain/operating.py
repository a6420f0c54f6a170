"""Retiring and rationing an ordinary route or tool, and asking who still calls it."""

from datetime import datetime

from lameduck.capabilities import imposing, providing, quotas
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import announcing
from lameduck.core.drafts.brownouts import Brownouts
from lameduck.core.drafts.callers import CallerActivity, CallersReport, CallsInPeriod
from lameduck.core.drafts.reports import Reconciliation, Window
from lameduck.core.drafts.terms import Phase
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.standing import EVERY
from lameduck.core.times import DAY, Span, micros, moment, show_time
from lameduck.drafts.provider import Provider
from lameduck.drafts.reporting import MOST_POINTS
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, reports, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import callers


def is_plain(tx: Tx, provider: Provider, name: str) -> bool:
    """It is no contract, and the store or one of this process's mounts knows it."""
    if contracts.get(tx, checks.name(name, "the name")):
        return False
    return reports.is_seen(tx, name) or any(name in scopes(one) for one in provider._watch.names())


def _check_known(tx: Tx, provider: Provider, name: str) -> None:
    if not (is_plain(tx, provider, name) or contracts.get(tx, name)):
        raise Refused(Code.NOT_FOUND, f"{tx.database.name} has never seen {name!r:.80}.")


def retire(
    tx: Tx,
    now: int,
    name: str,
    *,
    cutoff: datetime | None,
    deadline: datetime,
    successor: str | None,
    brownouts: Brownouts | None,
) -> Window:
    """In a transaction that only reads, it is a dry run."""
    before = imposing.imposed(tx, EVERY, name).deadline
    if tx.mode is Mode.READ:
        standing = imposing.retired(tx, name, cutoff, deadline, successor, now, brownouts)
    else:
        standing = imposing.retire(tx, name, cutoff, deadline, successor, now, brownouts)
    return Window(
        name=name,
        state=phase([Evidence(name, EVERY, standing)], now),
        cutoff=standing.cutoff or deadline,
        deadline=deadline,
        successor=standing.successor,
        remedy=None,
        open_drafts=0,
        promised_until=None,
        proposed_deadline=deadline,
        breaks_promise=False,
        previous_deadline=before,
        brownouts=standing.brownouts,
    )


def quota(
    provider: Provider,
    name: str,
    calls: int | None,
    *,
    per: Span | None = None,
    caller: str | None = None,
    shared: bool = False,
) -> Flow[bool]:
    """Allow each caller ``calls`` per span, or one ``caller``, or all together if ``shared``.

    With ``calls`` None, lift that quota. Returns False if there was none to lift.
    """

    def change(tx: Tx, now: int) -> bool:
        _check_known(tx, provider, name)
        return quotas.change(tx, name, calls, per, caller=caller, shared=shared, now=now)

    checks.flags(shared=shared)
    caller = None if caller in (None, EVERY) else checks.name(caller or "", "caller")
    return provider._transact(Mode.SYNCED, change)


def who_calls(provider: Provider, name: str, *, limit: int = 100) -> Flow[CallersReport]:
    """Who has called a route, a tool or a contract since its retirement was announced."""

    def read(tx: Tx, now: int) -> CallersReport:
        _check_known(tx, provider, name)
        if (since := _announced(tx, now, name)) is None:
            return CallersReport(name=name, since=None, total=0, callers=[], periods=[])
        start = max(since, now - MOST_POINTS * DAY)
        length = next(one for one in tallies.SPANS if now - start <= MOST_POINTS * one)
        return CallersReport(
            name=name,
            since=moment(since),
            total=callers.total(tx, name),
            callers=[
                CallerActivity(caller, calls, refused, moment(first), moment(last))
                for caller, calls, refused, first, last in callers.latest(tx, name, most)
            ],
            periods=[
                CallsInPeriod(moment(at), moment(at + length), calls, refused)
                for at, calls, refused in callers.series(tx, name, length, start - start % length)
            ],
        )

    most = checks.count(limit, "limit", 1)
    return provider._transact(Mode.READ, read)


def _for_all(tx: Tx, now: int, name: str) -> list[Evidence]:
    return providing.gate_for(tx, EVERY, now).standings(name)


def _announced(tx: Tx, now: int, name: str) -> int | None:
    if terms := contracts.get(tx, name):
        if terms.cutoff is None:
            return None
        return callers.announced_at(tx, name) or min(terms.cutoff, now)
    if (ending := announcing.first_to_end(_for_all(tx, now, name))) is None:
        return None
    return callers.announced_at(tx, ending.capability) or micros(
        ending.standing.observed_at or moment(now)
    )


def phase(known: list[Evidence], now: int) -> Phase:
    standings = [one.standing for one in known]
    if not all(one.granted for one in standings):
        return Phase.CLOSED
    if any(one.deadline and now >= micros(one.deadline) for one in standings):
        return Phase.EXPIRED
    if any(one.cutoff and now >= micros(one.cutoff) for one in standings):
        return Phase.DRAINING
    return Phase.OPEN


def reconcile(tx: Tx, now: int, name: str) -> Reconciliation:
    """Its handler can go once every caller is refused. A caller's silence does not show that."""
    known, reasons = _for_all(tx, now, name), []
    state, deadline = phase(known, now), announcing.standing_of(known).deadline
    if not state.over:
        until = f"until {show_time(deadline)}" if deadline else "and is not retired"
        reasons.append(f"{name} is still served {until}.")
    if not state.over and deadline and (latest := callers.latest(tx, name, 1)):
        count, last = callers.total(tx, name), show_time(latest[0][4])
        reasons.append(f"Callers since the announcement: {count:,}. The last call was at {last}.")
    if leased := providing.awaited(tx, name, None, now):
        reasons.append(f"Open leases: {leased.leases:,}, until {show_time(leased.until)}.")
    return Reconciliation(
        name=name, safe=not reasons, state=state, open=0, expired=0, unknown=(), reasons=(*reasons,)
    )
