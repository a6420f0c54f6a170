"""How long a hold lasts, on a manual clock."""

import pytest

from lameduck.capabilities.access import Access
from lameduck.core.outcomes import Outcome
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.runs.admission import Admitted, Objected
from lameduck.runs.proxied import lifetime, proxied_calls
from lameduck.runs.proxied.holds import WorkedUnseen
from lameduck.store import relay
from lameduck.store.relay import Hold
from lameduck.store.store import Store


@pytest.fixture
def attempt(store_url, clock):
    store = Store(store_url)
    access = Access(store, "ada", Clock(clock))
    run = lifetime.ProxiedRun(access, "shop", "window", shared=False, observe=False)
    drive(lifetime.enter(run))

    def attempt(outcome, effect="write", slow=False, **arguments):
        call = proxied_calls.ProxiedCall(
            run, proxied_calls.Asked(capability="shop/send", arguments=arguments, effect=effect)
        )
        answer = drive(proxied_calls.begin(run, call))
        if isinstance(answer, Admitted):
            call.asked.may_be_missed = slow
            drive(proxied_calls.finish(run, call, outcome))
        return type(answer.objection if isinstance(answer, Objected) else answer)

    def holds_left(tx, run):
        lifetime.tidy_earlier(tx, run)
        return len(relay.holds(tx, "ada"))

    attempt.holds_left = lambda: drive(run.write(holds_left))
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


def test_a_slow_write_is_told_for_half_an_hour_and_one_that_was_surely_unseen_for_longer(
    attempt, clock
):
    for number in (1, 2, 3):
        attempt(Outcome.WORKED, slow=True, a=number)
    attempt(Outcome.UNSEEN, slow=True, a=4)
    clock.advance("29m59s")
    assert (attempt.holds_left(), attempt(Outcome.WORKED, a=1)) == (4, WorkedUnseen)
    clock.advance("1s")
    assert (attempt(Outcome.WORKED, a=2), attempt.holds_left()) == (Admitted, 1)
    clock.advance("20d")
    assert attempt(Outcome.WORKED, a=4) is WorkedUnseen


def test_a_slow_write_does_not_hold_one_with_another_token(attempt):
    attempt(Outcome.WORKED, slow=True, amount=5, token="tok_visa")
    assert attempt(Outcome.WORKED, amount=5, token="tok_amex") is Admitted
