"""How long a hold lasts, on a manual clock."""

import pytest

from lameduck.core.relay import Denial, Fate
from lameduck.flows import relay_calls, relay_outcomes, relay_runs
from lameduck.flows.access import Access
from lameduck.flows.admission import Ticket
from lameduck.flows.blocking import drive
from lameduck.flows.effects import Clock
from lameduck.store.relay import Hold
from lameduck.store.store import Store


@pytest.fixture
def attempt(store_url, clock):
    store = Store(store_url)
    access = Access(store, "ada", Clock(clock))
    run = relay_runs.RelayRun(access, "shop", "window", shared=False, observe=False)
    drive(relay_runs.enter(run))

    def attempt(fate, denied=None, effect="write", **arguments):
        call = relay_calls.Call(run, "shop/send", arguments, effect, None, None, None)
        answer = drive(relay_calls.admit(run, call))
        if isinstance(answer, Ticket):
            drive(relay_outcomes.finish(run, call, fate, denied=denied))
        return type(answer)

    yield attempt
    drive(relay_runs.leave(run, for_good=True))
    store.close()


@pytest.mark.parametrize(("fate", "almost"), [(Fate.CANCELLED, "9m59s"), (Fate.LOST, "23h59m59s")])
def test_a_hold_lapses(attempt, clock, fate, almost):
    assert attempt(fate, a=1, b=2, api_key="old") is Ticket
    clock.advance(almost)
    assert attempt(Fate.DONE, b=2, a=1, api_key="renewed") is Hold
    clock.advance("1s")
    assert attempt(Fate.DONE, a=1, b=2, api_key="old") is Ticket


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_denied_call_is_tried_every_half_minute_until_it_works(attempt, clock, effect):
    def tries(number):
        return [attempt(Fate.FAILED, "forbidden", effect) for _ in range(number)]

    assert tries(4) == [Ticket] * 3 + [Denial]
    assert attempt(Fate.DONE, effect=effect, token="another") is Ticket
    clock.advance("30s")
    assert tries(2) == [Ticket, Denial]
    clock.advance("30s")
    assert attempt(Fate.DONE, effect=effect) is Ticket
    assert tries(3) == [Ticket] * 3
