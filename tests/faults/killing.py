"""Kills a process before and after each of its commits. Counting finds them, so none is missed."""

import gc
import os
import signal
import sys
import time
import traceback
from itertools import count

import pytest

import lameduck
from lameduck.store import runs
from lameduck.store.database import Mode
from lameduck.store.postgres.transaction import PostgresTx
from lameduck.store.sqlite import SqliteTx

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def around_commits(cross):
    for dialect in (SqliteTx, PostgresTx):

        def commit(tx, real=dialect.commit):
            if writes := tx.mode is not Mode.READ:
                cross()
            real(tx)
            if writes:
                cross()

        dialect.commit = commit


def between_lines_of(module):
    """For files, which have no commits: a boundary follows each line of the module."""

    def arm(cross):
        def on_line(frame, event, _):
            if event in ("line", "return"):
                cross()
            return on_line

        sys.settrace(lambda frame, *_: on_line if frame.f_globals is vars(module) else None)

    return arm


def killed_at(boundary, work, arm=around_commits):
    """Do ``work`` in a child. False if it ended before it reached that boundary."""
    child = os.fork()
    if not child:
        passed = count()
        try:
            gc.disable()  # A collection would copy every page of the parent.
            arm(lambda: next(passed) == boundary and os.kill(os.getpid(), signal.SIGKILL))
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), f"the work failed before boundary {boundary}"
    return code != 0


def at_every_boundary(case, *, commits, arm=around_commits):
    """``case(number)`` sets up, yields the work to kill, and then judges what is left of it."""
    for boundary in count():
        judging = case(boundary)
        killed = killed_at(boundary, next(judging), arm)
        try:
            next(judging, None)
        except BaseException as error:
            error.add_note(f"killed at boundary {boundary}. Each commit has one before and after")
            raise
        if not killed:
            assert boundary >= 2 * commits, "commits were made that were not counted"
            return


def until_owner_is_dead(guard, run):
    """Until then a parked run shows the handoff that it had before the kill."""

    def is_owned(tx):
        return (row := runs.get(tx, run)) and tx.alive(row.owner)

    give_up = time.monotonic() + 10
    while guard._access.store.transact(Mode.READ, is_owned):
        assert time.monotonic() < give_up
        time.sleep(0.01)


def once_seen_dead(action):
    """Postgres takes a moment to end a killed client's session, and longer on a busy machine."""
    give_up = time.monotonic() + 10
    while True:
        try:
            return action()
        except lameduck.Refused as refusal:
            if refusal.code != "RUN_BUSY" or time.monotonic() > give_up:
                raise
        time.sleep(0.01)
