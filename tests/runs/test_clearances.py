"""A verdict that is reused is the one that judging afresh would give."""

import random
from contextlib import suppress

import pytest

import lameduck
from lameduck.flows import admission, asking, clearance, monitor


@pytest.mark.parametrize("seed", range(3))
async def test_a_reused_verdict_is_the_fresh_one(world, seed, monkeypatch):
    pick, recall, admit, reused = random.Random(seed), clearance.recall, admission._admit, []
    probe = {"answer": True}

    def checked_admit(tx, session, request, strict):
        def checked_recall(session, name, revision, now):
            verdict = recall(session, name, revision, now)
            if verdict:
                scope = admission.scope_of(session, request, now)
                fresh, needs = asking.ask(tx, session, revision, scope, now)
                assert verdict == fresh
                assert not asking.costs_a_write(session, needs)
            reused.append(bool(verdict))
            return verdict

        monkeypatch.setattr(clearance, "recall", checked_recall)
        return admit(tx, session, request, strict)

    monkeypatch.setattr(admission, "_admit", checked_admit)
    monkeypatch.setattr(monitor.Monitor, "add", lambda *_: None)
    tools = [world.tool(name, effect=effect) for name in "ab" for effect in ("read", "write")]
    changes = [
        lambda name: world.clock.advance(pick.choice([2, 4000])),
        lambda name: world.revoke(name),
        lambda name: world.retire(name, "30d"),
        lambda name: world.guard.limit(name, 1000, per="1m"),
        lambda name: world.guard.watch(name, lambda: probe["answer"]),
        lambda name: probe.update(answer=False),
    ]
    for turn, change in enumerate(pick.sample(changes, len(changes))):
        world.restart(caller=f"caller-{turn}")
        for name in "abc":
            with suppress(lameduck.Refused):
                world.restore(name)
        with suppress(lameduck.Parked):
            async with world.run(f"run-{turn}", {"a": 50}, partial=pick.random() < 0.3) as run:
                for number in range(16):
                    with suppress(lameduck.Parked):
                        if number == 8:
                            change(pick.choice("abc"))
                        elif number == 12:
                            await run.need({"c": 1})
                        await run.step(str(number), pick.choice(tools), str(number))
    assert set(reused) == {True, False}
