"""A clock that jumps either way, and a probe that never returns."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

import lameduck
from lameduck.runs import admission

YEAR = timedelta(days=365)


def batch(guard, tool, run, calls=1, **policy):
    with guard.run(run, {tool.capability: calls}, **policy) as entered:
        for n in range(calls):
            entered.step(f"{run}{n}", tool, f"{run}{n}")


def test_a_limit_holds_when_the_clock_steps_back(guard, service, clock):
    guard.limit("crm", 5, per="1m")
    batch(guard, service.write, "a", 5)
    start = clock()
    clock.set(start - timedelta(seconds=20))
    batch(guard, service.write, "b")
    assert clock() >= start + timedelta(minutes=1)


@pytest.mark.parametrize("loss", ["limit", "quota", "DENIED", "RATE_LIMITED"])
def test_what_was_met_under_a_clock_set_far_ahead_does_not_last_until_then(
    guard, service, clock, loss
):
    now = clock()
    clock.set(now + YEAR)
    if loss == "limit":
        guard.limit("crm", 5, per="1m")
        batch(guard, service.write, "a", 5)
    else:
        if loss == "quota":
            spent = lameduck.Standing(remaining=0, source="answer")
            report = lameduck.tool("crm")(
                lambda _: admission.current().reports.append(("crm", spent))
            )
        service.faults["a0"] = lameduck.Lost("DENIED" if loss == "quota" else loss)
        with pytest.raises(lameduck.Parked):
            batch(guard, report if loss == "quota" else service.write, "a", 2, partial=True)
    clock.set(now + timedelta(minutes=5))
    batch(guard, service.write, "b", 12)
    assert clock() < now + timedelta(minutes=10)


def test_evidence_from_a_clock_set_far_ahead_is_not_fresh(guard, service, clock):
    now = clock()
    clock.set(now + YEAR)
    batch(guard, service.write, "a")
    clock.set(now + timedelta(days=1))
    with pytest.raises(lameduck.Parked, match="NO_MONITORING"):
        batch(guard, service.write, "b", require_monitoring=True)
    guard.watch("crm", lambda: True)
    batch(guard, service.write, "b", require_monitoring=True)


def test_a_probe_is_asked_again_after_a_jump_either_way(guard, service, clock):
    granted = True
    guard.watch("crm", lambda: granted, max_age="1h")
    for name, jump in (("ahead", YEAR), ("back", -YEAR)):
        granted = True
        with pytest.raises(lameduck.Parked, match="DENIED"), guard.run(name) as run:
            run.step("first", service.write, name)
            granted = False
            clock.set(clock() + jump)
            run.step("second", service.write, "late")
    assert "late" not in service.made


def test_a_jump_past_a_deadline_stops_the_next_write_and_keeps_the_last(guard, service, clock):
    end = clock.after("1h")
    guard.watch("crm", lambda: lameduck.Standing(deadline=end))
    with pytest.raises(lameduck.Parked, match="TOOL_RETIRED") as caught, guard.run("run") as run:
        run.step("a", service.write, "a")
        clock.advance(YEAR)
        run.step("b", service.write, "b")
    service.check(caught.value.handoff)
    assert list(service.standing) == ["a"]


def test_a_night_with_the_lid_closed_does_not_stop_all_later_runs(path, service, monkeypatch):
    real, night = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real() + sum(night))
    with lameduck.Guard(path) as guard:
        with guard.run("before", {"crm": 3}) as run:
            run.step("a", service.write, "a")
            night.append(8 * 3600 * 10**9)
            run.step("b", service.write, "b")
            run.step("c", lameduck.tool("crm")(lambda: night.append(night[0])))
        expiry = datetime.now(UTC) + timedelta(hours=17)  # An hour from the system's now.
        guard.watch("crm", lambda: lameduck.Standing(credential_expires=expiry))
        batch(guard, service.write, "after", 3)
    assert len(service.standing) == 5


@pytest.fixture
def hanging():
    """A probe that does not return until it is ``mended``, and then only to new callers."""

    def probe():
        probe.calls += 1
        return probe.mended or ended.wait()

    ended, probe.calls, probe.mended = threading.Event(), 0, False
    yield probe
    ended.set()


def test_reads_do_not_each_wait_for_a_probe_that_hangs(guard, service, clock, hanging):
    guard.watch("crm", hanging, timeout=0.05)
    with guard.run("run") as run:
        for n in range(10):
            assert run.step(f"k{n}", service.read, "a") == "saw a"
            clock.advance("2s")
    assert hanging.calls <= 2  # When the run is entered, and at its first step.


def test_a_probe_that_hung_many_times_is_believed_once_it_answers(guard, service, clock, hanging):
    guard.watch("crm", hanging, timeout=0.02)
    for _ in range(40):
        clock.advance("2s")
        with pytest.raises(lameduck.Parked, match="NO_MONITORING"):
            batch(guard, service.write, "a")
    assert hanging.calls < 15  # Each holds a thread for good.
    hanging.mended, give_up = True, time.monotonic() + 20
    while not guard.ready():
        assert time.monotonic() < give_up
        clock.advance("2s")
        time.sleep(0.02)
    assert not service.lines


def test_no_write_tests_a_loss_that_a_costly_probe_reported(guard, service, clock):
    guard.watch("crm", lambda: False, every="1h", max_age="1h")
    with pytest.raises(lameduck.Parked, match="DENIED"), guard.run("run") as run:
        for _ in range(3):
            with pytest.raises(lameduck.Parked, match="DENIED"):
                run.step("a", service.write, "a")
            clock.advance("10m")
