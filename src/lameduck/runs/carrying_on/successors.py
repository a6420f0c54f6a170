"""When a capability ends, the steps not yet begun and their needs go to its declared successor."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lameduck.capabilities import tools
from lameduck.capabilities.gate import Gate
from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.receipts import Kind, run_chain
from lameduck.core.steps import State, Step
from lameduck.core.times import micros
from lameduck.core.verdict import Finding, Verdict
from lameduck.effects.flow import Flow, assign, transact
from lameduck.runs import handoffs
from lameduck.runs.admission import Request
from lameduck.runs.plan import Plan
from lameduck.runs.session import Group, Invocation, Session
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.jobs import history

ENDS = (Code.HANDOFF_REQUIRED, Code.DEPRECATED, Code.TOOL_RETIRED, Code.TOOL_WITHDRAWN)
_DENIALS = (Code.DENIED, Code.CREDENTIAL_EXPIRED)

Moves = dict[str, str]
"""For each capability that a run has left, the one that took over."""


def line(tool: Tool[..., Any] | None) -> Iterator[Tool[..., Any]]:
    """A tool, its successor, and so on."""
    while tool:
        yield tool
        tool = tool.successor


def maker_of(step: Step, tool: Tool[..., Any]) -> Tool[..., Any] | None:
    """The tool or successor that a step was made with."""
    made = (step.capability, step.tool)
    return next((one for one in line(tool) if (one.capability, one.name) == made), None)


def declared_for(capability: str) -> str | None:
    """The capability that most of its tools name as their successor's."""
    named = [tool.successor.capability for tool in tools.declared(capability) if tool.successor]
    return max(sorted(named), key=named.count, default=None)


def ends(gate: Gate, reason: Finding) -> bool:
    """Whether the capability itself is going away. A successor is no way round a denial."""
    if reason.code not in ENDS or reason.capability is None:
        return False
    expiries = [one.standing.credential_expires for one in gate.standings(reason.capability)]
    expires = reason.deadline is not None and reason.deadline in expiries
    return not (expires or _is_denied(gate, reason.capability))


def _is_denied(gate: Gate, capability: str) -> bool:
    """Now, or from a time that has been announced."""
    standings = (one.standing for one in gate.standings(capability))
    return any(one.lost in _DENIALS or one.loss in _DENIALS for one in standings)


def _is_dead_end(gate: Gate, capability: str) -> bool:
    """It is gone, and has no successor. A run that moved there could not come back."""
    gone = any(
        one.standing.lost in (Code.TOOL_RETIRED, Code.TOOL_WITHDRAWN)
        or (one.standing.deadline is not None and micros(one.standing.deadline) <= gate.now)
        for one in gate.standings(capability)
    )
    return gone and declared_for(capability) is None


def possible(
    gate: Gate,
    run: str,
    verdict: Verdict,
    moved: Moves,
    calling: Tool[..., Any] | None = None,
    met: Collection[str | None] = (),
) -> Moves:
    """The further moves that a verdict calls for, as far as they are safe.

    The ``calling`` tool ends with whatever it has ``met`` the end of, such as its endpoint.
    """
    tx, found = gate.tx, {}
    for reason in verdict.reasons:
        name = reason.capability
        if calling and name in met and not _is_denied(gate, calling.capability):
            name = calling.capability
        if name is None or name in moved or not ends(gate, reason):
            continue
        if calling and calling.capability == name:
            successor = calling.successor.capability if calling.successor else None
        else:
            successor = declared_for(name)
        unused = successor not in moved and successor not in found
        if successor and unused and not _is_dead_end(gate, successor):
            found[name] = successor
    if not found or runs.open_groups(tx, run) or steps.any_unknown(tx, run_chain(run)):
        return {}
    return {old: new for old, new in found.items() if not handoffs.saved_depends_on(tx, run, old)}


def moved_needs(plan: Plan, totals: Mapping[str, int], moved: Moves) -> dict[str, int]:
    """The needs, with each call that is yet to be made under the capability that will take it."""
    needs = dict(totals)
    for name in moved:
        while name in moved and (left := needs.get(name, 0) - plan.spent[name]) > 0:
            needs[name] -= left
            name = moved[name]
            needs[name] = max(needs.get(name, 0), plan.passed[name]) + left
    return needs


def renamed(calls: Mapping[str, int], moved: Moves) -> dict[str, int]:
    """`moved_needs`, for calls of which none has been made."""
    needs: Counter[str] = Counter()
    for name, number in calls.items():
        while name in moved:
            name = moved[name]
        needs[name] += number
    return dict(needs)


def move(tx: Tx, session: Session, verdict: Verdict, calling: Tool[..., Any] | None = None) -> bool:
    """Make the moves that are `possible`. False if there are none."""
    started = any(group.admitted and not group.closed for group in list(session.active.groups))
    if started or not _about_an_end(verdict):
        return False
    session.fence(tx)
    plan, moved, now = session.plan, session.active.moved, session.access.clock.now()
    needed = {*plan.totals, *(name for g in list(session.active.groups) for name in g.needs or ())}
    met = {reason.capability for reason in verdict.reasons} - needed
    new = possible(plan.gate(tx, now), session.id, verdict, moved, calling, met)
    for old, successor in new.items():
        history.put_succession(tx, session.id, old, successor)
        why = [reason for reason in verdict.reasons if reason.capability in (old, *met)]
        calls = plan.left(old)
        facts = {"action": "moved", "from": old, "to": successor, "calls": calls, "findings": why}
        receipts.append(tx, session.chain, Kind.HANDLING, now, facts, signed=True)
    if new:
        assign(tx, session.active, moved=moved | new)
        plan.unreserve(tx)
        totals = moved_needs(plan, plan.totals, session.active.moved)
        session.set_needs(tx, totals, plan.totals)
        session.stop.changes += 1
    return bool(new)


def _about_an_end(verdict: Verdict) -> bool:
    return verdict.stops and any(reason.code in ENDS for reason in verdict.reasons)


def way_on(
    session: Session, request: Request, invocation: Invocation, verdict: Verdict
) -> Flow[bool]:
    """Whether a step that was stopped can be asked for again, since the run has moved."""
    if not _about_an_end(verdict):
        return False
    tool, moved = invocation[0], session.active.moved
    yield from transact(session.access.store, Mode.WRITE, move, session, verdict, tool)
    if session.active.moved is not moved:
        return True
    # A sibling may have moved the run since this step was given its tool.
    return bool(moved) and (yield from tool_for(session, request.key, tool)) is not tool


def move_after(group: Group, failure: BaseException) -> Flow[None]:
    """A group has been undone. If an end stopped it, its next attempt goes to the successor."""
    session = group.session
    if handoffs.is_own(failure, session) and group.calls:
        verdict, last = Verdict.of([*failure.handoff.findings]), [*group.calls.values()][-1]
        if _about_an_end(verdict):
            yield from transact(session.access.store, Mode.WRITE, move, session, verdict, last[0])


def tool_for(session: Session, key: str, tool: Tool[..., Any]) -> Flow[Tool[..., Any]]:
    """A step stays with the tool that began it. Any other goes to where the run has moved."""
    if tool.successor is None:
        return tool
    begun = yield from transact(session.access.store, Mode.READ, steps.get, session.chain, key)
    if begun and begun.state not in (State.NOT_DONE, State.UNDONE):
        return maker_of(begun, tool) or tool
    while tool.successor and tool.capability in session.active.moved:
        tool = tool.successor
    return tool
