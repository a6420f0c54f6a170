import json
import threading

import pytest

import lameduck
from lameduck import Lost, Parked, Standing
from lameduck.core.receipts import Kind
from lameduck.store.keys import is_signed


async def parks(work):
    with pytest.raises(Parked) as parked:
        await work
    return parked.value


async def test_a_plan_that_does_not_fit_a_sunset_makes_no_effect_and_resumes_once_it_fits(world):
    tool = world.tool(seconds=60)
    world.retire("crm", "6m", successor="crm2")
    parked = await parks(world.batch(tool, 10, per_step="1m"))
    assert (parked.code, parked.successor, world.calls) == ("HANDOFF_REQUIRED", "crm2", [])
    assert parked.handoff.left == {"crm": 10}
    assert world.guard.handoff("run") == parked.handoff
    world.retire("crm", "1h")
    world.restart()
    assert len(await world.batch(tool, 10, per_step="1m")) == 10


async def test_a_partial_run_goes_as_far_as_is_safe(world):
    world.retire("crm", "6m")
    parked = await parks(world.batch(world.tool(seconds=60), 10, per_step="1m", partial=True))
    assert (len(world.effects), parked.handoff.left) == (4, {"crm": 6})


async def test_durations_are_learned_with_the_time_between_steps_and_without_time_parked(world):
    tool = world.tool(seconds=10)
    for stop in (5, 10):
        async with world.run("teacher") as run:
            for n in range(stop):
                world.clock.advance(20)
                await run.step(f"k{n}", tool, f"t{n}")
        world.clock.advance("1d")
    world.restart()
    world.retire("crm", 360)
    assert "5m (learned)" in (await parks(world.batch(tool, 10))).message
    assert len(await world.batch(tool, 9, "shorter")) == 9


async def test_after_a_cutoff_a_run_that_depends_on_the_capability_goes_on(world):
    tool = world.tool()
    async with world.run("old", {"crm": 2}) as run:
        world.retire("crm", "1h", cutoff=world.clock())
        await run.step("k", tool, "old")
    for planned in (True, False, True):
        assert (await parks(world.batch(tool, 1, "new", planned=planned))).code == "DEPRECATED"
    assert world.effects == ["old"]


async def test_two_thousand_calls_at_five_hundred_a_minute_simply_run(world):
    times, start = [], world.clock()
    world.guard.limit("llm", 500, per="1m")
    tool = lameduck.tool("llm", effect="read")(lambda n: times.append(world.clock()))
    await world.batch(tool, 2000)
    minutes = [int((at - start).total_seconds() / 60) for at in times]
    assert minutes == sorted([0, 1, 2, 3] * 500)


async def test_five_hundred_calls_against_a_hundred_an_hour_stop_before_the_first(world):
    world.guard.limit("crm", 100, per="1h")
    parked = await parks(world.batch(world.tool(), 500))
    assert (parked.code, parked.retry_at) == ("QUOTA_EXHAUSTED", None)
    assert world.calls == []
    world.restart()
    assert len(await world.batch(world.tool(), 3)) == 3


async def test_a_quota_that_fits_exactly_is_used_up_even_if_a_step_is_skipped(world):
    world.guard.limit("crm", 3, per="1h")
    world.faults["b"] = lameduck.NothingHappened()
    async with world.run(needs={"crm": 3}) as run:
        await run.step("a", world.tool(), "a")
        with pytest.raises(lameduck.NothingHappened):
            await run.step("b", world.tool(), "b")
        await run.step("c", world.tool(), "c")
    assert (await parks(world.batch(world.tool(), 1, "next"))).code == "QUOTA_EXHAUSTED"


async def test_a_quota_cut_in_mid_run_stops_the_next_write(world):
    left = [1000]
    world.guard.watch("crm", lambda: Standing(remaining=left[0] if len(world.calls) < 3 else 100))
    parked = await parks(world.batch(world.tool(seconds=2), 500))
    assert (parked.code, len(world.calls)) == ("QUOTA_EXHAUSTED", 3)
    assert "fell from" in " ".join(finding.message for finding in parked.handoff.findings)


async def test_open_runs_reserve_their_needs_and_give_them_back(world):
    world.guard.limit("crm", 100, per="1d")
    async with world.run("a", {"crm": 40}), world.run("b", {"crm": 40}):
        assert "other work needs 80" in (await parks(world.batch(world.tool(), 40, "c"))).message
    assert len(await world.batch(world.tool(), 40, "c")) == 40


async def test_capabilities_under_one_limit_share_it(world):
    world.guard.limit("git/*", 10, per="1d")
    with pytest.raises(Parked, match="QUOTA_EXHAUSTED"):
        async with world.run(needs={"git/add": 6, "git/commit": 6}):
            pass


@pytest.mark.parametrize(("server", "fits"), [("git", False), ("crm", True)])
async def test_a_servers_tools_that_name_one_pool_share_its_quota(world, server, fits):
    needs = {"git/add": 6, f"{server}/commit": 6}
    for name in needs:
        world.guard.watch(name, lambda: Standing(remaining=10, pool="writes"))
    async with world.run(needs=needs, partial=True) as run:
        assert (await run.check()).stops is not fits


async def test_a_write_never_goes_out_on_evidence_over_a_second_old(world):
    looks = []
    world.guard.watch("crm", lambda: looks.append(world.clock()) or len(world.calls) < 4)
    parked = await parks(world.batch(world.tool(seconds=0.5), 10))
    assert (parked.code, len(world.calls), len(looks)) == ("DENIED", 4, 3)


async def test_unchanged_probes_are_folded_together(world):
    world.guard.watch("crm", lambda: len(world.calls) < 5)
    await parks(world.batch(world.tool(seconds=2), 10))
    looks = [r.facts for r in world.receipts("capability:crm") if r.kind == Kind.MONITORING]
    assert [look["unchanged_before"] for look in looks] == [0, 4]


async def test_losing_what_the_run_does_not_need_is_recorded_and_stops_nothing(world):
    world.guard.watch("other", lambda: False)
    await world.batch(world.tool(), 2)
    assert Kind.DELTA in [receipt.kind for receipt in world.receipts("capability:other")]


async def test_a_probe_that_keeps_failing_stops_writes_and_not_reads(world):
    world.guard.watch("crm", lambda: 1 / 0, max_age="1m")
    assert await world.batch(world.tool(effect="read"), 1, "reader")
    parked = await parks(world.batch(world.tool(), 1))
    assert (parked.code, world.calls) == ("NO_MONITORING", ["reader0"])
    assert "ZeroDivisionError" in parked.message
    assert await world.batch(world.tool(), 1, accept_risk="the probe is known to be broken")


async def test_a_probe_that_fails_once_stops_nothing(world):
    answers = iter([None, True])
    world.guard.watch("crm", lambda: next(answers))
    assert await world.batch(world.tool(), 1)


async def test_a_probe_that_never_returns_stops_writes_in_its_time(world):
    never = threading.Event()
    world.guard.watch("crm", never.wait, timeout=0.05)
    parked = await parks(world.batch(world.tool(), 1))
    never.set()
    assert (parked.code, world.calls) == ("NO_MONITORING", [])


async def test_an_async_probe_serves_either_kind_of_run(world):
    async def probe():
        return False

    world.guard.watch("crm", probe)
    assert (await parks(world.batch(world.tool(), 1))).code == "DENIED"


async def test_no_evidence_is_recorded_and_stops_only_a_run_that_requires_it(world):
    strict = await parks(world.batch(world.tool(), 1, "strict", require_monitoring=True))
    await world.batch(world.tool(), 1)
    seen = next(r.facts for r in world.receipts() if r.kind == Kind.MONITORING)
    assert (strict.code, seen["verdicts"]) == ("NO_MONITORING", {"crm": "NO_MONITORING"})
    world.restart()
    assert await world.batch(world.tool(), 1, "strict", require_monitoring=True)


@pytest.mark.parametrize(("probed", "hits"), [(False, 1), (True, 2)])
async def test_twenty_retries_of_a_lasting_denial_barely_reach_the_server(world, probed, hits):
    tool, world.faults["crm"] = world.tool(), Lost("DENIED", "the scope is gone")
    for number in range(20):
        world.restart()
        if probed:
            world.guard.watch("crm", lambda: True)
        parked = await parks(world.batch(tool, 1, f"run{number % 3}"))
        assert "the scope is gone" in parked.message
    assert len(world.calls) == hits


async def test_one_stray_refusal_does_not_retire_a_tool_for_good(world):
    tool, world.faults["crm"] = world.tool(), Lost("TOOL_RETIRED", successor="crm2")
    first = await parks(world.batch(tool, 2))
    assert (first.successor, first.retry_at) == ("crm2", world.clock.after(30))
    assert isinstance(first.__cause__, Lost)
    world.clock.advance(30)
    assert (await parks(world.batch(tool, 2))).retry_at == world.clock.after(60)
    world.faults.clear()
    world.clock.advance(60)
    assert len(await world.batch(tool, 2)) == 2


async def test_a_probe_that_sees_access_come_back_lifts_a_loss_at_once(world):
    granted = [True]
    tool, world.faults["crm"] = world.tool(), Lost("DENIED")
    world.guard.watch("crm", lambda: granted[0])
    for granted[0] in (True, True, True, False):
        await parks(world.batch(tool, 1))
    world.faults.clear()
    granted[0] = True
    assert await world.batch(tool, 1)


async def test_one_callers_loss_is_not_anothers(world):
    tool, world.faults["crm"] = world.tool(), Lost("DENIED")
    await parks(world.batch(tool, 1))
    world.faults.clear()
    world.restart(caller="bob")
    assert await world.batch(tool, 1, take_over=True)


async def test_a_short_rate_limit_is_waited_out_and_one_that_persists_parks(world):
    refusals = [Lost("RATE_LIMITED", retry_after=20)] * 2

    def flaky(name):
        if refusals:
            raise refusals.pop()

    start, tool = world.clock(), lameduck.tool("crm")(flaky)
    await world.batch(tool, 1)
    assert (world.clock() - start).seconds == 40
    refusals += [Lost("RATE_LIMITED", retry_after=20)] * 100
    parked = await parks(world.batch(tool, 1, "again"))
    assert (parked.code, len(refusals)) == ("RATE_LIMITED", 94)


async def test_an_agent_loop_adds_needs_and_can_turn_to_the_successor(world):
    old, new = world.tool("v1"), world.tool("v2")
    async with world.run() as run:
        await run.need({"v1": 3})
        await run.step("a", old, "a")
        world.retire("v1", 10, successor="v2")
        assert (await run.check()).deprecation["v1"] == "DEPRECATION_IMMINENT"
        parked = await parks(run.step("b", old, "b"))
        assert (await run.check()).deprecation["v1"] == "HANDOFF_REQUIRED"
        await run.need({parked.successor: 2}, replace=True)
        await run.step("b", new, "b")
    assert (run.state, world.effects) == ("finished", ["a", "b"])


async def test_needs_added_on_the_way_are_not_counted_twice_on_resume(world):
    async def work():
        async with world.run() as run:
            for name in "abc":
                await run.need({"crm": 1})
                await run.step(name, world.tool(), name)

    world.guard.limit("crm", 2, per="1d")
    for _ in range(2):
        assert (await parks(work())).handoff.left == {"crm": 1}
    world.guard.limit("crm", 3, per="1d")
    await work()
    assert world.effects == ["a", "b", "c"]


async def test_the_handoff_is_signed_and_says_which_state_refers_to_what_was_lost(world):
    with pytest.raises(Parked) as parked:
        async with world.run(needs={"crm": 2}) as run:
            await run.save("cart", {"id": await run.step("a", world.tool(), "a")})
            await run.save("cursor", 4, depends_on="crm")
            await run.save("note", {"text": "ring `Bob`\x1b[2J", "api_key": "hunter2"})
            world.revoke("crm")
            await run.step("b", world.tool(), "b")
    handoff = parked.value.handoff
    assert handoff.stale_state == ["cart", "cursor"]
    assert "hunter2" not in str(handoff) + handoff.to_json()
    assert "\x1b" not in str(handoff)
    fields = json.loads(handoff.to_json())
    signature = fields.pop("signature")
    signed = json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert is_signed(signed.encode(), handoff.signer, signature)
    world.restore("crm")
    async with world.run() as run:
        assert run.saved["note"]["api_key"] == "hunter2"


async def test_a_run_that_parks_and_resumes_leaves_every_kind_of_receipt(world):
    world.guard.watch("crm", lambda: len(world.calls) != 1)
    world.retire("crm", "1d")
    await parks(world.batch(world.tool(seconds=2), 2))
    world.calls.append("mended")
    await world.batch(world.tool(), 2)
    kinds = {receipt.kind for receipt in world.receipts()}
    assert kinds >= {kind for kind in list(Kind)[:8] if kind is not Kind.NOTICE}
