"""Runs the plans on each contender in forked processes, and starts a killed one again."""

import multiprocessing
import os
import signal
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait

from benchmarks.survival_parts import client
from benchmarks.survival_parts.service import Service, read_log

CONTENDERS = {
    "Unguarded": ("on_nothing", {}),
    "DBOS": ("on_dbos", {}),
    "DBOS, tuned": ("on_dbos", {"tuned": True}),
    "LangGraph": ("on_langgraph", {}),
    "LangGraph, tuned": ("on_langgraph", {"tuned": True}),
    "LangGraph, tuned, own check": ("on_langgraph", {"tuned": True, "checks": True}),
    "Lameduck": ("on_lameduck", {}),
    "Lameduck, leases": ("on_lameduck", {}),
}
_LEASED = "Lameduck, leases"
_AGENTS_PER_STORE = 10


def run_all(names, agents, folder, jobs):
    """The service's log of each plan, by contender."""
    shares, places = [], {name: [] for name in names}
    for first in range(0, len(agents), _AGENTS_PER_STORE):
        plans = [plan for runs in agents[first : first + _AGENTS_PER_STORE] for plan in runs]
        for name in names:
            place = folder / f"{name}-{first}".replace(",", "").replace(" ", "-").lower()
            place.mkdir(parents=True, exist_ok=True)
            places[name] += [(plan, _log(place, plan)) for plan in plans]
            module, options = CONTENDERS[name]
            start = partial(_part(module).start, place, **options)
            serve = partial(_part("leasing").LeasingService, place) if name == _LEASED else Service
            shares.append((start, serve, plans, place))
    _supervise(shares, jobs)
    return {name: [(plan, read_log(log)) for plan, log in places[name]] for name in names}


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
        if not _finishes(attempt, service):
            service.mend()
            _finishes(attempt, service)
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
