"""What an operator does to a contract's gate and to its place in discovery."""

from datetime import datetime
from typing import get_args

from msgspec.structs import replace

from lameduck.capabilities import fingerprints, imposing, providing
from lameduck.core import checks
from lameduck.core.drafts import window
from lameduck.core.drafts.brownouts import Brownouts, schedule
from lameduck.core.drafts.reports import Window
from lameduck.core.drafts.terms import Remedy, Terms
from lameduck.core.masks import scrubbed
from lameduck.core.standing import EVERY
from lameduck.core.times import micros, moment, show_time
from lameduck.drafts import records
from lameduck.drafts.plain import operating
from lameduck.drafts.provider import Provider, locked_terms
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, drafts, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import callers

PROMISE_BROKEN = "PROMISE_BROKEN"


def retire(
    provider: Provider,
    name: str,
    *,
    cutoff: datetime | None = None,
    deadline: datetime | None = None,
    successor: str | None = None,
    brownouts: Brownouts | None = None,
    remedy: Remedy | None = None,
    reopen: bool = False,
    dry_run: bool = False,
    seen: str | None = None,
) -> Flow[Window]:
    """Close a contract to new work at ``cutoff``, by default now, and to drafts at ``deadline``.

    ``dry_run`` changes nothing, and proposes a deadline. One that breaks a promised lifetime needs
    a ``remedy``. Retiring again moves the window; putting off an end that came needs ``reopen``.
    A route or a tool closes to new callers at ``cutoff``, by default the deadline. ``brownouts``
    are outages before the deadline, each a start and a length, or True for three short ones.
    """
    checks.flags(reopen=reopen, dry_run=dry_run)
    start = None if cutoff is None else micros(cutoff, "cutoff")
    end = None if deadline is None else micros(deadline, "deadline")
    if end is None and not dry_run:
        raise ValueError(f"Give {name} a deadline. A dry run proposes one.")
    if remedy not in (None, *get_args(Remedy)):
        raise ValueError(f"remedy must be 'export' or 'migration', not {remedy!r:.80}")
    if successor is not None and checks.name(successor, "successor") == name:
        raise ValueError(f"{name} cannot be its own successor.")

    def body(tx: Tx, now: int) -> Window | Refused:
        if operating.is_plain(tx, provider, name):
            if deadline is None or remedy or reopen:
                raise ValueError(
                    f"{name} is no contract: give a deadline, and no remedy or reopen."
                )
            fingerprints.check(tx, name, seen)
            return operating.retire(
                tx,
                now,
                name,
                cutoff=cutoff,
                deadline=deadline,
                successor=successor,
                brownouts=brownouts,
            )
        old = locked_terms(tx, name)
        fingerprints.check(tx, name, seen)
        first = window.default_cutoff(old, end, now) if start is None else start
        promised = None if old.phase(now).over else _promised(tx, now, old)
        proposed = window.proposal(old, promised, first, now)
        last = proposed if end is None else end
        new = window.rescheduled(old, first, last, now, reopen=reopen or (dry_run and end is None))
        new.successor = successor or old.successor
        broken = promised is not None and last < promised and now < promised
        # Breaking a promise by more than before takes a remedy anew.
        worse = broken and (old.deadline is None or last < old.deadline)
        new.remedy = remedy or (None if worse else old.remedy)
        if broken and not new.remedy and not dry_run and last != old.deadline:
            return Refused(
                PROMISE_BROKEN,
                f"An open draft of {name} was promised until {show_time(promised or 0)}, which is "
                f"after the deadline {show_time(last)}. Use {show_time(proposed)}, or name what "
                "its owner gets instead: --remedy export or --remedy migration.",
            )
        outages = schedule(brownouts, imposing.imposed(tx, EVERY, name).brownouts, last, now)
        if not dry_run:
            _change(tx, now, old, new, _what(old, new, now))
            imposing.set_brownouts(tx, name, outages, now)
            if old.deadline is None:
                callers.announce(tx, name, now)
        return Window(
            name=name,
            state=new.phase(now),
            cutoff=moment(first),
            deadline=moment(last),
            successor=new.successor,
            remedy=new.remedy,
            open_drafts=max(tallies.total(tx, name).unfinished, 0),
            promised_until=None if promised is None else moment(promised),
            proposed_deadline=moment(proposed),
            breaks_promise=broken,
            previous_deadline=None if old.deadline is None else moment(old.deadline),
            brownouts=outages,
        )

    return provider._transact(Mode.READ if dry_run else Mode.SYNCED, body)


def _promised(tx: Tx, now: int, terms: Terms) -> int | None:
    if terms.revision:
        return drafts.last_promise(tx, terms.name)
    # The application's own drafts cannot be seen, but none is newer than the last admission.
    newest = min(max(tallies.last_opened(tx, terms.name) or 0, terms.registered), now)
    return terms.promise(terms.lifetime, newest)


def _what(old: Terms, new: Terms, now: int) -> str:
    if old.deadline is None:
        return "retired"
    return "reopened" if new.passed < old.passed_at(now) else "rescheduled"


def revoke(
    provider: Provider,
    name: str,
    *,
    reason: str | None = None,
    caller: str | None = None,
    unsafe: bool = False,
    seen: str | None = None,
) -> Flow[None]:
    """Close a contract at once as unsafe. Its drafts are kept, and can be exported or migrated.

    For one ``caller``, or an ordinary route or tool, open leases last unless ``unsafe``.
    """

    checks.flags(unsafe=unsafe)

    def body(tx: Tx, now: int) -> None:
        whole = _whole_contract(tx, provider, name, caller)
        fingerprints.check(tx, name, seen)
        if whole:
            why = scrubbed(reason) if reason else whole.reason
            _change(
                tx, now, whole, replace(whole, closed=whole.closed or now, reason=why), "closed"
            )
        else:
            imposing.revoke(tx, name, caller, reason, now)
        if whole or unsafe:
            providing.cancel(tx, name, caller, now)

    return provider._transact(Mode.SYNCED, body)


def restore(
    provider: Provider, name: str, *, caller: str | None = None, seen: str | None = None
) -> Flow[bool]:
    """Lift a closure or a revocation. False if there is none. A retirement stays."""

    def body(tx: Tx, now: int) -> bool:
        old = _whole_contract(tx, provider, name, caller)
        fingerprints.check(tx, name, seen)
        if old is None:
            return bool(imposing.restore(tx, name, caller, now))
        return _change(tx, now, old, replace(old, closed=None, reason=None), "restored")

    return provider._transact(Mode.SYNCED, body)


def cancel_retirement(provider: Provider, name: str, *, seen: str | None = None) -> Flow[bool]:
    """Call a retirement off. False if there is none. A closure or a revocation stays."""

    def body(tx: Tx, now: int) -> bool:
        old = _whole_contract(tx, provider, name, None)
        fingerprints.check(tx, name, seen)
        if old is None:
            return bool(imposing.cancel_retirement(tx, name, now))
        imposing.set_brownouts(tx, name, (), now)
        new = replace(old, cutoff=None, deadline=None, successor=None, remedy=None, passed=0)
        return _change(tx, now, old, new, "reopened")

    return provider._transact(Mode.SYNCED, body)


def _whole_contract(tx: Tx, provider: Provider, name: str, caller: str | None) -> Terms | None:
    """None for one caller's use of a contract, and for a capability that the store knows."""
    if operating.is_plain(tx, provider, name):
        return None
    terms = locked_terms(tx, name)
    return terms if caller is None or checks.name(caller, "caller") == EVERY else None


def advertise(provider: Provider, name: str, listed: bool | None) -> Flow[None]:
    """Offer a contract for new work in discovery, or not, whatever its gate does.

    With None, the default, it is listed for as long as it admits new work.
    """
    stored = None if listed is None else int(checks.flag(listed, "listed"))

    def body(tx: Tx, now: int) -> None:
        old = locked_terms(tx, name)
        if old.listed != stored:
            contracts.put(tx, replace(old, listed=stored))
            what = {None: "follows the gate", 0: "hidden", 1: "listed"}[stored]
            records.of_contract(tx, name, "discovery", what, now)

    return provider._transact(Mode.SYNCED, body)


def _change(tx: Tx, now: int, old: Terms, new: Terms, what: str) -> bool:
    contracts.put(tx, new)
    before, after = _gist(old), _gist(new)
    if before != after:
        records.of_contract(tx, new.name, "gate", what, now, **after, was=before)
    if new.listed is None and (until := _listed_until(new)) != _listed_until(old):
        facts = {} if until is None else {"until": moment(until), "successor": new.successor}
        records.of_contract(tx, new.name, "discovery", "listed", now, **facts)
    return before != after


def _listed_until(terms: Terms) -> int | None:
    return min((end for end in (terms.cutoff, terms.closed) if end is not None), default=None)


def _gist(terms: Terms) -> dict[str, object]:
    ends = {"cutoff": terms.cutoff, "deadline": terms.deadline, "closed": terms.closed}
    words = {"successor": terms.successor, "remedy": terms.remedy, "reason": terms.reason}
    times = {what: moment(at) for what, at in ends.items() if at is not None}
    return {**times, **{what: text for what, text in words.items() if text}}
