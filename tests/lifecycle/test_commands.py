"""A retirement from the command line."""

import json
import shlex
from functools import partial

import pytest

from lameduck.drafts import sweeping
from tests.lifecycle.enquiry import NOTE, Enquiry, lameduck_command, refusal


@pytest.fixture
def here(store_url):
    with Enquiry(store_url, None, lifetime="1h") as made:
        made.run = partial(lameduck_command, store_url)
        made.json = lambda *words, **more: json.loads(made.run(*words, "--json", **more).stdout)
        yield made


def test_the_proposed_command_retires_and_reconcile_follows_the_drafts(here):
    draft = here.open()
    assert "--remedy" in here.run("retire", "enquiry@1", "--deadline", "+5m", exits=1).stderr
    proposal = here.run("retire", "enquiry@1", "--successor", "enquiry@2", "--dry-run")
    assert proposal.stderr == "" and here.json("status")["contracts"][0]["state"] == "open"
    here.run(*shlex.split(proposal.stdout.partition("To set it: lameduck")[2]))
    with refusal("DEPRECATED_USE_V2"):
        here.open()
    assert here.json("reconcile", "enquiry@1", exits=1)["open"] == 1
    here.v1.complete("ada", draft)
    assert here.run("reconcile", "enquiry@1").stdout.startswith("Yes")
    row = next(line for line in here.run("status").stdout.splitlines() if "enquiry@1" in line)
    assert row.split()[:9] == ["enquiry@1", "draining", "0", "1", "0", "0", "0", "0", "1"]
    assert "retired" in here.run("drafts", "history", "enquiry@1").stdout
    assert "completed" in here.run("show", draft, "--receipts").stdout
    assert len(here.json("show", draft)["receipts"]) == 3
    here.run("verify")


def test_revoke_and_restore_close_and_reopen_a_contract(here):
    draft = here.open()
    assert "unsafe" in here.run("revoke", "enquiry@1", "--reason", "wrong room").stdout
    with refusal("CLOSED_EXPORT_AVAILABLE"):
        here.v1.resume("ada", draft)
    assert here.json("restore", "enquiry@1")["contract"]["state"] == "open"
    assert "nothing to lift" in here.run("restore", "enquiry@1").stdout


def test_one_owner_is_revoked_and_an_open_lease_is_waited_for(here):
    draft, lease = here.open(), here.life.lease("ada", {"resume_request_v1": 5}, 60).id
    revoke = ("revoke", "enquiry@1", "--caller", "ada")
    assert "waits for 1 open lease, with 5 calls left" in here.run(*revoke).stdout
    here.v1.resume("ada", draft, lease=lease)
    here.v1.open("bob", NOTE)
    assert here.json("retire", "enquiry@1", "--deadline", "+2h")["leased"]["calls"] == 4
    assert here.json(*revoke, "--unsafe")["leased"] is None
    with refusal("DENIED"):
        here.v1.resume("ada", draft, lease=lease)
    here.run("restore", "enquiry@1", "--caller", "ada")
    assert here.v1.resume("ada", draft).status == "open"


def test_a_quota_is_set_shown_and_lifted(here):
    assert "each caller" in here.run("quota", "enquiry@1", "1", "--per", "1h").stdout
    here.run("quota", "enquiry@1", "2", "--per", "1h", "--caller", "bob")
    for owner in ("ada", "bob", "bob"):
        here.v1.open(owner, NOTE)
    with refusal("QUOTA_EXHAUSTED"):
        here.open()
    status = " ".join(here.run("status").stdout.split())
    assert "0 calls left of 2 per 1h" in status
    assert "1 per 1h for each caller" in status and "1 calls left" not in status
    assert "Lifted" in here.run("quota", "enquiry@1", "--off").stdout
    assert "no quota" in here.run("quota", "enquiry@1", "--off").stdout
    here.open()
    for wrong in (["1"], ["--per", "1h"], ["1", "--per", "soon"], ["1", "--per", "1h", "--off"]):
        here.run("quota", "enquiry@1", *wrong, exits=2)


def test_a_mistyped_contract_is_refused_by_name(here):
    assert "enquiry@1" in here.run("retire", "enquriy@1", "--deadline", "+1d", exits=2).stderr
    assert "enquiry@1" in here.run("reconcile", "enquiry", exits=2).stderr
    assert "imported" in here.run("reconcile", "enquiry@1", "--app", "json:life", exits=2).stderr


def test_a_retirement_that_came_before_the_code_still_holds(here):
    here.run("retire", "room@1", "--cutoff", "now", "--deadline", "+1h", "--new")
    with refusal("DEPRECATED"):
        here.life.contract("room", 1, {}, complete=print).open("ada", {})


def test_drafts_are_listed_and_exported_with_secrets_masked(here, monkeypatch):
    monkeypatch.setattr(sweeping, "PAGE", 2)
    room, payload = here.life.contract("room", 1, {}, complete=id), {"pin": "1234", "x": "\x1b[2J"}
    done, *made = (room.open("ada\x1b[2J", payload).id for _ in range(6))
    room.complete("ada\x1b[2J", done)
    listed = here.run("drafts", "list", "room@1").stdout
    assert "\x1b" not in listed and '"1234"' not in listed
    first = here.json("drafts", "list", "room@1", "--status", "open", "-n", "3")
    rest = here.json("drafts", "list", "room@1", "--status", "open", "--after", first["next"])
    assert [one["id"] for one in first["items"] + rest["items"]] == made and not rest["next"]
    exported = here.run("drafts", "export", "room@1")
    assert "--unmasked" in exported.stderr and '"1234"' not in exported.stdout
    whole = here.run("drafts", "export", "room@1", "--unmasked").stdout.splitlines()
    assert [(one["id"], one["payload"]) for one in map(json.loads, whole)] == [
        (draft, payload) for draft in made
    ]
    assert here.counts("room@1")["exported"] == 5


def test_drafts_are_migrated_to_the_successor(here):
    draft, how = here.open(), ("drafts", "migrate", "enquiry@1", "--map", "body = note")
    assert "--to" in here.run(*how, exits=2).stderr
    here.run(
        "retire",
        "enquiry@1",
        "--deadline",
        "now",
        "--successor",
        "enquiry@2",
        "--remedy",
        "migration",
    )
    assert here.json(*how, "--dry-run")["review_required"] == 1
    assert "Migrated 1 draft" in here.run(*how, "--fill", "title=2030").stdout
    assert here.v2.confirm("ada", draft).payload == {"title": "2030", "body": NOTE["note"]}
