"""Windows, promises, migration, the history and `reconcile`."""

from collections import Counter
from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lameduck
from examples.enquiry.service import Note
from lameduck import Operator
from lameduck.drafts import sweeping
from lameduck.testing import ManualClock
from tests.lifecycle.enquiry import NOTE, REQUEST, Enquiry, refusal

TO_V2 = {"fields": {"body": "note"}, "fill": {"title": "Enquiry"}}


def test_the_window_is_proposed_from_the_promises_of_open_drafts(store_url, clock):
    with Enquiry(store_url, clock, lifetime="3h") as enquiry:
        promised = enquiry.v1.open("ada", NOTE).promised_until
        assert promised == clock.after("3h")
        clock.advance("1h")
        enquiry.v1.complete("ada", enquiry.open())
        window = enquiry.life.retire("enquiry@1", dry_run=True)
        assert (window.open_drafts, window.promised_until) == (1, promised)
        assert window.deadline == promised + timedelta(minutes=10)
        later = enquiry.life.retire("enquiry@1", cutoff=clock.after("1h"), dry_run=True)
        assert later.deadline == clock.after("4h10m")
        assert enquiry.retire("119m", dry_run=True).breaks_promise
        with refusal("PROMISE_BROKEN"):
            enquiry.retire("119m")
        assert enquiry.life.status("enquiry@1").state == "open"
        assert not enquiry.retire("2h").breaks_promise
        assert enquiry.retire("1h", remedy="export").remedy == "export"
        with refusal("PROMISE_BROKEN"):
            enquiry.retire("30m")


def test_a_draft_made_after_the_announcement_is_promised_only_what_is_left(tmp_path, clock):
    with Enquiry(tmp_path / "store.db", clock, lifetime="3h") as enquiry:
        enquiry.retire(cutoff=clock.after("1h"))
        assert enquiry.v1.open("ada", NOTE).promised_until == clock.after("2h")


def test_reopening_is_explicit_and_recorded(stored):
    draft, cutoff = stored.open(), stored.clock()
    stored.retire("1h")
    stored.clock.advance("10m")
    assert stored.retire("2h").cutoff == cutoff
    with pytest.raises(ValueError, match=r"cutoff .* reopen"):
        stored.retire(cutoff=stored.clock.after("1h"))
    stored.clock.advance("2h")
    with pytest.raises(ValueError, match=r"deadline .* reopen"):
        stored.retire()
    stored.retire(reopen=True)
    stored.v1.resume("ada", draft)
    with refusal("DEPRECATED_USE_V2"):
        stored.open()
    assert [stored.life.cancel_retirement("enquiry@1") for _ in range(2)] == [True, False]
    stored.open()
    gate = [one.what for one in stored.life.history("enquiry@1") if one.part == "gate"]
    assert gate == ["retired", "rescheduled", "reopened", "reopened"]


def test_the_same_retirement_at_each_start_up_changes_nothing(quick):
    window = {"cutoff": quick.clock(), "deadline": quick.clock.after("1h")}
    for _ in range(3):
        quick.life.retire("enquiry@1", **window)
        quick.clock.advance("45m")
    assert [one.what for one in quick.life.history("enquiry@1")].count("retired") == 1
    assert len(quick.life.history("enquiry@1")) == 3
    with refusal("DEPRECATED"):
        quick.open()


def test_discovery_the_gate_and_the_handler_change_apart_in_the_history(stored):
    stored.life.advertise("enquiry@1", False)
    stored.open()
    stored.retire()
    stored.life.contract("enquiry", 1, Note, complete=print, noun="request")
    events = [(one.part, one.what) for one in stored.life.history("enquiry@1")]
    assert events == [
        ("handler", "registered"),
        ("discovery", "hidden"),
        ("gate", "retired"),
        ("handler", "changed"),
    ]


def test_a_retirement_that_cannot_be_meant_is_refused(quick):
    later = quick.clock.after("1h")
    for wrong in (
        {},
        {"deadline": datetime(2030, 1, 1)},  # noqa: DTZ001
        {"deadline": quick.clock(), "cutoff": later},
        {"deadline": later, "successor": "enquiry@1"},
        {"deadline": later, "remedy": "apology"},
    ):
        with pytest.raises(ValueError):
            quick.life.retire("enquiry@1", **wrong)
    with refusal("NOT_FOUND") as caught:
        quick.life.retire("enquiry", deadline=later)
    assert "enquiry@1, enquiry@2" in caught.value.message


def test_reconcile_says_no_for_as_long_as_one_silent_draft_can_be_completed(enquiry):
    assert "still admits new work" in enquiry.life.reconcile("enquiry@1").reasons[0]
    draft = enquiry.open()
    enquiry.retire()
    enquiry.clock.advance("119m")
    found = enquiry.life.reconcile("enquiry@1")
    assert not found and found.open == 1
    enquiry.v1.complete("ada", draft)
    assert enquiry.life.reconcile("enquiry@1")


def test_a_yes_from_reconcile_outlasts_a_step_back_of_the_clock(stored):
    draft, start = stored.open(), stored.clock()
    stored.retire()
    stored.clock.advance("2h")
    found = stored.life.reconcile("enquiry@1")
    assert (found.safe, found.open, found.expired) == (True, 0, 1)
    stored.clock.set(start)
    with refusal("EXPIRED_EXPORT_AVAILABLE"):
        stored.v1.complete("ada", draft)


def test_a_migration_that_invents_meaning_waits_for_the_owner(enquiry):
    draft = enquiry.open()
    done = enquiry.life.migrate("enquiry@1", "enquiry@2", **TO_V2)
    assert (done.migrated, done.review_required) == (1, 1)
    with refusal("CONTRACT_MISMATCH") as caught:
        enquiry.v1.complete("ada", draft)
    assert caught.value.successor == "enquiry@2"
    moved = enquiry.v2.resume("ada", draft)
    assert moved.payload == {"title": "Enquiry", "body": NOTE["note"]}
    assert [(one.contract, one.payload) for one in moved.originals] == [("enquiry@1", NOTE)]
    enquiry.v2.update("ada", draft, REQUEST)
    with refusal("REVIEW_REQUIRED"):
        enquiry.v2.complete("ada", draft)
    with refusal("NOT_FOUND"):
        enquiry.v2.confirm("bob", draft)
    enquiry.v2.confirm("ada", draft)
    enquiry.v2.complete("ada", draft)
    assert enquiry.counts() == {"opened": 1, "migrated": 1}
    assert enquiry.counts("enquiry@2") == {"opened": 1, "resumed": 3, "completed": 1}


def test_a_field_that_nothing_fills_must_be_supplied_by_the_owner(quick):
    draft = quick.open()
    quick.life.migrate("enquiry@1", "enquiry@2", fields={"body": "note"})
    with refusal("INVALID_V2_INPUT"):
        quick.v2.confirm("ada", draft)
    assert quick.v2.confirm("ada", draft, REQUEST).status == "open"


def test_a_plain_renaming_needs_no_review_even_after_the_deadline(stored, monkeypatch):
    monkeypatch.setattr(sweeping, "PAGE", 2)
    v3 = stored.life.contract("enquiry", 3, {"required": ["text"]}, complete=lambda d: d.payload)
    done, unknown, *drafts = (stored.open() for _ in range(7))
    stored.v1.complete("ada", done)
    stored.script = [TimeoutError()]
    with pytest.raises(TimeoutError):
        stored.v1.complete("ada", unknown)
    stored.retire("0s")
    for dry_run in (True, False):
        moved = stored.life.migrate(
            "enquiry@1", "enquiry@3", fields={"text": "note"}, dry_run=dry_run
        )
        assert (moved.migrated, moved.review_required, moved.skipped) == (5, 0, 1)
    assert v3.complete("ada", drafts[-1]) == {"text": NOTE["note"]}
    assert stored.life.reconcile("enquiry@1").unknown == (unknown,)


@pytest.mark.parametrize(
    ("how", "says"),
    [
        ({"fields": {}}, "Say what becomes of note"),
        ({"fields": {"note": "body"}}, "old contract has no field 'body'"),
        ({"fields": {"bdoy": "note"}}, "new contract has no field 'bdoy'"),
    ],
)
def test_a_mapping_with_a_slip_in_it_moves_nothing(quick, how, says):
    quick.open()
    with pytest.raises(ValueError, match=says):
        quick.life.migrate("enquiry@1", "enquiry@2", **how)
    assert quick.counts() == {"opened": 1, "open": 1}


def test_drafts_are_not_migrated_into_a_closed_contract(quick):
    quick.open()
    quick.life.revoke("enquiry@2")
    with refusal("DEPRECATED"):
        quick.life.migrate("enquiry@1", "enquiry@2", **TO_V2)


def test_the_timeline_coarsens_as_time_passes(stored):
    first, _ = stored.open(), stored.open()
    stored.clock.advance("90m")
    stored.v1.complete("ada", first)
    with Operator(stored.store, clock=stored.clock) as operator:
        for wait, width in (("0s", 60), ("2d", 3600)):
            stored.clock.advance(wait)
            points = operator.timeline("enquiry@1")
            assert [(p.opened, p.completed, p.unfinished) for p in points] == [(2, 0, 2), (0, 1, 1)]
            assert (points[0].end - points[0].start).total_seconds() == width
        stored.clock.advance("400d")
        stored.open()
        assert [point.unfinished for point in operator.timeline("enquiry@1")] == [2]
        assert operator.revisions("enquiry@2")[0].schema["required"] == ["title", "body"]


ACTS = [*["open", "complete"] * 2, "fail", "export", "retire", "wait", "revoke", "restore"]
ACTS += ["migrate", "confirm", "cancel_retirement"]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(ACTS), st.integers(0, 9)), min_size=10, max_size=30))
def test_whatever_happens_the_counts_match_the_drafts_and_none_completes_twice(
    tmp_path_factory, acts
):
    with Enquiry(tmp_path_factory.mktemp("s") / "store.db", ManualClock()) as e:
        drafts, life = [e.open()], e.life
        for act, number in acts:
            draft, handled = drafts[number % len(drafts)], len(e.handled)
            e.script = [TimeoutError()] * (act == "fail")
            safe = life.reconcile("enquiry@1").safe
            try:
                match act:
                    case "open":
                        drafts.append(e.open())
                    case "complete" | "fail":
                        e.v1.complete("ada", draft)
                    case "export":
                        life.export("ada", draft)
                    case "retire":
                        e.retire("1h", reopen=True)
                    case "wait":
                        e.clock.advance("40m")
                    case "migrate":
                        life.migrate("enquiry@1", "enquiry@2", draft=draft, **TO_V2)
                    case "confirm":
                        e.v2.confirm("ada", draft)
                    case _:
                        getattr(life, act)("enquiry@1")
            except (lameduck.Refused, TimeoutError):
                pass
            assert not (safe and len(e.handled) > handled)
        assert max(Counter(one.id for one in e.handled).values(), default=1) == 1
        with Operator(e.store, clock=e.clock) as operator:
            for one in operator.contracts():
                held, counts = (
                    Counter(d.status for d in operator.drafts(one.name).items),
                    one.counts,
                )
                assert counts.open == held["open"] + held["review_required"]
                assert counts.expired == held["expired"] + held["closed"]
                assert counts.review_required == held["review_required"]
                assert (counts.completed, counts.unknown) == (held["completed"], held["unknown"])
            assert operator.verify().problems == []
