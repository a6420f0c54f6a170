"""What the error of a step's function makes of the step."""

import math
import time
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty

from lameduck import journal
from lameduck.capabilities.probes import standing_after
from lameduck.core.masks import without
from lameduck.core.outcomes import Outcome
from lameduck.core.raised import is_pause, lost_its_answer
from lameduck.core.times import SECOND
from lameduck.effects import blocks, unfinished
from lameduck.effects.flow import Flow, Result
from lameduck.errors import Lost
from lameduck.runs.admission import Admitted, Request
from lameduck.runs.failures.late_starts import Withdrawn
from lameduck.runs.session import Invocation, Session
from lameduck.store.values import arguments

_LEAST_WAIT = 300.0
"""Seconds, for what outlasted a wait of a step that then raised something else."""


def secrets_of(session: Session, invocation: Invocation) -> list[str]:
    tool, args, kwargs = invocation
    return [*session.active.secrets, *arguments.secrets_in(tool.named(args, kwargs), tool.declared)]


def take_in(call: Admitted, invocation: Invocation, result: Result) -> Outcome:
    """Put the error into the step, and say which outcome it shows."""
    error, outcome = result.error, journal.outcome_of(result)
    assert error is not None
    if _had_no_effect(call, invocation, error):
        outcome = Outcome.REFUSED
    elif outcome is Outcome.FAILED and lost_its_answer(error):
        outcome = Outcome.LOST
    secrets = secrets_of(call.session, invocation)
    call.session.stop.secrets.extend(secrets)
    if isinstance(error, Lost):
        error.reason = error.reason and without(error.reason, secrets)
        loss = standing_after(error, call.session.access.clock.now())
        call.reports.append((call.step.capability, loss))
    journal.keep_error(call.step, error, secrets)
    if invocation[0].declared.private:
        call.step.error = type(error).__name__
        call.session.stop.private = True
    return outcome


def wind_up(call: Admitted, result: Result) -> Flow[Result]:
    """The wait is part of the call: one that is cancelled in it still has work out."""
    from lameduck.runs.http.step_requests import StepRequests  # Loaded by the client that it used.

    requests = call.had_no_effect
    if not isinstance(requests, StepRequests):
        return result
    is_hidden = result.error is None and requests.hid_a_refusal()
    try:
        if isinstance(result.error, Exception) or is_hidden:
            yield from requests.wind_up(result.error)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Result(error=error)
    return result


def outliving(call: Admitted, invocation: Invocation, result: Result) -> "Future[Result] | None":
    """A write that was given up on has not ended while others do what it handed them."""
    error, seconds = result.error, invocation[0].lands_within / SECOND
    if journal.outcome_of(result) is Outcome.REFUSED or call.step.effect != "write":
        return None
    timed_out = any(map(_is_a_timeout, (error, error and error.__context__)))
    if timed_out or not isinstance(error, Exception):
        until = math.inf
    elif unfinished.outlasts_a_wait(call):  # It may only have made sure that a server started.
        until = time.monotonic() + max(seconds, _LEAST_WAIT)
    else:
        return None
    return unfinished.outliving(
        call, result, seconds, lambda: time.monotonic() < until and blocks.has_work_out(call)
    )


def _is_a_timeout(error: BaseException | None) -> bool:
    """`multiprocessing` and `subprocess` have their own."""
    has_the_name = type(error).__name__ in ("TimeoutError", "TimeoutExpired")
    return has_the_name or isinstance(error, TimeoutError | Empty)


def learn(call: Admitted, error: BaseException | None) -> Flow[None]:
    """From how a step ended, where no guarded client has said."""
    from lameduck.runs.http import unguarded  # A program whose steps work never loads the reader.

    return unguarded.worked(call) if error is None else unguarded.failed(call, error)


def _had_no_effect(call: Admitted, invocation: Invocation, error: BaseException) -> bool:
    tool, args, kwargs = invocation
    if call.had_no_effect and isinstance(error, Exception) and call.had_no_effect(error):
        return True
    if is_pause(error):  # Unless an adapter saw the function write before it paused.
        return call.had_no_effect is None
    return isinstance(error, TypeError) and not tool.accepts(args, kwargs)


def is_read_by_model(request: Request, result: Result) -> bool:
    error, reads = result.error, request.on_error.model_reads
    if not isinstance(error, Exception) or isinstance(error, Withdrawn) or is_pause(error):
        return False
    return result.started and (reads(error) if callable(reads) else reads)


def note_unknown(error: BaseException, run: str, key: str) -> None:
    """The tool's own error is all that a traceback would show."""
    note = f"Step {key!r} of run {run!r} may or may not have happened. See: lameduck status"
    with suppress(AttributeError, TypeError):  # a frozen error
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
