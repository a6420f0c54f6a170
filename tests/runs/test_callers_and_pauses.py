"""A run belongs to its caller, and a framework's pause is a refusal."""

import pytest
from langgraph.errors import GraphInterrupt
from pydantic_ai import ApprovalRequired, CallDeferred

import lameduck


async def test_another_caller_is_refused_by_every_method_until_it_takes_over(world, tmp_path):
    tool, world.faults["run1"] = world.tool(), TimeoutError()
    with pytest.raises(TimeoutError):
        await world.batch(tool, 2)
    first = world.guard
    world.restart(caller="bob")
    for method in (
        lambda: world.guard.run("run").__enter__(),
        lambda: world.guard.run("run").rollback(),
        lambda: world.guard.handoff("run"),
        lambda: world.guard.resolve("run", "k1", happened=True),
        lambda: world.guard.transfer("run", tmp_path / "other.db"),
        lambda: world.guard.wait_ready("run", 0),
    ):
        with pytest.raises(lameduck.Refused, match="OTHER_CALLER") as refused:
            method()
        assert "default" not in str(refused.value)
    first.resolve("run", "k1", happened=True)
    assert world.guard.ready() == []
    assert await world.batch(tool, 2, take_over=True) == ["id-run0", None]
    with pytest.raises(lameduck.Refused, match="OTHER_CALLER"):
        first.wait_ready("run", 0)


@pytest.mark.parametrize("pause", [GraphInterrupt, ApprovalRequired, CallDeferred])
def test_a_pause_holds_no_write_undoes_no_group_and_fails_no_run(tmp_path, pause):
    guard, made, answers = lameduck.Guard(tmp_path / "store.db"), [], []

    @lameduck.tool("mail", undo=made.remove)
    def send(to):
        if to == "bob" and not answers:
            raise pause()
        made.append(to)
        return to

    def work():
        with guard.run("run") as run, run.together():
            return [run.step(to, send, to) for to in ("ada", "bob")]

    with pytest.raises(pause):
        work()
    handoff = guard.handoff("run")
    assert (handoff.code, handoff.unknown, made, guard.ready()) == ("PAUSED", [], ["ada"], [])
    answers.append("yes")
    assert work() == made == ["ada", "bob"]
