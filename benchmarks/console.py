"""How long each page of the console takes on a small store, and on a very large one.

The small store has 500 runs and 1,000 drafts; the large one 100,000 runs and a million drafts. In
both, 4% of the runs are parked, 1% more have an unknown write and 0.2% were killed. Each store is
served by a real `lameduck serve`, and the two are asked in turns. The floor is the locked page.
"""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

import lameduck
from benchmarks import drafts
from lameduck.core.contracts import digest
from lameduck.demo.shop import tools
from lameduck.runs.proxied import listings
from lameduck.store.database import Mode
from tests import cluster

SEED = 500
ROUNDS = 40
COLUMNS = {
    "runs": ("id", "caller, state, owner, nonce, code, retry_at, moved_to, started, updated - {}"),
    "handoffs": ("run", "body"),
    "needs": ("run", "capability, declared, total, depends, unfinished"),
    "receipts": ("chain", "seq, kind, digest, signature, body"),
    "heads": ("chain", "first, seq, digest, signature"),
    "steps": (
        "chain",
        "key, seq, attempt, state, capability, tool, effect, digest, grp, owner, started, ended,"
        " error, arguments, result, unknown",
    ),
}


@lameduck.tool("crm.write")
def write(fails):
    if fails:
        raise TimeoutError
    return {"id": 1}


def copy_runs(tx, copies):
    """As with the drafts, the first runs are real and the rest are older copies of their rows."""
    for copy in copies:
        for table, (key, rest) in COLUMNS.items():
            start = "run:" * (key == "chain")
            tail = f"substr({key}, {len(start) + 1})"
            tx.do(
                f"INSERT INTO {table} SELECT '{start}c{copy:03}' || {tail},"
                f" {rest.format((copy + 1) * 10**8)} FROM {table}"
                f" WHERE {key} >= '{start}r' AND {key} < '{start}s'"
            )


def fill(store, runs, size):
    """Returns each page's address."""
    provider = drafts.Provider(store, size)
    provider.life.contract("enquiry", 2, {"type": "object"}, complete=print)
    provider.life.retire("enquiry@1", deadline=datetime.now(UTC) + timedelta(hours=2))
    draft = provider.operator.drafts("enquiry@1", status=["open"], limit=10_000).items[0].id
    with lameduck.Guard(store) as guard:
        guard.limit("llm", 1, per="1h")
        for number in range(SEED):
            with suppress(lameduck.Parked, TimeoutError), guard.run(f"r{number}") as run:
                run.step("one", write, False)
                run.step("two", write, number % 100 == 1)
                run.need({"llm": 5} if number % 25 == 0 else {"search": 1})
        for tool in (*tools("1"), *tools("2")):
            listed = (guard._access, "shop", {"shop/refund": digest(tool)}, {}, {"refund": tool})
            provider.store.transact(Mode.WRITE, listings.learn, *listed)
    provider.sql("UPDATE runs SET state = 'running', owner = 'dead:1' WHERE id = 'r499'")
    provider.store.transact(Mode.WRITE, copy_runs, range(runs // SEED - 1))
    if isinstance(store, str):
        provider.sql("ANALYZE")
    provider.life.close()
    provider.operator.close()
    old, new = (digest(tools(release)[0]) for release in "12")
    return {
        "floor": "..",
        "overview": "",
        "runs": "runs",
        "runs, unfinished": "runs?state=unfinished",
        "runs, killed": "runs?state=killed",
        "runs, needing": "runs?needing=llm",
        "run": "run?id=r25",
        "step": "step?run=r1&key=two",
        "receipts": "receipts?chain=run:r25",
        "capabilities": "capabilities",
        "capability, of every run": "capability?name=crm.write",
        "capability, of no run": "capability?name=shop/refund",
        "capability, of finished runs": "capability?name=search",
        "change": f"change?name=shop/refund&old={old}&new={new}",
        "contracts": "contracts",
        "contract": "contract?name=enquiry@1",
        "versions": "versions?name=enquiry@1",
        "drafts": "drafts?name=enquiry@1",
        "drafts, unknown": "drafts?name=enquiry@1&status=unknown",
        "drafts, expired": "drafts?name=enquiry@1&status=expired",
        "draft": f"draft?id={draft}",
        "find": "find?name=shop/refund",
        "retire": "retire?name=enquiry@1",
        "preview, capability": "preview?name=crm.write&deadline=now",
        "preview, of finished runs": "preview?name=search&deadline=now",
        "preview, contract": "preview?name=enquiry@1",
        "revoke": "revoke?name=crm.write",
        "restore": "restore?name=llm",
    }


@contextmanager
def served(store):
    command = [sys.executable, "-m", "lameduck", "serve", "--listen", "0", "--store", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with closing(httpx.Client(follow_redirects=True, trust_env=False, timeout=60)) as http:
                http.base_url = http.get(server.stdout.readline().split()[-1]).url
                yield http
        finally:
            server.terminate()


def timed(http, page):
    start = time.perf_counter()
    answer = http.get(page)
    taken = 1000 * (time.perf_counter() - start)
    assert answer.status_code == (401 if page == ".." else 200), (page, answer.status_code)
    return taken


def measure(dialect, stores, options):
    sizes = [(SEED, drafts.SEED), (options.runs, options.drafts)]
    pages = [fill(store, *size) for store, size in zip(stores, sizes, strict=True)]
    print(f"\n| {dialect}, median ms | small | large | ratio |\n|---|---|---|---|")
    with ExitStack() as stack:
        asked = [(stack.enter_context(served(s)), p) for s, p in zip(stores, pages, strict=True)]
        for name in pages[0]:
            rounds = [[timed(http, own[name]) for http, own in asked] for _ in range(ROUNDS)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.2f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--drafts", type=int, default=1_000_000)
    parser.add_argument("--only", choices=("sqlite", "postgres"))
    options = parser.parse_args()
    logging.getLogger("lameduck").setLevel(logging.ERROR)
    if options.only != "postgres":
        with tempfile.TemporaryDirectory() as folder:
            measure("SQLite", [Path(folder, name) for name in "ab"], options)
    if options.only != "sqlite" and cluster.programs():
        with cluster.Cluster(durable=True) as running:
            measure("Postgres", [running.new_store() for _ in "ab"], options)
