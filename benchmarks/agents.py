"""What keeping an agent adds to a turn, and whether that grows with the conversation."""

import argparse
import multiprocessing
import sqlite3
import statistics
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

import lameduck
from benchmarks import contenders
from benchmarks.agents_parts import frameworks

PEERS = {"pydantic_ai": "DBOS", "langchain": "LangGraph's checkpointer", "openai_agents": "DBOS"}
KEPT_BY = ("nothing", "Lameduck", "peer")
SOURCE = str(Path(lameduck.__file__).parent)
WINDOW = 20


def workloads(framework, kept_by, store, clock=perf_counter):
    talk = getattr(frameworks, framework)(kept_by, store)

    def turns(size):
        marks = []
        talk(size, lambda: marks.append(clock()))
        return contenders.gaps(marks)

    return {"turns": turns, "growth": partial(growth, talk, store)}


def growth(talk, store, size):
    """Calls of Lameduck's functions and bytes stored, a turn, near the start and at the end.

    Time would show the frameworks' own cost, which does grow.
    """
    turn, calls, marks = 0, 0, []

    def count(frame, event, _):
        nonlocal calls
        calls += event == "call" and frame.f_code.co_filename.startswith(SOURCE)

    def on_turn():
        nonlocal turn
        turn += 1
        if turn in (WINDOW, 2 * WINDOW, size - WINDOW, size):
            marks.append((calls, stored(store)))
            for set_profile in (sys.setprofile, threading.setprofile):
                set_profile(count if turn in (WINDOW, size - WINDOW) else None)

    talk(size, on_turn)
    return [
        [(after - before) / WINDOW for before, after in zip(*pair, strict=True)]
        for pair in (marks[:2], marks[2:])
    ]


def stored(store):
    with closing(sqlite3.connect(store)) as database:
        return database.execute("SELECT sum(payload) FROM dbstat").fetchone()[0]


def measure(framework, folder, options):
    spawn, pipes = multiprocessing.get_context("spawn"), {}
    for kept_by in KEPT_BY:
        pipes[kept_by], theirs = spawn.Pipe()
        args = (
            partial(workloads, framework, kept_by, clock=options.clock),
            f"{folder}/{framework}-{kept_by}.db",
            theirs,
        )
        spawn.Process(target=contenders.serve, args=args, daemon=True).start()
    samples = {kept_by: [] for kept_by, pipe in pipes.items() if pipe.recv()}
    for number in range(options.rounds + 1):
        for kept_by, pipe in pipes.items():
            pipe.send(("turns", options.turns))
            taken = pipe.recv()
            samples[kept_by] += taken if number else []  # The first warms up.
    pipes["Lameduck"].send(("growth", options.long))
    grown = pipes["Lameduck"].recv()
    for pipe in pipes.values():
        pipe.send(None)
    return [statistics.median(samples[kept_by]) * 1e3 for kept_by in KEPT_BY], grown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--long", type=int, default=500)
    parser.add_argument("--framework", choices=PEERS, action="append")
    busy = "Count CPU time, which is steadier on a busy machine."
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=process_time,
        default=perf_counter,
        help=busy,
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        measured = {name: measure(name, folder, options) for name in options.framework or PEERS}
    print("Median milliseconds a turn with one write, on SQLite.\n")
    print(
        "| Framework | Alone | Lameduck adds | Peer | The peer adds | Less by |\n"
        + "|---" * 6
        + "|"
    )
    for name, ((alone, ours, peer), _) in measured.items():
        added = f"{ours - alone:.2f} | {PEERS[name]} | {peer - alone:.2f}"
        print(f"| {name} | {alone:.2f} | {added} | {(peer - alone) / (ours - alone):.1f}x |")
    print(f"\nA turn early and late in a conversation of {options.long}.\n")
    print("| Framework | Lameduck's function calls | Bytes stored |\n" + "|---" * 3 + "|")
    for name, (_, (early, late)) in measured.items():
        cells = (f"{a:,.0f}, then {b:,.0f}" for a, b in zip(early, late, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")
