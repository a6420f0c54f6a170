"""An owner's drafts are listed, erased on request, and kept no longer than the contract says."""

import json
import random
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

import lameduck
from lameduck import Operator
from lameduck.store.providers import owners
from tests.formats import stores, work
from tests.lifecycle.enquiry import lameduck_command, lifecycle, refusal

ADA = "ada.lovelace@example.com"
NOTE = {"type": "object", "properties": {"note": {"type": "string"}}}
BODY = {"type": "object", "properties": {"body": {"type": "string"}, "title": {"type": "string"}}}


def held_by(store):
    """SQLite's files as they lie on the disk, or all of Postgres's rows."""
    if stores.on_postgres(store):
        return repr(stores.rows(store)).encode()
    path = Path(store)
    return b"".join(one.read_bytes() for one in path.parent.glob(f"{path.name}*") if one.is_file())


def handler(draft):
    if "lost" in str(draft.payload):
        raise TimeoutError(f"no answer for {draft.owner} about {draft.payload}")
    return {"for": draft.owner, "text": str(draft.payload) * 20}


@pytest.fixture(params=["sync", "async"])
def life(request, store_url, clock):
    with lifecycle(store_url, clock, request.param) as life:
        yield life


@pytest.fixture
def operator(life, store_url, clock):
    with Operator(store_url, clock=clock) as operator:
        yield operator
        assert operator.verify().problems == []


def leave_traces(life, operator, owner, word):
    v1 = life.contract("enquiry", 1, NOTE, complete=handler)
    life.contract("enquiry", 2, BODY, complete=handler)
    operator.quota("enquiry@1", 100, per="1h")
    done, lost, moved, kept = (
        v1.open(owner, {"note": f"{word} {what}"}, key=what).id
        for what in ("done", "lost", "moved", "first")
    )
    v1.update(owner, kept, {"note": f"{word} " * 3000}, key="edit")
    v1.complete(owner, done, key="send")
    with pytest.raises(TimeoutError):
        v1.complete(owner, lost)
    life.migrate(v1.name, "enquiry@2", fields={"body": "note"}, fill={"title": "T"}, draft=moved)
    life.admit(owner, "rooms.search")
    operator.retire("rooms.search", deadline=datetime(2100, 1, 1, tzinfo=UTC))
    operator.quota("rooms.search", 5, per="1h", caller=owner)
    life.admit(owner, "rooms.search")
    life.lease(owner, {"enquiry@1": 1}, 30)
    life.revoke("enquiry@2", caller=owner, reason=f"{owner} wrote {word}")
    return [done, lost, moved, kept]


def test_erasure_leaves_neither_content_nor_name_and_spares_the_others(life, operator, store_url):
    ids = leave_traces(life, operator, ADA, "periwinkle")
    leave_traces(life, operator, "bob", "marigold")
    others = life.drafts("bob")
    assert [(draft.id, draft.status) for draft in life.drafts(ADA)] == list(
        zip(ids, ["completed", "unknown", "review_required", "open"], strict=True)
    )
    assert ADA.encode() in held_by(store_url) and b"periwinkle" in held_by(store_url)

    erasure = life.erase(ADA)

    assert (erasure.drafts, erasure.unknown, erasure.receipts) == (4, (ids[1],), 2)
    left = held_by(store_url)
    assert [word for word in (ADA, "periwinkle", *ids) if word.encode() in left] == []
    assert (life.drafts(ADA), life.drafts("bob")) == ([], others)
    with refusal("NOT_FOUND"):
        life.export(ADA, ids[0])
    first, second = (life.status(f"enquiry@{number}").counts for number in (1, 2))
    assert (first.open, first.unknown, second.open, second.review_required) == (1, 1, 1, 1)
    assert [one.caller for one in operator.standings("enquiry@2")] == ["bob"]
    assert life.erase(ADA).drafts == 0


def test_no_copy_stays_in_pages_that_were_split(tmp_path):
    """With this seed, deleting the rows and emptying the log leaves some."""
    store, rng = str(tmp_path / "store.db"), random.Random(7)
    with lameduck.Lifecycle(store) as life:
        v1 = life.contract("enquiry", 1, NOTE, complete=handler)
        people = [f"<person-{number}>" for number in range(4)]
        drafts = [v1.open(who, {"note": who}) for who in rng.choices(people, k=150)]
        for draft in rng.choices(drafts, k=150):
            v1.update(draft.owner, draft.id, {"note": draft.owner * rng.randrange(1, 60)})
        for who in people:
            life.erase(who)
            assert who.encode() not in held_by(store)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_drafts_that_format_1_wrote_are_erased_too(kind, request, tmp_path):
    written = Path(work.__file__).with_name("1")
    store = stores.copy(written, kind, request, tmp_path)
    ids = json.loads((written / "facts.json").read_text())[kind]["drafts"]
    with Operator(store) as operator:
        for owner, draft in ids.items():
            assert [one.id for one in operator.drafts_of(owner)] == [draft]
            assert operator.erase(owner).drafts == 1
            assert draft.encode() not in held_by(store)
            assert f'"note":"{owner}"'.encode() not in held_by(store)
        assert operator.verify().problems == []


def test_every_table_with_a_draft_or_a_caller_is_erased_or_belongs_to_runs(tmp_path):
    of_runs = {"runs", "jobs", "reservations", "streaks", "similar_writes"}
    store = str(tmp_path / "store.db")
    lameduck.Lifecycle(store).close()
    with stores.connect(store) as connection:
        naming = connection.execute(
            "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND c.name IN ('caller', 'draft') AND t.name NOT LIKE 'relay%'"
        ).fetchall()
    erased = {*owners.OF_A_CALLER, *owners.OF_A_DRAFT, "demand"}
    assert {table for (table,) in naming} - erased - of_runs == set()


def test_a_blank_receipt_that_no_erasure_vouches_for_is_found(tmp_path):
    store = str(tmp_path / "store.db")
    with Operator(store, create=True) as operator:
        for caller in (ADA, "bob"):
            operator.revoke("search", caller=caller, new=True)
        operator.erase(ADA)
        assert operator.verify().ok
        with stores.connect(store) as connection:
            (blank,) = connection.execute("SELECT body FROM receipts WHERE seq = 1").fetchone()
            forged = blank.replace(b'"seq":1', b'"seq":2')
            connection.execute("UPDATE receipts SET body = ? WHERE seq = 2", [forged])
        assert [(one.seq, one.code) for one in operator.verify().problems] == [(2, "edited")]


def test_erasure_waits_for_a_completion_that_is_under_way(store_url):
    began, go_on, results = threading.Event(), threading.Event(), []

    def slow(draft):
        began.set()
        return go_on.wait(10)

    with lameduck.Lifecycle(store_url) as life:
        v1 = life.contract("enquiry", 1, NOTE, complete=slow)
        draft = v1.open(ADA, {"note": "x"})
        thread = threading.Thread(target=lambda: results.append(v1.complete(ADA, draft.id)))
        thread.start()
        began.wait(10)
        threading.Timer(0.1, go_on.set).start()
        assert life.erase(ADA).unknown == ()
        thread.join()
        assert results == [True] and ADA.encode() not in held_by(store_url)


def test_retention_erases_what_is_old_but_nothing_promised_or_unknown(life, operator, clock):
    v1 = life.contract("enquiry", 1, NOTE, complete=handler, lifetime="10d", retain="7d")
    forever = life.contract("order", 1, NOTE, complete=handler).open(ADA, {"note": "kept"}).id
    done, lost, idle, edited = (v1.open(ADA, {"note": n}).id for n in ("a", "lost", "b", "c"))
    v1.complete(ADA, done)
    with pytest.raises(TimeoutError):
        v1.complete(ADA, lost)
    clock.advance("6d")
    v1.update(ADA, edited, {"note": "d"})
    assert life.prune() == 0

    clock.advance("1d")
    assert operator.prune(older_than="30d", dry_run=True).drafts == 1
    assert operator.prune(older_than="30d").drafts == 1
    assert [draft.id for draft in life.drafts(ADA)] == [forever, lost, idle, edited]

    clock.advance("3d")
    v1.open("bob", {"note": "A new draft pushes out the old."})
    assert [draft.id for draft in life.drafts(ADA)] == [forever, lost, edited]
    assert life.history("enquiry@1")[-1].facts == {"drafts": 2}
    assert life.status("enquiry@1").counts.open == 2


def test_a_stale_revision_neither_overwrites_nor_sends(life):
    v1 = life.contract("enquiry", 1, NOTE, complete=lambda draft: draft.payload)
    stale = v1.open(ADA, {"note": "first"})
    new = v1.update(ADA, stale.id, {"note": "second"}, revision=stale.revision)
    for call, *payload in [(v1.update, {"note": "x"}), (v1.confirm,), (v1.complete,)]:
        with refusal("DRAFT_CHANGED"):
            call(ADA, stale.id, *payload, revision=stale.revision)
    again = v1.update(ADA, stale.id, {"note": "second"}, revision=stale.revision)
    assert again.revision == new.revision == v1.resume(ADA, stale.id).revision
    assert v1.complete(ADA, stale.id, revision=new.revision) == {"note": "second"}


def test_the_commands_list_and_erase(quick):
    quick.open()
    [shown] = json.loads(lameduck_command(quick.store, "drafts", "of", "ada", "--json").stdout)[
        "items"
    ]
    assert shown["id"] in lameduck_command(quick.store, "drafts", "of", "ada").stdout
    dry = lameduck_command(quick.store, "drafts", "erase", "ada", "--dry-run")
    assert "Would erase 1 draft of ada" in dry.stdout and len(quick.life.drafts("ada")) == 1
    assert "Erased 1 draft" in lameduck_command(quick.store, "drafts", "erase", "ada").stdout
    assert quick.life.drafts("ada") == []


def test_a_draft_keeps_its_content_as_it_grows_and_shrinks(life, operator):
    v1 = life.contract("enquiry", 1, NOTE, complete=handler)
    draft = v1.open(ADA, {"note": "a" * 20_000}).id
    for note in ("b" * 30_000, "c", "d" * 20_000):
        v1.update(ADA, draft, {"note": note})
        assert v1.resume(ADA, draft).payload == life.export(ADA, draft).payload == {"note": note}
    v1.complete(ADA, draft)
    assert life.export(ADA, draft).payload == {"note": note}
