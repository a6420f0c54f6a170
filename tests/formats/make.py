"""Writes the stores, the handoff and the lock file of today's format, for later releases to open.

Run it as ``python -m tests.formats.make``. It refuses to replace a folder, so that a released
format is never written again. Before its release, delete the folder yourself.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import lameduck
from lameduck.operator.operator import Operator
from lameduck.store.migrations import VERSION
from lameduck.testing import ManualClock
from tests import cluster
from tests.formats import work
from tests.proxy.harness import Shop

TARGET = Path(__file__).with_name(str(VERSION))


def stop(guard, name, faults):
    work.faults |= {f"{name} {what}": error for what, error in faults.items()}
    with suppress(lameduck.Parked, lameduck.NothingHappened, TimeoutError, KeyboardInterrupt):
        work.onboard(guard, name)
    work.faults.clear()


def make_runs(store, clock, elsewhere):
    def guard(caller="default"):
        return lameduck.Guard(store, caller=caller, clock=clock)

    if not os.fork():
        work.act = lambda name: name != "killed b" or os._exit(0)
        work.onboard(guard(), "killed")
    os.wait()
    with guard() as usual, guard("limited") as limited:
        for name in ("finished", "pruned", "rolled_back"):
            work.onboard(usual, name)
        usual.run("rolled_back").rollback(everything=True)
        stop(usual, "failed", {"b": lameduck.NothingHappened()})
        stop(usual, "unknown", {"b": TimeoutError()})
        stop(usual, "transferred", {"b": TimeoutError()})
        usual.transfer("transferred", elsewhere)
        limited.limit("crm.write", 100, per="1m")
        stop(limited, "parked", {"b": lameduck.Lost("DENIED", "the scope was removed")})
        handoff = limited.handoff("parked")
    clock.advance("1s")
    with Operator(store, clock=clock) as operator:
        operator.prune(["pruned"], older_than=0)
        operator.retire("crm.read", deadline=clock.after("30d"), successor="crm.search")
    return handoff


def make_drafts(store, clock):
    with lameduck.Lifecycle(store, clock=clock) as life:
        v1, _ = work.contracts(life)
        owners = ("open", "completed", "unknown", "migrated")
        drafts = {owner: v1.open(owner, {"note": owner}, key="first").id for owner in owners}
        v1.complete("completed", drafts["completed"])
        work.faults["unknown"] = TimeoutError()
        with suppress(TimeoutError):
            v1.complete("unknown", drafts["unknown"])
        work.faults.clear()
        how = {"fields": {"body": "note"}, "fill": {"title": "?"}, "draft": drafts["migrated"]}
        life.migrate("enquiry@1", "enquiry@2", **how)
        life.retire("enquiry@1", deadline=clock.after("1d"), successor="enquiry@2")
    return drafts


def fill(store, elsewhere):
    clock = ManualClock(work.THEN)
    handoff = make_runs(store, clock, elsewhere)
    facts = {"drafts": make_drafts(store, clock), "key": work.keys["parked b"]}
    return handoff, facts | {"signer": handoff.signer}


def without_its_place():
    """A handoff's next command names its store, and is signed, so it cannot be edited later."""
    from lameduck.runs import handoffs

    real = handoffs.next_command
    handoffs.next_command = lambda run, unknown, _store: real(run, unknown, None)


def main():
    if TARGET.exists():
        raise SystemExit(f"Format {TARGET.name} has been written already, so it is left as it is.")
    without_its_place()
    TARGET.mkdir()
    with tempfile.TemporaryDirectory() as scratch, cluster.Cluster() as postgres:
        folder = Path(scratch)
        os.environ["LAMEDUCK_HOME"] = str(folder / "home")
        handoff, on_sqlite = fill(folder / "made.db", folder / "other.db")
        (TARGET / "handoff.json").write_text(handoff.to_json() + "\n", encoding="utf-8")
        with closing(sqlite3.connect(folder / "made.db")) as made:
            made.execute("VACUUM INTO ?", [str(TARGET / "store.sqlite")])

        _, on_postgres = fill(postgres.url, folder / "third.db")
        dump = [cluster.programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges"]
        lines = subprocess.check_output([*dump, postgres.url], encoding="utf-8").splitlines()
        kept = [line for line in lines if line and not line.startswith(("--", "\\", "SET "))]
        (TARGET / "postgres.sql").write_text("\n".join(kept) + "\n", encoding="utf-8")
        facts = json.dumps({"sqlite": on_sqlite, "postgres": on_postgres}, indent=2)
        (TARGET / "facts.json").write_text(facts + "\n")

        shop = Shop(folder)
        shop.change(tools=[work.TOOL])
        shop.lameduck("lock", "--", *shop.command)
        shutil.copy(folder / "lameduck.lock", TARGET)
        for file in TARGET.iterdir():
            for place in (folder.name, Path(__file__).parents[2], "127.0.0.1"):
                assert str(place).encode() not in file.read_bytes(), f"{file.name} holds {place}"


if __name__ == "__main__":
    main()
