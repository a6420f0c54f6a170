"""A step that has ended gives its stored result again, and counts as passed."""

import shlex
from typing import Any

from lameduck import journal
from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, Result, transact
from lameduck.errors import Refused
from lameduck.runs.admission import Request
from lameduck.runs.failures import detours, paths, rollbacks
from lameduck.runs.session import Group, Session
from lameduck.store.database import Mode, Tx
from lameduck.store.values import codec, results


def replay(
    session: Session, group: Group | None, old: Step, tool: Tool[..., Any]
) -> Flow[Result | None]:
    """None if it is a read that has to be made again."""
    raised = old.state == State.FAILED and old.result is None
    if raised and (kept := (yield from paths.read_before(session, old.key))):
        return (yield from paths.replay(session, kept))
    try:
        if old.result is None:
            raise codec.Unstorable(old.error or "it was not kept")
        value = results.read(old.result, session.active.secrets, tool.namespace)
    except codec.Unstorable as why:
        # Made again, a read might lead the run another way than it went on its first host.
        if old.effect != "read" or isinstance(why, codec.OtherKey):
            raise _unavailable(session, old, why) from None
        yield from transact(session.access.store, Mode.WRITE, _void, session, old)
        session.plan.spent[old.capability] -= 1
        return None
    _count_as_passed(session, group, old)
    return Result(value)


def undone(session: Session, request: Request, tool: Tool[..., Any]) -> Flow[Result | None]:
    """None unless it is a step that the program rolled back, and then went on."""
    old = rollbacks.undone_before(session, request)
    return (yield from replay(session, request.group, old, tool)) if old else None


def _void(tx: Tx, session: Session, read: Step) -> None:
    journal.void(tx, read, session.access.clock.now())
    detours.before_reading_again(tx, session, read)


def _unavailable(session: Session, old: Step, why: codec.Unstorable) -> Refused:
    command = ["lameduck", "resolve", session.id, old.key, "--store", session.access.store.name]
    return Refused(
        Code.RESULT_UNAVAILABLE,
        f"Step {old.key!r} happened, but its result cannot be replayed: {why}. "
        f"To supply one: {shlex.join(command)} --happened --result JSON",
    )


def _count_as_passed(session: Session, group: Group | None, old: Step) -> None:
    plan = session.plan
    session.stop.pass_unknown()
    if old.state == State.FAILED and old.key not in plan.skipped:
        plan.skipped.add(old.key)
        plan.spent[old.capability] += 1
    plan.passed[old.capability] += 1
    plan.timing.last_step = plan.timing.last_planned_step = session.access.clock.now()
    if group:
        group.passed[old.capability] += 1
        group.unknown.discard(old.key)
        group.admitted = group.admitted or old.effect != "read"
