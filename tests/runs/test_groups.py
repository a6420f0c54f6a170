import pytest

import lameduck
from lameduck import Lost, NothingHappened, Parked


async def order(world, tools, between=lambda name: None, **options):
    needs = {tool.capability: sum(t.capability == tool.capability for t in tools) for tool in tools}
    async with world.run(needs=needs, **options) as run, run.together():
        for name, tool in zip("abcdef", tools, strict=False):
            between(name)
            await run.step(name, tool, name)


async def parks(work):
    with pytest.raises(Parked) as parked:
        await work
    return parked.value


async def test_a_failure_undoes_the_group_in_reverse_and_it_runs_afresh_with_new_keys(world):
    tool, world.faults["c"] = world.tool(undo=True), NothingHappened()
    with pytest.raises(NothingHappened):
        await order(world, [tool] * 3)
    assert (world.calls[3:], world.effects) == (["undo id-b", "undo id-a"], [])
    world.faults.clear()
    await order(world, [tool] * 3)
    assert (world.effects, len(set(world.keys))) == (["a", "b", "c"], 6)


async def test_a_group_can_be_undone_again_and_again(world):
    tool, world.faults["b"] = world.tool(undo=True), NothingHappened()
    for _ in range(3):
        with pytest.raises(NothingHappened):
            await order(world, [tool] * 2)
        assert world.effects == []
    assert world.calls.count("undo id-a") == 3


async def test_a_loss_of_another_capability_undoes_the_group_and_parks(world):
    crm, world.faults["mail"] = world.tool(undo=True), Lost("DENIED")
    parked = await parks(order(world, [crm, crm, world.tool("mail")]))
    handoff = parked.handoff
    assert (parked.code, world.effects, handoff.done) == ("DENIED", [], [])
    assert ([s.key for s in handoff.undone], handoff.left) == (["a", "b"], {"crm": 2, "mail": 1})
    assert handoff == world.guard.handoff("run")


@pytest.mark.parametrize("then", ["resume", "rollback", "rollback inside"])
async def test_a_permission_lost_after_two_steps_of_three_ends_resumed_or_rolled_back(world, then):
    tool = world.tool(undo=True)
    parked = await parks(order(world, [tool] * 3, lambda name: name == "c" and world.revoke("crm")))
    assert (parked.handoff.half_done_groups, world.effects) == (["a"], ["a", "b"])
    world.restart()
    with pytest.raises(Parked, match="DENIED"):
        world.guard.run("run").rollback(tool)
    world.restore("crm")
    if then == "resume":
        await order(world, [tool] * 3)
        assert world.calls == ["a", "b", "c"]
        return
    if then == "rollback":
        world.guard.run("run").rollback(tool)
    else:
        async with world.run() as run:
            await run.rollback(tool)
        assert run.state == "rolled_back"
    assert (world.effects, world.calls[2:]) == ([], ["undo id-b", "undo id-a"])


async def test_an_announced_loss_undoes_the_group_before_it_takes_effect(world):
    tool = world.tool(undo=True)
    parked = await parks(order(world, [tool] * 3, lambda n: n == "c" and world.retire("crm", 30)))
    assert (parked.code, world.effects) == ("HANDOFF_REQUIRED", [])


async def test_a_group_starts_only_if_its_undo_fits_too(world):
    world.guard.limit("crm", 5, per="1d")
    parked = await parks(order(world, [world.tool(undo=True)] * 3))
    assert ("3 to undo" in parked.message, world.calls) == (True, [])
    await order(world, [world.tool()] * 3)


async def test_a_group_does_not_start_if_the_capability_of_its_undo_is_lost(world):
    world.revoke("crm.delete")
    assert (await parks(order(world, [world.tool(undo="crm.delete")] * 2))).code == "DENIED"
    assert world.calls == []


async def test_a_group_is_not_undone_past_an_unknown_step(world):
    tool, world.faults["c"] = world.tool(undo=True), TimeoutError()
    with pytest.raises(TimeoutError):
        await order(world, [tool] * 3)
    assert (world.effects, world.guard.handoff("run").code) == (["a", "b", "c"], "OUTCOME_UNKNOWN")
    assert (await parks(order(world, [tool] * 3))).code == "OUTCOME_UNKNOWN"
    world.guard.resolve("run", "c", happened=True)
    await order(world, [tool] * 3)
    assert world.calls == ["a", "b", "c"]


async def test_an_unknown_step_that_verify_finds_is_undone_with_the_rest(world):
    tool = world.tool(undo=True, verify=lambda name: f"id-{name}")
    world.faults["b"] = TimeoutError()
    with pytest.raises(TimeoutError):
        await order(world, [tool] * 2)
    assert world.effects == []


async def test_an_unknown_step_holds_its_group_and_no_other(world):
    tool, world.faults["a1"] = world.tool(undo=True), TimeoutError()
    with pytest.raises(Parked, match="OUTCOME_UNKNOWN"):
        async with world.run() as run:
            with pytest.raises(Parked, match="OUTCOME_UNKNOWN"):
                async with run.together():
                    with pytest.raises(TimeoutError):
                        await run.step("a1", tool, "a1")
                    await run.step("a2", tool, "a2")
            async with run.together():
                await run.step("b1", tool, "b1")
    assert (world.effects, run.state) == (["a1", "b1"], "parked")


async def test_a_group_is_not_undone_past_a_write_with_no_undo(world):
    tool, world.faults["d"] = world.tool(undo=True), NothingHappened()
    with pytest.raises(NothingHappened):
        await order(world, [tool, world.tool("mail"), tool, tool])
    assert (world.effects, world.guard.handoff("run").code) == (["a", "b"], "GROUP_INCOMPLETE")
    world.faults.clear()
    await order(world, [tool, world.tool("mail"), tool, tool])
    assert world.effects == ["a", "b", "c", "d"]


async def test_missing_evidence_never_triggers_an_undo(world):
    world.guard.watch("mail", lambda: not world.calls or 1 / 0)
    parked = await parks(order(world, [world.tool(undo=True, seconds=2), world.tool("mail")]))
    assert (parked.code, world.effects) == ("NO_MONITORING", ["a"])


@pytest.mark.parametrize("happened", [True, False])
async def test_an_undo_with_an_unknown_outcome_is_not_repeated_on_a_guess(world, happened):
    tool = world.tool(undo=True)
    world.faults.update({"b": NothingHappened(), "undo id-a": TimeoutError()})
    with pytest.raises(NothingHappened):
        await order(world, [tool] * 2)
    world.faults.clear()
    parked = await parks(order(world, [tool] * 2))
    assert [step.key for step in parked.handoff.unknown] == ["undo/a"]
    if happened:
        world.effects.remove("a")
    world.guard.resolve("run", "undo/a", happened=happened)
    await order(world, [tool] * 2)
    assert world.effects == ["a", "b"]


async def test_a_refusal_that_the_program_swallows_still_undoes_the_group(world):
    with pytest.raises(Parked):
        async with world.run() as run, run.together():
            await run.step("a", world.tool(undo=True), "a")
            world.revoke("mail")
            await parks(run.step("b", world.tool("mail"), "b"))
    assert world.effects == []


async def test_a_whole_group_is_not_undone_by_a_later_failure(world):
    tool = world.tool(undo=True)
    await order(world, [tool] * 2)
    with pytest.raises(ZeroDivisionError):
        await order(world, [tool] * 2, lambda name: name == "b" and 1 / 0)
    world.guard.run("run").rollback(tool)
    assert world.effects == ["a", "b"]
    world.guard.run("run").rollback(tool, everything=True)
    assert world.effects == []


async def test_a_partial_run_parks_between_groups(world):
    tool = world.tool(undo=True)
    world.guard.limit("crm", 9, per="1d")
    with pytest.raises(Parked) as parked:
        async with world.run(needs={"crm": 20}, partial=True) as run:
            for number in range(10):
                async with run.together({"crm": 2}):
                    await run.step(f"a{number}", tool, f"a{number}")
                    await run.step(f"b{number}", tool, f"b{number}")
    assert (len(world.effects), parked.value.handoff.half_done_groups) == (6, [])


async def test_an_undo_can_ask_for_its_steps_arguments_but_never_gets_a_mask(world, tmp_path):
    undone = []

    def refund(result, order, currency, token):
        undone.append((result, order, currency, token))

    @lameduck.tool("pay", undo=refund)
    def charge(order, token, currency="EUR"):
        return 7

    with pytest.raises(ZeroDivisionError):
        async with world.run("now") as run, run.together():
            await run.step("k", charge, (1, 2), "secret")
            raise ZeroDivisionError
    assert undone == [(7, (1, 2), "EUR", "secret")]
    async with world.run("later") as run:
        await run.step("k", charge, (1, 2), "secret")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parked, match="cannot be undone"):
        patch.setenv("LAMEDUCK_HOME", str(tmp_path / "another key"))
        world.guard.run("later").rollback()
    assert len(undone) == 1
    world.guard.run("later").rollback()
    assert undone == [(7, (1, 2), "EUR", "secret")] * 2


async def test_a_read_in_an_undone_group_is_read_again(world):
    tools = [world.tool(undo=True), world.tool("look", effect="read"), world.tool("mail")]
    world.faults["c"] = NothingHappened()
    with pytest.raises(NothingHappened):
        await order(world, tools)
    world.faults.clear()
    await order(world, tools)
    assert world.calls == ["a", "b", "c", "undo id-a", "a", "b", "c"]
