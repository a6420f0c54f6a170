"""Whatever moves or erases a run deals with all of it."""

import re

import pytest

import lameduck
from lameduck.store import audit, leases, run_tables
from lameduck.store.database import Mode
from tests.formats import stores
from tests.proxy.harness import Shop, code, words

HANDLED_APART = {"runs", "reservations"}
NOT_OF_A_RUN = {
    "caller_aliases",
    "announcements",
    "callers",
    "capabilities",
    "contract_changes",
    "contract_reviews",
    "contracts",
    "deliveries",
    "demand",
    "drafts",
    "leases",
    "meta",
    "model_ends",
    "notices",
    "notices_seen",
    "originals",
    "passes",
    "relay_contracts",
    "relay_counts",
    "relay_denials",
    "request_keys",
    "retentions",
    "revisions",
    "similar_writes",
    "served",
    "standings",
    "streaks",
    "tallies",
}


def test_every_table_is_a_runs_or_is_known_not_to_be(tmp_path):
    lameduck.Guard(tmp_path / "store.db").close()
    listed = [*run_tables.TABLES, *HANDLED_APART, *NOT_OF_A_RUN]
    assert sorted(stores.rows(str(tmp_path / "store.db"))) == sorted(listed)


def test_a_run_takes_its_rows_along_and_erasing_leaves_only_its_journal(store, store_url, tmp_path):
    def fill(tx):
        audit.mark_relayed(tx, "r", shared=True)
        tx.do("INSERT INTO held_leases (run, grp, body) VALUES ('r', 'g', ?)", b"{}")

    def send(text):
        raise TimeoutError

    with lameduck.Guard(tmp_path / "first.db") as guard:
        with pytest.raises(TimeoutError), guard.run("r", {"crm": 2}) as run:
            run.save("note", 1)
            run.step("send", lameduck.tool("crm")(send), "long" * 100)
        first = guard._access.store
        first.transact(Mode.WRITE, fill)
        sent = first.transact(Mode.READ, run_tables.read, "r")
        guard.transfer("r", store_url)
    arrived = store.transact(Mode.READ, run_tables.read, "r")
    for table in run_tables.TABLES.keys() - {"receipts", "heads", "handoffs"}:
        assert arrived[table] == sent[table]
    assert store.transact(Mode.READ, leases.held, "r") == {"g": {}}
    assert store.transact(Mode.READ, audit.is_shared, "r")

    store.transact(Mode.WRITE, audit.erase_run, "r")
    left = store.transact(Mode.READ, run_tables.read, "r")
    assert {table for table, (_, rows) in left.items() if rows} == {"receipts", "heads"}


def test_a_proxys_unknown_write_is_still_held_after_its_run_has_moved(store_url, tmp_path, request):
    shop = Shop(tmp_path)
    request.addfinalizer(shop.close)
    shop.env["LAMEDUCK_STORE"] = str(tmp_path / "first.db")
    shop.change(calls={"send": {"exit": 1}})
    first = shop.proxy()
    assert code(first.call("send", to="ada")) == "OUTCOME_UNKNOWN"
    first.close()
    [run] = shop.runs()
    shop.lameduck("handoff", run["id"], "--to", store_url)

    shop.env["LAMEDUCK_STORE"] = store_url
    shop.change(calls={})
    second = shop.proxy()
    held = second.call("send", to="ada")
    assert (code(held), len(shop.calls("send"))) == ("OUTCOME_UNKNOWN", 1)
    key = re.search(rf"resolve {re.escape(run['id'])} (\S+)", words(held))[1]
    shop.lameduck("resolve", run["id"], key, "--did-not-happen")
    assert words(second.call("send", to="ada")) == "done"
    shop.lameduck("verify")
