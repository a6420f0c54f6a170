"""A provider is killed at every commit boundary of a completion, a migration and an erasure."""

from dataclasses import dataclass

import pytest

import lameduck
from lameduck import Operator
from lameduck.drafts import erasing, sweeping
from lameduck.store import sqlite
from tests.faults.conftest import assert_intact
from tests.faults.killing import at_every_boundary, needs_fork
from tests.lifecycle.test_peoples_data import held_by

pytestmark = needs_fork


@dataclass
class Note:
    note: str


@dataclass
class Body:
    body: str


@pytest.fixture
def life(store_url):
    with lameduck.Lifecycle(store_url) as life:
        yield life
    assert_intact(store_url)


def test_a_draft_is_made_once_and_completed_once(life, store_url, service):
    v1 = life.contract("enquiry", 1, Note, complete=lambda draft: service.make(draft.value.note))

    def case(number):
        name = f"n{number}"

        def draft():
            return v1.open("ada", {"note": name}, key=name).id

        yield lambda: v1.complete("ada", draft())
        try:
            result = v1.complete("ada", draft())
        except lameduck.Refused as refusal:
            result = refusal.result
            if refusal.code != "ALREADY_COMPLETED":
                assert refusal.code == "OUTCOME_UNKNOWN"
                assert life.reconcile("enquiry@1").unknown == (draft(),)
                result = service.standing.get(name)
                operator.resolve(draft(), "complete", happened=bool(result), result=result)
                result = result or v1.complete("ada", draft())
        assert result == service.standing[name] == life.export("ada", draft()).result
        assert len(operator.drafts("enquiry@1").items) == number + 1
        assert life.reconcile("enquiry@1").open == 0

    with Operator(store_url) as operator:
        at_every_boundary(case, commits=3)


def test_a_migration_moves_each_draft_once_and_is_finished_by_asking_again(life, monkeypatch):
    monkeypatch.setattr(sweeping, "PAGE", 2)

    def case(number):
        old, new = (
            life.contract(f"task{number}", version, shape, complete=lambda draft: draft.payload)
            for version, shape in ((1, Note), (2, Body))
        )
        drafts = {text: old.open("ada", {"note": text}).id for text in "abc"}

        def migrate():
            return life.migrate(old.name, new.name, fields={"body": "note"})

        yield migrate
        moved = sum(life.export("ada", draft).contract == new.name for draft in drafts.values())
        assert (life.reconcile(old.name).open, life.reconcile(new.name).open) == (3 - moved, moved)
        assert migrate().migrated == 3 - moved
        for text, draft in drafts.items():
            assert [was.payload for was in life.export("ada", draft).originals] == [{"note": text}]
            assert new.complete("ada", draft) == {"body": text}
        told = [
            event.facts["drafts"] for event in life.history(old.name) if event.what == "migrated"
        ]
        assert told == [3]

    at_every_boundary(case, commits=2)


def test_a_killed_erasure_loses_nothing_else_and_is_finished_by_asking_again(
    life, store_url, monkeypatch
):
    monkeypatch.setattr(erasing, "PAGE", 2)
    v1 = life.contract("enquiry", 1, Note, complete=lambda draft: draft.payload)
    v1.complete("bob", v1.open("bob", {"note": "sent"}).id)
    v1.open("bob", {"note": "kept"})
    others = life.drafts("bob")

    def case(number):
        owner = f"leaver-{number}"
        drafts = [v1.open(owner, {"note": f"secret {text}"}, key=text) for text in "abc"]
        life.revoke("enquiry@1", caller=owner)
        yield lambda: life.erase(owner)
        left = life.drafts(owner)
        assert left == drafts[3 - len(left) :]
        assert life.status("enquiry@1").counts.open == 1 + len(left)
        assert_intact(store_url)
        assert life.erase(owner).drafts == len(left)
        assert life.drafts("bob") == others
        assert b"leaver" not in held_by(store_url) and b"secret" not in held_by(store_url)

    at_every_boundary(case, commits=3)


def test_an_erasure_that_is_killed_while_it_rewrites_the_file_loses_nothing_else(path):
    def inside_vacuum(cross):
        def compact(database, real=sqlite.Sqlite.compact):
            database._ready().connection.set_progress_handler(cross, 300)
            real(database)

        sqlite.Sqlite.compact = compact

    def case(number):
        v1.open("leaver", {"note": "secret" * 2000})
        yield lambda: life.erase("leaver")
        assert life.drafts("bob") == others
        assert life.erase("leaver").drafts == 0
        assert b"leaver" not in held_by(str(path)) and b"secret" not in held_by(str(path))

    with lameduck.Lifecycle(path) as life:
        v1 = life.contract("enquiry", 1, Note, complete=lambda draft: draft.payload)
        others = [v1.open("bob", {"note": "kept" * 2000})]
        at_every_boundary(case, commits=2, arm=inside_vacuum)
    assert_intact(path)


def test_a_killed_pruning_erases_whole_drafts_and_no_others(store_url, clock, monkeypatch):
    monkeypatch.setattr(erasing, "PAGE", 2)

    def case(number):
        for text in "abc":
            v1.complete("ada", v1.open("ada", {"note": f"secret {text}"}).id)
        clock.advance("2d")
        yield life.prune
        left = life.drafts("ada")
        assert all(draft.result == draft.payload for draft in left)
        assert life.prune() == len(left)
        assert life.drafts("bob") == others
        assert b"secret" not in held_by(store_url)

    with lameduck.Lifecycle(store_url, clock=clock) as life:
        v1 = life.contract("enquiry", 1, Note, complete=lambda draft: draft.payload, retain="1d")
        order = life.contract("order", 1, Note, complete=lambda draft: draft.payload)
        others = [order.open("bob", {"note": "kept"})]
        at_every_boundary(case, commits=2)
    assert_intact(store_url)
