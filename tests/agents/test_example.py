import subprocess
import sys
import time

from benchmarks import agents
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.times import SECOND
from tests.support import ROOT


def test_the_support_agent_comes_to_a_correct_end():
    began = time.monotonic()
    said = subprocess.check_output([sys.executable, "-m", "examples.support"], cwd=ROOT, text=True)
    # On a slow machine the time comes to test the model's loss with a real call.
    retests = (time.monotonic() - began) * SECOND // FIRST_BACK_OFF
    assert 1 <= said.count("old-model is retired") <= 1 + retests, said
    for event in ("**DENIED**", "is killed", "the customer knows"):
        assert said.count(event) == 1, said
    assert said.endswith("Turns bought: [1, 2, 3, 4]. Refunds: 1. E-mails: 1.\n")


def test_a_turn_costs_no_more_later_in_a_conversation(framework, tmp_path, monkeypatch):
    monkeypatch.setattr(agents, "WINDOW", 10)
    early, late = agents.workloads(framework, "Lameduck", tmp_path / "store.db")["growth"](60)
    assert all(0 < after < 1.1 * before for before, after in zip(early, late, strict=True))
