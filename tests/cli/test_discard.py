import pytest

import lameduck
from tests.cli.shell import create


def test_a_discarded_run_is_closed_verifies_and_can_be_pruned(shell):
    shell.park("stale")
    assert shell.json("discard", "stale")["state"] == "discarded"
    with pytest.raises(lameduck.Refused, match="discarded"):
        shell.finish("stale")
    shell("verify")
    shell("prune", "stale")
    assert shell.states() == {"stale": "pruned"}


def test_unknown_and_half_done_work_is_not_discarded_by_the_way(shell):
    guard = shell.guard()
    with pytest.raises(TimeoutError), guard.run("r") as run, run.together():
        run.step("ada", create, "ada")
        run.step("lost", create, "timeout")
    assert "may or may not" in shell.error("discard", "r", "--half-done", code=1)
    shell("resolve", "r", "lost", "--did-not-happen")
    assert "half-done group" in shell.error("discard", "r", code=1)
    shell("discard", "r", "--half-done")
    assert shell.states() == {"r": "discarded"}
