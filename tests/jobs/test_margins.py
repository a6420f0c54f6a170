"""How near to a deadline work goes on follows from what is known of its time."""

import pytest

import lameduck
from tests.jobs.conftest import both_drivers, parked


@lameduck.tool("till", undo=lambda receipt: None)
def ring_up():
    return "receipt"


@lameduck.tool("shelf", undo=lambda taken: None)
def take():
    return "taken"


@lameduck.tool("till", effect="read")
def look():
    return "seen"


async def lone_write(run):
    await run.step("write", ring_up)


async def lone_read(run):
    await run.step("read", look)


def group_of(*tools, declared=True):
    needs = {one.capability: tools.count(one) for one in tools}

    async def group(run):
        async with run.together(needs if declared else None):
            for place, tool in enumerate(tools):
                await run.step(f"step-{place}", tool)

    return group


def time_both_tools(drill):
    with drill.guard.run("before") as run:
        run.step("till", ring_up)
        run.step("shelf", take)


@pytest.mark.parametrize(
    ("body", "timed", "options", "seconds"),
    [
        (lone_read, False, {}, 0),
        (lone_write, True, {}, 5 + 5),
        (lone_write, False, {}, 5 + 60),
        (lone_write, True, {"needs": {"till": 1}}, 5 + 60),
        (lone_write, True, {"margin": "1m"}, 5 + 60),
        (lone_read, True, {"margin": "20s"}, 5 + 20),
        (lone_write, True, {"per_step": "2s"}, 2 + 60),
        (group_of(ring_up, ring_up), True, {}, 20 + 20),
        (group_of(ring_up, ring_up), False, {}, 20 + 60),
        (group_of(*[ring_up] * 7), True, {}, 70 + 60),
        (group_of(ring_up, declared=False), True, {}, 10 + 60),
    ],
)
def test_the_time_that_work_needs_before_a_deadline(drill, agent, body, timed, options, seconds):
    if timed:
        time_both_tools(drill)
    job, made = agent.job(body, **options), len(drill.calls)
    drill.operator.retire("till", deadline=drill.clock.after(seconds or "1ms"), new=True)
    drill.clock.advance(0 if seconds else "1ms")
    assert parked(job, "late").code == ("HANDOFF_REQUIRED" if seconds else "TOOL_RETIRED")
    assert len(drill.calls) == made
    drill.operator.restore("till")
    drill.operator.cancel_retirement("till")
    drill.operator.retire("till", deadline=drill.clock.after(seconds + 0.5), new=True)
    job("in time")
    assert {call.outcome for call in drill.calls[made:]} == {"done"}


@both_drivers
def test_a_started_group_makes_its_last_call_to_an_ending_tool_and_is_not_undone(drill, agent):
    time_both_tools(drill)
    drill.retire("till", after="12s", at_call=2)
    job = agent.job(group_of(ring_up, ring_up, *[take] * 20))
    job("run")
    assert len(drill.effects) == 2 + 22
    assert parked(job, "next").code == "TOOL_RETIRED"
