"""A job, its resumer and its alerts are killed at every commit boundary. A pass does the rest."""

import time
from contextlib import suppress

import pytest

import lameduck
from lameduck import Operator
from tests.faults.conftest import assert_intact
from tests.faults.killing import at_every_boundary, needs_fork
from tests.faults.service import Service

pytestmark = needs_fork


class Case:
    """A batch of two, whose second item meets the end of its capability and goes to a successor."""

    def __init__(self, number, store_url, clock, folder):
        self.id, self.clock, self.pages = f"run-{number}", clock, folder / f"{number}.alerts"
        self.service = service = Service(folder / f"{number}.log")
        self.guard = lameduck.Guard(store_url, caller=self.id, clock=clock)
        self.pages.touch()

        def old(name):
            if name == "b":
                raise lameduck.Lost("TOOL_RETIRED")
            return service.make(name)

        def verify(name):
            return service.standing.get(name)

        new = lameduck.tool("sweep.v2", verify=verify)(service.make)
        tool = lameduck.tool("sweep.v1", verify=verify, successor=new)(old)

        @self.guard.job(needs={"sweep.v1": 2})
        def batch(run, names):
            run.map("item", tool, names)

        self.job = batch

    def start(self):
        with suppress(lameduck.Parked):
            self.job(self.id, ["a", "b"])

    def page(self, alert):
        with self.pages.open("a") as file:
            print(alert.kind, file=file)

    def finish(self, operator):
        give_up = time.monotonic() + 20
        self.service.faults.clear()
        if not operator.runs(caller=self.id).items:
            self.start()
        while operator.run(self.id).state != "finished":
            assert time.monotonic() < give_up
            self.clock.advance("10m")
            self.guard.resume()
        assert self.service.made == {"a": 1, "b": 1}
        assert operator.run(self.id).job is None


@pytest.fixture
def cases(store_url, clock, tmp_path):
    def run_all(story, commits):
        def case(number):
            one = Case(number, store_url, clock, tmp_path)
            with one.guard:
                yield from story(one)
                one.finish(operator)

        with Operator(store_url, create=True, clock=clock) as operator:
            at_every_boundary(case, commits=commits)
        assert_intact(store_url)

    return run_all


def test_a_killed_job_is_finished_by_a_pass(cases):
    def story(case):
        yield case.start

    cases(story, commits=9)


def test_a_pass_that_is_killed_while_it_finishes_a_job_leaves_it_to_the_next(cases):
    def story(case):
        case.service.faults["a"] = lameduck.Lost("QUOTA_EXHAUSTED", retry_after="1h")
        case.start()
        case.service.faults.clear()
        case.clock.advance("2h")
        yield case.guard.resume

    cases(story, commits=9)


def test_a_killed_pass_loses_neither_its_job_nor_its_alert(cases):
    def story(case):
        case.service.faults["b"] = lameduck.Lost("DENIED")
        case.start()
        case.clock.advance("1m")
        case.guard.on_alert(case.page)
        yield case.guard.resume
        give_up = time.monotonic() + 10
        while not case.pages.read_text():  # Postgres takes a moment to see that a client is gone.
            assert time.monotonic() < give_up
            case.guard.resume()
        case.guard.resume()
        assert case.pages.read_text().split() in (["denial"], ["denial"] * 2)

    cases(story, commits=7)
