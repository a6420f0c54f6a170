import copy
import pickle
from datetime import UTC, datetime
from pathlib import Path

import pytest

import lameduck
from lameduck import NothingHappened, Parked, Refused


async def test_a_finished_run_replays_even_after_its_tool_is_gone(world):
    tool = world.tool()
    first = await world.batch(tool, 3)
    world.retire("crm", 0)
    world.restart()
    assert await world.batch(tool, 3) == first
    assert world.effects == ["run0", "run1", "run2"]


async def test_needs_are_never_a_cap(world):
    async with world.run(needs={"crm": 1}) as run:
        for name in "abc":
            await run.step(name, world.tool(), name)
    assert (world.effects, run.state) == (["a", "b", "c"], "finished")


async def test_a_replayed_result_keeps_its_types(world):
    value = {"when": datetime(2030, 1, 1, tzinfo=UTC), "pair": (1, b"2"), "big": "x" * 5000}
    results = iter([value])
    tool = lameduck.tool("a")(lambda: next(results))
    for _ in range(2):
        async with world.run() as run:
            assert await run.step("k", tool) == value


async def test_a_key_that_wrote_cannot_come_with_another_call(world):
    tool = world.tool()
    async with world.run() as run:
        await run.step("k", tool, "a")
        assert await run.step("k", tool, name="a") == "id-a"
        for other, name in ((tool, "b"), (world.tool("billing"), "a")):
            with pytest.raises(Refused) as refusal:
                await run.step("k", other, name)
            assert refusal.value.code == "STEP_MISMATCH"
    assert world.effects == ["a"]


async def test_a_key_that_read_runs_again_with_other_arguments(world):
    tool = world.tool(effect="read")
    async with world.run() as run:
        assert [await run.step("k", tool, name) for name in "aab"] == ["id-a", "id-a", "id-b"]
    assert world.calls == ["a", "b"]


async def test_a_write_that_raised_is_unknown_and_holds_only_its_own_key(world):
    tool, world.faults["a"] = world.tool(), TimeoutError("no answer")
    with pytest.raises(Parked, match="OUTCOME_UNKNOWN"):
        async with world.run() as run:
            with pytest.raises(TimeoutError):
                await run.step("a", tool, "a")
            with pytest.raises(Parked) as parked:
                await run.step("a", tool, "a")
            await run.step("b", tool, "b")
    assert (parked.value.code, run.state) == ("OUTCOME_UNKNOWN", "parked")
    assert "lameduck resolve run a" in parked.value.handoff.next_command
    assert world.effects == ["a", "b"]


@pytest.mark.parametrize(
    ("answer", "replayed", "calls"),
    [
        ({"happened": True}, None, 1),
        ({"happened": True, "result": {"id": 7}}, {"id": 7}, 1),
        ({"happened": False}, "id-run0", 2),
    ],
)
async def test_an_unknown_write_is_settled_by_resolve(world, answer, replayed, calls):
    tool, world.faults["run0"] = world.tool(), ConnectionError()
    with pytest.raises(ConnectionError):
        await world.batch(tool, 1)
    world.faults.clear()
    world.guard.resolve("run", "k0", **answer)
    assert await world.batch(tool, 1) == [replayed]
    assert (len(world.calls), len(set(world.keys))) == (calls, 1)
    with pytest.raises(Refused, match="is done, not unknown"):
        world.guard.resolve("run", "k0", happened=False)


@pytest.mark.parametrize(
    ("effect", "fault"),
    [("write", NothingHappened()), ("idempotent", OSError()), ("read", OSError())],
)
async def test_what_is_safe_to_repeat_is_simply_repeated(world, effect, fault):
    tool, world.faults["run0"] = world.tool(effect=effect), fault
    with pytest.raises(type(fault)):
        await world.batch(tool, 1)
    world.faults.clear()
    assert await world.batch(tool, 1) == ["id-run0"]
    assert world.keys[0] == world.keys[1]


async def test_a_refused_repeat_does_not_prove_that_the_first_try_did_nothing(world):
    tool = world.tool(effect="idempotent")
    for fault in (OSError(), NothingHappened()):
        world.faults["run0"] = fault
        with pytest.raises(type(fault)):
            await world.batch(tool, 1)
    assert [step.key for step in world.guard.handoff("run").unknown] == ["k0"]


async def test_verify_settles_a_write_that_happened(world):
    tool = world.tool(verify=lambda name: f"found-{name}" if name in world.effects else None)
    world.faults["run0"] = TimeoutError()
    with pytest.raises(TimeoutError):
        await world.batch(tool, 1)
    assert await world.batch(tool, 1) == ["found-run0"]
    assert world.calls == ["run0"]


async def test_a_no_from_verify_counts_only_once_the_call_can_no_longer_land(world):
    tool, world.faults["run0"] = world.tool(verify=lambda name: False), TimeoutError()
    with pytest.raises(TimeoutError):
        await world.batch(tool, 1)
    world.faults.clear()
    with pytest.raises(Parked) as parked:
        await world.batch(tool, 1)
    assert (parked.value.retry_at, world.calls) == (world.clock.after("5m"), ["run0"])
    world.clock.advance("4m")
    assert await world.batch(tool, 1) == ["id-run0"]
    assert world.clock() == parked.value.retry_at


@pytest.mark.parametrize("verify", [lambda name: [], lambda name: 0, lambda name: 1 / 0])
async def test_a_verify_that_fails_or_is_ambiguous_settles_nothing(world, verify):
    tool, world.faults["run0"] = world.tool(verify=verify), TimeoutError()
    with pytest.raises(TimeoutError):
        await world.batch(tool, 1)
    world.clock.advance("1d")
    with pytest.raises(Parked, match="verify"):
        await world.batch(tool, 1)
    assert world.calls == ["run0"]


async def test_a_result_that_cannot_be_stored_is_returned_once_and_never_made_up(world):
    thing = object()
    tool = lameduck.tool("a")(lambda: world.calls.append("a") or thing)
    async with world.run() as run:
        assert await run.step("k", tool) is thing
        with pytest.raises(Refused) as refusal:
            await run.step("k", tool)
        world.guard.resolve("run", "k", happened=True, result="supplied")
        assert await run.step("k", tool) == "supplied"
    assert (refusal.value.code, world.calls) == ("RESULT_UNAVAILABLE", ["a"])


async def test_a_result_that_arrives_after_the_deadline_is_kept(world):
    tool = world.tool(seconds=600)
    world.retire("crm", 100)
    assert await world.batch(tool, 1) == await world.batch(tool, 1) == ["id-run0"]


async def test_a_call_that_python_refuses_is_not_unknown(world):
    tool = world.tool()
    async with world.run() as run:
        with pytest.raises(TypeError):
            await run.step("k", tool, nmae="a")
        assert await run.step("k", tool, name="a") == "id-a"


async def test_credentials_are_not_stored_and_may_be_renewed_between_entries(world):
    tool = lameduck.tool("a")(lambda user, password, api_key: world.calls.append(api_key))
    for token in ("first-hunter2", "second-hunter2"):
        async with world.run() as run:
            await run.step("k", tool, "ada", "pw-hunter2", token)
            with pytest.raises(Refused, match="other arguments"):
                await run.step("k", tool, "ada", "another", token)
    assert world.calls == ["first-hunter2"]
    if "://" not in world.url:
        files = [file for file in Path(world.url).parent.iterdir() if file.is_file()]
        assert not any(b"hunter2" in file.read_bytes() for file in files)


async def test_a_run_has_one_owner(world):
    async with world.run():
        for _ in range(2):
            with pytest.raises(Refused) as refusal:
                async with world.run():
                    pass
            assert refusal.value.code == "RUN_BUSY"
            world.restart()
    async with world.run() as run:
        pass
    with pytest.raises(Refused, match="RUN_CLOSED"):
        await run.step("late", world.tool(), "late")


async def test_a_method_can_be_a_tool(world):
    class Crm:
        def __init__(self):
            self.rows = []

        def remove(self, result):
            self.rows.remove(result)

        @lameduck.tool("crm", undo=remove)
        def add(self, row):
            self.rows.append(row)
            return row

    crm = Crm()
    async with world.run() as run:
        await run.step("k", crm.add, "ada")
        assert crm.rows == ["ada"]
        await run.rollback()
    assert crm.rows == []


@pytest.mark.parametrize("key", ["", "undo/x", "a\0b", "\ud83d", "k" * 513, 7])
async def test_a_bad_key_is_refused_before_any_call(world, key):
    async with world.run() as run:
        with pytest.raises((TypeError, ValueError), match="key"):
            await run.step(key, world.tool(), "a")
    assert world.calls == []


async def test_a_transferred_run_goes_on_in_the_other_store_only(world, tmp_path):
    tool, other = world.tool(), str(tmp_path / "other.db")
    world.faults["run1"] = lameduck.Lost("DENIED")
    with pytest.raises(Parked):
        await world.batch(tool, 3)
    world.faults.clear()
    for _ in range(2):
        assert [step.key for step in world.guard.transfer("run", other).done] == ["k0"]
    with pytest.raises(Refused, match="transferred"):
        await world.batch(tool, 3)
    with pytest.raises(Refused, match="third store"):
        world.guard.transfer("run", tmp_path / "third.db")
    first, world.url = world.guard, other
    world.restart()
    await world.batch(tool, 3)
    first.transfer("run", other)
    await world.batch(tool, 3)
    assert world.effects == ["run0", "run1", "run2"]
    assert world.keys[1] == world.keys[2]


async def test_a_finished_key_is_replayed_among_new_ones_even_once_its_tool_is_lost(world):
    tool = world.tool()
    async with world.run() as run:
        assert [await run.step(key, tool, key) for key in "abac"] == [f"id-{k}" for k in "abac"]
    world.restart()
    with pytest.raises(lameduck.Parked, match="DENIED"):
        async with world.run("other") as run:
            await run.step("d", tool, "d")
            world.revoke("crm")
            assert await run.step("d", tool, "d") == "id-d"
            await run.step("e", tool, "e")
    assert world.calls == ["a", "b", "c", "d"]


def test_a_tool_is_copied_as_a_function_is():
    tool = lameduck.tool("crm")(lambda: None)
    assert copy.deepcopy({"tools": [tool]}) == {"tools": [tool]}


@lameduck.tool("images")
def resize(image):
    return image


def test_a_tool_is_pickled_as_a_function_is():
    assert pickle.loads(pickle.dumps(resize)) is resize
    assert copy.copy(resize) is not resize  # A batch changes its copy.
