"""Real processes on one store: ``python -m tests.lifecycle.crowd WHAT STORE DESK [ARGUMENT]``."""

import json
import multiprocessing
import os
import sys
import time
from contextlib import suppress

import jsonschema_rs  # noqa: F401  Imported once, before the forks.

import lameduck
import lameduck.api.lifecycle
from examples.enquiry.service import FrontDesk, Note

PROCESSES = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def say(value):
    os.write(1, f"{json.dumps(value)}\n".encode())


def complete(barrier, store, desk, draft):
    def slowly(draft):
        time.sleep(0.2)
        return FrontDesk(desk).submit_note(draft)

    v1 = lameduck.Lifecycle(store).contract("enquiry", 1, Note, complete=slowly, noun="request")
    barrier.wait()
    try:
        say(["OK", v1.complete("ada", draft)])
    except lameduck.Refused as refused:
        say([refused.code, refused.result])


def flood(barrier, store, desk):
    """Opens drafts until it is refused."""
    v1 = lameduck.Lifecycle(store).contract("enquiry", 1, Note, complete=print, noun="request")
    barrier.wait()
    with suppress(lameduck.Refused):
        while True:
            say(v1.open("ada", {"note": "Quick"}).id)


def hang(barrier, store, desk, draft, when):
    def forever(draft):
        if when == "after":
            FrontDesk(desk).submit_note(draft)
        say("hanging")
        time.sleep(600)

    life = lameduck.Lifecycle(store)
    life.contract("enquiry", 1, Note, complete=forever, noun="request").complete("ada", draft)


if __name__ == "__main__":
    what, *arguments = sys.argv[1:]
    if what == "hang":
        hang(None, *arguments)
    if "://" in arguments[0]:
        import lameduck.store.postgres
    size = {"complete": 32, "flood": 4}[what]
    barrier = PROCESSES.Barrier(size)
    crowd = [
        PROCESSES.Process(target=globals()[what], args=(barrier, *arguments)) for _ in range(size)
    ]
    for process in crowd:
        process.start()
    for process in crowd:
        process.join()
    sys.exit(any(process.exitcode for process in crowd))
