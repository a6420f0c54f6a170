import shlex
from datetime import UTC, datetime

import pytest

import lameduck
from tests.cli.shell import Shell, create, spawn


def parks(shell, run_id, **options):
    with pytest.raises(lameduck.Parked) as parked:
        shell.finish(run_id, **options)
    return parked.value


def test_a_running_process_sees_a_revocation_before_its_next_write(shell):
    with pytest.raises(lameduck.Parked) as parked, shell.guard().run("live") as run:
        run.step("ada", create, "ada")
        done = spawn("revoke", "crm.write", "--reason", "audit", "--store", shell.store)
        run.step("bob", create, "bob")
    assert (parked.value.code, done.returncode) == ("DENIED", 0)
    assert "audit" in parked.value.message
    assert "live" in done.stdout
    shell("restore", "crm.write")
    assert shell.finish("live") == [{"id": "ada"}, {"id": "bob"}]


def test_every_change_names_its_store(local):
    local.lose_an_answer("r")
    for change in (
        "retire crm.write --deadline +9d",
        "revoke crm.write",
        "restore crm.write",
        "resolve r timeout --happened",
        "prune",
    ):
        assert local.store in local(*change.split()).stdout


def test_retire_parks_work_that_does_not_fit_and_names_the_successor(shell):
    shell.finish("earlier")
    result = shell("retire", "crm.write", "--deadline", "+30s", "--successor", "crm.v2")
    assert "never seen the successor 'crm.v2'" in result.stderr
    parked = parks(shell, "later")
    assert (parked.code, parked.successor) == ("HANDOFF_REQUIRED", "crm.v2")


def test_after_the_cutoff_only_dependent_runs_go_on(shell):
    shell.lose_an_answer("old")
    shell("retire", "crm.write", "--cutoff", "now", "--deadline", "2099-01-01Z")
    assert parks(shell, "new").code == "DEPRECATED"
    shell("resolve", "old", "timeout", "--happened")
    assert len(shell.finish("old", ["ada", "timeout", "bob"])) == 3


def test_a_dry_run_says_who_is_affected_and_changes_nothing(shell):
    shell.finish("finished")
    shell.park("waiting")
    plan = shell.json("retire", "crm.write", "--deadline", "2020-01-01T12:00+02:00", "--dry-run")
    assert [run["id"] for run in plan["affected"]["items"]] == ["waiting"]
    assert datetime.fromisoformat(plan["cutoff"]) == datetime(2020, 1, 1, 10, tzinfo=UTC)
    assert shell.finish("next")


def test_a_name_that_was_never_seen_is_taken_for_a_typo(shell):
    with shell.guard().run("r", needs={"crm.write": 1, "git/git_commit": 1}):
        pass
    for typed, meant in {
        "crm.wirte": "crm.write",
        "CRM.WRITE": "crm.write",
        "git": "git/*",
        "git_commit": "git/git_commit",
        "gti/*": "git/*",
    }.items():
        for command in (["revoke"], ["restore"], ["retire", "--deadline", "now"]):
            assert f"Did you mean {meant!r}?" in shell.error(*command, typed)
    assert "would match nothing" in shell.error("revoke", "git*", "--new")
    assert "never seen the caller" in shell.error("revoke", "crm.write", "--caller", "nobody")
    assert shell.json("status")["capabilities"] == []
    shell("revoke", "git/*")
    shell("revoke", "mail.send", "--new")
    shell("restore", "mail.send")


def test_one_callers_revocation_is_not_anothers(shell):
    nightly = shell.guard(caller="nightly")
    shell.finish("before", guard=nightly)
    shell("revoke", "crm.write", "--caller", "nightly")
    assert parks(shell, "theirs", guard=nightly).code == "DENIED"
    assert shell.finish("mine")


def test_restoring_access_keeps_a_deadline_and_says_so(shell):
    shell.finish("r")
    shell("retire", "crm.write", "--deadline", "+30s")
    shell("revoke", "crm.write")
    assert [one["condition"] for one in shell.json("restore", "crm.write")["still"]] == ["ending"]
    assert parks(shell, "next").code == "HANDOFF_REQUIRED"
    assert "retire crm.write --cancel" in shell("restore", "crm.write").stdout
    assert shell.json("retire", "crm.write", "--cancel")["still"] == []
    assert shell.finish("next")
    assert "nothing to lift" in shell("restore", "crm.write").stdout


def test_calling_off_a_retirement_keeps_a_revocation(shell):
    shell("retire", "crm.write", "--deadline", "now", "--new")
    shell("revoke", "crm.write")
    [still] = shell.json("retire", "crm.write", "--cancel")["still"]
    assert (still["code"], still["deadline"]) == ("DENIED", None)


def test_moving_a_deadline_moves_nothing_else(shell):
    terms = ["--cutoff", "now", "--successor", "crm.v2", "--new"]
    first = shell.json("retire", "crm.write", "--deadline", "+1h", *terms)
    moved = shell.json("retire", "crm.write", "--deadline", "+9h")
    assert (moved["cutoff"], moved["successor"]) == (first["cutoff"], "crm.v2")
    assert parks(shell, "new").code == "DEPRECATED"


def test_restore_points_at_the_wildcard_that_still_holds(shell):
    with shell.guard().run("r", needs={"git/add": 0}):
        shell("revoke", "git/*")
    assert [one["capability"] for one in shell.json("restore", "git/add")["still"]] == ["git/*"]


def test_the_handoff_of_a_killed_run_gives_a_command_that_works(local):
    local.kill("-odd id")
    result = local("handoff", "--", "-odd id")
    assert "Parked the killed run" in result.stderr
    assert "- Unknown: `bob`" in result.stdout
    handoff = local.json("runs")["runs"][0]
    assert (handoff["state"], handoff["code"]) == ("parked", "OUTCOME_UNKNOWN")
    local(*shlex.split(local.guard().handoff("-odd id").next_command, comments=True)[1:])
    assert local.json("status")["unknown"] == []


def test_a_resolved_step_replays_its_result_or_is_made_again(shell):
    for run_id in ("yes", "no"):
        shell.lose_an_answer(run_id)
    shell("resolve", "yes", "timeout", "--happened", "--result", '{"id": 7}')
    shell("resolve", "no", "timeout", "--did-not-happen")
    assert shell.finish("yes", ["ada", "timeout"]) == [{"id": "ada"}, {"id": 7}]
    with pytest.raises(TimeoutError):
        shell.finish("no", ["ada", "timeout"])


def test_resolve_refuses_what_is_unclear_or_already_known(local):
    local.lose_an_answer("r")
    step = ("resolve", "r", "timeout")
    assert "either" in local.error(*step)
    assert "either" in local.error(*step, "--happened", "--did-not-happen")
    assert "no --result" in local.error(*step, "--did-not-happen", "--result", "1")
    assert "not JSON" in local.error(*step, "--happened", "--result", "ch_1")
    assert "no step 'x'" in local.error("resolve", "r", "x", "--happened")
    assert "not unknown" in local.error("resolve", "r", "ada", "--did-not-happen", code=1)
    assert len(local.json("status")["unknown"]) == 1


def test_a_transferred_run_goes_on_in_the_other_store_alone(shell, tmp_path):
    shell.lose_an_answer("r")
    with Shell(str(tmp_path / "other.db")) as other:
        assert other.store in shell("handoff", "r", "--to", other.store).stderr
        assert shell.json("status")["unknown"] == []
        with pytest.raises(lameduck.Refused, match="transferred"):
            shell.finish("r")
        other("resolve", "r", "timeout", "--happened")
        assert other.finish("r", ["ada", "timeout"]) == [{"id": "ada"}, None]
        assert shell.json("verify")["ok"]
        assert other.json("verify")["ok"]


def test_a_transfer_says_if_the_run_needs_this_key(shell, tmp_path):
    for name in ("password", "city"):
        with pytest.raises(KeyError), shell.guard().run(name) as run:
            run.step("a", lameduck.tool("crm")(lambda name: {name: "Oslo-1234"}), name)
            raise KeyError
        said = shell("handoff", name, "--to", str(tmp_path / "other.db")).stderr
        assert ("signing.key" in said) is (name == "password")


def test_a_finished_run_has_no_handoff_and_does_not_move(local, tmp_path):
    local.finish("r")
    assert "no handoff" in local.error("handoff", "r", "--to", str(tmp_path / "t.db"), code=1)
    assert not (tmp_path / "t.db").exists()


def test_moving_a_deadline_keeps_the_successor(shell):
    shell.finish("earlier")
    shell("retire", "crm.write", "--deadline", "+2h", "--successor", "crm.v2")
    assert shell.json("retire", "crm.write", "--deadline", "+30s")["successor"] == "crm.v2"
    assert parks(shell, "later").successor == "crm.v2"
