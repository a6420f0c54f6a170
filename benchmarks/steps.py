"""What a step costs, against DBOS, LangGraph and the floor, interleaved in one run."""

import argparse
import multiprocessing
import statistics
import tempfile
from collections import defaultdict

from benchmarks import contenders
from tests.cluster import Cluster

CONTENDERS = {
    "Lameduck": contenders.lameduck_guard,
    "DBOS": contenders.dbos,
    "LangGraph": contenders.langgraph,
    "floor": contenders.floor,
}


def measure(stores, rounds, size):
    """Seconds, by workload and contender."""
    spawn, pipes, samples = multiprocessing.get_context("spawn"), {}, defaultdict(list)
    for name, store in stores.items():
        pipes[name], theirs = spawn.Pipe()
        args = (CONTENDERS[name], store, theirs)
        spawn.Process(target=contenders.serve, args=args, daemon=True).start()
    offered = {name: pipe.recv() for name, pipe in pipes.items()}
    for number in range(rounds + 1):
        for workload in offered["Lameduck"]:
            for name, pipe in pipes.items():
                if workload in offered[name] and (workload != "concurrent" or number < 8):
                    pipe.send((workload, size))
                    taken = pipe.recv()
                    samples[workload, name] += taken if number else []  # The first warms up.
    for pipe in pipes.values():
        pipe.send(None)
    return samples


def cell(samples):
    if not samples:
        return ""
    if len(samples) < 100:
        return f"{statistics.median(samples) * 1e3:,.0f} ms"
    p99 = statistics.quantiles(samples, n=100)[98]
    return f"{statistics.median(samples) * 1e6:,.0f} ({p99 * 1e6:,.0f})"


def report(store, samples):
    for workload in ("write", "read", "async write", "async read", "concurrent"):
        # The peers have one kind of step, for reads and writes alike.
        row = {
            name: samples[workload if name in ("Lameduck", "floor") else peers, name]
            for peers in [workload.replace("read", "write")]
            for name in CONTENDERS
        }
        ours = statistics.median(row["Lameduck"])
        best = min(statistics.median(row[name]) for name in ("DBOS", "LangGraph") if row[name])
        over = f"{ours / statistics.median(row['floor']):.2f}x" if row["floor"] else ""
        label = f"{contenders.RUNS} runs of {contenders.WRITES} writes"
        cells = [label if workload == "concurrent" else workload, store, *map(cell, row.values())]
        print(f"| {' | '.join(cells)} | {best / ours:.1f}x | {over} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--store", choices=["sqlite", "postgres"])
    options = parser.parse_args()
    print("Median (p99) in microseconds a step. Lameduck has a probe on the capability.\n")
    print(f"| Work | Store | {' | '.join(CONTENDERS)} | Faster than the best peer | Of the floor |")
    print("|---" * 8 + "|")
    if options.store != "postgres":
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            stores = {name: f"{folder}/{name}.db" for name in CONTENDERS}
            report("SQLite", measure(stores, options.rounds, options.steps))
    if options.store != "sqlite":
        with Cluster(durable=True) as cluster:
            names = ("Lameduck", "DBOS", "floor")
            stores = {name: cluster.new_database(name.lower()) for name in names}
            report("Postgres", measure(stores, options.rounds, options.steps))
