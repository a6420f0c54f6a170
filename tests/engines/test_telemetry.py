import json
import logging
import subprocess
import sys
from contextlib import suppress

import pytest

import lameduck
from lameduck.store import runs
from lameduck.store.database import Mode
from tests.support import ROOT


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    store = tmp_path_factory.mktemp("telemetry") / "store.db"
    command = [sys.executable, "-m", "tests.engines.observed", store]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    return json.loads(ran.stdout)


def values(exported, metric, *labels, field="value"):
    return {
        " ".join(point["attributes"].get(f"lameduck.{label}", "-") for label in labels): point[
            field
        ]
        for point in exported["metrics"][f"lameduck.{metric}"]
    }


def lineages(exported, name):
    """For each span of a name, the names of its ancestors, with the run where they have one."""
    spans = {span["context"]["span_id"]: span for span in exported["spans"]}

    def lineage(span):
        label = " ".join(filter(None, (span["name"], span["attributes"].get("lameduck.run"))))
        return [label, *(lineage(spans[span["parent_id"]]) if span["parent_id"] else ())]

    return [lineage(span)[1:] for span in spans.values() if span["name"] == name]


def test_a_tools_spans_nest_in_its_step_and_run_even_when_runs_share_a_commit(exported):
    found = lineages(exported, "request")
    assert ["lameduck.step denied", "lameduck.run denied"] in found
    for name in ("left", "right"):
        assert [f"lameduck.step {name}", f"lameduck.run {name}", name] in found
    assert lineages(exported, "afterwards") == [[]]


def test_a_steps_span_has_its_outcome(exported):
    steps = {
        span["attributes"]["lameduck.step"]: (
            span["attributes"]["lameduck.state"],
            span["status"]["status_code"],
        )
        for span in exported["spans"]
        if span["name"] == "lameduck.step"
    }
    assert steps["first"] == ("done", "UNSET")
    assert steps["second"] == ("not_done", "ERROR")
    assert steps["pay"] == ("unknown", "ERROR")
    assert values(exported, "step.duration", "capability", "state", field="sum")["pay unknown"] == 2


def test_verdicts_are_counted_per_capability(exported):
    counted = values(exported, "verdicts", "capability", "action", "code", "downgrade")
    assert counted["crm.write halt DENIED DOWNGRADE_DETECTED"] == 2
    assert counted["crm.write proceed - CAPABILITIES_STABLE"] == 1


def test_a_committed_loss_is_told_once_with_the_time_since_the_last_good_evidence(exported):
    labels = ("capability", "code", "source")
    denial, cut = "crm.write DENIED answer", "search QUOTA_CUT probe"
    assert values(exported, "losses", *labels) == {denial: 1, cut: 1}
    assert values(exported, "loss.detection_time", *labels, field="sum") == {denial: 42, cut: 7}
    assert "never.lost" not in json.dumps(exported)


def test_a_run_that_stays_parked_is_counted_once(exported):
    expected = {"DENIED": 1, "OUTCOME_UNKNOWN": 1}
    assert values(exported, "parkings", "code") == expected
    assert values(exported, "runs.parked", "code") == expected
    assert lineages(exported, "lameduck.parked") == [
        ["lameduck.run denied"],
        ["lameduck.run raised"],
    ]


def test_drafts_are_counted_by_contract_and_state(exported):
    states = values(exported, "drafts", "contract", "state")
    assert {name: n for name, n in states.items() if n} == {"note@1 open": 2, "note@1 completed": 1}
    events = values(exported, "draft.events", "contract", "event")
    assert (events["note@1 opened"], events["note@1 rejected"]) == (3, 1)


def test_logs_carry_their_facts_as_text_and_as_fields(exported):
    loss, parked, *_ = (one for one in exported["logs"] if one["levelname"] == "WARNING")
    assert loss["message"].startswith("loss capability='crm.write' code='DENIED'")
    assert (parked["lameduck.event"], parked["lameduck.run"]) == ("parked", "denied")


def test_no_argument_result_message_caller_or_owner_is_exported(exported):
    assert "example.com" not in json.dumps(exported)


def test_by_default_nothing_is_printed_and_opentelemetry_is_not_loaded(tmp_path):
    program = """if True:
        import contextlib, sys, lameduck
        guard = lameduck.Guard(sys.argv[1])
        guard.watch("crm", lambda: False)
        with contextlib.suppress(lameduck.Parked), guard.run("run", {"crm": 1}):
            print("entered")
        assert guard.handoff("run").code == "DENIED"
        assert "opentelemetry" not in sys.modules
    """
    ran = subprocess.run([sys.executable, "-c", program, tmp_path / "s.db"], capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")


def test_a_log_handler_may_use_the_store_and_may_fail(store_url, monkeypatch):
    guard, seen = lameduck.Guard(store_url), []

    class Handler(logging.Handler):
        def emit(self, record):
            if getattr(record, "lameduck.event") == "parked":
                seen.append(guard._access.store.transact(Mode.READ, runs.count_parked))
            raise OSError

    monkeypatch.setattr(logging.getLogger("lameduck"), "handlers", [Handler()])
    guard.watch("crm", lambda: False)
    with suppress(lameduck.Parked), guard.run("run", {"crm": 1}):
        pass
    assert seen == [[("DENIED", 1)]]
