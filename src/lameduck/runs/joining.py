"""What a group has to know of a step before it is made, to fit whole and to undo it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lameduck.capabilities import tools
from lameduck.capabilities.tools import Tool
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, transact
from lameduck.runs.admission import Request
from lameduck.runs.session import Group, Invocation, Session
from lameduck.store import steps
from lameduck.store.database import Mode, Tx
from lameduck.store.values import codec


def for_undo(invocation: Invocation) -> dict[str, bytes]:
    (tool, args, kwargs), bodies = invocation, {}
    for parameter in tool.undo.parameters[1:] if tool.undo else ():
        with suppress(KeyError, codec.Unstorable):
            bodies[parameter.name] = codec.dump(tool.named(args, kwargs)[parameter.name])
    return bodies


def join(group: Group, request: Request, invocation: Invocation) -> None:
    group.id = group.id or request.key
    group.ids.add(group.id)
    group.busy.add(request.key)
    if (before := group.calls.get(request.key)) and before[0].undo:  # It may go to a successor now.
        group.undo_met[before[0].undo.capability] -= 1
    if invocation[0].undo:
        group.undo_met[invocation[0].undo.capability] += 1
    group.calls[request.key] = invocation
    if group.admitted:
        return
    session, tool = group.session, invocation[0]
    needs = (
        {n: session.plan.left(n) for n in session.plan.totals}
        if group.needs is None
        else group.needs
    )
    undo: Counter[str] = Counter()
    for name, number in {**needs, tool.capability: needs.get(tool.capability) or 1}.items():
        # Only the first step is known yet; the tools declared for a capability stand for the rest.
        known = (
            [tool] if name == tool.capability and tool.effect != "read" else tools.declared(name)
        )
        undo.update(dict.fromkeys({one.undo.capability for one in known if one.undo}, number))
    group.undo = +undo


def undo_arguments(
    session: Session,
    done: Step,
    tool: Tool[..., Any],
    arguments: Mapping[str, Any] | None,
    at_hand: Mapping[str, Any] | None,
) -> Flow[tuple[Any, dict[str, Any]]]:
    """A step's result, and the arguments that its undo names. Raises `codec.Unstorable`."""
    body, stored = yield from transact(session.access.store, Mode.READ, _payloads, done)
    if at_hand and done.key in at_hand:
        value = codec.as_it_was(at_hand[done.key], body, tool.namespace)
    elif body is None:
        raise codec.Unstorable(done.error or "its result was not kept")
    else:
        value = codec.load(body, tool.namespace)
    return value, _asked_for(tool, arguments, stored)


def _payloads(tx: Tx, done: Step) -> tuple[bytes | None, bytes | None]:
    current = steps.get(tx, done.chain, done.key) or done
    return steps.payload(tx, current, "result"), steps.payload(tx, current, "arguments")


def _asked_for(
    tool: Tool[..., Any], arguments: Mapping[str, Any] | None, stored: bytes | None
) -> dict[str, Any]:
    """The step's arguments that its undo names, after the result, as parameters."""
    assert tool.undo is not None
    defaults = {p.name: p.default for p in tool.parameters if p.default is not p.empty}
    wanted = [p.name for p in tool.undo.parameters[1:]]
    if arguments is None and wanted:
        if stored is None:
            raise codec.Unstorable("its arguments were not kept")
        present = [name for name in wanted if name in codec.shown(stored)]
        arguments = {name: codec.load(stored, tool.namespace, only=name) for name in present}
    known = {**defaults, **(arguments or {})}
    return {name: known[name] for name in wanted if name in known}


def tried_before(tx: Tx, group: str, old: Step | None) -> bool:
    """Its group is then open already, or ended whole without it and must not be undone now."""
    if old is None or old.state != State.NOT_DONE:
        return False
    others = steps.in_groups(tx, old.chain, [group])
    return any(one.state == State.DONE and one.effect != "read" for one in others)
