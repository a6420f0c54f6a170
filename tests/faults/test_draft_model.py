"""Owners, an operator and a wayward clock, against the draft state table written out plainly."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import lameduck
from lameduck import Operator
from lameduck.testing import ManualClock
from tests.faults.conftest import assert_intact

HOUR = timedelta(hours=1)
picks, texts = st.integers(0, 5), st.sampled_from("xyz")
rarely = st.sampled_from([False, False, False, True])


@dataclass
class Note:
    note: str


@dataclass
class Titled:
    note: str
    title: str


@dataclass
class Model:
    id: str
    payload: dict
    version: int = 1
    status: str = "open"


def code_of(action):
    try:
        action()
    except lameduck.Refused as refusal:
        return refusal.code
    except (lameduck.NothingHappened, TimeoutError):
        return "raised"
    return None


class Drafts(RuleBasedStateMachine):
    def __init__(self, new_store):
        super().__init__()
        self.new_store = new_store

    @initialize()
    def start(self):
        self.stack, self.clock = ExitStack(), ManualClock()
        self.store = self.new_store()
        self.drafts, self.handled, self.fault = {}, [], None
        self.cutoff = self.deadline = None
        self.draining = self.expired = self.closed = False
        self.restart()
        self.open("first")

    def handle(self, draft):
        if self.fault is not lameduck.NothingHappened:
            self.handled.append((draft.id, draft.contract, draft.payload))
        if self.fault:
            raise self.fault

    @rule()
    def restart(self):
        self.life = self.stack.enter_context(lameduck.Lifecycle(self.store, clock=self.clock))
        self.contracts = {
            version: self.life.contract("task", version, shape, complete=self.handle)
            for version, shape in ((1, Note), (2, Titled))
        }

    @rule(hours=st.sampled_from([1, 1, -1, -3]))
    def move_the_clock(self, hours):
        self.clock.set(self.clock() + hours * HOUR)
        self.look()

    def look(self):
        """An end that a request has met stays, however the clock goes."""
        if self.deadline:
            self.life.export("ada", self.drafts["first"].id)
            code_of(lambda: self.contracts[1].open("ada", {}))
            self.draining |= self.clock() >= self.cutoff
            self.expired |= self.clock() >= self.deadline

    @precondition(lambda self: self.deadline is None)
    @rule(cutoff=st.integers(0, 1), window=st.integers(0, 2))
    def retire(self, cutoff, window):
        self.cutoff = self.clock() + cutoff * HOUR
        self.deadline = self.cutoff + window * HOUR
        self.life.retire("task@1", cutoff=self.cutoff, deadline=self.deadline, successor="task@2")
        self.look()

    @rule()
    def revoke_or_restore(self):
        (self.life.restore if self.closed else self.life.revoke)("task@1")
        self.closed = not self.closed

    @rule(key=st.sampled_from(["first", "second", "third", "fourth"]))
    def open(self, key):
        try:
            draft = self.contracts[1].open("ada", {"note": key}, key=key)
        except lameduck.Refused as refusal:
            assert key not in self.drafts and (self.draining or self.closed)
            assert refusal.code == ("DEPRECATED_USE_V2" if self.deadline else "DEPRECATED")
        else:
            assert key in self.drafts or not (self.draining or self.closed)
            assert self.drafts.setdefault(key, Model(draft.id, {"note": key})).id == draft.id

    def request(self, pick, stranger, astray):
        """The draft, who asks, under which version, and the first refusal that is due."""
        draft = list(self.drafts.values())[pick % len(self.drafts)]
        version = 3 - draft.version if astray else draft.version
        due = {
            "NOT_FOUND": stranger,
            "ALREADY_COMPLETED": draft.status == "completed",
            "OUTCOME_UNKNOWN": draft.status == "unknown",
            "CONTRACT_MISMATCH": astray,
            "CLOSED_EXPORT_AVAILABLE": version == 1 and self.closed,
            "EXPIRED_EXPORT_AVAILABLE": version == 1 and self.expired,
        }
        code = next(filter(due.get, due), None)
        return draft, "eve" if stranger else "ada", self.contracts[version], code

    @rule(pick=picks, stranger=rarely, astray=rarely, text=texts, confirm=st.booleans())
    def change(self, pick, stranger, astray, text, confirm):
        draft, owner, contract, code = self.request(pick, stranger, astray)
        payload = draft.payload | {"note": text}
        assert code_of(lambda: contract.resume(owner, draft.id)) == code
        change = contract.confirm if confirm else contract.update
        assert code_of(lambda: change(owner, draft.id, payload)) == code
        if code is None:
            draft.payload, draft.status = payload, "open" if confirm else draft.status

    @rule(
        pick=picks,
        stranger=rarely,
        astray=rarely,
        fault=st.sampled_from([None, lameduck.NothingHappened, TimeoutError]),
    )
    def complete(self, pick, stranger, astray, fault):
        draft, owner, contract, code = self.request(pick, stranger, astray)
        code = code or ("REVIEW_REQUIRED" if draft.status == "review_required" else None)
        self.fault, self.handled = fault, []
        assert code_of(lambda: contract.complete(owner, draft.id)) == (code or (fault and "raised"))
        happened = code is None and fault is not lameduck.NothingHappened
        assert self.handled == [(draft.id, f"task@{draft.version}", draft.payload)] * happened
        if happened:
            draft.status = "unknown" if fault else "completed"

    @rule(happened=st.booleans())
    def resolve(self, happened):
        with Operator(self.store, clock=self.clock) as operator:
            for draft in self.drafts.values():
                code = code_of(
                    lambda d=draft: operator.resolve(d.id, "complete", happened=happened)
                )
                assert (code is None) == (draft.status == "unknown")
                if code is None:
                    draft.status = "completed" if happened else "open"

    @rule()
    def migrate(self):
        moved = self.life.migrate("task@1", "task@2", fields={"note": "note"}, fill={"title": "?"})
        assert moved.migrated == len(self.waiting)
        for draft in self.waiting:
            draft.version, draft.status = 2, "review_required"
            draft.payload |= {"title": "?"}

    @property
    def waiting(self):
        return [one for one in self.drafts.values() if (one.version, one.status) == (1, "open")]

    @invariant()
    def every_draft_can_be_exported_as_the_model_has_it(self):
        over = "closed" if self.closed else "expired" if self.expired else None
        for draft in self.drafts.values():
            status = (draft in self.waiting and over) or draft.status
            got = self.life.export("ada", draft.id)
            assert (got.contract, got.status) == (f"task@{draft.version}", status)
            assert got.payload == draft.payload

    @invariant()
    def the_handler_may_go_only_when_nothing_can_reach_it(self):
        unknown = any((one.version, one.status) == (1, "unknown") for one in self.drafts.values())
        unreachable = self.closed or self.expired or (self.draining and not self.waiting)
        assert self.life.reconcile("task@1").safe == (unreachable and not unknown)

    def teardown(self):
        if hasattr(self, "stack"):
            with self.stack:
                assert_intact(self.store)


def test_drafts_keep_to_the_model(run_machine):
    run_machine(Drafts, steps=25, sqlite=20, postgres=6)
