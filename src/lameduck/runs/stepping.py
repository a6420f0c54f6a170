"""One keyed call in a run: replay it, settle it, or make it."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from inspect import iscoroutine, iscoroutinefunction
from threading import Thread
from typing import Any

from msgspec.structs import replace

from lameduck import journal, telemetry
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.outcomes import Outcome
from lameduck.core.secrets.declared import UNDECLARED
from lameduck.core.steps import UNDO, UNSETTLED, Next, State, Step
from lameduck.core.verdict import Verdict
from lameduck.effects.blocking import drive
from lameduck.effects.flow import CallFunction, Flow, ReserveThread, Result, poll
from lameduck.errors import Parked, Refused, StoreError
from lameduck.runs import admission, calls, group_leases, handoffs, joining, settling
from lameduck.runs.admission import Admitted, NotYet, OnError, Request, Stopped, Used
from lameduck.runs.carrying_on import replays, retries, successors, waits
from lameduck.runs.carrying_on.retries import Retries
from lameduck.runs.failures import detours, late_starts, mismatches, paths, raising
from lameduck.runs.failures.late_starts import FRESH_FOR, Withdrawn
from lameduck.runs.session import Group, Invocation, Session
from lameduck.store.failures.step_errors import ErrorKind
from lameduck.store.values import codec, objects

MOST_RATE_LIMITS = 6
"""A step that is rate limited this often in a row parks the run."""


def step(
    session: Session,
    group: Group | None,
    key: str,
    invocation: Invocation,
    *,
    independent: bool = False,
    model_reads: bool | Callable[[Exception], bool] = False,
    retries: bool = True,
    batched: admission.Batched | None = None,
) -> Flow[Result]:
    """The function's own result or error comes back as a value. A refusal is raised.

    Nothing that the program does next depends on the error of an ``independent`` step, so a later
    entry always tries it again. ``model_reads`` says which of its errors a model is given.
    Without ``retries``, a passing fault is an error like any other.
    """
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
    request.on_error = OnError(model_reads, retries, batched, verifies=not independent)
    path = session.path
    if path.pending and tool.effect != "read":
        before = batched.follows if batched else next(path.numbers)
        inside = admission.current()
        request.check = partial(paths.keep_noted, session, key, request.digest, before, inside)
    session.active.tools[tool.capability, tool.name] = tool
    mine = object()
    if session.active.keys.setdefault(key, mine) is not mine:
        if (outer := admission.current()) and outer.session is session and outer.step.key == key:
            raise ValueError(f"Step {key!r} calls itself. Give the inner step a key of its own.")
        yield from poll(lambda: session.active.keys.setdefault(key, mine) is mine, math.inf)
    request.group, asked = group, time.monotonic()
    try:
        if key in path.ahead and (kept := (yield from paths.due(session, request, invocation))):
            return (yield from paths.replay_step(session, request, invocation, kept))
        if (path.unreadable or path.expected or path.rollbacks) and tool.effect != "read":
            yield from detours.stop_if_astray(session, request)
        try:
            if group is None:
                result = yield from perform(session, request, invocation)
            else:
                result = yield from _perform_in(group, request, invocation)
        except BaseException as error:
            if not independent:
                paths.note_refusal(session, request, invocation, error, asked)
            raise
        if result.error is None:
            if path.pending or path.ahead or path.unreadable:
                paths.note_result(session, request)
        elif not independent:
            paths.note_step(session, request, invocation, result.error, ErrorKind.ERROR, asked)
        return result
    finally:
        if path.last_write:
            path.reached.add(key)
        del session.active.keys[key]


def _perform_in(group: Group, request: Request, invocation: Invocation) -> Flow[Result]:
    joining.join(group, request, invocation)
    key, before = request.key, joining.for_undo(invocation)
    try:
        result = yield from perform(group.session, request, invocation)
    except (Parked, StoreError) as stop:
        group.stop = stop
        raise
    finally:
        group.busy.discard(key)
    if result.error is None:
        group.results[key] = result.value
        if before:  # What the tool itself changes is a thing to act on, and not a value.
            group.passed_as[key] = dict(before.items() & joining.for_undo(invocation).items())
    return result


def request_for(session: Session, key: str, invocation: Invocation) -> Request:
    tool, args, kwargs = invocation
    plain = codec.plain_arguments(tool.named(args, kwargs)) if tool.declared is UNDECLARED else None
    known = session.active.secrets
    if plain is None or (known.written and known.quoted_in(plain)):
        return mismatches.with_secrets(key, session, invocation)
    digest = codec.digest(session.nonce, plain)
    if tool.bound:
        digest += objects.ending(None, tool.bound, session.nonce, UNDECLARED, known)
    stored = plain if len(plain) <= codec.MAX_BYTES else None
    return Request(key, tool.capability, tool.name, tool.effect, digest, stored)


def perform(session: Session, request: Request, invocation: Invocation) -> Flow[Result]:
    """Make a call, waiting where that helps and parking where it does not."""
    limited = waited = 0
    tries: Retries | None = None
    if session.active.moved and not request.undoes:
        invocation = yield from _follow_moves(session, request, invocation)
    stoppable = session.entry.job or request.on_error.batched
    stopping = waits.stopping_of(session, request) if stoppable else None
    tool, stand_in, under_way = invocation[0], session.access.stand_in, session.active.writes
    if session.path.rollbacks and (undone := (yield from replays.undone(session, request, tool))):
        return undone
    function = stand_in(tool) if stand_in else tool.function
    in_thread = session.entry.loop is not None and not iscoroutinefunction(function)
    if request.key in under_way:  # The thread of a try that was cancelled still runs.
        yield from poll(lambda: request.key not in under_way, math.inf)
    while True:
        if stopping and stopping.done() and not (request.group and request.group.admitted):
            raise (yield from waits.refuse(session, request, waits.ASKED_TO_STOP))
        thread_done = (yield ReserveThread()) if in_thread else None
        try:
            if session.entry.left:
                session.check_owner(None)
            begun = yield from calls.begin(session, request)
            if isinstance(begun, Admitted):
                begun.lead, waited = max(begun.lead - waited, 0), 0
                effect = CallFunction(function, *invocation[1:], begun, thread_done)
                result, losses = yield from _call(begun, request, invocation, effect)
                if result.error is None:
                    return result
        finally:
            if thread_done:
                thread_done()
        match begun:
            case Admitted():
                if type(result.error) is Withdrawn:
                    continue
                if begun.stop and isinstance(result.error, Exception):
                    return (yield from _stop(session, request, invocation, begun.stop, result))
                if begun.retry_at and request.effect == "write" and begun.step.state in UNSETTLED:
                    request.on_error = replace(request.on_error, verifies=False)
                    continue  # Its key is found in use, which settles it.
                if begun.retry_at:
                    tries = tries or Retries(
                        session.access.clock.now(), waits.patience_of(session, request)
                    )
                    if (yield from waits.back_off(begun, request, tries, result, stopping)):
                        continue
                if not losses:
                    return result
                request.also = {**dict.fromkeys(losses, 1), **request.also}
                limited += 1
                if limited >= MOST_RATE_LIMITS or set(losses.values()) != {Code.RATE_LIMITED}:
                    verdict = yield from waits.verdict_after_loss(session, request)
                    if not verdict.stops:
                        return result
                    return (yield from _stop(session, request, invocation, verdict, result))
            case NotYet() as wait:
                waited += yield from waits.wait_for_quota(session, request, wait, stopping)
            case Stopped(verdict):
                return (yield from _stop(session, request, invocation, verdict))
            case Used() as used:
                if (replayed := (yield from _used(session, request, invocation, used))) is not None:
                    return replayed


def _stop(
    session: Session,
    request: Request,
    invocation: Invocation,
    verdict: Verdict,
    met: Result | None = None,
) -> Flow[Result]:
    """Go on with a successor, or else park. ``met`` is the end of a call that met the loss."""
    if not request.undoes and (yield from successors.way_on(session, request, invocation, verdict)):
        request.also = {}
        return (yield from perform(session, request, invocation))
    parked = yield from waits.refuse(session, request, verdict)
    if met:
        raise parked from met.error
    raise parked


def _follow_moves(session: Session, request: Request, invocation: Invocation) -> Flow[Invocation]:
    """Make the request one for the tool that takes the step, now that the run has moved."""
    tool = yield from successors.tool_for(session, request.key, invocation[0])
    if tool is not invocation[0]:
        invocation = (tool, *invocation[1:])
        session.active.tools[tool.capability, tool.name] = tool
        fresh = request_for(session, request.key, invocation)
        for field in ("capability", "tool", "effect", "digest", "arguments", "is_same"):
            setattr(request, field, getattr(fresh, field))
    if group := request.group:
        group.needs = group.needs and successors.renamed(group.needs, session.active.moved)
        joining.join(group, request, invocation)
    return invocation


def _call(
    call: Admitted, request: Request, invocation: Invocation, effect: CallFunction
) -> Flow[tuple[Result, dict[str, Code]]]:
    """Make an admitted call. Also returns what was lost, if that is why nothing happened."""
    session, running = call.session, None
    if session.stop.verdict and not request.undoes:
        paths.note_admitted(session, request)
    try:
        if request.effect != "read":
            session.active.writes.add(request.key)
            for watch in admission.write_watchers:
                watch(call)
        result = yield from _start(call, request, effect)
        if result.error is not None and request.effect != "read":
            running = result.running or raising.outliving(call, invocation, result)
        losses = {} if running else (yield from _record(call, request, invocation, result))
    finally:
        if not running:
            session.active.writes.discard(request.key)
    if not request.undoes:
        calls.tally(call, request, stopped=_is_left_to_do(call, result, losses))
    if running:
        late = _record_late(call, request, invocation, running)
        Thread(target=drive, args=(late,), name="lameduck-late", daemon=False).start()
    return result, losses


def _start(call: Admitted, request: Request, effect: CallFunction) -> Flow[Result]:
    session = call.session
    if session.entry.left or session.access.clock.now() - call.step.started > FRESH_FOR:
        try:
            yield from late_starts.confirm(call, request)
        except GeneratorExit:
            raise
        except BaseException as error:
            return Result(error=error, started=False)
    if effect.thread_done:
        effect.function = late_starts.confirming(call, request, effect.function)
    if request.group:
        request.group.admitted = True
    if call.span is telemetry.NO_SPAN:
        result: Result = yield effect
    else:
        with call.span:
            result = yield effect
    return (yield from raising.wind_up(call, result)) if call.had_no_effect else result


def _record(
    call: Admitted, request: Request, invocation: Invocation, result: Result
) -> Flow[dict[str, Code]]:
    """Commit how the function ended. Returns what was lost, if that is why nothing happened."""
    if result.error is None and call.unnoticed and (missed := call.unnoticed(result.value)):
        result.value, result.error = None, missed
    error = result.error
    if error is None:
        journal.keep_result(call.step, result.value, call.session.active.secrets)
        yield from calls.finish(call, call.outcome or Outcome.WORKED)
        if call.outcome is None and call.session.access.last_view.streaks:
            yield from raising.learn(call, None)
        return {}
    shown = raising.take_in(call, invocation, result)
    outcome, losses, after = call.outcome or shown, {}, None
    if outcome is Outcome.REFUSED:
        losses = {under: seen.lost for under, seen in call.reports if seen.lost}
    if not (losses or call.stop) and result.started:
        call.retry_at = retries.earliest(call, request, outcome, error)
        if isinstance(error, Exception) and settling.is_due(call, request, invocation, outcome):
            call.retry_at = call.session.access.clock.now()
    if not (losses or call.stop or call.retry_at) and raising.is_read_by_model(request, result):
        call.model_reads, after = True, partial(paths.keep_read, call, invocation, error)
    yield from raising.learn(call, error)
    yield from calls.finish(call, outcome, after)
    if call.step.state == State.UNKNOWN and request.effect == "write":
        raising.note_unknown(error, call.session.id, request.key)
    if call.lease and losses:
        group_leases.broken(call.lease, request.capability)
    return losses


def _record_late(
    call: Admitted, request: Request, invocation: Invocation, running: "Future[Result]"
) -> Flow[None]:
    """In a thread of its own, since the task that was cancelled and its loop may be gone."""
    try:
        result = running.result()
        if result.error is not None and (more := raising.outliving(call, invocation, result)):
            more.result()
        if iscoroutine(result.value):  # Nobody is left to await it.
            result.value.close()
            result = Result(error=TimeoutError("It was cancelled."))
        request.on_error = OnError(retries=False)
        yield from _record(call, request, invocation, result)
        if call.step.state == State.NOT_DONE and not request.undoes:
            call.session.plan.skipped.add(request.key)
    except StoreError:
        pass  # Its intent stands, and becomes unknown.
    finally:
        call.session.active.writes.discard(request.key)


def _is_left_to_do(call: Admitted, result: Result, losses: dict[str, Code]) -> bool:
    if result.error is None:
        return False
    stop = call.stop if isinstance(result.error, Exception) else None
    return bool(losses or stop or call.retry_at) or type(result.error) is Withdrawn


def _used(
    session: Session, request: Request, invocation: Invocation, found: Used
) -> Flow[Result | None]:
    """Deal with a key that was used before. None means: look at it again."""
    old, tool, group = found.step, invocation[0], request.group
    if found.next is Next.MISMATCH:
        raise mismatches.refusal(session, old, request)
    if group and old.group:
        group.ids.add(old.group)
    if found.next is Next.SETTLE:
        if verdict := (yield from settling.settle(session, old, invocation, wait=True)):
            if request.on_error.batched:
                raise admission.SetAside(verdict)
            raise (yield from handoffs.park(session, verdict))
        return None
    if found.next is Next.FINISH_UNDO:
        return (yield from _finish_undo(session, old, invocation))
    return (yield from replays.replay(session, group, old, tool))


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
    at_hand: Mapping[str, Any] | None = None,
) -> Flow[Result]:
    """Undo one step, as a step. Whatever this process no longer holds is read from the store."""
    assert tool.undo is not None
    try:
        value, kwargs = yield from joining.undo_arguments(session, done, tool, arguments, at_hand)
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
