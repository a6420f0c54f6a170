"""Runs the plans on each contender in forked processes, and starts a killed one again."""

import inspect
import multiprocessing
import os
import re
import signal
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait

from benchmarks.survival_parts import client
from benchmarks.survival_parts.plans import PERSON
from benchmarks.survival_parts.service import Service, read_log

_PEERS = {
    "Unguarded": ("on_nothing", {}),
    "DBOS, tuned": ("on_dbos", {}),
    "LangGraph, tuned": ("on_langgraph", {}),
}
CONTENDERS = {
    "codes": {
        **_PEERS,
        "LangGraph, tuned, own check": ("on_langgraph", {"checks": True}),
        "Lameduck": ("on_lameduck", {}),
        "Lameduck, leases": ("on_lameduck", {}),
    },
    "words": {**_PEERS, "Lameduck": ("on_lameduck", {})},
    "agents": {
        "Unguarded": ("agent_on_nothing", {}),
        "DBOS, tuned": ("agent_on_dbos", {}),
        "Lameduck": ("agent_on_lameduck", {}),
    },
}
"""By suite: the module of each, and the options of its ``start``."""
_LEASED = "Lameduck, leases"
_AGENTS_PER_STORE = 10


def run_all(suite, names, agents, folder, jobs):
    """The service's log of each plan, by contender."""
    shares, places = [], {name: [] for name in names}
    for first in range(0, len(agents), _AGENTS_PER_STORE):
        plans = [plan for runs in agents[first : first + _AGENTS_PER_STORE] for plan in runs]
        for name in names:
            place = folder / f"{name}-{first}".replace(",", "").replace(" ", "-").lower()
            place.mkdir(parents=True, exist_ok=True)
            places[name] += [(plan, _log(place, plan)) for plan in plans]
            module, options = CONTENDERS[suite][name]
            start = partial(_part(module).start, place, **options)
            serve = partial(_part("leasing").LeasingService, place) if name == _LEASED else Service
            shares.append((start, serve, plans, place))
    _supervise(shares, jobs)
    return {name: [(plan, read_log(log)) for plan, log in places[name]] for name in names}


def lines_of_code(suite, name):
    """Of what a user would write, without blank lines, comments and docstrings."""
    module, options = CONTENDERS[suite][name]
    parts = [*_part(module).PROGRAM, *[client.check] * options.get("checks", False)]
    source = "\n".join(map(inspect.getsource, parts))
    code = re.sub(r'(?s)""".*?"""', "", source)
    return sum(line.strip()[:1] not in ("", "#") for line in code.splitlines())


def _part(name):
    return import_module(f"{__package__}.{name}")


def _log(place, plan):
    return place / f"{plan.id}.jsonl"


def _supervise(shares, jobs):
    fork, running = multiprocessing.get_context("fork"), {}
    try:
        while shares or running:
            while shares and len(running) < jobs:
                process = fork.Process(target=_work, args=(share := shares.pop(0)))
                process.start()
                running[process.sentinel] = process, share
            for sentinel in wait(list(running)):
                process, share = running.pop(sentinel)
                process.join()
                if process.exitcode == -signal.SIGKILL:
                    shares.insert(0, share)
                elif process.exitcode:
                    raise RuntimeError(f"The worker for {share[-1].name} failed.")
    finally:
        for process, _ in running.values():
            process.kill()


def _work(start, serve, plans, place):
    attempt = None
    for plan in plans:
        if any(event["what"] == "closed" for event in read_log(_log(place, plan))):
            continue
        service = client.current.service = serve(plan, _log(place, plan))
        attempt = attempt or start()
        while not _finishes(attempt, service) and not service.attended:
            service.next_hour()  # Every contender has a schedule that calls it again.
            if service.now >= PERSON:
                service.record("person")
        service.record("closed")
    os._exit(0)  # The peers' threads would keep it alive.


def _finishes(attempt, service):
    try:
        attempt(service)
    except Exception as error:
        service.record("stopped", why=f"{type(error).__name__}: {error}")
        return False
    service.record("finished")
    return True
