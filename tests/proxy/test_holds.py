"""How long a hold lasts, on a manual clock."""

import pytest

from lameduck.core.outcomes import Outcome
from lameduck.core.relay import Denial
from lameduck.flows import relay_calls, relay_runs
from lameduck.flows.access import Access
from lameduck.flows.admission import Admitted, Objected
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

    def attempt(outcome, denied=None, effect="write", **arguments):
        call = relay_calls.ProxiedCall(
            run, relay_calls.Asked(capability="shop/send", arguments=arguments, effect=effect)
        )
        answer = drive(relay_calls.begin(run, call))
        if isinstance(answer, Admitted):
            drive(relay_calls.finish(run, call, outcome, denied=denied))
        return type(answer.objection if isinstance(answer, Objected) else answer)

    yield attempt
    drive(relay_runs.leave(run, for_good=True))
    store.close()


@pytest.mark.parametrize(
    ("outcome", "almost"), [(Outcome.CANCELLED, "9m59s"), (Outcome.LOST, "23h59m59s")]
)
def test_a_hold_lapses(attempt, clock, outcome, almost):
    assert attempt(outcome, a=1, b=2, api_key="old") is Admitted
    clock.advance(almost)
    assert attempt(Outcome.WORKED, b=2, a=1, api_key="renewed") is Hold
    clock.advance("1s")
    assert attempt(Outcome.WORKED, a=1, b=2, api_key="old") is Admitted


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_denied_call_is_tried_every_half_minute_until_it_works(attempt, clock, effect):
    def tries(number):
        return [attempt(Outcome.FAILED, "forbidden", effect) for _ in range(number)]

    assert tries(4) == [Admitted] * 3 + [Denial]
    assert attempt(Outcome.WORKED, effect=effect, token="another") is Admitted
    clock.advance("30s")
    assert tries(2) == [Admitted, Denial]
    clock.advance("30s")
    assert attempt(Outcome.WORKED, effect=effect) is Admitted
    assert tries(3) == [Admitted] * 3
