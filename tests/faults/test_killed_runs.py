"""A run is killed at every commit boundary, then carried on as its handoff says."""

from contextlib import suppress

import pytest

import lameduck
from lameduck import Operator
from tests.faults.conftest import assert_intact
from tests.faults.killing import at_every_boundary, needs_fork, once_seen_dead, until_owner_is_dead
from tests.faults.service import Service

pytestmark = needs_fork


@pytest.fixture
def operator(store_url):
    with Operator(store_url, create=True) as operator:
        yield operator
    assert_intact(store_url)


class Case:
    """One run with a caller and a service of its own, so that all cases can share a store."""

    def __init__(self, number, operator, store_url, clock, folder):
        self.id, self.operator, self.clock = f"run-{number}", operator, clock
        self.service = Service(folder / f"{self.id}.log")
        self.guard = lameduck.Guard(store_url, caller=self.id, clock=clock)

    def steps(self):
        service = self.service
        with self.guard.run(self.id, {"crm": 3}) as run:
            run.step("look", service.read, "a")
            a = run.step("a", service.write, "a")
            run.save("first", a)
            return {"a": a, "b": run.step("b", service.write, "b")}

    def group(self):
        service = self.service
        with self.guard.run(self.id, {"crm": 2, "mail": 1}) as run, run.together():
            a, b = (run.step(key, service.write, key) for key in "ab")
            return {"a": a, "b": b, "c": run.step("c", service.send, "c")}

    def rollback(self, **how):
        self.guard.run(self.id).rollback(*self.service.tools, **how)

    def recover(self):
        """Mend the service, read the handoff, and settle what it calls unknown."""
        self.service.faults.clear()
        self.clock.advance("1m")
        until_owner_is_dead(self.guard, self.id)
        if not (found := self.operator.runs(caller=self.id).items):
            assert not self.service.lines
            return None
        assert self.operator.verify([self.id]).problems == []
        if found[0].state in ("finished", "rolled_back"):
            return found[0].state
        handoff = once_seen_dead(lambda: self.guard.handoff(self.id))
        self.service.check(handoff)
        assert len(handoff.unknown) <= 1
        for step in handoff.unknown:
            assert step.key in handoff.next_command
            self.service.settle(self.guard, self.id, step.key)
        self.service.check(self.guard.handoff(self.id))
        return "parked"

    def finish(self, program):
        results = once_seen_dead(program)
        assert results == self.service.standing
        lines = self.service.lines
        assert program() == results
        assert self.service.lines == lines
        assert self.operator.run(self.id).state == "finished"


@pytest.fixture
def cases(operator, store_url, clock, tmp_path):
    def run_all(story, commits):
        def case(number):
            one = Case(number, operator, store_url, clock, tmp_path)
            with one.guard:
                yield from story(one)

        at_every_boundary(case, commits=commits)

    return run_all


def failing(program, error):
    def work():
        with pytest.raises(error):
            program()

    return work


def test_steps_happen_once(cases):
    def story(case):
        yield case.steps
        case.recover()
        case.finish(case.steps)
        assert case.service.made == {"a": 1, "b": 1}

    cases(story, commits=7)


def test_with_no_operator_a_group_finishes_or_waits_and_repeats_nothing(cases):
    def story(case):
        yield case.group
        try:
            once_seen_dead(case.group)
        except lameduck.Parked as parked:
            assert parked.code == "OUTCOME_UNKNOWN"
            case.service.check(parked.handoff)
            case.recover()
        case.finish(case.group)
        assert case.service.made == {"a": 1, "b": 1, "c": 1}

    cases(story, commits=8)


def test_a_handoff_and_the_undo_that_follows_it_can_be_resumed(cases):
    def story(case):
        case.service.faults["c"] = lameduck.Lost("DENIED")
        yield failing(case.group, lameduck.Parked)
        case.recover()
        case.finish(case.group)

    cases(story, commits=14)


def test_the_undo_of_a_failed_group_can_be_finished_by_a_rollback(cases):
    def story(case):
        case.service.faults["c"] = lameduck.NothingHappened()
        yield failing(case.group, lameduck.NothingHappened)
        if case.recover():
            once_seen_dead(case.rollback)
        assert case.service.standing == {}

    cases(story, commits=12)


def test_a_rollback_can_be_asked_for_again(cases):
    def story(case):
        case.service.faults = dict.fromkeys(["c", "undo b"], lameduck.NothingHappened())
        with suppress(lameduck.NothingHappened):
            case.group()
        case.service.faults.clear()
        assert len(case.service.standing) == 2
        yield case.rollback
        case.recover()
        once_seen_dead(case.rollback)
        assert case.service.standing == {}
        assert case.operator.run(case.id).state == "rolled_back"

    cases(story, commits=7)


def test_a_finished_run_that_is_half_rolled_back_does_not_pass_for_finished(cases):
    def story(case):
        case.group()
        yield lambda: case.rollback(everything=True)
        state, standing = case.recover(), len(case.service.standing)
        assert standing == {"finished": 3, "rolled_back": 0}.get(state, standing)
        if standing in (1, 2):
            assert case.guard.handoff(case.id).half_done_groups == ["a"]
        case.finish(case.group)

    cases(story, commits=9)


def test_a_transferred_run_is_never_open_in_both_stores(cases, request, store_url, tmp_path):
    on_postgres = store_url.startswith("postgres")
    other = request.getfixturevalue("postgres").new_store() if on_postgres else tmp_path / "two.db"

    def story(case):
        case.service.faults["b"] = lameduck.Lost("DENIED")
        with suppress(lameduck.Parked):
            case.steps()
        case.service.faults.clear()
        yield lambda: case.guard.transfer(case.id, other)
        if there.runs(caller=case.id).items:
            assert case.operator.run(case.id).state == "transferred"
        case.service.check(case.guard.transfer(case.id, other))
        with pytest.raises(lameduck.Refused, match="RUN_CLOSED"):
            case.steps()
        with lameduck.Guard(other, caller=case.id) as case.guard:
            case.operator = there
            case.finish(case.steps)
        assert case.service.made == {"a": 1, "b": 1}

    with Operator(other, create=True) as there:
        cases(story, commits=2)
    assert_intact(other)


def test_a_store_whose_making_was_cut_short_is_made_again(request, store_url, service, tmp_path):
    def case(number):
        url = tmp_path / f"{number}.db"
        if store_url.startswith("postgres"):
            url = request.getfixturevalue("postgres").new_store()
        yield lambda: lameduck.Guard(url)
        with lameduck.Guard(url) as guard, guard.run("first") as run:
            assert run.step("a", service.write, f"a{number}") == service.standing[f"a{number}"]
        assert_intact(url)

    at_every_boundary(case, commits=1)
