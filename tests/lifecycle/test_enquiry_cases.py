"""The worked example, judged by its evaluator, which must also catch each planted fault."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from examples.enquiry import replay
from examples.enquiry.service import TitleAndBody
from lameduck.core.drafts import states
from lameduck.core.drafts.terms import Phase, Terms
from lameduck.drafts import completing
from lameduck.store import tallies
from tests.support import ROOT


def evaluate(seen):
    # With -I -S there is no way to import Lameduck.
    command = [sys.executable, "-I", "-S", ROOT / "examples/enquiry/evaluate.py"]
    return subprocess.run(command, input=json.dumps(seen), capture_output=True, text=True)


@pytest.fixture(scope="module")
def seen():
    return replay.replay()


def test_every_case_passes(seen):
    judged = evaluate(seen)
    assert (judged.returncode, judged.stdout) == (0, "21 of 21 cases pass\n")


def test_a_second_replay_agrees_even_on_the_other_store(seen, postgres):
    assert replay.replay(postgres.new_store) == seen


def abrupt_retirement(patch):
    patch.setitem(states.GATE, Phase.DRAINING, states.GATE[Phase.EXPIRED])


def admission_left_open(patch):
    patch.setitem(states.GATE, Phase.DRAINING, (None, None))


def old_drafts_routed_to_v2(patch):
    complete = completing.complete

    def rerouted(contract, *more):
        desk = contract._handler.__self__
        contract._handler = lambda draft: desk.submit_request(
            replace(draft, value=TitleAndBody(title="", body=draft.value.note))
        )
        return complete(contract, *more)

    patch.setattr(completing, "complete", rerouted)


def an_inclusive_deadline(patch):
    passed_at = Terms.passed_at
    patch.setattr(Terms, "passed_at", lambda t, now: passed_at(t, now - (now == t.deadline)))


def an_altered_count(patch):
    add = tallies.add
    patch.setattr(
        tallies,
        "add",
        lambda tx, c, name, now, n=1: add(tx, c, name, now, n + (name == "completed")),
    )


@pytest.mark.parametrize(
    ("plant", "case", "complaint"),
    [
        (abrupt_retirement, "complete at minute 60", "code is 'EXPIRED_EXPORT_AVAILABLE'"),
        (admission_left_open, "create v1 at the cutoff", "code is 'OK'"),
        (old_drafts_routed_to_v2, "complete at minute 60", "received [{'version': 2"),
        (an_inclusive_deadline, "complete at minute 120", "code is 'OK'"),
        (an_altered_count, "complete twice", "2 completions were counted, not 1"),
    ],
)
def test_the_evaluator_catches_a_fault_planted_in_the_product(
    seen, monkeypatch, plant, case, complaint
):
    plant(monkeypatch)
    monkeypatch.setitem(
        replay.CASES, "case", [c for c in replay.CASES["case"] if c["name"] == case]
    )
    judged = evaluate(seen | replay.replay())
    assert judged.returncode == 1
    assert f"FAIL {case}: " in judged.stdout and complaint in judged.stdout


def test_the_evaluator_does_not_pass_a_case_that_was_left_out(seen):
    assert evaluate({name: seen[name] for name in list(seen)[1:]}).returncode == 1
