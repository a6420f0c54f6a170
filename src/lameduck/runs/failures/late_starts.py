"""A call that was admitted, and then had to wait for a thread or for its event loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lameduck.core.codes import Code
from lameduck.core.times import SECOND
from lameduck.core.verdict import Topic
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow, Lag, transact
from lameduck.errors import NothingHappened
from lameduck.runs import calls, due_probes
from lameduck.runs.admission import Admitted, Request
from lameduck.store.database import Mode, Tx

FRESH_FOR = SECOND // 20
"""A call that starts later than this after its verdict is judged again."""


class Withdrawn(NothingHappened):
    """The call was not made after all. It is asked for anew, which shows why."""


def confirm(call: Admitted, request: Request) -> Flow[None]:
    """Raises `Withdrawn` if the call may no longer start."""
    session = call.session
    while True:
        if due := due_probes.before_call(session, request):
            yield from due_probes.look(session, due)
        stopped = yield from transact(session.access.store, Mode.READ, _stopped, call, request)
        if stopped or session.entry.left:
            raise Withdrawn("It was stopped before it started.")
        if (yield Lag()) * SECOND <= FRESH_FOR:
            return


def _stopped(tx: Tx, call: Admitted, request: Request) -> bool:
    session, now = call.session, call.session.access.clock.now()
    if session.observe or call.tested:
        return False
    portion = calls.portion_of(session, request, now)
    portion.whole = False
    verdict, _ = session.plan.ask(session.plan.gate(tx, now), portion)
    # It has been counted against its quotas already.
    reasons = (one for one in verdict.reasons if one.topic is not Topic.QUOTA)
    return verdict.stops and any(one.code != Code.RATE_LIMITED for one in reasons)


def confirming(
    call: Admitted, request: Request, function: Callable[..., Any]
) -> Callable[..., Any]:
    """The function, for a thread of a pool that other work may have filled."""
    return partial(_call_if_allowed, call, request, function)


def _call_if_allowed(
    call: Admitted, request: Request, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if call.session.access.clock.now() - call.step.started > FRESH_FOR:
        try:
            drive(confirm(call, request))
        except Exception as error:
            raise Withdrawn("It was stopped before it started.") from error
    return function(*args, **kwargs)
