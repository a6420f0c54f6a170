import subprocess
import sys

import pytest

from tests.engines import scripted
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _environment(monkeypatch, tmp_path):
    monkeypatch.setenv("LAMEDUCK_STORE", str(tmp_path / "store.db"))


def was_told(answers):
    first, *refusals, last = answers
    assert f"contact {scripted.ADA}" in first
    assert len(refusals) == 2
    for refusal in refusals:
        assert "TOOL_RETIRED" in refusal and "create_contact is retired" in refusal
        assert "create_person instead" in refusal
    assert f"person {scripted.BOB}" in last


def test_dbos_moves_to_the_successor_and_recovers_without_repeating_it(tmp_path):
    command = [sys.executable, "-m", "tests.engines.scripted", tmp_path]
    killed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert (killed.returncode, killed.stdout) == (9, "effect\n")
    said, *answers = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert said == "done"
    was_told(answers)
