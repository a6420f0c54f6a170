"""Retiring, revoking and taking either back. Each form names the state that it was drawn from."""

from collections.abc import Mapping
from datetime import datetime
from typing import cast

from lameduck.core.drafts.brownouts import Brownouts
from lameduck.core.drafts.draft import Status
from lameduck.core.drafts.terms import Remedy
from lameduck.core.times import parse_time, show_time
from lameduck.operator.results import Restoration, Retirement
from lameduck.operator.run_views import UNFINISHED
from lameduck.web.console.rendering import now
from lameduck.web.console.visit import ROWS, Done, PageRequest, Rendering, link


def retire_form(visit: PageRequest) -> Rendering:
    name, operator = visit.exact("name"), visit.operator
    if not name:
        return Rendering("retire", name=None, contract=None, seen=None, terms={})
    seen = operator.fingerprint(name)
    contract = operator.contract(name) if operator.is_contract(name) else None
    return Rendering("retire", name=name, contract=contract, seen=seen, terms=_terms(visit, name))


def _terms(visit: PageRequest, name: str) -> Mapping[str, str]:
    """What the form opens with. A cutoff that only follows the deadline is left empty."""
    held = visit.operator.retirement(name)
    cutoff = held.cutoff if held.cutoff != held.deadline else None
    return {
        "deadline": show_time(held.deadline) if held.deadline else "",
        "cutoff": show_time(cutoff) if cutoff else "",
        "successor": held.successor or "",
    }


def preview(visit: PageRequest) -> Rendering:
    seen = visit.operator.fingerprint(_name(visit))
    planned = _retire(visit, dry_run=True)
    # What is confirmed is the time that was shown, however long the operator reads.
    exact = {"name": planned.name, "deadline": planned.deadline.isoformat(), "seen": seen}
    if (visit.typed("cutoff") or "").startswith("+"):
        exact["cutoff"] = planned.cutoff.isoformat()
    if (visit.typed("deadline") or "").lower() == "now":
        del exact["deadline"]
    if visit.exact("brownouts") == "three":
        outages = (f"{one.start.isoformat()}/{one.end.isoformat()}" for one in planned.brownouts)
        exact["brownouts"] = " ".join(outages)
    waiting = [Status.OPEN, Status.REVIEW_REQUIRED]
    drafts = planned.window and visit.operator.drafts(planned.name, status=waiting, limit=10)
    return Rendering("preview", planned=planned, drafts=drafts, confirmed={**visit.fields, **exact})


def retire(visit: PageRequest) -> Done:
    done = _retire(visit, dry_run=False)
    return Done(_page_of(visit, done.name), [f"Set the end of {done.name}.", *done.warnings])


def _name(visit: PageRequest) -> str:
    return visit.exact("name") or visit.typed("other") or ""


def _retire(visit: PageRequest, *, dry_run: bool) -> Retirement:
    name, operator = _name(visit), visit.operator
    contract = operator.is_contract(name)
    at = operator.now() if contract else now()
    held, shown = operator.retirement(name), _terms(visit, name)
    cutoff, deadline = (visit.typed(field) for field in ("cutoff", "deadline"))
    if not deadline and not contract:
        raise ValueError(f"Give {name} a deadline.")
    # The form shows whole seconds, so a time that was left alone is not read back from it.
    end = held.deadline if deadline == shown["deadline"] else deadline and parse_time(deadline, at)
    return operator.retire(
        name,
        cutoff=parse_time(cutoff, at) if cutoff and cutoff != shown["cutoff"] else None,
        deadline=end or None,
        successor=visit.typed("successor"),
        new=bool(visit.exact("new")),
        remedy=cast(Remedy | None, visit.exact("remedy")),
        reopen=bool(visit.exact("reopen")),
        brownouts=_brownouts(visit.exact("brownouts")),
        dry_run=dry_run,
        seen=visit.exact("seen"),
    )


def _brownouts(choice: str | None) -> Brownouts | None:
    """A choice from the form, or the very outages that a preview showed."""
    if choice in (None, "three"):
        return True if choice else None
    outages = [] if choice == "none" else [one.split("/") for one in str(choice).split()]
    times = [[datetime.fromisoformat(at) for at in outage] for outage in outages]
    return [(start, end - start) for start, end in times]


def revoke_form(visit: PageRequest) -> Rendering:
    return _about(visit, "revoke")


def revoke(visit: PageRequest) -> Done:
    done = visit.operator.revoke(
        visit.name("name"),
        caller=visit.typed("caller"),
        reason=visit.typed("reason"),
        new=bool(visit.exact("new")),
        unsafe=bool(visit.exact("unsafe")),
        seen=visit.exact("seen"),
    )
    if done.contract:
        said = [f"Closed {done.name} as unsafe. Its drafts can be exported or migrated."]
    else:
        said = [f"Revoked {done.name} for {done.caller or 'every caller'}."]
    if done.leased:
        said.append("Open leases are honoured until they end.")
    return Done(_page_of(visit, done.name), said)


def restore_form(visit: PageRequest) -> Rendering:
    return _about(visit, "restore")


def restore(visit: PageRequest) -> Done:
    name, caller = visit.name("name"), visit.typed("caller")
    done = visit.operator.restore(name, caller=caller, seen=visit.exact("seen"))
    return _lifted(visit, done, f"Restored {name}.")


def cancel_form(visit: PageRequest) -> Rendering:
    return _about(visit, "cancel")


def cancel(visit: PageRequest) -> Done:
    done = visit.operator.cancel_retirement(visit.name("name"), seen=visit.exact("seen"))
    return _lifted(visit, done, f"Called off the retirement of {done.name}.")


def _lifted(visit: PageRequest, done: Restoration, success: str) -> Done:
    said = [success if done.changed else "There was nothing to lift."]
    if still := sorted({one.capability for one in done.still}):
        said.append(f"Limits still stand under: {', '.join(still)}.")
    return Done(_page_of(visit, done.name), said)


def _about(visit: PageRequest, template: str) -> Rendering:
    name, operator = visit.name("name"), visit.operator
    seen = operator.fingerprint(name)
    contract = operator.contract(name) if operator.is_contract(name) else None
    return Rendering(
        template,
        name=name,
        seen=seen,
        contract=contract,
        standings=operator.standings(name) if contract else operator.capability(name).standings,
        affected=operator.runs(UNFINISHED, needing=name, limit=ROWS),
        leased=operator.leased(name),
    )


def _page_of(visit: PageRequest, name: str) -> str:
    return link("contract" if visit.operator.is_contract(name) else "capability", name=name)
