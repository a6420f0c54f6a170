"""One keyed call in a run: replay it, settle it, or make it."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from lameduck import journal, telemetry
from lameduck.capabilities import tools
from lameduck.capabilities.probes import standing_after
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.masks import without
from lameduck.core.outcomes import Outcome
from lameduck.core.steps import UNDO, Next, State, Step
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import CallFunction, Flow, Result, poll, sleep_until, transact
from lameduck.errors import Lost, Parked, Refused, StoreError
from lameduck.runs import admission, calls, findings, group_leases, handoffs, settling
from lameduck.runs.admission import Admitted, NotYet, Request, Stopped, Used
from lameduck.runs.session import Group, Invocation, Session
from lameduck.store import steps
from lameduck.store.database import Mode, Tx
from lameduck.store.values import codec

MOST_RATE_LIMITS = 6
"""A step that is rate limited this often in a row parks the run."""


def step(session: Session, group: Group | None, key: str, invocation: Invocation) -> Flow[Result]:
    """The function's own result or error comes back as a value. A refusal is raised."""
    tool = invocation[0]
    if not isinstance(tool, Tool):
        raise TypeError(
            f"Step {key!r} needs a function declared with @lameduck.tool('a.capability'), "
            f"not {tool!r:.80}."
        )
    if checks.name(key, "a step's key").startswith(UNDO):
        raise ValueError(f"A step's key cannot start with {UNDO!r}, which marks an undo: {key!r}")
    if (session.entry.closing and not (group and group.admitted)) or (group and group.closed):
        raise Refused(Code.RUN_CLOSED, f"Step {key!r} came after its run or group was left.")
    if group and group.stop:
        raise group.stop
    if group and group.unknown and key not in group.unknown:
        group.stop = yield from handoffs.park(session, handoffs.unknown_outcome(min(group.unknown)))
        raise group.stop
    request = request_for(session, key, invocation)
    session.active.tools[tool.capability, tool.name] = tool
    mine = object()
    if session.active.keys.setdefault(key, mine) is not mine:
        if (outer := admission.current()) and outer.session is session and outer.step.key == key:
            raise ValueError(f"Step {key!r} calls itself. Give the inner step a key of its own.")
        yield from poll(lambda: session.active.keys.setdefault(key, mine) is mine, math.inf)
    try:
        if group is None:
            return (yield from perform(session, request, invocation))
        _join(group, request, invocation)
        before = _for_undo(invocation)
        try:
            result = yield from perform(session, request, invocation)
        except (Parked, StoreError) as stop:
            group.stop = stop
            raise
        finally:
            group.busy.discard(key)
        if result.error is None:
            group.results[key] = result.value
            if before:  # What the tool itself changes is a thing to act on, and not a value.
                group.passed_as[key] = dict(before.items() & _for_undo(invocation).items())
        return result
    finally:
        del session.active.keys[key]


def request_for(session: Session, key: str, invocation: Invocation) -> Request:
    tool, args, kwargs = invocation
    arguments, secrets = codec.dump_arguments(tool.named(args, kwargs), reads=tool.effect == "read")
    digest = sha256(session.nonce.encode() + secrets)
    digest.update(codec.without_modules(arguments))
    stored = arguments if len(arguments) <= codec.MAX_BYTES else None
    return Request(key, tool.capability, tool.name, tool.effect, digest.hexdigest()[:32], stored)


def _for_undo(invocation: Invocation) -> dict[str, bytes]:
    (tool, args, kwargs), bodies = invocation, {}
    for parameter in tool.undo.parameters[1:] if tool.undo else ():
        with suppress(KeyError, codec.Unstorable):
            bodies[parameter.name] = codec.dump(tool.named(args, kwargs)[parameter.name])
    return bodies


def _join(group: Group, request: Request, invocation: Invocation) -> None:
    request.group = group
    group.id = group.id or request.key
    group.ids.add(group.id)
    group.busy.add(request.key)
    if invocation[0].undo and request.key not in group.calls:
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


def perform(session: Session, request: Request, invocation: Invocation) -> Flow[Result]:
    """Make a call, waiting where that helps and parking where it does not."""
    limited = waited = 0
    while True:
        match (yield from calls.begin(session, request)):
            case Admitted() as call:
                call.lead, waited = max(call.lead - waited, 0), 0
                result, losses = yield from _call(call, request, invocation)
                if not losses:
                    return result
                request.also = {**dict.fromkeys(losses, 1), **request.also}
                limited += 1
                if limited >= MOST_RATE_LIMITS or set(losses.values()) != {Code.RATE_LIMITED}:
                    store = session.access.store
                    verdict = yield from transact(store, Mode.WRITE, _after_loss, session, request)
                    if not verdict.stops:
                        return result
                    raise (yield from refuse(session, request, verdict)) from result.error
            case NotYet() as wait:
                waited += yield from _wait(session, request, wait)
            case Stopped(verdict):
                raise (yield from refuse(session, request, verdict))
            case Used() as used:
                if (replayed := (yield from _used(session, request, invocation, used))) is not None:
                    return replayed


def _wait(session: Session, request: Request, wait: NotYet) -> Flow[int]:
    """Returns the time that it took."""
    access, patience = session.access, session.plan.policy.spans.max_wait / SECOND
    since = access.clock.now()
    if not wait.testing:
        yield from sleep_until(access.clock, wait.until)
    elif not (yield from poll(lambda: access.testing.isdisjoint(wait.testing), patience)):
        raise (yield from refuse(session, request, wait.verdict))
    return access.clock.now() - since


def refuse(session: Session, request: Request, verdict: Verdict) -> Flow[Parked]:
    if not request.undoes:
        session.stop.verdict = verdict
    return (yield from handoffs.park(session, verdict))


def _after_loss(tx: Tx, session: Session, request: Request) -> Verdict:
    tx.lock(session.chain)
    now = session.access.clock.now()
    portion = replace(calls.portion_of(session, request, now), refused=True)
    verdict, needs = session.plan.ask(session.plan.gate(tx, now), portion)
    findings.record(tx, session, verdict, now)
    session.plan.book(tx, verdict, needs, session.owner)
    return verdict


def _call(
    call: Admitted, request: Request, invocation: Invocation
) -> Flow[tuple[Result, dict[str, Code]]]:
    """Make an admitted call. Also returns what was lost, if that is why nothing happened."""
    (tool, args, kwargs), session = invocation, call.session
    if not request.undoes:
        session.stop.verdict = None
    if request.group:
        request.group.admitted = True
    function = session.access.stand_in(tool) if session.access.stand_in else tool.function
    result: Result
    if call.span is telemetry.NO_SPAN:
        result = yield CallFunction(function, args, kwargs, call)
    else:
        with call.span:
            result = yield CallFunction(function, args, kwargs, call)

    error, outcome, losses = result.error, journal.outcome_of(result), {}
    if error is None:
        journal.keep_result(call.step, result.value)
    else:
        if _had_no_effect(call, invocation, error):
            outcome = Outcome.REFUSED
        _keep_error(call, invocation, error)
    outcome = call.outcome or outcome
    if error and outcome is Outcome.REFUSED:
        losses = {under: seen.lost for under, seen in call.reports if seen.lost}
    yield from calls.finish(call, outcome)

    if error and call.step.state == State.UNKNOWN and request.effect == "write":
        _note_unknown(error, session.id, request.key)
    if call.lease and losses:
        group_leases.broken(call.lease, request.capability)
    stop = call.stop if isinstance(error, Exception) else None
    if not request.undoes:
        _tally(session, request, call.step, stopped=bool(losses or stop))
    if stop:
        raise (yield from refuse(session, request, stop))
    return result, losses


def _had_no_effect(call: Admitted, invocation: Invocation, error: BaseException) -> bool:
    tool, args, kwargs = invocation
    if call.had_no_effect and isinstance(error, Exception) and call.had_no_effect(error):
        return True
    return isinstance(error, TypeError) and not tool.accepts(args, kwargs)


def _keep_error(call: Admitted, invocation: Invocation, error: BaseException) -> None:
    tool, args, kwargs = invocation
    secrets = codec.secrets_in(tool.named(args, kwargs))
    if isinstance(error, Lost):
        error.reason = error.reason and without(error.reason, secrets)
        loss = standing_after(error, call.session.access.clock.now())
        call.reports.append((call.step.capability, loss))
    journal.keep_error(call.step, error, secrets)


def _note_unknown(error: BaseException, run: str, key: str) -> None:
    """The tool's own error is all that a traceback would show."""
    note = f"Step {key!r} of run {run!r} may or may not have happened. See: lameduck status"
    with suppress(AttributeError, TypeError):  # a frozen error
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def _tally(session: Session, request: Request, done: Step, *, stopped: bool) -> None:
    """A call that was stopped is still left to do. The program may go on from any other."""
    name, key, group = request.capability, request.key, request.group
    session.plan.skipped.discard(key)
    if stopped:
        session.plan.spent[name] -= done.state == State.NOT_DONE
    else:
        session.plan.passed[name] += 1
        if done.state in (State.NOT_DONE, State.FAILED):
            session.plan.skipped.add(key)
    if group:
        group.passed[name] -= stopped
        group.unknown.discard(key)
        if done.state == State.UNKNOWN and not stopped:
            group.unknown.add(key)


def _used(
    session: Session, request: Request, invocation: Invocation, found: Used
) -> Flow[Result | None]:
    """Deal with a key that was used before. None means: look at it again."""
    old, tool, group = found.step, invocation[0], request.group
    if found.next is Next.MISMATCH:
        other = "other arguments" if old.tool == request.tool else f"{request.tool}"
        other = other if old.capability == request.capability else request.capability
        raise Refused(
            Code.STEP_MISMATCH,
            f"Step {old.key!r} of run {session.id!r} already called {old.tool} on "
            f"{old.capability}, and now comes with {other}. Give a new call a new key.",
        )
    if group and old.group:
        group.ids.add(old.group)
    if found.next is Next.SETTLE:
        if verdict := (yield from settling.settle(session, old, invocation, wait=True)):
            raise (yield from handoffs.park(session, verdict))
        return None
    if found.next is Next.FINISH_UNDO:
        return (yield from _finish_undo(session, old, invocation))
    try:
        if old.result is None:
            raise codec.Unstorable(old.error or "it was not kept")
        value = codec.load(old.result, tool.namespace)
    except codec.Unstorable as why:
        if old.effect == "read":
            now = session.access.clock.now()
            yield from transact(session.access.store, Mode.WRITE, journal.void, old, now)
            session.plan.spent[old.capability] -= 1
            return None
        raise Refused(
            Code.RESULT_UNAVAILABLE,
            f"Step {old.key!r} happened, but its result cannot be replayed: {why}. "
            "Supply one with: "
            + shlex.join(
                ["lameduck", "resolve", session.id, old.key, "--store", session.access.store.name]
            )
            + " --happened --result JSON",
        ) from None
    if old.state == State.FAILED and old.key not in session.plan.skipped:
        session.plan.skipped.add(old.key)
        session.plan.spent[old.capability] += 1
    session.plan.passed[old.capability] += 1
    timing = session.plan.timing
    timing.last_step = timing.last_planned_step = session.access.clock.now()
    if group:
        group.passed[old.capability] += 1
        group.unknown.discard(old.key)
        group.admitted = group.admitted or old.effect != "read"
    return Result(value)


def _finish_undo(session: Session, old: Step, invocation: Invocation) -> Flow[Result | None]:
    """The step's undo was cut short. Until that is settled, nobody knows if its effect stands."""
    if invocation[0].undo is None:
        raise (yield from handoffs.park(session, handoffs.unknown_outcome(UNDO + old.key)))
    result = yield from undo(session, old, invocation[0], invocation[0].named(*invocation[1:]))
    return result if result.error else None


def undo(
    session: Session,
    done: Step,
    tool: Tool[..., Any],
    arguments: Mapping[str, Any] | None,
    results: Mapping[str, Any] | None = None,
) -> Flow[Result]:
    """Undo one step, as a step. Whatever this process no longer holds is read from the store."""
    assert tool.undo is not None
    body, stored = yield from transact(session.access.store, Mode.READ, _payloads, done)
    try:
        if results and done.key in results:
            value = codec.as_it_was(results[done.key], body, tool.namespace)
        elif body is None:
            raise codec.Unstorable(done.error or "its result was not kept")
        else:
            value = codec.load(body, tool.namespace)
        kwargs = _asked_for(tool, arguments, stored)
    except codec.Unstorable as why:
        message = f"Step {done.key!r} cannot be undone from what is stored: {why}."
        return Result(error=Refused(Code.RESULT_UNAVAILABLE, message), started=False)
    back = tool.undo
    effect = "idempotent" if back.effect == "read" else back.effect
    request = Request(UNDO + done.key, back.capability, back.name, effect, done.digest, b"{}")
    request.undoes = done
    result = yield from perform(session, request, (back, (value,), kwargs))
    if result.error is None and done.state == State.DONE:
        session.plan.spent[done.capability] -= 1
    return result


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
