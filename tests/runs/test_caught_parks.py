"""What becomes of the work beside a `Parked` that a task group or a loop has met."""

import asyncio
import warnings

import anyio
import pytest

import lameduck
from lameduck import Parked
from tests.runs.test_same_path import one_world  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("group", [asyncio.TaskGroup, anyio.create_task_group])
@pytest.mark.parametrize("wrap", [lambda step: step, asyncio.gather], ids=["awaited", "gathered"])
async def test_a_park_in_a_groups_body_lets_its_writes_end(one_world, group, wrap):
    began, has_parked = asyncio.Event(), asyncio.Event()

    @lameduck.tool("crm")
    async def slow():
        began.set()
        await has_parked.wait()
        for _ in range(10):
            await asyncio.sleep(0)

    one_world.revoke("mail")
    with pytest.raises(ExceptionGroup):
        async with one_world.run() as run, group() as tasks:
            for work in (lambda: run.step("slow", slow), asyncio.Event().wait):
                tasks.create_task(work()) if group is asyncio.TaskGroup else tasks.start_soon(work)
            await began.wait()
            try:
                await wrap(run.step("mail", one_world.tool("mail"), "mail"))
            finally:
                has_parked.set()
    handoff = one_world.guard.handoff("run")
    assert ([one.key for one in handoff.done], handoff.unknown) == (["slow"], [])


async def mail_all(world, key, fallback=None, items=4, **options):
    """What the program is warned of."""
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", RuntimeWarning)
        async with world.run(**options) as run:
            for item in range(items):
                try:
                    await run.step(key.format(item), world.tool("mail"), item)
                except Parked:
                    if fallback:
                        await run.step(fallback.format(item), world.tool("sms"), item)
            await run.step("summary", world.tool(), "summary")
    return [str(one.message) for one in told if "has finished" in str(one.message)]


@pytest.mark.parametrize("key", ["mail/{}", "user{}@example.com"])
async def test_a_run_that_finishes_without_a_loops_items_says_so(one_world, key):
    one_world.guard.limit("mail", 2, per="1d")
    [told] = await mail_all(one_world, key)
    assert f"without {key.format(2)!r} and 1 more" in told and "retry_failed=True" in told
    one_world.clock.advance("1d")
    assert not await mail_all(one_world, key, retry_failed=True)
    assert one_world.effects == [0, 1, "summary", 2, 3]


@pytest.mark.parametrize(
    "loop", [("mail/{}", "sms/{}"), ("{}-mail", "{}-sms"), ("mail/{}", None, 1)], ids=str
)
async def test_a_fallback_is_no_reason_to_warn(one_world, loop):
    one_world.revoke("mail")
    assert not await mail_all(one_world, *loop)
