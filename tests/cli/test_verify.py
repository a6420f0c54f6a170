import json
import sqlite3
from contextlib import closing, suppress
from hashlib import sha256

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lameduck
from lameduck import Operator
from lameduck.operator import verifying
from lameduck.store import receipts
from lameduck.store.database import Mode
from lameduck.testing import Drill
from tests.cli.shell import create

DONE, PARKED, CAPABILITY = "chain = 'run:done'", "chain = 'run:parked'", "capability:crm.write"
DAMAGE = {
    "edited receipt": (
        "edited",
        f"UPDATE receipts SET body = CAST(replace(body, 'ada', 'eve') AS BLOB) WHERE {DONE}",
    ),
    "receipt made text": ("edited", f"UPDATE receipts SET body = 'x' WHERE {DONE} AND seq = 3"),
    "changed kind": ("edited", f"UPDATE receipts SET kind = 'x' WHERE {DONE} AND seq = 3"),
    "number made text": ("dropped", f"UPDATE receipts SET seq = 'x' WHERE {DONE} AND seq = 3"),
    "dropped receipt": ("dropped", f"DELETE FROM receipts WHERE {DONE} AND seq = 3"),
    "dropped start": ("dropped", f"DELETE FROM receipts WHERE {DONE} AND seq < 3"),
    "dropped tail": ("dropped", f"DELETE FROM receipts WHERE {DONE} AND seq > 4"),
    "dropped head": ("dropped", f"DELETE FROM heads WHERE {DONE}"),
    "dropped chain": (
        "dropped",
        f"DELETE FROM heads WHERE {DONE}; DELETE FROM receipts WHERE {DONE};"
        f"DELETE FROM steps WHERE {DONE}",
    ),
    "dropped revocation": ("dropped", f"DELETE FROM receipts WHERE chain = '{CAPABILITY}'"),
    "swapped receipts": (
        "reordered",
        f"UPDATE receipts SET seq = -seq WHERE {DONE} AND seq IN (3, 4);"
        "UPDATE receipts SET seq = 7 + seq WHERE seq < 0",
    ),
    "forged trim": (
        "bad_signature",
        f"DELETE FROM receipts WHERE {DONE} AND seq < 3; UPDATE heads SET first = 3 WHERE {DONE}",
    ),
    "garbled head": ("bad_signature", f"UPDATE heads SET signature = 'x' WHERE {DONE}"),
    "borrowed signature": (
        "bad_signature",
        f"UPDATE receipts SET signature = (SELECT signature FROM heads WHERE {DONE})"
        " WHERE signature IS NOT NULL",
    ),
    "stripped signature": ("unsigned", f"UPDATE receipts SET signature = NULL WHERE {PARKED}"),
    "edited handoff": (
        "bad_signature",
        "UPDATE handoffs SET body = CAST(replace(body, 'ada', 'eve') AS BLOB)",
    ),
    "dropped handoff": ("handoff", "DELETE FROM handoffs"),
    "edited result": ("step", f"UPDATE steps SET result = CAST('1' AS BLOB) WHERE {DONE}"),
    "edited large result": ("step", "UPDATE payloads SET body = x'31' WHERE part = 'result'"),
    "edited arguments": ("step", f"UPDATE steps SET arguments = x'7b7d' WHERE {DONE}"),
    "dropped result": ("step", "DELETE FROM payloads"),
    "write made undone": ("step", f"UPDATE steps SET state = 'not_done' WHERE {DONE}"),
    "write made a read": ("step", f"UPDATE steps SET effect = 'read' WHERE {DONE}"),
    "dropped step": ("step", f"DELETE FROM steps WHERE {DONE} AND key = 'ada'"),
    "renamed step": ("step", f"UPDATE steps SET key = 'eve' WHERE {DONE} AND key = 'ada'"),
    "run made finished": ("run", "UPDATE runs SET state = 'finished'"),
    "dropped run": ("run", "DELETE FROM runs WHERE id = 'done'"),
}


@pytest.fixture
def history(local):
    local.finish("done")
    local.finish("large", note="x" * 1000)
    local.park("parked")
    local("revoke", "crm.write")
    assert "intact" in local("verify").stdout
    return local


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found(history, damage):
    code, script = DAMAGE[damage]
    with closing(sqlite3.connect(history.store)) as database:
        database.executescript(script)
    found = history.json("verify", code=1)
    assert found["problems"][0]["code"] == code
    assert found["problems"][0]["chain"] in history("verify", code=1).stdout


def test_a_chain_rewritten_with_fresh_digests_does_not_match_its_head(shell):
    shell.finish("done")
    previous = ""
    for seq, body in shell.sql(f"SELECT seq, body FROM receipts WHERE {DONE} ORDER BY seq"):
        forged = json.dumps(json.loads(body) | {"previous": previous, "at": 0}).encode()
        previous = sha256(forged).hexdigest()
        change = f"UPDATE receipts SET body = ?, digest = ? WHERE {DONE} AND seq = ?"
        shell.sql(change, forged, previous, seq)
    (problem,) = shell.json("verify", code=1)["problems"]
    assert problem["message"] == "The chain is not the one that was signed."


def test_a_receipt_added_to_a_finished_run_is_found(history):
    store = history.guard()._access.store
    store.transact(Mode.WRITE, receipts.append, "run:done", "note", 0, {})
    assert history.json("verify", "done", code=1)["problems"][0]["code"] == "unsigned"
    assert history.json("verify", "parked")["chains"] == 1
    assert "no run 'typo'" in history.error("verify", "typo")


def test_only_pinned_keys_are_trusted(history, tmp_path, monkeypatch):
    key = history("verify", "--public-key").stdout.strip()
    assert f"{key} (your key)" in history("verify", "--trust", key.upper()).stdout
    monkeypatch.setenv("LAMEDUCK_HOME", str(tmp_path / "stranger"))
    assert "NOT your key" in history("verify").stdout
    assert not (tmp_path / "stranger").exists()
    history("restore", "crm.write")
    (problem,) = history.json("verify", "--trust", key, code=1)["problems"]
    assert (problem["chain"], problem["code"]) == (CAPABILITY, "untrusted")
    other = history.json("verify", "--public-key")["public_key"]
    history("verify", "--trust", key, "--trust", other)
    assert "64 hexadecimal digits" in history.error("verify", "--trust", key[:16])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_handoff_is_checked_without_its_store(local, tmp_path, encoding):
    with pytest.raises(TimeoutError), local.guard().run("größe") as run:
        run.save("sum", {"small": 1e-7, "large": 1e22, "text": "é\u2028"})
        run.step("a", create, "timeout")
    path, text = tmp_path / "handoff.json", local("handoff", "größe", "--json").stdout
    check = ("verify", "--handoff", str(path))
    path.write_text(text, encoding, newline="\r\n")
    local(*check)
    local(*check, "--trust", "0" * 64, code=1)
    path.write_text(json.dumps(json.loads(text) | {"note": "added"}), encoding)
    local(*check, code=1)
    path.write_text("# Handoff", encoding)
    assert "is not what lameduck handoff --json prints" in local.error(*check)


def test_a_live_run_raises_no_alarm_between_or_inside_its_steps(shell):
    inside = lameduck.tool("crm.write")(lambda: shell.json("verify")["ok"])
    with shell.guard().run("live") as run:
        assert shell.json("verify")["ok"]
        assert run.step("inside", inside)
        assert shell.json("verify")["unsealed"] > 0
    assert shell.json("verify")["unsealed"] == 0


def test_every_chain_is_read_once_in_short_transactions(shell, monkeypatch):
    monkeypatch.setattr(verifying, "_CHAINS_AT_ONCE", 2)
    for number in range(4):
        shell.finish(f"run-{number}")
    shell("revoke", "crm.write")
    seen = []
    with Operator(shell.store) as operator:
        found = operator.verify(progress=lambda so_far: seen.append(so_far.chains))
    assert seen == [2, 4, 5]
    assert [(found.receipts,)] == shell.sql("SELECT count(*) FROM receipts")


MOVES = st.lists(
    st.tuples(
        st.sampled_from(["enter", "enter", "revoke", "lose", "restore", "resolve", "back", "trim"]),
        st.integers(1, 6),
    ),
    max_size=12,
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
@given(MOVES)
def test_no_honest_history_raises_an_alarm(moves):
    write = lameduck.tool("a/write", undo=lambda result: None)(lambda n: n)
    put = lameduck.tool("a/put", effect="idempotent", undo=lambda result: None)(lambda n: "x" * 300)
    read = lameduck.tool("a/read", effect="read")(lambda n: n)

    def work(number):
        with drill.guard.run("r") as run:
            for group in "xy":
                with run.together():
                    run.step(f"{group}-read", read, number)
                    run.step(f"{group}-write", write, 1)
                    run.step(f"{group}-put", put, 2)

    def resolve(number):
        for step in drill.operator.run("r").unknown:
            drill.operator.resolve("r", step.key, happened=number > 3)

    with Drill() as drill:
        store = drill.guard._access.store
        make = {
            "enter": work,
            "revoke": lambda n: drill.revoke("a/put", at_call=1 + n % 2, announced=n > 3),
            "lose": lambda n: drill.lose_answer("a/*", at_call=n),
            "restore": lambda n: drill.restore(),
            "resolve": resolve,
            "back": lambda n: drill.guard.run("r").rollback(write, put, everything=n > 3),
            "trim": lambda n: store.transact(Mode.WRITE, receipts.trim, "run:r", 2 * n),
        }
        for move, number in [*moves, ("enter", 1)]:
            with suppress(lameduck.Refused, TimeoutError):
                make[move](number)
            assert drill.operator.verify().problems == []
