"""What a provider's calls cost with a thousand drafts stored, and with a million.

Both stores are timed in turns, so that they meet the same disk. A new draft is the one just
opened, and an old one is picked at random from all that are stored, so its pages are cold.
The floor is one synced commit of one row.
"""

import argparse
import random
import statistics
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lameduck
from lameduck import Operator
from lameduck.store.database import Mode
from tests import cluster

SEED = 1000
PAYLOAD = {"note": "Need a whiteboard and a projector"}


@dataclass
class Note:
    note: str


def copy_seed(tx, copies):
    """A million real calls would take minutes, so the first thousand's rows are copied instead."""
    columns = {
        "drafts": "contract, status, owner, created, updated, promised, exported, migrations,"
        " payload",
        "receipts": "seq, kind, digest, signature, body",
        "heads": "first, seq, digest, signature",
        "steps": "key, seq, attempt, state, capability, tool, effect, digest, grp, owner, started,"
        " ended, error, arguments, result, unknown",
    }
    for copy in copies:
        for table, rest in columns.items():
            key, start = ("id", "") if table == "drafts" else ("chain", "draft:")
            tail = f"substr({key}, {len(start) + 7})"
            tx.do(
                f"INSERT INTO {table} SELECT CAST(? AS TEXT) || {tail}, {rest}"
                f" FROM {table} WHERE {key} >= '{start}d' AND {key} < '{start}e'",
                f"{start}c{copy:05}",
            )


class Provider:
    def __init__(self, store, size):
        self.life = lameduck.Lifecycle(store)
        self.v1 = self.life.contract("enquiry", 1, Note, complete=lambda draft: 1, lifetime="1h")
        self.store, self.operator = self.life._store, Operator(store)
        seed = [self.open() for _ in range(SEED)]
        for draft in seed[::2]:
            self.v1.complete("ada", draft)
        copies = range(size // SEED - 1)
        for first in copies[::20]:
            self.store.transact(Mode.WRITE, copy_seed, copies[first : first + 20])
        self.sql(
            "UPDATE tallies SET opened = opened * ?, completed = completed * ?", *[size // SEED] * 2
        )
        self.sql("CREATE TABLE floor (n INTEGER)")
        if isinstance(store, str):  # What autovacuum would otherwise do during the timing.
            import psycopg

            with psycopg.connect(store.partition("?")[0], autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")
        pick = random.Random(1)
        self.waiting = [
            f"c{pick.choice(copies):05}{draft[6:]}" if copies else draft for draft in seed[1::2]
        ]

    def sql(self, statement, *values):
        self.store.transact(Mode.SYNCED, lambda tx: tx.do(statement, *values))

    def open(self):
        self.newest = self.v1.open("ada", PAYLOAD).id
        return self.newest


CALLS = {
    "floor": lambda one: one.sql("INSERT INTO floor VALUES (1)"),
    "open": Provider.open,
    "complete a new draft": lambda one: one.v1.complete("ada", one.newest),
    "complete an old draft": lambda one: one.v1.complete("ada", one.waiting.pop()),
}
REPORTS = {
    "reconcile": lambda one: one.life.reconcile("enquiry@1"),
    "status": lambda one: one.life.status("enquiry@1"),
    "retire --dry-run": lambda one: one.life.retire("enquiry@1", dry_run=True),
    "timeline": lambda one: one.operator.timeline("enquiry@1"),
    "drafts list": lambda one: one.operator.drafts("enquiry@1", status=["open"]),
}


def compare(providers, calls, rounds):
    times = {name: [[] for _ in providers] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            for provider, taken in zip(providers, times[name], strict=True):
                start = time.perf_counter()
                call(provider)
                taken.append(1000 * (time.perf_counter() - start))
    for name, (small, large) in times.items():
        a, b = statistics.median(small), statistics.median(large)
        print(f"| {name} | {a:.2f} | {b:.2f} | {b / a:.2f}x | {max(large):.1f} |", flush=True)


def measure(dialect, stores, size):
    providers = [Provider(store, n) for store, n in zip(stores, (SEED, size), strict=True)]
    print(f"\n| {dialect}, median ms | {SEED:,} drafts | {size:,} | ratio | slowest of the large |")
    print("|---|---|---|---|---|")
    compare(providers, CALLS, 400)
    for provider in providers:
        provider.life.retire("enquiry@1", deadline=datetime.now(UTC) + timedelta(hours=2))
    compare(providers, REPORTS, 30)
    for provider in providers:
        provider.life.close()
        provider.operator.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drafts", type=int, default=1_000_000)
    parser.add_argument("--only", choices=("sqlite", "postgres"))
    options = parser.parse_args()
    if options.only != "postgres":
        with tempfile.TemporaryDirectory() as folder:
            measure("SQLite", [Path(folder, name) for name in "ab"], options.drafts)
    if options.only != "sqlite" and cluster.programs():
        with cluster.Cluster(durable=True) as running:
            measure("Postgres", [running.new_store() for _ in "ab"], options.drafts)
