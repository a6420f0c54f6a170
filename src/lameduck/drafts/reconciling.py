"""Can a contract's handler be deleted? Only the stored drafts can say: an open one is silent."""

from typing import Any

from msgspec.structs import replace

from lameduck.capabilities import providing
from lameduck.core.drafts.draft import COMPLETE, UNFINISHED, Status
from lameduck.core.drafts.reports import Reconciliation
from lameduck.core.drafts.terms import Phase, Terms
from lameduck.core.masks import scrubbed
from lameduck.core.times import show_time
from lameduck.drafts.plain import operating
from lameduck.drafts.provider import Provider, locked_terms
from lameduck.effects.flow import CallFunction, Flow, Result
from lameduck.store import contracts, drafts, tallies
from lameduck.store.database import Mode, Tx


def reconcile(provider: Provider, name: str) -> Flow[Reconciliation]:
    """Whether no request can reach the handler again, and if one can, why."""
    if (
        yield from provider._transact(
            Mode.READ, lambda tx, _: operating.is_plain(tx, provider, name)
        )
    ):
        return (yield from provider._transact(Mode.READ, operating.reconcile, name))
    terms, found = yield from provider._transact(Mode.READ, _look, name)
    if not found.reasons:
        # A yes must last: wait for admissions that are under way, and outlast a clock's step back.
        terms, found = yield from provider._transact(Mode.SYNCED, _look, name)
    if terms.revision is None:
        found = yield from _ask_application(provider, terms, found)
    return replace(found, safe=not found.reasons)


def _look(tx: Tx, now: int, name: str) -> tuple[Terms, Reconciliation]:
    terms, reasons = locked_terms(tx, name), []
    phase = terms.phase(now)
    if phase is Phase.OPEN:
        until = f"until {show_time(terms.cutoff)}" if terms.cutoff else "and is not retired"
        reasons.append(f"{name} still admits new work {until}.")
    passes = {owner: tx.alive(owner) for owner in contracts.passes(tx, name)}
    completing = drafts.completing(tx, name)
    unknown = tuple(draft for draft, status in completing.items() if status is Status.UNKNOWN)
    if busy := sum(passes.values()) + len(completing) - len(unknown):
        reasons.append(f"{_some(busy, 'request is', 'requests are')} under way.")
    if leased := providing.awaited(tx, name, None, now):
        until = show_time(leased.until)
        reasons.append(f"{_some(leased.leases, 'lease is', 'leases are')} open until {until}.")
    if unknown:
        reasons.append(
            f"{_some(len(unknown), 'completion is', 'completions are')} unknown. Settle each, "
            f"as in: lameduck resolve {unknown[0]} {COMPLETE} --happened (or --did-not-happen)"
        )
    left = 0
    if any(drafts.ids(tx, name, status, limit=1) for status in UNFINISHED):
        left = max(tallies.total(tx, name).unfinished - len(completing), 1)
    if tx.mode is not Mode.READ:
        contracts.latch(tx, terms, now)
        for owner in passes:
            if not passes[owner]:
                contracts.drop_pass(tx, name, owner)
    found = Reconciliation(
        name=name, safe=False, state=phase, open=0, expired=0, unknown=unknown, reasons=(*reasons,)
    )
    return terms, _with_drafts(found, terms, left)


def _with_drafts(found: Reconciliation, terms: Terms, left: int) -> Reconciliation:
    if found.state.over or not left:
        return replace(found, expired=left)
    until = f" until {show_time(terms.deadline)}" if terms.deadline else ""
    reason = f"{_some(left, 'open draft', 'open drafts')} can still be completed{until}."
    return replace(found, open=left, reasons=(*found.reasons, reason))


def _ask_application(
    provider: Provider, terms: Terms, found: Reconciliation
) -> Flow[Reconciliation]:
    """This comes after the look at the gate, so no draft can be made behind the answer's back."""
    why = "Give the gate open_drafts=, and ask where it is registered: reconcile --app MODULE:NAME."
    if lister := provider._listers.get(terms.name):
        listed: Result = yield CallFunction(lister, (), {})
        if listed.error is None:
            listed = yield CallFunction(_count, (listed.value,), {})
        if listed.error is None:
            return _with_drafts(found, terms, listed.value)
        if not isinstance(listed.error, Exception):
            raise listed.error
        why = f"Listing them failed ({scrubbed(f'{type(listed.error).__name__}: {listed.error}')})."
    reason = f"The application keeps the drafts of {terms.name}, and they cannot be seen. {why}"
    return replace(found, open=None, expired=None, reasons=(*found.reasons, reason))


def _count(listed: Any) -> int:
    if isinstance(listed, str | bytes):
        raise TypeError("open_drafts must return a list of drafts, not text")
    return sum(1 for _ in listed)


def _some(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
