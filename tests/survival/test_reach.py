"""A small slice of the survival benchmark, through its command, keeps Lameduck's promises."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest

from benchmarks.survival_parts.plans import ANNOUNCED, FAULTS, IN_WORDS, NEAR_MISS
from tests.support import ROOT, require

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the benchmark forks")

PLAIN, LEASED = "Lameduck", "Lameduck, leases"
UNANSWERED = ("lost answer", "killed process")


@pytest.fixture(scope="module")
def survival(tmp_path_factory):
    logs = tmp_path_factory.mktemp("survival")

    def survival(*options):
        command = [sys.executable, "-m", "benchmarks", "survival", "--logs", logs, *options]
        ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return survival


SLICE = ("--seed", "1", "--agents", "2")


@pytest.fixture(scope="module")
def judged(survival):
    options = ("--suites", "codes", "words", "--only", "Unguarded", PLAIN, LEASED)
    runs = [json.loads(line) for line in survival(*SLICE, *options, "--json").splitlines()]
    return lambda *contenders: [run for run in runs if run["contender"] in contenders]


def test_the_faults_do_harm_to_an_unguarded_script(judged):
    runs = judged("Unguarded")
    assert {run["fault"] for run in runs} == {*FAULTS, NEAR_MISS, *IN_WORDS}
    assert any(run["repeated"] for run in runs)
    assert any(run["outcome"] == "stranded" for run in runs if run["fault"] in ANNOUNCED)


def test_every_run_finishes_with_no_effect_repeated_or_wrong(judged):
    runs = judged(PLAIN, LEASED)
    assert len(runs) == 54
    assert [run for run in runs if run["unfinished"] or run["repeated"] or run["shown"]] == []
    assert [run for run in runs if run["wrong"] and run["careful"]] == []


def test_a_person_is_asked_only_what_no_program_could_know(judged):
    asked = [run for run in judged(PLAIN, LEASED) if run["asked"]]
    assert asked and all(run["unknowable"] for run in asked)


def test_an_announced_change_strands_nothing(judged):
    stranded = {run["fault"] for run in judged(PLAIN) if run["outcome"] == "stranded"}
    assert stranded.isdisjoint(ANNOUNCED)


def test_under_leases_only_an_answer_that_no_key_can_recover_strands_a_run(judged):
    stranded = [run for run in judged(LEASED) if run["outcome"] == "stranded"]
    assert [run for run in stranded if not run["unknowable"]] == []


def test_a_run_that_loses_nothing_is_never_stopped(judged):
    for run in judged(PLAIN, LEASED):
        recoverable = run["careful"] and run["fault"] in UNANSWERED
        if recoverable or run["fault"].startswith(("no fault", "passing error")):
            assert run["outcome"] == "completed", run


def test_the_command_prints_its_tables_and_draws_the_same_figures(survival, judged, tmp_path):
    chart = tmp_path / "chart.svg"
    text = survival(*SLICE, "--suites", "codes", "--only", "Unguarded", "--chart", chart)
    row = next(line for line in text.splitlines() if line.startswith("| Unguarded"))
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    runs = [run for run in judged("Unguarded") if run["fault"] in FAULTS]
    right = sum(run["right"] for run in runs)
    assert (cells[0], cells[-1]) == (f"{right} ({right / len(runs):.1%})", "6")
    assert f"{right / len(runs):.1%}" in ElementTree.parse(chart).getroot().itertext()


def test_the_tuned_peers_retry_compensate_and_resume_alike(survival):
    require(find_spec("dbos") and find_spec("langgraph.checkpoint.sqlite"), "DBOS and LangGraph")
    peers = ("DBOS, tuned", "LangGraph, tuned")
    options = ("--seed", "1", "--agents", "1", "--suites", "codes", "--json", "--only", *peers)
    runs = [json.loads(line) for line in survival(*options).splitlines()]
    outcomes = [{r["fault"]: r["outcome"] for r in runs if r["contender"] == p} for p in peers]
    assert outcomes[0] == outcomes[1]
    never_stop = (*UNANSWERED, "passing error", "announced sunset")
    assert {outcomes[0][fault] for fault in never_stop} == {"completed"}
    assert [run for run in runs if not run["right"]] == []
