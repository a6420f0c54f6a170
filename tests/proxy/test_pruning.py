"""The proxy's runs prune themselves, on a manual clock."""

import pytest

import lameduck
from lameduck.capabilities.access import Access
from lameduck.core.outcomes import Outcome
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.runs.proxied import lifetime, proxied_calls
from lameduck.store.store import Store


@pytest.fixture
def window(store_url, clock):
    store = Store(store_url)

    def window(name, outcome=Outcome.WORKED, caller="ada"):
        access = Access(store, caller, Clock(clock))
        run = lifetime.ProxiedRun(access, "shop", name, shared=False, observe=False)
        drive(run.write(lifetime.prune))
        drive(lifetime.enter(run))
        asked = proxied_calls.Asked(capability="shop/send", arguments={"to": name}, effect="write")
        call = proxied_calls.ProxiedCall(run, asked)
        drive(proxied_calls.begin(run, call))
        drive(proxied_calls.finish(run, call, outcome))
        drive(lifetime.leave(run, for_good=True))
        clock.advance("1s")

    yield window
    store.close()


@pytest.fixture
def operator(window, store_url, clock):
    window("first")
    with lameduck.Operator(store_url, clock=clock) as operator:
        yield operator


def ids(operator):
    return sorted(run.id for run in operator.runs().items)


def test_old_runs_go_and_the_report_stays(window, operator, clock, monkeypatch):
    monkeypatch.setattr(lifetime, "KEPT_RUNS", 2)
    window("held", Outcome.UNSEEN)
    for name in "abcd":
        window(name)
    assert ids(operator) == ["b", "c", "d", "held"]
    clock.advance("31d")
    window("later", caller="bob")
    assert ids(operator) == ["later"]
    assert [operator.report(since=since).servers[0].calls for since in ("7d", "40d")] == [1, 7]
    assert not operator.verify().problems


def test_a_lapsed_hold_leaves_no_chore(window, operator, clock):
    window("cancelled", Outcome.CANCELLED)
    status = operator.status()
    assert (len(status.unknown), len(status.stopped)) == (1, 1)
    clock.advance("10m")
    status = operator.status()
    assert (status.unknown, status.stopped, status.runs) == ([], [], {"finished": 2})
    window("next")
    assert {run.state for run in operator.runs().items} == {"finished"}
    assert not operator.verify().problems
