"""What each release wrote still opens, whole. See make.py for how it was written."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest

import lameduck
from lameduck.operator.operator import Operator
from lameduck.testing import ManualClock
from tests.formats import stores, work
from tests.proxy.harness import Shop

FORMATS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def written(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, written, tmp_path):
    """A copy of the store, and what only its writer could know."""
    store = stores.copy(written, request.param, request, tmp_path)
    work.calls.clear()
    return store, json.loads((written / "facts.json").read_text())[request.param]


@pytest.fixture
def clock():
    clock = ManualClock(work.THEN)
    clock.advance("1h")
    return clock


def calls():
    made, work.calls[:] = list(work.calls), []
    return made


def test_its_runs_replay_resume_and_roll_back(old, clock):
    store, facts = old
    with Operator(store) as operator, lameduck.Guard(store, clock=clock) as guard:
        assert operator.verify(trust=[facts["signer"]]).problems == []
        states = {run.id: run.state for run in operator.runs().items}
        assert states.pop("unknown") == "parked"
        assert list(states) == list(states.values()) and len(states) == 7

        assert "failed" in guard.ready() and "unknown" not in guard.ready()
        assert work.onboard(guard, "finished") == [work.contact(f"finished {key}") for key in "ab"]
        for name in ("pruned", "transferred"):
            with pytest.raises(lameduck.Refused, match="RUN_CLOSED"):
                work.onboard(guard, name)
        for name in ("killed", "unknown"):
            with pytest.raises(lameduck.Parked, match="OUTCOME_UNKNOWN"):
                work.onboard(guard, name)
            guard.resolve(name, "b", happened=False)
        assert calls() == []

        guard.run("killed").rollback(work.create)
        assert calls() == ["undo killed a gold"]
        with pytest.raises(lameduck.Refused, match="OTHER_CALLER"):
            work.onboard(guard, "parked")
        guard.run = partial(guard.run, take_over=True)
        for name in ("unknown", "parked", "failed"):
            work.onboard(guard, name)
        assert calls() == ["unknown b", "parked b", "failed a", "failed b"]
        assert work.keys["parked b"] == facts["key"]

        clock.advance("30d")
        with pytest.raises(lameduck.Parked, match=r"TOOL_RETIRED.*crm\.search"):
            work.onboard(guard, "new")
        assert operator.verify().problems == []


def test_its_drafts_complete_under_their_own_contracts(old, clock):
    store, drafts = old[0], old[1]["drafts"]
    with lameduck.Lifecycle(store, clock=clock) as life, Operator(store) as operator:
        v1, v2 = work.contracts(life)
        assert v1.open("open", {"note": "open"}, key="first").id == drafts["open"]
        with pytest.raises(lameduck.Refused, match="DEPRECATED_USE_V2"):
            v1.open("ada", {"note": "new"})
        for contract, owner, code in (
            (v1, "completed", "ALREADY_COMPLETED"),
            (v1, "unknown", "OUTCOME_UNKNOWN"),
            (v2, "migrated", "REVIEW_REQUIRED"),
        ):
            with pytest.raises(lameduck.Refused, match=code):
                contract.complete(owner, drafts[owner])
        assert life.export("completed", drafts["completed"]).result == work.contact("completed")
        v1.complete("open", drafts["open"])
        [original] = v2.confirm("migrated", drafts["migrated"]).originals
        assert original.payload == {"note": "migrated"}
        v2.complete("migrated", drafts["migrated"])
        assert calls() == [{"note": "open"}, {"title": "?", "body": "migrated"}]
        operator.resolve(drafts["unknown"], "complete", happened=True)
        assert life.reconcile("enquiry@1").safe
        assert operator.verify().problems == []


def test_its_handoff_is_still_signed(written, tmp_path):
    signer = json.loads((written / "facts.json").read_text())["sqlite"]["signer"]
    Shop(tmp_path).lameduck("verify", "--handoff", str(written / "handoff.json"), "--trust", signer)


def test_its_lock_file_passes_the_same_server_and_fails_a_changed_one(written, tmp_path):
    shop = Shop(tmp_path)
    shutil.copy(written / "lameduck.lock", tmp_path)
    shop.change(tools=[work.TOOL])
    shop.lameduck("check", "--strict", "--", *shop.command)
    shop.change(tools=[json.loads(json.dumps(work.TOOL).replace("cents", "dollars"))])
    changed = shop.lameduck("check", "--strict", "--", *shop.command, check=False)
    assert changed.returncode == 1 and "dollars" in changed.stdout
