"""A passing fault is tried again with back-off, where that cannot repeat an effect."""

import random
from datetime import datetime

from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.outcomes import Outcome
from lameduck.core.raised import lost_its_answer
from lameduck.core.times import SECOND, micros, moment, show_span, show_time
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.errors import LameduckError
from lameduck.runs.admission import Admitted, Request

_FIRST_PAUSE, _LONGEST_PAUSE = SECOND // 4, 20 * SECOND
_PASSING = "_lameduck_passing_until"
_chance = random.SystemRandom()
"""Not the shared generator: a program that seeds it must draw the same numbers on a resume."""


def mark_as_passing(error: Exception, until: datetime | None) -> None:
    """For an adapter that has read the answer behind its error, and when to come back."""
    vars(error)[_PASSING] = micros(until) if until else 0


def earliest(
    call: Admitted, request: Request, outcome: Outcome, error: BaseException
) -> int | None:
    """When the service would take the call again. None if it is not to be tried again."""
    wanted = request.on_error.retries and call.session.plan.policy.retries
    safe = request.effect != "write" or outcome is Outcome.REFUSED
    if not (wanted and safe and isinstance(error, Exception)):
        return None
    now = call.session.access.clock.now()
    if _PASSING in vars(error):
        return max(now, int(vars(error)[_PASSING]))
    if isinstance(error, LameduckError):
        return None
    stated = _stated(error, now) or _stated(error.__cause__, now)
    # urllib keeps the cause as its reason.
    causes = (error, vars(error).get("reason"))
    lost = any(isinstance(one, Exception) and lost_its_answer(one) for one in causes)
    return stated or (now if lost or outcome is Outcome.LOST else None)


def _stated(error: BaseException | None, now: int) -> int | None:
    """When to come back, if the error carries a response that is read as a passing one."""
    from lameduck.core.responses import Kind, read_response
    from lameduck.core.responses.exceptions import response_in

    carried = response_in(error) if error else None
    for response in [carried] if carried else (getattr(error, "response", None), error):
        status = getattr(response, "status_code", None) or getattr(response, "status", None)
        if isinstance(status, int):
            headers = getattr(response, "headers", None)
            pairs = list(headers.items()) if headers and hasattr(headers, "items") else []
            pairs, body = (carried.pairs, carried.body) if carried else (pairs, b"")
            reading = read_response(status, pairs, body, now=moment(now))
            if reading.kind in (Kind.TRANSIENT, Kind.RATE_LIMITED):
                return max(micros(reading.retry_at), now) if reading.retry_at else now
    return None


class Retries:
    """One step's tries. They end ``patience`` after its first failure."""

    def __init__(self, now: int, patience: int) -> None:
        self._began, self._patience, self._failures = now, patience, 0

    def next_try(self, now: int, not_before: int) -> int | None:
        pause = min(_FIRST_PAUSE << min(self._failures, 10), _LONGEST_PAUSE)
        self._failures += 1
        end = self._began + self._patience
        if now >= end or not_before > end:
            return None
        return min(max(now + _chance.randint(pause // 2, pause), not_before), end)

    def verdict(self, call: Admitted, now: int, not_before: int) -> Verdict:
        """Why the run parks, once they have ended."""
        name, at = call.step.capability, max(now + FIRST_BACK_OFF, not_before)
        tries = f" {self._failures} times in {show_span(now - self._began)}" * (self._failures > 1)
        message = (
            f"{name} is unavailable: step {call.step.key!r} failed{tries} with "
            f"{str(call.step.error).rstrip('.')}. Resume at {show_time(at)}."
        )
        stop = Finding(
            name, Topic.RUN, Action.HAND_OFF, Code.UNAVAILABLE, message, retry_at=moment(at)
        )
        return Verdict.of([stop])
