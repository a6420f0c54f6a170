"""The pages that only read."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from lameduck.core.codes import Code
from lameduck.core.drafts.draft import COMPLETE, Status, draft_chain
from lameduck.core.drafts.reports import ContractStatus
from lameduck.core.receipts import run_chain
from lameduck.core.standing import EVERY
from lameduck.core.times import DAY, micros
from lameduck.errors import Refused
from lameduck.operator.overview import StandingView
from lameduck.operator.run_views import STATES, UNFINISHED, RunDetail
from lameduck.operator.signatures import own_key
from lameduck.web.console import chart, diff
from lameduck.web.console.rendering import now
from lameduck.web.console.timeline import timeline
from lameduck.web.console.visit import ROWS, Done, PageRequest, Rendering, link

_FEW = 8
_NEAR = 14 * DAY
_STEPS = 50
_MOST_NEEDS = 50
_VERIFIED_UNASKED = 2000
"""The steps up to which a run's receipts are verified at each refresh."""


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
        lost=lost,
        ends=ends,
        near=[one for one in ends if one.deadline and micros(one.deadline) - at < _NEAR],
        answers=[
            visit.operator.reconcile(one.name)
            for one in status.contracts
            if one.deadline or one.state.over
        ],
        changes=visit.operator.changes(limit=5),
    )


def runs(visit: PageRequest) -> Rendering:
    state, needing, after = map(visit.exact, ("state", "needing", "after"))
    states = UNFINISHED if needing or state == "unfinished" else [state] if state else STATES
    return Rendering(
        "runs", page=visit.operator.runs(states, needing=needing, limit=ROWS, after=after)
    )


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
    return Rendering("step", step=visit.operator.step(visit.name("run"), visit.name("key")))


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
        leased=operator.leased(name),
    )


def change(visit: PageRequest) -> Rendering:
    found = visit.operator.change(visit.name("name"), visit.name("old"), visit.name("new"))
    return Rendering("change", change=found, lines=diff.lines(found.before, found.after))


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
    )


def versions(visit: PageRequest) -> Rendering:
    found = visit.operator.versions(name := visit.name("name"))
    return Rendering(
        "versions", name=name, diffs=[(it, diff.lines(it.before, it.after)) for it in found]
    )


def drafts(visit: PageRequest) -> Rendering:
    name, status = visit.name("name"), visit.exact("status")
    page = visit.operator.drafts(
        name, status=[status] if status else [], limit=ROWS, after=visit.exact("after")
    )
    return Rendering(
        "drafts", contract=visit.operator.contract(name), page=page, statuses=list(Status)
    )


def draft(visit: PageRequest) -> Rendering:
    found = visit.operator.draft(visit.name("id"))
    checked = visit.operator.verify_chain(draft_chain(found.id))
    return Rendering("draft", draft=found, verification=checked, own_key=own_key())


def find(visit: PageRequest) -> Done:
    """The page of whatever has this id or name."""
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
    raise Refused(Code.NOT_FOUND, f"No run, draft, capability or contract is called {text!r}.")


def missing(visit: PageRequest) -> Rendering:
    raise Refused(Code.NOT_FOUND, "The console has no such page.")
