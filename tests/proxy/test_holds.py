"""How long a hold lasts, on a manual clock."""

import pytest

from lameduck.capabilities.access import Access
from lameduck.core.outcomes import Outcome
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.runs.admission import Admitted, Objected
from lameduck.runs.proxied import lifetime, proxied_calls
from lameduck.store.relay import Hold
from lameduck.store.store import Store


@pytest.fixture
def attempt(store_url, clock):
    store = Store(store_url)
    access = Access(store, "ada", Clock(clock))
    run = lifetime.ProxiedRun(access, "shop", "window", shared=False, observe=False)
    drive(lifetime.enter(run))

    def attempt(outcome, effect="write", **arguments):
        call = proxied_calls.ProxiedCall(
            run, proxied_calls.Asked(capability="shop/send", arguments=arguments, effect=effect)
        )
        answer = drive(proxied_calls.begin(run, call))
        if isinstance(answer, Admitted):
            drive(proxied_calls.finish(run, call, outcome))
        return type(answer.objection if isinstance(answer, Objected) else answer)

    yield attempt
    drive(lifetime.leave(run, for_good=True))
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
