"""A resumed run takes the path that it took before."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress

import httpx
import pydantic
import pytest

import lameduck
from lameduck import Lost, NothingHappened, Parked
from lameduck.effects.blocking import drive
from lameduck.runs import around, stepping
from lameduck.store.failures import exceptions
from tests.runs.conftest import World


@pytest.fixture
def one_world(tmp_path, clock):
    made = World(str(tmp_path / "store.db"), clock, "async")
    yield made
    made.guard.close()


class Declined(NothingHappened):
    def __init__(self, card, *, reason):
        super().__init__(f"{card} was declined")
        self.reason = reason


async def pay(world, **options):
    caught = []
    with suppress(Parked):
        async with world.run(**options) as run:
            for card in ("visa", "amex"):
                try:
                    await run.step(card, world.tool(card), card)
                    break
                except (Declined, Parked, TimeoutError) as error:
                    caught.append(error)
    return caught


@pytest.mark.parametrize("fault", [Declined("visa", reason="funds"), Lost("DENIED")], ids=repr)
async def test_an_error_that_led_to_a_fallback_is_replayed(world, fault):
    world.faults["visa"] = fault
    [first] = await pay(world)
    world.faults.clear()
    world.clock.advance("2h")
    for _ in range(2):
        [again] = await pay(world)
        assert (type(again), str(again)) == (type(first), str(first))
        assert "retry_failed=['visa']" in again.__notes__[0]
    assert world.effects == ["amex"]
    with lameduck.Operator(world.url) as operator:
        assert (operator.run("run").state, operator.verify().problems) == ("finished", [])


async def test_an_unknown_write_that_did_not_happen_stays_behind_its_fallback(one_world):
    one_world.faults["visa"] = TimeoutError()
    await pay(one_world)
    one_world.faults.clear()
    one_world.guard.resolve("run", "visa", happened=False)
    await pay(one_world)
    assert one_world.calls == ["visa", "amex"]


@pytest.mark.parametrize("retry", [True, ["visa"]])
async def test_a_program_can_ask_for_failed_steps_to_be_tried_again(one_world, retry):
    one_world.faults["visa"] = Declined("visa", reason="funds")
    await pay(one_world)
    one_world.faults.clear()
    assert await pay(one_world, retry_failed=["other"])
    assert not await pay(one_world, retry_failed=retry)
    assert one_world.effects == ["amex", "visa"]


async def test_an_error_is_tried_again_if_its_fallback_did_nothing(one_world):
    one_world.faults.update(dict.fromkeys(("visa", "amex"), Declined("both", reason="funds")))
    await pay(one_world)
    one_world.faults.clear()
    await pay(one_world)
    assert one_world.effects == ["visa"]


async def test_an_error_that_ended_the_entry_is_tried_again_after_tidying_up(world):
    async def work():
        async with world.run() as run:
            try:
                await run.step("a", world.tool(), "a")
            finally:
                await run.step("log", world.tool(), "log")

    world.faults["a"] = NothingHappened()
    with pytest.raises(NothingHappened):
        await work()
    world.faults.clear()
    await work()
    assert world.effects == ["log", "a"]


async def test_gathered_siblings_are_no_fallback(one_world):
    async def work():
        async with one_world.run() as run:
            steps = (run.step(f"k{n}", one_world.tool(), n) for n in range(40))
            await asyncio.gather(*steps, return_exceptions=True)

    one_world.faults[0] = NothingHappened()
    await work()
    one_world.faults.clear()
    await work()
    assert sorted(one_world.effects) == list(range(40))


async def test_a_refused_need_is_replayed(one_world):
    async def work():
        async with one_world.run() as run:
            name = "old"
            try:
                await run.need({name: 1})
            except Parked:
                name = "new"
                await run.need({name: 1}, replace=True)
            await run.step(name, one_world.tool(name), name)

    one_world.revoke("old")
    await work()
    one_world.restore("old")
    await work()
    assert one_world.effects == ["new"]


async def test_a_step_that_timed_out_before_it_started_is_not_made_beside_its_fallback(one_world):
    async def work():
        async with one_world.run() as run:
            with suppress(TimeoutError):
                await asyncio.wait_for(run.step("a", one_world.tool("slow"), "a"), 0.05)
                return
            await run.step("b", one_world.tool(), "b")

    one_world.guard.watch("slow", lambda: asyncio.sleep(0.5, True))
    await work()
    one_world.guard.watch("slow", lambda: True)
    await work()
    assert one_world.effects == ["b"]


def test_an_adapter_says_that_a_step_is_independent_or_that_a_model_reads_it(tmp_path):
    calls, guard = [], lameduck.Guard(tmp_path / "store.db")

    @lameduck.tool("crm")
    def fail(error):
        calls.append(error)
        raise {"item": NothingHappened, "read": KeyError, "lost": TimeoutError}[error]("no")

    def step(key, **switches):
        flow = stepping.step(around.session(), None, key, (fail, (key,), {}), **switches)
        return type(drive(flow).error)

    for _ in range(2):
        with guard.run("run") as run:
            assert step("item", independent=True) is NothingHappened
            run.step("write", lameduck.tool("crm")(lambda: None))
            assert step("read", model_reads=True) is step("read", model_reads=True) is KeyError
    assert (calls, run.state) == (["item", "read", "item"], "finished")
    with pytest.raises(Parked, match="OUTCOME_UNKNOWN"), guard.run("run"):
        assert step("lost", model_reads=True) is TimeoutError


def real_errors():
    request = httpx.Request("POST", "http://127.0.0.1/?api_key=hunter2hunter2")
    with pytest.raises(httpx.HTTPStatusError) as status:
        httpx.Response(402, request=request, text="no funds").raise_for_status()
    with pytest.raises(pydantic.ValidationError) as invalid:
        pydantic.TypeAdapter(int).validate_python("x")

    class Local(Exception):
        def __str__(self):
            return self.client.name

    local = Local()
    local.client = type("Client", (), {"name": "key hunter2hunter2"})
    group = ExceptionGroup("several", [KeyError("a"), Declined("visa", reason="funds")])
    return status.value, invalid.value, local, group, FileNotFoundError(2, "gone", "a.txt")


def test_a_stored_error_keeps_its_class_and_plain_attributes_and_no_secret():
    errors = real_errors()
    bodies = [exceptions.dump(error, ["hunter2hunter2"]) for error in errors]
    assert b"hunter2" not in b"".join(bodies)
    copies = [exceptions.load(body)[0] for body in bodies]
    assert all(isinstance(copy, type(error)) for copy, error in zip(copies, errors, strict=True))
    status, _, local, group, missing = copies
    assert (status.response.status_code, status.response.text) == (402, "no funds")
    assert (str(local), group.exceptions[1].reason) == ("key [masked]", "funds")
    assert status.response.headers["Content-Length"] == "8"
    assert (missing.errno, missing.filename) == (2, "a.txt")


async def test_an_error_that_format_1_kept_as_text_is_replayed(one_world):
    one_world.faults["visa"] = Declined("visa", reason="funds")
    await pay(one_world)
    one_world.guard.close()
    with closing(sqlite3.connect(one_world.url)) as store:
        schema = (lameduck.store.migrations._SCHEMA / "2/10_step_errors.sql").read_text()
        store.executescript(f"DROP TABLE step_errors; {schema}")
    one_world.faults.clear()
    one_world.restart()
    [again] = await pay(one_world)
    assert (type(again), str(again)) == (Declined, "visa was declined")
    assert one_world.effects == ["amex"]


class Stop(BaseException):
    pass


async def follow(world, name, choices, stop_at):
    """Each choice tries its ways in order, each some times: one step, or a group of two."""
    tool, trace = world.tool(undo=True), []

    async def attempt(run, keys):
        if len(trace) == stop_at:
            raise Stop
        trace.append(keys)
        if len(keys) == 1:
            await run.step(keys[0], tool, keys[0])
            return
        async with run.together({"crm": 2}):
            for key in keys:
                await run.step(key, tool, key)

    async with world.run(name) as run:
        for ways in choices:
            for keys in ways:
                with suppress(Declined):
                    await attempt(run, keys)
                    break


class Flaky(dict):
    def __init__(self, rng):
        self.rng = rng

    def get(self, name):
        fails = "/" in name and not name.startswith("undo") and self.rng.random() < 0.45
        return Declined(name, reason="luck") if fails else None


async def test_any_program_keeps_its_choices_however_often_it_is_resumed(world):
    for seed in range(3 if world.url.startswith("postgres") else 12):
        rng, choices = random.Random(seed), []
        for choice in range(4):
            ways = [
                tuple(f"{seed}/{choice}/{way}/{n}" for n in range(rng.choice((1, 1, 2))))
                for way in range(3)
            ]
            choices.append([way for way in ways for _ in range(rng.choice((1, 2)))])
        world.faults, world.effects = Flaky(rng), []
        for stop_at in (rng.randrange(6), rng.randrange(10), None):
            with suppress(Stop):
                await follow(world, f"run-{seed}", choices, stop_at)
        chosen = {key.rsplit("/", 1)[0] for key in world.effects}
        assert len(chosen) == len({way.rsplit("/", 1)[0] for way in chosen}), seed
        assert len(world.effects) == len(set(world.effects)), seed

        # With the service mended, only what came after the last write may be tried again.
        world.faults, world.calls = {}, []
        last = max((int(key.split("/")[1]) for key in world.effects), default=-1)
        await follow(world, f"run-{seed}", choices, None)
        assert all(int(key.split("/")[1]) > last for key in world.calls), seed
