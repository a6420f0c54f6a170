"""`run.map` uses each window of a quota, and lets no item stall the rest."""

import asyncio
import io
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lameduck
from lameduck.testing import Drill, Killed
from tests.jobs.conftest import Agent, both_drivers, parked, started


def importer(agent, faults=None, effect="write", **options):
    """The job, and the records that the service holds."""
    held = []

    @lameduck.tool("books.add", effect=effect)
    def add(record):
        if fault := (faults or {}).get(record):
            raise fault
        held.append(record)

    @agent.job
    async def load(run, records):
        return await run.map("record", add, records, **options)

    return load, held


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_batch_uses_each_window_fully_and_parks_between_them(stored, concurrency):
    stored.guard.limit("books.add", 14, per="1d")
    load, held = importer(stored, concurrency=concurrency)
    stop = parked(load, "june", list(range(40)))
    assert (stop.code, stop.retry_at, len(held)) == (
        "QUOTA_EXHAUSTED",
        stored.clock.after("1d"),
        14,
    )
    assert stored.states(after="23h") == {}
    assert (stored.states(after="1h"), len(held)) == ({"june": "parked"}, 28)
    stored.clock.advance("1d")
    [resumed] = stored.resume()
    assert (resumed.result.done, sorted(held), stored.alerts) == (40, list(range(40)), [])


def test_needs_that_can_never_fit_are_told_so(agent):
    agent.guard.limit("books.add", 150, per="1d")

    async def nothing(run): ...

    stop = parked(agent.job(nothing, needs={"books.add": 400}), "big")
    assert stop.retry_at is None and "never fit" in stop.message and "run.map" in stop.message
    assert [(alert.kind, alert.run) for alert in agent.alerts] == [("parked_run", "big")]
    assert agent.states(after="9d") == {}


@pytest.mark.parametrize("concurrency", [1, 4])
@both_drivers
def test_bad_items_are_reported_and_tried_again_on_a_resume(drill, agent, concurrency):
    faults = {1: lameduck.NothingHappened("no name"), 2: TimeoutError("slow")}
    load, held = importer(agent, faults, concurrency=concurrency)
    assert parked(load, "june", list(range(5))).code == "OUTCOME_UNKNOWN"
    assert sorted(held) == [0, 3, 4]
    drill.operator.resolve_many("june", happened=False)
    del faults[2]
    [resumed] = agent.resume()
    report = resumed.result
    assert (report.done, report.failed, report.unknown) == (4, 1, 0)
    assert report.errors == {"record/1": "NothingHappened: no name"}


def test_an_unknown_item_does_not_hold_up_the_next_window(drill, agent):
    agent.guard.limit("books.add", 3, per="1d")
    load, held = importer(agent)
    drill.kill("books.add", at_call=2)
    with pytest.raises(Killed):
        load("june", list(range(6)))
    assert [agent.states(), agent.states(after="25h")] == [{"june": "parked"}] * 2
    assert held == list(range(6))
    assert [alert.kind for alert in agent.alerts] == ["unknown_write"]


def test_items_that_never_get_an_answer_fail_alone_even_in_a_row(agent):
    load, held = importer(agent, dict.fromkeys(range(2, 7), TimeoutError()), "read")
    started(load, "june", list(range(10)))
    agent.clock.advance("1m")
    [resumed] = agent.resume()
    assert (resumed.result.failed, held) == (5, [0, 1, 7, 8, 9])


@pytest.mark.parametrize("at_call", [1, 4, 10])
@pytest.mark.parametrize("lasts", ["100s", "30m"])
def test_an_outage_loses_no_item(drill, agent, at_call, lasts):
    load, held = importer(agent)
    drill.outage("books.add", lasts, at_call=at_call)
    started(load, "june", list(range(10)))
    agent.states(after="1m")
    agent.states(after="1h")
    assert (sorted(held), drill.operator.run("june").state) == (list(range(10)), "finished")


def test_items_that_have_moved_are_refused_unless_they_have_keys(drill, agent):
    load, held = importer(agent, {"bad": lameduck.NothingHappened()}, concurrency=4)
    load("by place", ["bad", "b"])
    with pytest.raises(lameduck.Refused, match=r"STEP_MISMATCH: Item 0 .* key="):
        load("by place", ["b"])
    assert held == ["b"]
    load, held = importer(agent, key=str)
    load("by key", ["a", "b"])
    assert (load("by key", ["c", "b"]).done, held) == (2, ["a", "b", "c"])


@both_drivers
def test_items_run_side_by_side_and_are_taken_only_as_there_is_room(agent):
    together, taken, ended = threading.Barrier(3, timeout=20), [], []

    @lameduck.tool("books.add")
    def add(record):
        together.wait()
        ended.append(record)

    def records():
        for number in range(9):
            taken.append(number)
            assert len(taken) - len(ended) <= 3
            yield number

    @agent.job
    async def load(run):
        return await run.map("record", add, records(), concurrency=3)

    assert load("june").done == 9


def test_a_cancelled_batch_leaves_no_task_and_is_resumed(drill):
    held, hang = [], {2, 3}

    @lameduck.tool("books.add", effect="idempotent")
    async def add(record):
        if record in hang:
            hanging.release()
            await asyncio.Event().wait()
        held.append(record)

    async def records():
        for number in range(6):
            yield number

    @drill.guard.job
    async def load(run):
        return await run.map("record", add, records(), concurrency=2)

    async def main():
        task = asyncio.create_task(load("june"))
        await hanging.acquire()
        await hanging.acquire()
        task.cancel()
        await asyncio.wait([task])
        hang.clear()
        return await drill.guard.resume_async()

    hanging = asyncio.Semaphore(0)
    assert [one.state for one in asyncio.run(main())] == ["finished"]
    assert sorted(held) == list(range(6))


@pytest.mark.parametrize(
    ("items", "options", "said"),
    [
        ("abc", {}, "not a str"),
        ({"a": 1}, {}, r"\.items\(\)"),
        ({1, 2}, {}, "Sort it"),
        ([1], {"concurrency": 0}, "1 or more"),
        ([1], {"key": lambda record: None}, "string or a number"),
    ],
)
def test_bad_input_is_refused_before_any_call(drill, items, options, said):
    load, _ = importer(Agent(drill.guard, "sync", drill.clock), **options)
    with pytest.raises((TypeError, ValueError), match=said):
        load("june", items)
    assert drill.calls == []


def test_a_terminal_shows_progress_and_a_pipe_does_not(drill, monkeypatch):
    load, _ = importer(Agent(drill.guard, "sync", drill.clock))
    monkeypatch.setenv("TERM", "xterm")
    for terminal in (True, False):
        monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
        screen.isatty = lambda terminal=terminal: terminal
        load(f"run {terminal}", [1, 2, 3])
        assert ("3 done, 0 failed, 0 unknown, of 3" in screen.getvalue()) == terminal


def test_a_long_runs_handoff_is_the_same_without_its_index(drill, monkeypatch):
    load, _ = importer(Agent(drill.guard, "sync", drill.clock), {1: TimeoutError()})
    drill.revoke("books.add", at_call=5)
    short = parked(load, "june", list(range(9))).handoff
    monkeypatch.setattr("lameduck.store.step_index._LONG", 0)
    long = parked(load, "june", list(range(9))).handoff
    assert (long.counts, long.done, long.unknown) == (short.counts, short.done, short.unknown)


FAULTS = st.tuples(
    st.sampled_from(["outage", "rate_limit", "lose_answer", "kill", "revoke", "cut_quota"]),
    st.integers(1, 12),
)


@settings(max_examples=15)
@given(st.lists(FAULTS, max_size=4), st.sampled_from(["sync", "async"]), st.integers(1, 3))
def test_whatever_goes_wrong_each_item_happens_once(faults, driver, concurrency):
    held = []

    @lameduck.tool("books.add", verify=lambda record: record in held)
    def add(record):
        held.append(record)

    with Drill() as drill:
        agent = Agent(drill.guard, driver, drill.clock)

        @agent.job
        async def load(run):
            await run.map("record", add, range(10), concurrency=concurrency)

        for fault, at_call in faults:
            more = {"to": 4, "per": "1d"} if fault == "cut_quota" else {}
            getattr(drill, fault)("books.add", at_call=at_call, **more)
        for day in range(12):
            with suppress(Killed):
                agent.states(after="1d") if day else started(load, "june")
            if day == 6:
                drill.restore()
        assert drill.operator.run("june").state == "finished"
    assert Counter(held) == Counter(range(10))


def test_items_that_were_refused_before_the_end_showed_go_to_the_successor(agent):
    new = lameduck.tool("books.v2")(lambda record: record)

    @lameduck.tool("books.v1", successor=new)
    def add(record):
        raise lameduck.Lost("TOOL_RETIRED") if record == 2 else lameduck.NothingHappened("gone")

    @agent.job
    async def load(run):
        return await run.map("record", add, range(4))

    report = load("june")
    assert (report.done, report.failed, report.errors) == (4, 0, {})


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_outage_does_not_make_every_write_unknown(drill, agent, concurrency):
    faults = dict.fromkeys(range(2, 100), TimeoutError())
    load, held = importer(agent, faults, concurrency=concurrency)
    stop = parked(load, "june", list(range(100)))
    unknown = stop.handoff.counts["unknown"]
    assert stop.code == "UNAVAILABLE" and 10 <= unknown < 20
    faults.clear()
    agent.states(after="1m")
    assert len(held) == 100 - unknown


class Row:
    def __init__(self, id):
        self.id = id


def batch(guard, tool, items, **options):
    with guard.run("june") as run:
        return run.map("bill", tool, items, **options)


def test_rows_that_have_moved_are_refused_and_keys_cannot_be_added_halfway(drill):
    billed = []
    bill = lameduck.tool("billing")(lambda row: billed.append(row.id))
    batch(drill.guard, bill, [Row(1), Row(2)])
    with pytest.raises(lameduck.Refused, match="Item 0"):
        batch(drill.guard, bill, [Row(3), Row(1), Row(2)])
    with pytest.raises(lameduck.Refused, match="begun without key="):
        batch(drill.guard, bill, [Row(3), Row(1), Row(2)], key=lambda row: row.id)
    assert billed == [1, 2]


class Task:
    def __init__(self, kind, payload):
        self.kind, self.payload = kind, payload

    def start(self): ...


@pytest.mark.parametrize("items", [[Row(1), object()], iter([{"file": io.BytesIO()}])])
def test_items_that_nothing_tells_apart_need_keys(drill, items):
    with pytest.raises(TypeError, match="Pass key="):
        batch(drill.guard, lameduck.tool("billing")(lambda item: None), items)
    assert drill.calls == []


def mail_to(number):
    mail = EmailMessage()
    mail["To"], mail["Message-ID"] = f"{number}@example.com", f"<{time.monotonic_ns()}@example>"
    return mail


@pytest.mark.parametrize(
    "make",
    [
        lambda number: Task("mail", [number]),
        lambda number: io.BytesIO(bytes([number])),
        lambda number: lambda: number,
        mail_to,
        ValueError,
    ],
)
def test_an_item_of_any_class_is_told_by_what_it_holds(drill, make):
    bill = lameduck.tool("billing")(lambda item: None)
    for _ in range(2):
        assert batch(drill.guard, bill, [make(1), make(2)]).done == 2
    with pytest.raises(lameduck.Refused, match="Item 1"):
        batch(drill.guard, bill, [make(1), make(3), make(2)])
    assert len(drill.calls) == 2


@pytest.mark.parametrize(
    ("given", "goes_on"), [("ops", True), ("cy", False), (["bob", "cy"], False)]
)
@pytest.mark.filterwarnings("ignore:Run .june. has finished without")
def test_a_notice_of_a_batchs_stop_is_not_its_fallback(drill, given, goes_on):
    sms, mail = channels(sent := [])
    drill.guard.limit("sms", 1, per="1d")
    for _ in range(3):
        with suppress(lameduck.Parked), drill.guard.run("june") as run:
            try:
                run.map("sms", sms, ["ada", "bob", "cy"])
            except lameduck.Parked:
                run.step("tell", mail, given)
        drill.clock.advance("25h")
    assert sent == ["sms ada", f"mail {given}", *["sms bob", "sms cy"] * goes_on]


@both_drivers
def test_a_key_says_which_item_it_is_however_that_has_changed(agent):
    rows, sent = [{"id": number, "tries": 0} for number in range(4)], []

    @lameduck.tool("mail")
    def remind(row):
        sent.append(row["id"])
        rows[row["id"]]["tries"] += 1
        if row["id"] == 1:
            raise TimeoutError

    @agent.job
    async def remind_all(run):
        given = [*map(dict, rows), {"id": 0, "twin": True}]
        reports.append(await run.map("remind", remind, given, key=lambda row: row["id"]))

    reports = []
    agent.guard.limit("mail", 2, per="1d")
    parked(remind_all, "june")
    agent.guard.limit("mail", 9, per="1d")
    assert parked(remind_all, "june").code == "OUTCOME_UNKNOWN"
    [report] = reports
    assert (sent, report.done, report.unknown, report.failed) == ([0, 1, 2, 3], 3, 1, 1)
    assert "same key" in report.errors["remind/0"]


def channels(sent):
    return [
        lameduck.tool(name)(lambda who, name=name: sent.append(f"{name} {who}"))
        for name in ("sms", "mail")
    ]


@both_drivers
def test_a_batch_is_not_sent_beside_its_fallback(drill, agent):
    sms, mail = channels(sent := [])

    @agent.job
    async def notify(run):
        people = iter(range(6))
        try:
            await run.map("sms", sms, people)
        except lameduck.Parked:
            await run.map("mail", mail, people)

    drill.revoke("sms", at_call=2)
    notify("june")
    before = list(sent)
    drill.restore()
    notify("june")
    assert sent == before and (sent[0], sent[-1]) == ("sms 0", "mail 5")


def test_a_batch_that_timed_out_is_not_sent_beside_its_fallback(drill):
    _, mail = channels(sent := [])

    @lameduck.tool("sms", effect="idempotent")
    async def sms(who):
        sent.append(f"sms {who}")
        scope.reschedule(0)
        await asyncio.Event().wait()

    async def notify(patience):
        nonlocal scope
        async with drill.guard.run("june") as run:
            try:
                async with asyncio.timeout(patience) as scope:
                    await run.map("sms", sms, ["ada"])
            except TimeoutError:
                await run.map("mail", mail, ["ada"])

    scope = None
    for patience in (None, 0.05):
        with suppress(lameduck.Parked):
            asyncio.run(notify(patience))
    assert sent == ["sms ada", "mail ada"]


@both_drivers
def test_a_batch_goes_on_if_its_parking_ended_the_entry(agent):
    sms, mail = channels(sent := [])

    @agent.job
    async def notify(run):
        try:
            await run.map("sms", sms, range(5))
        finally:
            await run.step("tell", mail, "ops")

    agent.guard.limit("sms", 2, per="1d")
    parked(notify, "june")
    assert [agent.states(after="25h") for _ in range(2)][-1] == {"june": "finished"}
    assert sorted(sent) == ["mail ops", *(f"sms {who}" for who in range(5))]


def test_batches_side_by_side_are_not_each_others_fallback(drill):
    sms, mail = channels(sent := [])
    drill.guard.limit("sms", 2, per="1d")

    async def people(stopped):
        await stopped.wait()
        for who in range(3):
            yield who

    async def texts(run, stopped):
        try:
            await run.map("sms", sms, range(5))
        finally:
            stopped.set()

    @drill.guard.job
    async def notify(run):
        mails = run.map("mail", mail, people(stopped := asyncio.Event()))
        await asyncio.gather(mails, texts(run, stopped), return_exceptions=True)

    parked(lambda: asyncio.run(notify("june")))
    agent = Agent(drill.guard, "async", drill.clock)
    assert [agent.states(after="25h") for _ in range(2)][-1] == {"june": "finished"}
    assert len(sent) == len(set(sent)) == 8


@pytest.mark.parametrize("retry_failed", [False, True])
def test_a_read_is_no_way_round_a_parked_batch_but_another_try_is(drill, retry_failed):
    sms, _ = channels([])
    drill.guard.limit("sms", 1, per="1d")
    with pytest.raises(lameduck.Parked), drill.guard.run("june") as run:
        with suppress(lameduck.Parked):
            run.map("sms", sms, range(3))
        run.step("look", lameduck.tool("crm", effect="read")(lambda: 1))
    with drill.guard.run("june", retry_failed=retry_failed) as run:
        for _ in range(3):
            with suppress(lameduck.Parked):
                run.map("sms", sms, range(3))
            drill.clock.advance("25h")
    assert run.state == "finished"


def test_a_done_item_is_not_taken_for_a_write_that_the_program_skipped(drill):
    sms, mail = channels(sent := [])
    for is_last in (False, True):
        with drill.guard.run("june") as run:
            run.step("look", lameduck.tool("crm", effect="read")(lambda: object()))
            run.map("sms", sms, ["ada"])
            if is_last:
                run.step("tell", mail, "ops")
    assert sent == ["sms ada", "mail ops"]
