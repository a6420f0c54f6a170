"""`begin` and `finish`, used as the architecture page tells an adapter's author to."""

import pytest

import lameduck
from lameduck.api.adapters import entered
from lameduck.core.outcomes import Outcome
from lameduck.effects.awaiting import drive
from lameduck.runs import calls
from lameduck.runs.admission import Admitted, NotYet, Request, Stopped, Used


def send(session, key, deliver):
    request = Request(key, "mail", tool="send", effect="write", digest=key, arguments=None)
    match (yield from calls.begin(session, request)):
        case Admitted() as call:
            outcome = deliver()
            yield from calls.finish(call, outcome)
            return call.step.state
        case NotYet(until):
            return f"ask again at {until}"
        case Stopped(verdict):
            return verdict.code
        case Used(step=step):
            return f"already {step.state}"


@pytest.fixture
def guard(store_url, clock):
    with lameduck.Guard(store_url, clock=clock) as made:
        yield made


async def test_a_refused_call_is_sent_again_and_one_that_worked_is_not(guard):
    async with entered(guard, "mail", guard.policy) as session:
        assert await drive(send(session, "a", lambda: Outcome.REFUSED)) == "not_done"
        assert await drive(send(session, "a", lambda: Outcome.WORKED)) == "done"
        assert await drive(send(session, "a", pytest.fail)) == "already done"


async def test_begin_neither_sleeps_nor_parks(guard, store_url, clock):
    guard.limit("mail", 1, per="1m")
    async with entered(guard, "mail", guard.policy) as session:
        await drive(send(session, "a", lambda: Outcome.WORKED))
        before, reset = clock(), int(clock.after("1m").timestamp() * 10**6)
        assert await drive(send(session, "b", pytest.fail)) == f"ask again at {reset}"
        with lameduck.Operator(store_url, clock=clock) as operator:
            operator.revoke("mail")
            assert await drive(send(session, "b", pytest.fail)) == "DENIED"
            assert (operator.run("mail").state, clock()) == ("running", before)
