"""The pages that only read."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from lameduck.core.codes import Code
from lameduck.core.drafts.draft import COMPLETE, Status, draft_chain
from lameduck.core.drafts.reports import ContractStatus
from lameduck.core.receipts import run_chain
from lameduck.core.standing import EVERY
from lameduck.core.times import micros
from lameduck.errors import Refused
from lameduck.jobs.attention import Alert
from lameduck.operator.overview import NEAR, StandingView
from lameduck.operator.run_views import STATES, UNFINISHED, RunDetail
from lameduck.operator.signatures import own_key
from lameduck.web.console import chart, diff
from lameduck.web.console.calls_chart import calls_chart
from lameduck.web.console.rendering import now
from lameduck.web.console.timeline import timeline
from lameduck.web.console.visit import ROWS, Done, PageRequest, Rendering, link

_FEW = 8
_CALLERS = 10
_STEPS = 50
_MOST_NEEDS = 50
_VERIFIED_UNASKED = 2000
"""The steps up to which a run's receipts are verified at each refresh."""
_COUNTED_AS = {
    "open": [Status.OPEN, Status.REVIEW_REQUIRED, Status.COMPLETING],
    "review_required": [Status.REVIEW_REQUIRED],
    "completed": [Status.COMPLETED],
    "unknown": [Status.UNKNOWN],
    "expired": [Status.EXPIRED, Status.CLOSED],
}
"""The drafts behind each of a contract's counts."""


def overview(visit: PageRequest) -> Rendering:
    limit = 1000 if visit.exact("all") else _FEW
    status, at = visit.operator.status(limit=limit), now()
    limits = visit.operator.limits() if "capabilities" in status.more else status.capabilities
    lost = [one for one in limits if one.condition in ("lost", "retired")]
    ends: list[StandingView | ContractStatus] = [
        *(one for one in limits if one.condition in ("closed", "ending")),
        *(one for one in status.contracts if one.deadline and not one.state.over),
    ]
    ends.sort(key=lambda one: micros(one.deadline) if one.deadline else 2**62)
    completions = (one.run for one in status.unknown if one.key == COMPLETE)
    return Rendering(
        "overview",
        status=status,
        drafts=set(filter(visit.operator.is_draft, completions)),
        limit=limit,
        ready=visit.operator.can_go_on(status.stopped),
        alerts=[one for one in visit.operator.alerts() if not _has_a_section(one)],
        lost=lost,
        ends=ends,
        near=[one for one in ends if one.deadline and micros(one.deadline) - at < NEAR],
        answers=[
            visit.operator.reconcile(one.name)
            for one in status.contracts
            if one.deadline or one.state.over
        ],
        changes=visit.operator.changes(limit=5),
    )


def _has_a_section(alert: Alert) -> bool:
    of_a_server = (alert.capability or "").endswith(EVERY)
    return alert.kind == "unknown_write" or (alert.kind == "changed_contract" and of_a_server)


def runs(visit: PageRequest) -> Rendering:
    state, needing, after = map(visit.exact, ("state", "needing", "after"))
    caller, reason, search = visit.typed("caller"), visit.exact("reason"), visit.typed("search")
    states = UNFINISHED if needing or state == "unfinished" else [state] if state else STATES
    page = visit.operator.runs(
        states,
        caller=caller,
        needing=needing,
        search=search,
        reason=reason,
        limit=ROWS,
        after=after,
    )
    return Rendering("runs", page=page, ready=visit.operator.can_go_on(page.items))


def jobs(visit: PageRequest) -> Rendering:
    return Rendering("jobs", page=visit.operator.jobs(limit=ROWS, after=visit.exact("after")))


def report(visit: PageRequest) -> Rendering:
    since = visit.exact("since") or "7d"
    return Rendering("report", since=since, report=visit.operator.report(since=since))


def run(visit: PageRequest) -> Rendering:
    operator, after = visit.operator, visit.exact("after")
    found = operator.run(visit.name("id"))
    steps, story = operator.steps(found.id, limit=_STEPS, after=after), operator.story(found.id)
    deadlines = list(_deadlines(visit, found)) if found.state in UNFINISHED else []
    current = {name for _, name in deadlines}
    deadlines += [
        (one.deadline, one.capability)
        for one in story.findings
        if one.deadline and one.capability and one.capability not in current
    ]
    small = sum(found.counts.values()) <= _VERIFIED_UNASKED
    return Rendering(
        "run",
        run=found,
        story=story,
        ready=bool(operator.can_go_on([found])),
        job=operator.job(found.id),
        conversations=operator.conversations(found.id),
        earlier=steps.next,
        timeline=timeline(
            *(found, steps.items, story.turns, deadlines, now()),
            earlier=bool(steps.next),
            later=bool(after),
        ),
        verification=operator.verify([found.id]) if small else None,
        receipts=operator.receipts(run_chain(found.id), limit=_FEW),
        own_key=own_key(),
    )


def _deadlines(visit: PageRequest, found: RunDetail) -> Iterator[tuple[datetime, str]]:
    """Today's, which may be newer than the run's last verdict."""
    for name in list(found.needs)[:_MOST_NEEDS]:
        for one in visit.operator.standings(name):
            if one.deadline and one.caller in (found.caller, EVERY):
                yield one.deadline, name


def step(visit: PageRequest) -> Rendering:
    found = visit.operator.step(visit.name("run"), visit.name("key"))
    return Rendering("step", step=found, run=visit.operator.run(found.run))


def receipts(visit: PageRequest) -> Rendering:
    chain, after = visit.name("chain"), visit.exact("after")
    page = visit.operator.receipts(chain, limit=_STEPS, after=after)
    checked = visit.operator.verify_chain(chain) if page.items else None
    return Rendering("receipts", chain=chain, page=page, verification=checked, own_key=own_key())


def capabilities(visit: PageRequest) -> Rendering:
    page = visit.operator.capabilities(limit=ROWS, after=visit.exact("after"))
    return Rendering("capabilities", page=page, changes=visit.operator.changes())


def capability(visit: PageRequest) -> Rendering | Done:
    operator, name = visit.operator, visit.name("name")
    if operator.is_contract(name):
        return Done(link("contract", name=name), [])
    return Rendering(
        "capability",
        capability=operator.capability(name),
        affected=operator.runs(UNFINISHED, needing=name, limit=_FEW),
        changes=operator.changes(name),
        reviews=[one for one in operator.unacknowledged(name) if one.capability == name],
        leased=operator.leased(name),
        **_callers(visit, name),
    )


def _callers(visit: PageRequest, name: str) -> dict[str, object]:
    """What ``callers.html`` shows."""
    operator = visit.operator
    report, terms = operator.callers(name, limit=_CALLERS), operator.retirement(name)
    return {"callers": report, "terms": terms, "calls": calls_chart(report, terms, operator.now())}


def change(visit: PageRequest) -> Rendering:
    found = visit.operator.change(visit.name("name"), visit.name("old"), visit.name("new"))
    waiting = visit.operator.unacknowledged(found.name)
    return Rendering(
        "change",
        change=found,
        lines=diff.lines(found.before, found.after),
        reviews=[one for one in waiting if (one.old, one.new) == (found.old, found.new)],
    )


def contracts(visit: PageRequest) -> Rendering:
    return Rendering("contracts", contracts=visit.operator.contracts())


def contract(visit: PageRequest) -> Rendering:
    operator, at = visit.operator, visit.operator.now()
    found = operator.contract(visit.name("name"))
    history = operator.history(found.name)
    since = None if visit.exact("all") else chart.around(found, at)
    if since and history:
        since = max(since, history[0].at)
    points = operator.timeline(found.name, since=since)
    if since and not points:
        points = operator.timeline(found.name)
    return Rendering(
        "contract",
        contract=found,
        succeeded=found.successor and operator.is_contract(found.successor),
        answer=operator.reconcile(found.name),
        chart=chart.chart(found, points, at),
        versions=operator.versions(found.name),
        standings=operator.standings(found.name),
        history=history[::-1][:ROWS],
        listed=_COUNTED_AS,
        **_callers(visit, found.name),
        migrated_to=sorted({one.facts["to"] for one in history if one.what == "migrated"}),
    )


def versions(visit: PageRequest) -> Rendering:
    found = visit.operator.versions(name := visit.name("name"))
    return Rendering(
        "versions", name=name, diffs=[(it, diff.lines(it.before, it.after)) for it in found]
    )


def drafts(visit: PageRequest) -> Rendering:
    name, status = visit.name("name"), visit.exact("status")
    wanted = _COUNTED_AS.get(status, [status]) if status else []
    page = visit.operator.drafts(name, status=wanted, limit=ROWS, after=visit.exact("after"))
    return Rendering(
        "drafts", contract=visit.operator.contract(name), page=page, statuses=list(_COUNTED_AS)
    )


def draft(visit: PageRequest) -> Rendering:
    # The send is read first, so that a form never names a later one than its page shows.
    completion = visit.operator.completion(visit.name("id"))
    found = visit.operator.draft(visit.name("id"))
    checked = visit.operator.verify_chain(draft_chain(found.id))
    return Rendering(
        "draft", draft=found, completion=completion, verification=checked, own_key=own_key()
    )


def find(visit: PageRequest) -> Done:
    """The page of whatever has this id or name, or else the runs whose ids hold it."""
    operator, text = visit.operator, visit.name("name")
    for name in dict.fromkeys(filter(None, [text, text.strip()])):
        if operator.is_contract(name):
            return Done(link("contract", name=name), [])
        if operator.is_draft(name):
            return Done(link("draft", id=name), [])
        with suppress(Refused):
            return Done(link("run", id=operator.run(name).id), [])
        with suppress(Refused):
            return Done(link("capability", name=operator.capability(name).name), [])
    match operator.runs(search=text.strip() or text, limit=2).items:
        case [only]:
            return Done(link("run", id=only.id), [])
        case [_, _]:
            return Done(link("runs", search=text), [])
    raise Refused(Code.NOT_FOUND, f"No run, draft, capability or contract is called {text!r}.")


def missing(visit: PageRequest) -> Rendering:
    raise Refused(Code.NOT_FOUND, "The console has no such page.")
