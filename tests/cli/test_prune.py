import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import lameduck
from lameduck import Operator
from lameduck.operator import pruning
from lameduck.testing import ManualClock
from tests.cli.shell import create
from tests.proxy.harness import Shop

NOW = ("prune", "--older-than", "0s")


def days_ago(days):
    return ManualClock(datetime.now(UTC) - timedelta(days=days))


def test_only_old_finished_runs_go_by_default(shell, monkeypatch):
    monkeypatch.setattr(pruning, "_AT_ONCE", 2)
    old = shell.guard(clock=days_ago(31))
    for number in range(5):
        shell.finish(f"old-{number}", guard=old)
    shell.finish("recent", guard=shell.guard(clock=days_ago(29)))
    planned = shell.json("prune", "--dry-run")
    assert set(shell.states().values()) == {"finished"}
    assert shell.json("prune") == planned | {"dry_run": False}
    assert (planned["runs"], planned["steps"]) == (5, 10)
    assert list(shell.states("--state", "finished")) == ["recent"]
    assert shell.sql("SELECT count(*) FROM receipts WHERE chain <> 'run:recent'") == [(5,)]
    assert shell.json("verify")["ok"]
    assert "Nothing to prune" in shell("prune").stdout


def test_unfinished_unknown_and_entered_work_stays(shell, tmp_path):
    shell.park("parked")
    shell.park("moved")
    shell("handoff", "moved", "--to", str(tmp_path / "other.db"))
    shell.lose_an_answer("unknown")
    shell.kill("killed")
    with suppress(KeyError), shell.guard().run("failed"):
        raise KeyError
    shell.finish("replaying")
    with shell.guard().run("replaying"), shell.guard().run("live"):
        before = shell.states(), shell.sql("SELECT count(*) FROM steps")
        assert shell.json(*NOW)["runs"] == 0
        for run_id in before[0]:
            assert "nothing was pruned" in shell.error("prune", run_id, code=1)
        assert (shell.states(), shell.sql("SELECT count(*) FROM steps")) == before
        assert shell.json(*NOW, "--transferred")["runs"] == 1
    assert shell.json("verify")["ok"]


def test_a_pruned_id_does_not_run_again(shell):
    shell.finish("once")
    shell.finish("other")
    shell("prune", "once")
    with pytest.raises(lameduck.Refused, match="pruned"):
        shell.finish("once")
    assert shell.states() == {"once": "pruned", "other": "finished"}
    assert [one["kind"] for one in shell.json("show", "once")["receipts"]] == ["pruned_receipt"]


@pytest.mark.parametrize("options", [[], ["--keep-receipts"]])
def test_nothing_that_was_pruned_stays_in_the_files(local, options):
    guard = local.guard()  # Open throughout, so that closing the store cleans nothing up.
    for number in range(30):
        with guard.run(f"private-{number}") as run:
            run.save("note", "TELLTALE saved")
            for size in (1, 20, 2000):
                run.step(f"step-{size}", create, "TELLTALE" * size)
        with suppress(KeyError), guard.run(f"private-{number}-neighbour") as run:
            run.step("step", create, "stays")
            raise KeyError
    nonces = [nonce for (nonce,) in local.sql("SELECT nonce FROM runs WHERE state = 'finished'")]

    def traces():
        files = [path for path in Path(local.store).parent.glob("store.db*") if path.is_file()]
        data = b"".join(path.read_bytes() for path in files)
        return [text for text in ["TELLTALE", *nonces] if text.encode() in data]

    assert len(traces()) == 31
    local(*NOW, *options)
    assert traces() == []


def test_receipts_can_outlive_the_data_until_a_later_prune(shell):
    shell.finish("r")
    before = shell.json("show", "r")["receipts"]
    assert shell.json(*NOW, "--keep-receipts")["receipts"] == 0
    shown = shell.json("show", "r")
    assert (shown["receipts"][:-1], shown["steps"]) == (before, [])
    assert shell.json("verify")["ok"]
    later = shell.json(*NOW)
    assert (later["runs"], later["receipts"]) == (0, len(before))
    assert shell.json("verify")["receipts"] == 1


def test_damage_is_not_pruned_away(shell):
    shell.finish("damaged")
    shell.finish("sound")
    shell.sql("DELETE FROM receipts WHERE chain = 'run:damaged' AND seq = 2")
    assert shell.json(*NOW, code=1)["damaged"] == ["run:damaged"]
    assert shell.states() == {"damaged": "finished", "sound": "pruned"}
    assert shell.json("verify", code=1)["damaged"] == 1


def test_a_capability_keeps_its_latest_receipts_and_its_standing(shell, monkeypatch):
    monkeypatch.setattr(pruning, "KEPT_OF_A_CAPABILITY", 4)
    for clock in (days_ago(40), days_ago(1)):
        with Operator(shell.store, create=True, clock=clock) as operator:
            for _ in range(3):
                operator.revoke("crm.write", new=True)
                operator.restore("crm.write")
    shell("revoke", "crm.write")
    assert shell.json("prune")["receipts"] == 6
    assert shell.json(*NOW)["receipts"] == 3
    assert shell.json("verify")["receipts"] == 4
    with pytest.raises(lameduck.Parked, match="DENIED"):
        shell.finish("r")


def test_a_killed_proxy_with_nothing_open_is_verified_and_pruned(tmp_path):
    shop = Shop(tmp_path)
    try:
        window = shop.proxy()
        window.call("send", text="hello", password="hush")
        window.call("look")
        assert json.loads(shop.lameduck(*NOW, "--json").stdout)["runs"] == 0
        window.process.kill()
        window.process.wait()
        shop.lameduck("verify")
        done = json.loads(shop.lameduck(*NOW, "--json").stdout)
        assert (done["runs"], done["steps"]) == (1, 2)
        shop.lameduck("verify")
    finally:
        shop.close()
