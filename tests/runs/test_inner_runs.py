"""A run that is entered inside another may be that one's fallback."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import lameduck
from lameduck import Lost, NothingHappened, Parked
from tests.runs.conftest import World


async def charge(world, card):
    async with world.run(f"by-{card}") as run:
        await run.step(card, world.tool(card), card)


async def pay(world, *others, inner=None, **options):
    async with world.run(**options) as run:
        with suppress(NothingHappened, Parked):
            await run.step("visa", world.tool("visa"), "visa")
            return
        for card in others:
            with suppress(NothingHappened):
                await charge(inner or world, card)
                return


@pytest.mark.parametrize("fault", [NothingHappened("declined"), Lost("DENIED")], ids=repr)
async def test_an_error_that_an_inner_run_followed_is_replayed(world, fault):
    world.faults.update(visa=fault, amex=NothingHappened("declined"))
    await pay(world, "amex", "wallet")
    del world.faults["visa"]
    world.clock.advance("2h")
    for _ in range(2):
        await pay(world, "amex", "wallet")
    assert world.effects == ["wallet"]
    with lameduck.Operator(world.url) as operator:
        assert (operator.run("run").state, operator.verify().problems) == ("finished", [])
    await pay(world, retry_failed=["visa"])
    assert world.effects == ["wallet", "visa"]


async def test_an_inner_run_counts_when_it_follows_a_replayed_error(world):
    async def enter():
        async with world.run() as run:
            with suppress(NothingHappened):
                return await run.step("visa", world.tool("visa"), "visa")
            with suppress(NothingHappened):
                async with world.run("by-amex") as inner:
                    return await inner.step("amex", amex)
            return await charge(world, "wallet")

    @lameduck.tool("amex", verify=lambda: False, lands_within="1s")
    def amex():
        raise answers.pop(0) if answers else NothingHappened("declined")

    answers, world.faults["visa"] = [ZeroDivisionError()], NothingHappened("declined")
    with pytest.raises(ZeroDivisionError):
        await enter()
    world.faults.clear()
    world.clock.advance("1h")
    for _ in range(2):
        await enter()
    assert world.effects == ["wallet"]


@pytest.mark.parametrize("fault", [NothingHappened("declined"), Lost("DENIED")], ids=repr)
async def test_an_inner_run_counts_when_a_worker_enters_it(world, fault):
    world.faults["visa"] = fault
    for _ in range(2):
        async with world.run() as run:
            try:
                await run.step("visa", world.tool("visa"), "visa")
            except (NothingHappened, Parked):
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(asyncio.run, charge(world, "amex")).result()
        world.faults.clear()
        world.clock.advance("2h")
    assert world.effects == ["amex"]


async def test_a_step_is_tried_again_if_the_inner_run_wrote_nothing(world):
    world.faults.update(visa=Lost("DENIED"), amex=NothingHappened("declined"))
    with pytest.raises(Parked):
        await pay(world, "amex")
    world.faults.clear()
    world.clock.advance("2h")
    await pay(world, "amex")
    assert world.effects == ["visa"]


async def test_a_step_is_tried_again_if_its_error_still_ended_the_entry(world):
    async def pay_or_tell():
        async with world.run() as run:
            try:
                await run.step("visa", world.tool("visa"), "visa")
            except NothingHappened:
                await charge(world, "notice")
                raise

    world.faults["visa"] = NothingHappened("declined")
    with pytest.raises(NothingHappened):
        await pay_or_tell()
    world.faults.clear()
    await pay_or_tell()
    assert world.effects == ["notice", "visa"]


async def test_an_inner_run_counts_when_it_is_on_another_store(world, tmp_path):
    other = World(str(tmp_path / "other.db"), world.clock, world.driver)
    world.faults["visa"] = NothingHappened("declined")
    with other.guard:
        await pay(world, "amex", inner=other)
        world.faults.clear()
        await pay(world, "amex", inner=other)
    assert (world.effects, other.effects) == ([], ["amex"])


async def test_an_inner_run_counts_after_it_was_pruned(world):
    world.faults["visa"] = NothingHappened("declined")
    with pytest.raises(ZeroDivisionError):
        async with world.run() as run:
            with suppress(NothingHappened):
                await run.step("visa", world.tool("visa"), "visa")
            await charge(world, "amex")
            raise ZeroDivisionError
    world.faults.clear()
    world.clock.advance("2d")
    with lameduck.Operator(world.url, clock=world.clock) as operator:
        operator.prune(older_than="1d")
        assert operator.run("by-amex").state == "pruned"
    await pay(world)
    assert world.effects == ["amex"]
