"""Programs that the fleet's tests start, as ``python -m tests.fleet.processes NAME ARGUMENTS``."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import lameduck

STEPS = 12


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "tests.fleet.processes", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def forty(url, name):
    """Enters a run of 40 calls against 100 when told to, and makes them when told again."""
    guard, tool = lameduck.Guard(url), lameduck.tool("crm")(lambda: None)
    guard.limit("crm", 100, per="1h")
    input("ready\n")
    try:
        with guard.run(name, needs={"crm": 40}) as run:
            input("entered\n")
            for number in range(40):
                run.step(f"k{number}", tool)
        print("finished")
    except lameduck.Parked as parked:
        print(parked.code)


def worker(url, log, runs, quota, seed):
    """Enters runs at random until it is killed. What it does goes into a log of its own."""
    guard, chance = lameduck.Guard(url), random.Random(seed)
    guard.limit("crm", int(quota), per="1h")
    file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(*words):
        os.write(file, f"{os.getpid()} {' '.join(words)}\n".encode())

    def act(name, key):
        time.sleep(chance.uniform(0, 0.01))
        note("effect", name, key)
        time.sleep(chance.uniform(0, 0.01))
        return f"{name} {key}"

    tools = [lameduck.tool(capability)(act) for capability in ("crm", "mail")]
    needs, over = {"crm": STEPS // 2, "mail": STEPS // 2}, set()
    while True:
        left = [name for number in range(int(runs)) if (name := f"run{number}") not in over]
        name = chance.choice(left[:12])
        try:
            with guard.run(name, needs) as run:
                note("in", name)
                try:
                    for number in range(STEPS):
                        key = f"k{number}"
                        assert run.step(key, tools[number % 2], name, key) == f"{name} {key}"
                finally:
                    note("out", name)
            over.add(name)
        except lameduck.Parked as parked:
            note("parked", name, parked.code)
            for step in parked.handoff.unknown:
                note("unknown", name, step.key)
            if parked.code == "OUTCOME_UNKNOWN" or chance.random() < 0.5:
                over.add(name)
        except lameduck.Refused as refused:
            assert refused.code == "RUN_BUSY", refused
        if len(over) == int(runs):
            over.clear()


if __name__ == "__main__":
    {"forty": forty, "worker": worker}[sys.argv[1]](*sys.argv[2:])
