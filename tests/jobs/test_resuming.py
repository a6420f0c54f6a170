"""A stopped job goes on as soon as it can, and no sooner."""

import os
import sqlite3
import threading
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass
from unittest.mock import patch

import pytest

import lameduck
from lameduck.store.sqlite import SqliteTx
from lameduck.testing import Killed
from tests.jobs.conftest import both_drivers, parked, started


@lameduck.tool("post.send")
def send(address):
    return f"sent {address}"


async def mail(run, addresses):
    return [await run.step(address, send, address) for address in addresses]


def sent(drill):
    return [call.key for call in drill.effects]


def test_a_revoked_job_goes_on_when_the_revocation_is_lifted(stored):
    job = stored.job(mail, needs=lambda addresses: {"post.send": len(addresses)})
    stored.operator.revoke("post.send", new=True)
    assert parked(job, "monday", ["a", "b"]).handoff.left == {"post.send": 2}
    assert stored.states(after="30d") == {}
    stored.operator.restore("post.send")
    [resumed] = stored.resume()
    assert (resumed.run, resumed.job, resumed.state) == ("monday", "mail", "finished")
    assert resumed.result == ["sent a", "sent b"]
    assert stored.resume() == []


def test_a_denial_that_ends_unannounced_is_found_by_one_call(drill, agent):
    job = agent.job(mail)
    drill.revoke("post.send")
    for run in "xyz":
        parked(job, run, [run])
    assert agent.states() == {}
    assert agent.states(after="1m") == {"x": "parked"}
    drill.restore("post.send", announced=False)
    assert agent.states(after="2m") == dict.fromkeys("xyz", "finished")
    assert [call.outcome for call in drill.calls] == ["refused"] * 2 + ["done"] * 3


def test_a_job_that_does_not_fit_goes_on_when_its_quota_is_raised(stored):
    stored.operator.quota("post.send", 1, per="1d", new=True)
    parked(stored.job(mail, needs={"post.send": 2}), "monday", ["a", "b"])
    assert stored.states(after="3d") == {}
    stored.operator.quota("post.send", 2, per="1d")
    assert stored.states() == {"monday": "finished"}


@both_drivers
def test_a_probe_brings_a_job_back(drill, agent):
    agent.guard.watch("post.send", drill.probe("post.send"))
    drill.revoke("post.send")
    parked(agent.job(mail), "monday", ["a"])
    assert agent.states(after="2s") == {}
    drill.restore("post.send", announced=False)
    assert agent.states(after="2s") == {"monday": "finished"}


@pytest.mark.parametrize("happened", [True, False])
@both_drivers
def test_a_killed_write_waits_for_a_person_and_then_goes_on(drill, agent, happened):
    drill.kill("post.send", at_call=2, happened=happened)
    with pytest.raises(Killed):
        agent.job(mail)("monday", ["a", "b", "c"])
    assert drill.operator.run("monday").state == "killed"
    assert agent.states() == {"monday": "parked"}
    assert agent.states(after="1d") == {}
    drill.operator.resolve("monday", "b", happened=happened)
    assert agent.states() == {"monday": "finished"}
    assert sent(drill) == ["a", "b", "c"]


@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.parametrize("swallows", [True, False])
@both_drivers
def test_a_write_that_is_settled_while_its_job_is_parking_wakes_the_job(
    drill, agent, grouped, swallows
):
    @agent.job
    async def job(run):
        try:
            async with run.together() if grouped else nullcontext():
                await mail(run, "abc")
        except lameduck.Parked:
            drill.operator.resolve("monday", "b", happened=False)
            if not swallows:
                raise

    drill.kill("post.send", at_call=2, happened=False)
    with pytest.raises(Killed):
        job("monday")
    assert agent.states() == {"monday": "parked"}
    assert drill.operator.run("monday").code == "INTERRUPTED"
    assert agent.states() == {"monday": "finished"}
    assert sent(drill) == ["a", "b", "c"]


@pytest.mark.parametrize("how", ["by itself", "replayed", "made again"])
def test_a_job_that_gets_past_its_unknown_write_finishes(drill, agent, how):
    @agent.job
    async def job(run):
        try:
            await mail(run, "a")
        except lameduck.Parked:
            settler = agent.guard if how == "by itself" else drill.operator
            settler.resolve("monday", "a", happened=how != "made again")
            if how != "by itself":
                await mail(run, "a")

    drill.kill("post.send", at_call=1, happened=how != "made again")
    with pytest.raises(Killed):
        job("monday")
    assert agent.states() == {"monday": "finished"}
    assert sent(drill) == ["a"]


@pytest.mark.parametrize("happened", [True, False])
def test_a_pass_verifies_a_lost_write_with_nobody_asked(drill, agent, happened):
    made = []

    @lameduck.tool("post.pay", verify=lambda bill: bill in made)
    def pay(bill):
        made.append(bill)

    @agent.job(retries=False)
    async def bills(run):
        await run.step("rent", pay, "rent")

    drill.lose_answer("post.pay", happened=happened)
    with pytest.raises(TimeoutError):
        bills("june")
    assert [agent.states(), agent.states(after="5m")][not happened] == {"june": "finished"}
    assert (made, agent.alerts) == (["rent"], [])


def test_a_failing_job_backs_off_gives_up_and_stops_no_other(stored):
    tries, broken = [], {"bad", "good"}

    @stored.job
    async def shaky(run):
        tries.append(run.id)
        if run.id in broken:
            raise KeyError(f"no row for {run.id}")

    for run in sorted(broken):
        with pytest.raises(KeyError):
            shaky(run)
    assert stored.operator.run("bad").error == "KeyError: 'no row for bad'"
    assert stored.guard.ready() == ["bad", "good"]
    assert stored.guard.wait_ready("bad", 0)
    broken.remove("good")
    assert stored.states() == {"bad": "failed", "good": "finished"}
    assert stored.operator.run("good").error is None
    assert stored.states(after="29s") == {}
    for _ in range(12):
        stored.states(after="1h")
    assert tries.count("bad") == 10
    [alert] = stored.alerts
    assert (alert.kind, alert.run) == ("job", "bad")
    assert "gave up after 10 tries: KeyError" in alert.message
    broken.clear()
    assert [one.state for one in stored.resume("bad")] == ["finished"]
    assert stored.operator.alerts() == []


def test_a_job_that_gets_further_each_time_never_gives_up(drill, agent):
    @agent.job
    async def crawl(run):
        for page in range(15):
            before = len(drill.calls)
            await run.step(str(page), send, page)
            if len(drill.calls) > before:
                raise MemoryError

    with pytest.raises(MemoryError):
        crawl("site")
    assert [agent.states()["site"] for _ in range(15)] == ["failed"] * 14 + ["finished"]


def test_a_job_that_kills_its_process_each_time_gives_up(drill, agent):
    look = lameduck.tool("post.look", effect="read")(lambda: 1)

    @agent.job
    async def hungry(run):
        drill.kill("post.look")
        await run.step("look", look)

    with pytest.raises(Killed):
        hungry("big")
    for _ in range(9):
        with pytest.raises(Killed):
            agent.states(after="1h")
    assert agent.states(after="1h") == {"big": "failed"}
    assert "died each time" in agent.alerts[0].message


@dataclass
class Letter:
    to: str


@both_drivers
def test_arguments_come_back_as_they_were_passed(drill, agent):
    @agent.job
    async def odd(run, first, /, *rest, last=None, **more):
        await run.step("a", send, "a")
        return first, rest, last, list(more.items())

    drill.revoke("post.send")
    with pytest.raises(lameduck.Parked):
        odd("monday", Letter("ada"), (1, 2), {"z": b"1", "a": 2}, z=1, run_id=2)
    drill.restore()
    [resumed] = agent.resume()
    first, rest, last, more = resumed.result
    assert (first, rest[0], list(rest[1].items())) == (
        Letter("ada"),
        (1, 2),
        [("z", b"1"), ("a", 2)],
    )
    assert (last, more) == (None, [("z", 1), ("run_id", 2)])


@pytest.mark.parametrize(
    ("later", "said"),
    [
        (None, "no job of that name"),
        (lambda run, people: None, "no longer takes 'addresses'"),
        (lambda run, addresses, subject: None, "'subject'"),
    ],
)
def test_a_job_that_no_longer_fits_its_code_is_named_and_loses_nothing(drill, agent, later, said):
    drill.revoke("post.send", at_call=2)
    parked(agent.job(mail), "monday", ["a", "b"])
    drill.restore()
    deployed = drill.new_guard()
    if later:
        deployed.job(name="mail")(later)
    [skipped] = deployed.resume()
    assert (skipped.run, skipped.job, skipped.state) == ("monday", "mail", "skipped")
    assert said in skipped.reason
    assert said in drill.operator.alerts()[0].message
    assert agent.states() == {"monday": "finished"}
    assert (sent(drill), drill.operator.alerts()) == (["a", "b"], [])


def test_a_secret_is_not_stored_and_no_mask_is_passed_in_its_place(drill, agent):
    seen = []

    @agent.job
    async def sync(run, api_key):
        seen.append(api_key)
        if len(seen) == 1:
            raise ValueError(f"{api_key} was turned down")

    with pytest.raises(ValueError, match="hunter2-hunter2"):
        sync("monday", "hunter2-hunter2")
    with patch.dict(os.environ, LAMEDUCK_KEY="ab" * 32):
        [skipped] = agent.resume()
    assert "'api_key' cannot be read" in skipped.reason and "signing.key" in skipped.reason
    assert drill.operator.run("monday").error == "ValueError: [masked] was turned down"
    with closing(sqlite3.connect(drill.store)) as connection:
        assert "hunter2" not in str(connection.execute("SELECT * FROM jobs").fetchall())
    assert [one.state for one in agent.resume("monday")] == ["finished"]
    assert seen == ["hunter2-hunter2"] * 2


def test_what_cannot_be_a_job_is_refused_before_anything_starts(drill):
    guard = drill.guard
    job = guard.job(name="mail")(lambda run, addresses: None)
    with pytest.raises(TypeError, match="'addresses' cannot be: it holds a generator"):
        job("monday", (address for address in "ab"))
    with pytest.raises(TypeError, match="addresses"):
        job("monday")
    with pytest.raises(TypeError, match="a run's id must be a string"):
        job(["a"], ["b"])
    with pytest.raises(TypeError, match="take the run first"):
        guard.job(lambda: None)
    with pytest.raises(ValueError, match="has a job mail already"):
        guard.job(mail)
    with pytest.raises(lameduck.Refused, match="NOT_FOUND"):
        guard.resume("monday")
    assert drill.operator.runs().items == []


def test_a_pass_leaves_other_callers_and_discarded_runs_alone(drill, agent):
    drill.revoke("post.send", announced=True)
    parked(agent.job(mail), "dropped", ["a"])
    parked(agent.job(mail), "mine", ["b"])
    drill.operator.discard("dropped")
    drill.restore()
    other = drill.new_guard(caller="other")
    other.job(mail)
    assert other.resume() == []
    assert agent.states() == {"mine": "finished"}


def test_a_transferred_job_goes_on_in_the_other_store(drill, agent, store_url):
    drill.revoke("post.send", at_call=2)
    parked(agent.job(mail), "monday", ["a", "b"])
    agent.guard.transfer("monday", store_url)
    drill.restore()
    assert agent.resume() == []
    with lameduck.Guard(store_url) as there:
        there.job(mail)
        assert [one.result for one in there.resume()] == [["sent a", "sent b"]]


def test_several_resumers_never_take_one_run(store_url):
    entered = Counter()

    def work(run):
        entered[run.id] += 1
        run.step("send", send, run.id)

    guards = [lameduck.Guard(store_url) for _ in range(4)]
    job, *_ = [guard.job(needs={"post.send": 1})(work) for guard in guards]
    with lameduck.Operator(store_url) as operator:
        operator.revoke("post.send", new=True)
        for number in range(25):
            started(job, f"run-{number}")
        operator.restore("post.send")
    told = []
    threads = [threading.Thread(target=lambda g=g: told.extend(g.resume())) for g in guards]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for guard in guards:
        guard.close()
    assert list(entered.values()) == [1] * 25
    assert sorted(one.run for one in told) == sorted(entered)


@pytest.mark.parametrize("stop", ["revoked", "spent", "too big", "failed"])
def test_a_pass_costs_the_same_among_any_number_of_runs_that_cannot_go_on(drill, stop, monkeypatch):
    def work(run):
        if stop == "failed":
            raise KeyError
        run.step("send", send, "a")

    job = drill.guard.job(needs={"post.send": 2})(work)
    drill.guard.on_alert(lambda alert: None)
    if stop == "revoked":
        drill.revoke("post.send", announced=True)
    elif stop != "failed":
        drill.cut_quota("post.send", int(stop == "too big"), per="1d", announced=True)
    with pytest.raises((lameduck.Parked, KeyError)):
        job("run")
    drill.guard.resume()

    def instructions_with(copies):
        with closing(sqlite3.connect(drill.store)) as connection, connection:
            for table, key in (("runs", "id"), ("jobs", "run")):
                rest = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")][1:]
                copy = f"SELECT ?, {', '.join(rest)} FROM {table} WHERE {key} = 'run'"
                connection.executemany(
                    f"INSERT INTO {table} {copy}",
                    [(f"run-{copies}-{number}",) for number in range(copies)],
                )
        drill.guard.resume()
        counted, real = Counter(), SqliteTx.all

        def counting(tx, *query):
            tx._cursor.connection.set_progress_handler(lambda: counted.update(["steps"]), 1)
            return real(tx, *query)

        with monkeypatch.context() as patch:
            patch.setattr(SqliteTx, "all", counting)
            assert drill.guard.resume() == []
        return counted["steps"]

    few = instructions_with(200)
    assert 0 < instructions_with(2000) <= few * 1.1
    with closing(sqlite3.connect(drill.store)) as connection, connection:
        connection.execute("DELETE FROM runs WHERE id <> 'run'")


def mailing(agent, **options):
    send = lameduck.tool("mail")(lambda who: sent.append(who))
    sent = []

    @agent.job(**options)
    async def mail_all(run, people):
        await run.map("mail", send, people)

    agent.guard.limit("mail", 2, per="1d")
    return mail_all, sent


def test_a_call_that_is_refused_leaves_a_job_its_arguments(stored):
    mail_all, sent = mailing(stored)
    parked(mail_all, "june", list("abcd"))
    for people in ("xyz", "uvw"):
        with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
            mail_all("june", list(people))
    assert (stored.states(after="25h"), sent) == ({"june": "finished"}, list("abcd"))


def test_arguments_that_turn_out_not_to_fit_are_taken_back(drill, agent):
    mail_all, sent = mailing(agent, needs={"crm": 1})
    parked(mail_all, "june", list("abcd"))
    drill.operator.revoke("crm")
    parked(mail_all, "june", list("xyz"))
    drill.operator.restore("crm")
    agent.clock.advance("25h")
    assert "earlier arguments" in agent.resume()[0].reason
    assert (agent.resume("june")[0].state, sent) == ("finished", list("abcd"))


def test_new_arguments_that_fit_are_kept(agent):
    mail_all, sent = mailing(agent)
    parked(mail_all, "june", list("abcd"))
    parked(mail_all, "june", list("abxy"))
    assert (agent.states(after="25h"), sent) == ({"june": "finished"}, list("abxy"))
