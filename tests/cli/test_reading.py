import json
from contextlib import suppress

import pytest

import lameduck
from lameduck import Operator
from lameduck.operator import overview
from tests.cli.shell import create, spawn


def test_status_puts_unknown_writes_before_stopped_runs_and_capabilities(shell):
    shell.finish("fine")
    shell.park("waiting")
    shell.lose_an_answer("doubtful")
    shell("revoke", "crm.write", "--reason", "wrong account")
    text = shell("status").stdout
    order = ["lameduck resolve doubtful timeout", "QUOTA_EXHAUSTED", "DENIED: wrong account", "llm"]
    assert sorted(order, key=text.index) == order
    assert "Nothing needs you" not in text
    status = shell.json("status")
    assert status["runs"] == {"parked": 2, "finished": 1}
    assert [(step["run"], step["key"]) for step in status["unknown"]] == [("doubtful", "timeout")]
    assert [one["condition"] for one in status["capabilities"]] == ["lost", "rationed"]


def test_status_says_when_nothing_needs_the_operator(shell):
    shell.finish("fine")
    assert shell("status").stdout.endswith("Runs: 1 finished\n\nNothing needs you.\n")


def test_status_says_when_it_stopped_counting_or_listing(local, monkeypatch):
    monkeypatch.setattr(overview, "MOST_COUNTED", 2)
    for number in range(3):
        local.park(f"run-{number}")
    status = local.json("status", "--limit", "1")
    assert (status["runs"], status["more"]) == ({"parked": 2}, ["stopped"])


def test_a_killed_run_is_shown_as_killed_and_reading_changes_nothing(shell):
    shell.kill("order")
    before = shell.sql("SELECT * FROM runs"), shell.sql("SELECT * FROM receipts")
    assert shell.states() == shell.states("--state", "killed") == {"order": "killed"}
    assert shell.states("--state", "running") == {}
    assert [step["key"] for step in shell.json("status")["unknown"]] == ["bob"]
    shown = shell.json("show", "order")
    assert shown["counts"] == {"done": 1, "unknown": 1}
    assert [step["state"] for step in shown["steps"]] == ["unknown", "done"]
    assert "lameduck resolve order bob --happened" in shell("show", "order").stdout
    assert shell.json("verify")["unsealed"] > 0
    assert (shell.sql("SELECT * FROM runs"), shell.sql("SELECT * FROM receipts")) == before


def test_another_process_sees_a_live_call_as_under_way(shell):
    look = lameduck.tool("crm.write")(lambda: spawn("status", "--json", "--store", shell.store))
    with shell.guard().run("live") as run:
        status = json.loads(run.step("look", look).stdout)
    assert (status["runs"], status["unknown"], status["stopped"]) == ({"running": 1}, [], [])


def test_pages_list_each_run_once_even_when_their_times_are_equal(shell, clock):
    guard = shell.guard(clock=clock)
    for number in range(7):
        with suppress(KeyError), guard.run(f"run:{number}"):
            if number % 2:
                raise KeyError
    everything, paged, after = list(shell.states()), [], []
    while True:
        page = shell.json("runs", "-n", "2", *after)
        paged += [run["id"] for run in page["runs"]]
        if not page["next"]:
            break
        after = ["--after", page["next"]]
    assert paged == everything == sorted(everything, reverse=True)
    assert len(paged) == 7
    assert "not the place of a page" in shell.error("runs", "--after", "x")


def test_runs_are_filtered_by_state_caller_and_capability(shell):
    shell.finish("mine")
    shell.finish("theirs", guard=shell.guard(caller="nightly"))
    shell.park("waiting")
    assert list(shell.states("--unfinished")) == ["waiting"]
    assert list(shell.states("--caller", "nightly")) == ["theirs"]
    assert list(shell.states("--needing", "llm")) == ["waiting"]
    assert "CALLER" in shell("runs").stdout


def test_ready_lists_a_parked_run_once_it_fits_again(shell):
    shell.lose_an_answer("doubtful")
    shell("revoke", "crm.write")
    for run_id in ("first", "second"):
        with pytest.raises(lameduck.Parked):
            shell.finish(run_id)
    assert shell.states("--ready") == {}
    shell("restore", "crm.write")
    assert list(shell.states("--ready")) == ["first", "second"]
    page = shell.json("runs", "--ready", "-n", "1")
    assert list(shell.states("--ready", "--after", page["next"])) == ["second"]


def test_show_lists_every_step_and_receipt_as_json(local):
    local.finish("long", [f"c{number}" for number in range(600)])
    shown = local.json("show", "long")
    assert len(shown["steps"]) == 600
    ((stored,),) = local.sql("SELECT count(*) FROM receipts")
    assert [one["seq"] for one in shown["receipts"]] == list(range(1, stored + 1))
    assert "The latest 20 steps" in local("show", "long").stdout


def test_a_large_result_is_left_out_of_lists_and_shown_alone(shell):
    shell.finish("big", ["ada"], note="x" * 50_000)
    (step,) = shell.json("show", "big")["steps"]
    assert step["result"] is None
    assert step["omitted"]["result"] > 50_000
    assert shell.json("show", "big", "ada")["result"]["note"] == "x" * 50_000


VIEWS = [["status"], ["runs"], ["show", "{}"], ["show", "{}", "--receipts"], ["handoff", "{}"]]


def test_no_view_shows_a_secret(local):
    get_token = lameduck.tool("crm.read", effect="read")(lambda: "hush-1")
    with pytest.raises(TimeoutError), local.guard().run("r") as run:
        run.step("token", get_token)
        run.step("ada", create, "ada", password="hush-2", url="https://u:hush-3@example.com")
        run.save("api_key", "hush-4")
        run.save("login", {"client_secret": "hush-5"})
        run.step("bob", create, "timeout", body='{"password": "hush-6"}')
    for view in [*VIEWS, ["show", "r", "ada"], ["show", "r", "token"]]:
        for form in ([], ["--json"]):
            assert "hush" not in local(*(word.format("r") for word in view), *form).output


def test_users_text_cannot_drive_the_terminal(local):
    evil = "a\x1b[2J\x07\u202e\nb"
    with pytest.raises(TimeoutError), local.guard(caller=evil).run(evil) as run:
        run.save(evil, evil)
        run.step(evil, create, evil)
        run.step(f"{evil}2", create, "timeout", note=evil)
    views = [*VIEWS, ["show", "{}", "{}"], ["revoke", "crm.write", "--reason", "{}"], ["status"]]
    for view in views:
        for form in ([], ["--json"]):
            output = local(*(word.format(evil) for word in view), *form).output
            assert not {"\x1b", "\x07", "\u202e"} & set(output)
            assert "\nb" not in output


def test_capabilities_come_in_pages_with_the_wildcards_that_cover_them(shell):
    with shell.guard().run("r", needs={"git/add": 0, "git/log": 0}):
        shell("revoke", "git/*")
    with Operator(shell.store) as operator:
        first = operator.capabilities(limit=2)
        (last,) = operator.capabilities(limit=2, after=first.next).items
    assert [one.name for one in first.items] == ["git/*", "git/add"]
    assert (last.name, [one.capability for one in last.standings]) == ("git/log", ["git/*"])
    kinds = [one["kind"] for one in shell.json("show", "--capability", "git/*")["receipts"]]
    assert kinds == ["capability_delta_detection_receipt"]
