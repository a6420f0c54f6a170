"""Ordinary ways of writing a program, each of which could mislead a run."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, make_dataclass
from fractions import Fraction
from ipaddress import ip_address

import pytest

import lameduck
from lameduck import Operator


def state(path, run="run"):
    with Operator(path) as operator:
        return operator.run(run).state


def is_stored(secret, path):
    return any(secret in file.read_bytes() for file in (path, path.with_name("store.db-wal")))


def test_an_undo_gets_what_its_step_had_though_the_program_reuses_it(guard):
    undone, book = [], []

    def remove(made, row, book):
        undone.append((made, dict(row)))
        book.remove(made["id"])

    @lameduck.tool("crm", undo=remove)
    def create(row, book):
        book.append(row["name"])
        return {"id": row["name"]}

    row = {}
    with pytest.raises(ZeroDivisionError), guard.run("run") as run, run.together():
        for row["name"] in "ab":
            run.step(row["name"], create, row, book).pop("id")
        raise ZeroDivisionError
    assert undone == [({"id": name}, {"name": name}) for name in "ba"]
    assert book == []  # What the tool itself changes is no copy.


def test_a_failure_that_leaves_an_inner_group_undoes_the_outer_one(guard, service):
    service.faults["b"] = lameduck.NothingHappened()
    with pytest.raises(lameduck.NothingHappened), guard.run("run") as run, run.together():
        run.step("first", service.write, "first")
        with suppress(lameduck.NothingHappened), run.together():
            run.step("a", service.write, "a")
            run.step("b", service.write, "b")
    assert service.standing == {}


def test_a_resumed_group_finishes_if_what_is_left_of_it_fits(guard, service):
    def program(stop):
        with guard.run("run", {"crm": 3}) as run, run.together():
            for key in "abc":
                if key == stop:
                    raise KeyboardInterrupt
                run.step(key, service.write, key)

    with pytest.raises(KeyboardInterrupt):
        program("c")
    guard.watch("crm", lambda: lameduck.Standing(remaining=1))
    program(None)
    assert service.made == {"a": 1, "b": 1, "c": 1}


def test_a_whole_group_is_not_undone_when_a_step_that_it_went_without_fails_again(guard, service):
    def program():
        with guard.run("run") as run:
            with run.together():
                run.step("a", service.write, "a")
                with suppress(lameduck.NothingHappened):
                    run.step("optional", service.send, "optional")
            run.step("b", service.write, "b")

    service.faults["optional"] = lameduck.NothingHappened()
    program()
    service.faults["optional"] = lameduck.Lost("DENIED")
    with suppress(lameduck.Parked):
        program()
    assert sorted(service.standing) == ["a", "b"]


def test_a_run_stays_parked_through_the_step_that_tidies_up(guard, service, path):
    service.faults["a"] = lameduck.Lost("DENIED")
    with pytest.raises(lameduck.Parked) as caught, guard.run("run") as run:
        try:
            run.step("a", service.write, "a")
        finally:
            run.step("tell", service.send, "tell")
    assert (state(path), guard.handoff("run").code) == ("parked", "DENIED")
    service.check(caught.value.handoff)


def test_missing_evidence_undoes_nothing_from_inside_a_task_group(guard, service, clock, path):
    async def program():
        async with guard.run("run") as run, run.together():
            await run.step("a", service.write, "a")
            guard.watch("mail", lambda: 1 / 0)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(run.step("b", service.send, "b"))

    with pytest.raises(ExceptionGroup):
        asyncio.run(program())
    assert list(service.standing) == ["a"]
    assert (state(path), guard.handoff("run").code) == ("parked", "NO_MONITORING")


def test_an_inner_run_that_parks_keeps_its_own_handoff(guard, service, path):
    service.faults["b"] = lameduck.Lost("DENIED")
    with pytest.raises(lameduck.Parked) as caught, guard.run("outer") as outer, outer.together():
        outer.step("a", service.write, "a")
        with guard.run("inner") as inner:
            inner.step("b", service.send, "b")
    assert caught.value.handoff.run == "inner"
    assert (state(path, "outer"), service.standing) == ("failed", {})


def test_rolling_back_a_mistyped_run_is_refused(guard, path):
    with pytest.raises(lameduck.Refused, match="NOT_FOUND"):
        guard.run("ordr-42").rollback()
    with Operator(path) as operator:
        assert operator.runs().items == []


def test_async_undos_roll_back_a_run_that_no_longer_fits(guard, service):
    async def remove(thing):
        service.remove(thing)

    write = lameduck.tool("crm", undo=remove)(service.make)
    service.faults["b"] = lameduck.Lost("DENIED")

    async def program():
        with pytest.raises(lameduck.Parked):
            async with guard.run("run", {"crm": 1, "mail": 1}) as run:
                await run.step("a", write, "a")
                await run.step("b", service.send, "b")
        await guard.run("run").rollback_async(write)

    asyncio.run(program())
    assert service.lines == ["+a#0", "-a#0"]


class NotFound:
    """As a response of the requests library is."""

    def __bool__(self):
        return False


@pytest.mark.parametrize("answer", [set(), b"", 0.0, NotFound()], ids=type)
def test_nothing_false_from_verify_is_taken_for_a_yes(guard, answer):
    write = lameduck.tool("crm", verify=lambda: answer)(lambda: 1 / 0)
    for error in (ZeroDivisionError, lameduck.Parked):
        with pytest.raises(error), guard.run("run") as run:
            run.step("a", write)


@pytest.mark.parametrize(
    "pair",
    [
        (Fraction(1, 3), Fraction(2, 3)),
        (ip_address("192.0.2.1"), ip_address("192.0.2.2")),
        (range(10), range(10, 20)),
        (int, float),
        (state, pytest.raises),
    ],
    ids=lambda pair: type(pair[0]).__name__,
)
def test_values_that_cannot_be_stored_are_still_told_apart(guard, pair):
    read, write = (lameduck.tool("crm", effect=one)(lambda x: str(x)) for one in ("read", "write"))
    with guard.run("run") as run:
        assert [run.step("read", read, one) for one in pair] == list(map(str, pair))
        assert run.step("write", write, pair[0]) == run.step("write", write, pair[0])
        with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
            run.step("write", write, pair[1])


def test_a_script_can_be_resumed_by_a_worker_that_imports_it(guard, service):
    write = lameduck.tool("crm")(lambda order: service.make(order.name))
    for module in ("__main__", "__mp_main__", "script"):
        order = make_dataclass("Order", ["name"])
        order.__module__ = module
        with guard.run("run") as run:
            assert run.step("a", write, order("a")) == "a#0"


@dataclass
class Invoice:
    lines: list

    def __post_init__(self):
        self.total = sum(self.lines)


def test_a_replayed_data_class_keeps_what_it_worked_out(guard):
    bill = lameduck.tool("billing")(lambda: Invoice([1, 2]))
    for _ in range(2):
        with guard.run("run") as run:
            assert run.step("bill", bill).total == 3


def test_a_credential_that_an_error_quotes_is_not_stored(guard, path):
    @lameduck.tool("crm")
    def create(name, headers):
        raise RuntimeError(f"{headers['X-Api-Key']} may not create {name}")

    with pytest.raises(RuntimeError), guard.run("run") as run:
        run.step("a", create, "ada", {"X-Api-Key": "9f2c41d7e8ab"})
    assert not is_stored(b"9f2c41d7e8ab", path)
    with Operator(path) as operator:
        assert operator.step("run", "a").error == "RuntimeError: [masked] may not create ada"


def test_a_password_in_a_url_is_not_stored_and_may_be_renewed(guard, service, path):
    write = lameduck.tool("crm")(lambda url: service.make("a"))
    with guard.run("run") as run:
        for password in ("9f2c41d7e8ab", "renewed"):
            assert run.step("a", write, f"postgresql://ada:{password}@db.example/crm") == "a#0"
        with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
            run.step("a", write, "postgresql://ada:renewed@db.example/billing")
    assert not is_stored(b"9f2c41d7e8ab", path)


@pytest.mark.parametrize("undo", [lambda: None, lambda made, mail: None, lambda made, *, db: None])
def test_an_undo_that_could_never_be_called_is_refused_before_it_is_needed(undo):
    with pytest.raises(TypeError, match="undo"):
        lameduck.tool("crm", undo=undo)(lambda email: None)
