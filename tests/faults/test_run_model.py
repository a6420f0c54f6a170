"""Any program, entered under any faults, against a model that knows only the service's log."""

import tempfile
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import lameduck
from lameduck import Operator
from lameduck.testing import ManualClock
from tests.faults.conftest import assert_intact
from tests.faults.service import Service

KEYS = "abcdefgh"
FAULTS = {
    "refused": lambda: lameduck.NothingHappened(),
    "denied": lambda: lameduck.Lost("DENIED"),
    "rate limited": lambda: lameduck.Lost("RATE_LIMITED", retry_after="5m"),
    "answer lost": TimeoutError,
    "interrupted": KeyboardInterrupt,
}
ERRORS = (lameduck.NothingHappened, lameduck.Parked, TimeoutError, KeyboardInterrupt)
capabilities = st.sampled_from(["crm", "mail"])
kinds = st.sampled_from(["write", "send", "checked", "read"])
blocks = st.lists(st.tuples(st.booleans(), st.lists(kinds, min_size=1, max_size=3)), min_size=1)
faults = st.dictionaries(
    st.sampled_from([*KEYS[:6], *(f"undo {key}" for key in KEYS[:4])]),
    st.sampled_from(sorted(FAULTS)),
    max_size=4,
)


class Runs(RuleBasedStateMachine):
    def __init__(self, new_store):
        super().__init__()
        self.new_store = new_store

    @initialize(blocks=blocks, planned=st.booleans(), partial=st.booleans(), faults=faults)
    def start(self, blocks, planned, partial, faults):
        self.stack, self.clock = ExitStack(), ManualClock()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.service = service = Service(folder / "effects.log")
        service.checked = lameduck.tool(
            "crm", undo=service.remove, verify=lambda name: service.standing.get(name)
        )(lambda name: service.make(name))
        self.stores, self.partial, self.closed = [self.new_store()], partial, set()
        self.open()
        keys = iter(KEYS)
        self.blocks = [
            (grouped, {key: getattr(service, kind) for kind, key in zip(kinds, keys, strict=False)})
            for grouped, kinds in blocks[:3]
        ]
        self.tools = {key: tool for _, steps in self.blocks for key, tool in steps.items()}
        self.writes = {key for key, tool in self.tools.items() if tool is not service.read}
        self.planned = planned
        self.enter(faults, False)

    def open(self):
        self.guard = self.stack.enter_context(lameduck.Guard(self.stores[0], clock=self.clock))
        self.operator = self.stack.enter_context(Operator(self.stores[0], clock=self.clock))

    def needs(self, steps):
        names = [tool.capability for tool in steps.values()]
        return {name: names.count(name) for name in names} if self.planned else None

    def program(self, batch):
        """A ``batch`` goes on to its next block after an error."""
        results = {}
        with self.guard.run("run", self.needs(self.tools), partial=self.partial) as run:
            for grouped, steps in self.blocks:
                with (
                    suppress(*ERRORS[:-1]) if batch else nullcontext(),
                    run.together(self.needs(steps)) if grouped else nullcontext(),
                ):
                    results |= {key: run.step(key, tool, key) for key, tool in steps.items()}
        return {key: results[key] for key in self.writes.intersection(results)}

    def under(self, faults, action):
        self.service.faults = {what: FAULTS[fault]() for what, fault in faults.items()}
        before = len(self.service.lines)
        try:
            action()
        except ERRORS as error:
            if isinstance(error, lameduck.Parked):
                assert self.operator.run("run").state == "parked"
                self.service.check(error.handoff)
        reached = {self.tools[line[1]].capability for line in self.service.lines[before:]}
        assert not reached & self.closed

    @rule(faults=faults, batch=st.booleans())
    def enter(self, faults, batch):
        def work():
            results, standing = self.program(batch), self.service.standing
            assert results.items() <= standing.items()
            assert batch or set(results) == set(standing) == self.writes

        self.under(faults, work)

    @rule(faults=faults, everything=st.booleans())
    def roll_back(self, faults, everything):
        def work():
            tools = (*self.service.tools, self.service.checked)
            self.guard.run("run").rollback(*tools, everything=everything)
            assert self.operator.run("run").half_done_groups == []
            assert not (everything and self.service.standing)

        self.under(faults, work)

    @rule()
    def resolve(self):
        for step in self.operator.run("run").unknown:
            self.service.settle(self.guard, "run", step.key)

    @rule(name=capabilities, retire=st.booleans())
    def close(self, name, retire):
        if retire:
            self.operator.retire(name, deadline=self.clock(), new=True)
        else:
            self.operator.revoke(name, new=True)
        self.closed.add(name)

    @precondition(lambda self: self.closed)
    @rule()
    def restore(self):
        while self.closed:
            self.operator.restore(name := self.closed.pop())
            self.operator.cancel_retirement(name)

    @rule()
    def restart_an_hour_later(self):
        self.clock.advance("1h")
        self.open()

    @precondition(lambda self: self.operator.run("run").state in ("parked", "failed"))
    @rule()
    def transfer(self):
        self.restore()
        if len(self.stores) == 1:
            self.stores.append(self.new_store())
        self.service.check(self.guard.transfer("run", self.stores[1]))
        self.stores.reverse()
        self.open()

    @invariant()
    def the_journal_agrees_with_the_service(self):
        standing, run = self.service.standing, self.operator.run("run")
        steps = {step.key: step for step in self.operator.steps("run").items}
        for key in self.writes:
            state = steps[key].state if key in steps else None
            if state not in ("unknown", "undoing"):
                assert standing.get(key) == (steps[key].result if state == "done" else None)
        if run.state == "parked":
            self.service.check(run.handoff)
        else:
            assert not run.unknown and not run.half_done_groups

    @invariant()
    def a_group_is_whole_or_undone_or_said_to_be_half_done(self):
        half_done = self.operator.run("run").half_done_groups
        for grouped, steps in self.blocks:
            made = {key in self.service.standing for key in self.writes.intersection(steps)}
            assert not grouped or len(made) < 2 or next(iter(steps)) in half_done

    def teardown(self):
        """Whatever came before, the run finishes once its faults have passed."""
        if not hasattr(self, "stack"):
            return
        with self.stack:
            self.restore()
            self.resolve()
            self.clock.advance("2h")
            self.service.faults.clear()
            assert self.program(batch=False) == self.service.standing
            assert set(self.service.standing) == self.writes
            for store in self.stores:
                assert_intact(store)


def test_runs_keep_to_the_model(run_machine):
    run_machine(Runs, steps=12, sqlite=25, postgres=8)
