"""The steps not yet begun go to a declared successor, where that is safe."""

import pytest

import lameduck
from tests.jobs.conftest import both_drivers, parked


@lameduck.tool("people.v3")
def add_human(email):
    return f"v3 {email}"


@lameduck.tool("people.v2", successor=add_human, undo=lambda made: None)
def add_person(email):
    return f"v2 {email}"


@lameduck.tool("people.v1", successor=add_person, undo=lambda made: None)
def add_contact(email):
    return f"v1 {email}"


async def onboard(run, emails):
    return [await run.step(email, add_contact, email) for email in emails]


def needs(emails):
    return {"people.v1": len(emails)}


def moves(operator, run="run"):
    receipts = operator.receipts(f"run:{run}", limit=1000).items
    return [(r.facts["from"], r.facts["to"]) for r in receipts if r.facts.get("action") == "moved"]


@pytest.mark.parametrize("planned", [needs, None])
@pytest.mark.parametrize("announced", [True, False])
@both_drivers
def test_the_rest_goes_to_the_successor_and_replays_as_it_was_made(
    drill, agent, announced, planned
):
    drill.retire("people.v1", at_call=2, announced=announced)
    job = agent.job(onboard, needs=planned)
    assert job("run", list("abc")) == ["v1 a", "v2 b", "v2 c"]
    drill.restore()
    assert job("run", list("abc")) == ["v1 a", "v2 b", "v2 c"]
    assert (len(drill.effects), moves(drill.operator)) == (3, [("people.v1", "people.v2")])


def test_work_that_would_outlast_the_capability_moves_before_it_starts(stored):
    stored.operator.retire("people.v1", deadline=stored.clock.after("10m"), new=True)
    job = stored.job(onboard, needs=needs, per_step="4m")
    assert job("long", list("abc")) == ["v2 a", "v2 b", "v2 c"]
    assert job("short", ["a"]) == ["v1 a"]
    assert stored.operator.run("long").needs == {"people.v1": 0, "people.v2": 3}


def test_the_needs_move_too_and_stay_moved_on_a_resume(drill, agent):
    drill.retire("people.v1", at_call=2)
    drill.revoke("people.v2", at_call=2)
    stop = parked(agent.job(onboard, needs=needs), "run", list("abcd"))
    assert (stop.code, stop.handoff.left) == ("DENIED", {"people.v2": 2})
    drill.restore()
    drill.cut_quota("people.v2", 2, announced=True)
    assert [one.result for one in agent.resume()] == [["v1 a", "v2 b", "v2 c", "v2 d"]]


def test_needs_that_are_added_later_move_and_so_does_the_successor(drill, agent):
    @agent.job
    async def later(run):
        await run.need({"people.v1": 2})
        return await onboard(run, "ab")

    drill.retire("people.v1")
    drill.retire("people.v2")
    assert later("run") == ["v3 a", "v3 b"]
    assert moves(drill.operator) == [("people.v1", "people.v2"), ("people.v2", "people.v3")]


def test_a_successor_that_is_declared_after_the_run_parked_brings_it_back(drill, agent):
    tools = [lameduck.tool("people.v0")(add_contact.function)]

    @agent.job(needs={"people.v0": 1})
    async def old(run):
        return await run.step("a", tools[-1], "a")

    drill.retire("people.v0")
    parked(old, "run")
    assert agent.states(after="1d") == {}
    tools.append(lameduck.tool("people.v0", successor=add_person)(add_contact.function))
    assert drill.guard.ready() == ["run"]
    assert [one.result for one in agent.resume()] == ["v2 a"]


@both_drivers
def test_a_started_group_is_undone_and_then_moves_whole(drill, agent):
    @agent.job
    async def pair(run):
        async with run.together({"people.v1": 2}):
            first = await run.step("a", opening, "a")
            return [first, await run.step("b", add_contact, "b")]

    opening = lameduck.tool(
        "people.v1", successor=add_person, undo=lameduck.tool("people.undo")(lambda made: None)
    )(lambda email: "v1")
    drill.retire("people.v1", at_call=2, announced=False)
    parked(pair, "run")
    assert [call.key for call in drill.effects] == ["a", "undo/a"]
    assert [one.result for one in agent.resume()] == [["v2 a", "v2 b"]]
    assert agent.alerts == []


def test_no_run_moves_to_a_last_successor_that_is_gone_itself(drill, agent):
    drill.retire("people.v2")
    drill.retire("people.v3")

    async def add(run):
        return await run.step("a", add_person, "a")

    assert parked(agent.job(add), "run").code == "TOOL_RETIRED"
    drill.restore("people.v2")
    assert agent.states(after="1m") == {"run": "finished"}
    assert [call.capability for call in drill.calls] == ["people.v2"]


def test_no_move_gets_round_a_denial(drill, agent):
    drill.revoke("people.v1", announced=True)
    drill.retire("people.v1")
    parked(agent.job(onboard, needs=needs), "run", ["a"])
    assert (agent.states(after="1d"), drill.calls) == ({}, [])


def test_no_move_gets_round_a_credential_that_runs_out(drill, agent):
    expiry = lameduck.Standing(credential_expires=drill.clock.after("10s"))
    agent.guard.watch("people.v1", lambda: expiry)
    assert parked(agent.job(onboard, needs=needs), "run", ["a"]).code == "HANDOFF_REQUIRED"
    assert drill.calls == []


def test_no_move_goes_past_an_unknown_step(drill, agent):
    @agent.job
    async def batch(run):
        return await run.map("add", add_contact, ["a", "b"])

    drill.lose_answer("people.v1")
    drill.retire("people.v1", at_call=2)
    assert parked(batch, "run").code == "TOOL_RETIRED"
    assert agent.states(after="1d") == {}
    drill.operator.resolve("run", "add/0", happened=True)
    assert agent.states() == {"run": "finished"}
    assert [call.capability for call in drill.effects] == ["people.v1", "people.v2"]


@pytest.mark.parametrize("declared", [True, False])
def test_no_move_is_made_where_saved_state_depends_on_the_old_one(drill, agent, declared):
    @agent.job
    async def keeping(run):
        made = await run.step("a", add_contact, "a")
        await run.save(
            "cart", 7 if declared else made, depends_on="people.v1" if declared else None
        )
        await run.step("b", add_contact, "b")

    drill.retire("people.v1", at_call=2)
    assert parked(keeping, "run").handoff.stale_state == ["cart"]
    assert (agent.states(after="1d"), len(drill.calls)) == ({}, 1)


def test_a_successor_that_could_not_take_over_is_refused():
    def create(email, name=""): ...

    with pytest.raises(TypeError, match=r"declared with @lameduck\.tool"):
        lameduck.tool("people.v0", successor=add_person.function)(create)
    with pytest.raises(TypeError, match="the same arguments"):
        lameduck.tool("people.v0", successor=add_person)(create)
    with pytest.raises(ValueError, match="another capability"):
        lameduck.tool("people.v2", successor=add_person)(add_contact.function)
