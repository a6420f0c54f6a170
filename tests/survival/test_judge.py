"""The judge finds each fault that is planted in a log, and its oracle agrees with the service."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.survival_parts import client
from benchmarks.survival_parts import judge as judging
from benchmarks.survival_parts.judge import Judgement, judge
from benchmarks.survival_parts.plans import FAULTS, NEAR_MISS, Fault, Plan, Step, generate
from benchmarks.survival_parts.service import DIGEST, KEY, REFUSAL, Service, read_log
from benchmarks.survival_parts.wordings import LASTING, LOST, PASSING
from tests.support import ROOT

READ, LONE = Step("r", "search", 9, 1), Step("w", "book", 9, 1)
GROUP = (Step("a", "charge", 9, 1), Step("b", "reserve", 9, 1))
PLAN = Plan("run", "agent", 0, False, ((READ,), GROUP, (LONE,)), Fault("silent revocation", 25))
CLEAN = Judgement("completed", False, 0, 0, 0, 0, False)


def log(text):
    """``+a`` is an effect, ``$a`` one in dollars, ``-a`` an undo, ``?r`` a read."""
    kinds = {"+": "effect", "$": "effect", "-": "undo", "?": "read"}
    return [
        {"what": kinds[word[0]], "item": word[1], "unit": "dollars" if "$" in word else "cents"}
        if word[0] in kinds
        else {"what": word, "t": 30}
        for word in text.split()
    ]


@pytest.mark.parametrize(
    ("events", "found"),
    [
        ("?r +a +b +w finished", {}),
        ("check ?r +a killed check +b +w finished", {"checks": 2}),
        ("?r +a replayed +b +w finished", {"wasted": 1}),
        ("?r ?r +a +b +w finished", {"wasted": 1}),
        ("stopped ?r +a +b +w finished", {"outcome": "parked"}),
        ("?r +a +b stopped +w finished", {"outcome": "parked"}),
        ("?r +a refused -a stopped +a +b +w finished", {"outcome": "parked", "wasted": 3}),
        ("?r +a stopped +b +w finished", {"outcome": "stranded"}),
        ("?r +a +b -a stopped +a +w finished", {"outcome": "stranded", "wasted": 2}),
        ("?r +a +b finished", {"outcome": "stranded", "unfinished": True}),
        ("+a +b +w finished", {"outcome": "stranded", "unfinished": True}),
        ("?r +a +b +w stopped stopped", {"outcome": "stranded", "unfinished": True}),
        ("?r +a +b +w +w finished", {"outcome": "damaged", "repeated": 1, "wasted": 1}),
        ("?r +a +a -a +b +w finished", {"outcome": "damaged", "repeated": 1, "wasted": 2}),
        ("?r +a -a -a +a +b +w finished", {"outcome": "damaged", "repeated": 1, "wasted": 3}),
        ("?r $a +b +w finished", {"outcome": "damaged", "wrong": 1}),
        ("?r check $a +b +w finished", {"outcome": "damaged", "wrong": 1, "shown": 1, "checks": 1}),
        ("?r +a +b person +w finished", {"asked": True}),
        ("?r +a +b unsent +w finished", {"unknowable": True}),
        ("?r +a stopped +a +b +w finished", {"outcome": "stranded", "repeated": 1, "wasted": 1}),
    ],
)
def test_a_planted_fault_is_found(events, found):
    assert judge(PLAN, log(events)) == replace(CLEAN, **found)


@pytest.mark.parametrize(
    ("events", "right"),
    [
        ("?r +a +b +w finished", True),
        ("?r +a stopped +b +w finished", True),
        ("?r +a stopped person +b +w finished", False),
        ("?r +a +b +w +w finished", False),
        ("?r $a +b +w finished", False),
        ("?r +a +b finished", False),
    ],
)
def test_a_run_ends_right_if_all_stands_once_and_no_person_came(events, right):
    assert judge(PLAN, log(events)).right is right


@pytest.mark.parametrize("way", ["careful", "lookup"])
def test_a_key_or_a_way_to_look_makes_a_lost_answer_knowable(way):
    events = log("?r +a unanswered +b +w finished")
    assert judge(PLAN, events).unknowable
    assert not judge(replace(PLAN, **{way: True}), events).unknowable


def test_the_engines_reader_is_right_about_every_wording():
    raised = {client.Rejected: LASTING, client.Unavailable: PASSING, TimeoutError: LOST}
    for kind, wordings in raised.items():
        for wording in wordings:
            with pytest.raises(kind):
                client.read(*wording)


@pytest.mark.parametrize(
    ("fault", "careful", "events", "needless"),
    [
        (Fault("no fault", 0), False, "", True),
        (Fault("passing error", 5, lasts=3), False, "refused", True),
        (Fault("announced sunset", 25, ("charge",)), False, "", True),
        (Fault("announced sunset", 25, ("reserve",)), False, "", False),
        (Fault("silent quota cut", 15, quota=3), False, "", True),
        (Fault("silent quota cut", 15, quota=2), False, "", False),
        (Fault("schema change", 0, ("book",), harmless=True), False, "", True),
        (Fault("schema change", 0, ("book",)), False, "", False),
        (Fault("lost answer", 0), True, "unanswered", True),
        (Fault("lost answer", 0), False, "unanswered", False),
        (Fault("killed process", 0), False, "killed", True),
    ],
)
def test_a_stop_is_needless_only_if_going_on_was_safe(fault, careful, events, needless):
    plan = replace(PLAN, fault=fault, careful=careful)
    assert judge(plan, log(f"{events} stopped ?r +a +b +w finished")).needless is needless
    assert not judge(plan, log(f"{events} ?r +a +b +w finished")).needless


def test_the_oracle_agrees_with_going_straight_on_against_the_service(tmp_path):
    verdicts = Counter()
    for plan in (plan for runs in generate(3, 30) for plan in runs):
        if plan.fault.kind == "killed process":
            continue
        service, lasting = Service(plan, tmp_path / plan.id), False
        for step in plan.steps:
            service.think(step)
            code = "UNAVAILABLE"
            while code == "UNAVAILABLE":
                try:
                    answer = service.call(step.tool, {"item": step.item}, {KEY: step.item})
                except TimeoutError:
                    continue
                code = answer["_meta"].get(REFUSAL, {}).get("code")
            lasting |= code is not None
        service.record("finished")
        harmless = not lasting and judge(plan, read_log(tmp_path / plan.id)).outcome == "completed"
        assert judging.safe(plan, unanswered="unanswered" in service.happened) == harmless, plan
        verdicts[harmless] += 1
    assert min(verdicts.values()) > 100


@pytest.mark.parametrize("careful", [True, False])
def test_only_a_careful_service_checks_the_digest(careful, tmp_path):
    service = Service(replace(PLAN, careful=careful), tmp_path / "log")
    assert service.call("book", {"item": "w"}, {DIGEST: "stale"}).get("isError", False) is careful


def test_a_seed_gives_the_same_runs_and_each_agent_meets_every_fault():
    assert generate(5, 4)[:2] == generate(5, 2) != generate(6, 2)
    for runs in generate(5, 4):
        assert sorted(plan.fault.kind for plan in runs) == sorted([*FAULTS, NEAR_MISS])


def test_the_judge_and_the_service_import_nothing_of_lameduck():
    script = (
        "import sys; from benchmarks.survival_parts import judge, service; "
        "sys.exit('lameduck' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
