"""Getting a batch of jobs committed: what is tried again, and whose fault an error is."""

import time
from collections.abc import Sequence
from contextlib import suppress

from lameduck.errors import StoreError
from lameduck.store.batches import Job
from lameduck.store.database import RETRY_FOR, Database, Mode, Repair, Tx

_LINGERING = 0.025
"""Seconds after which work that a live owner stood in the way of looks again."""


def execute(database: Database, jobs: Sequence[Job]) -> None:
    """In one commit if they all succeed. Each job is done afterwards, with a result or an error."""
    parts = [jobs]
    while parts:
        parts += _Attempts(database, parts.pop()).finish()[::-1]


class _Attempts:
    def __init__(self, database: Database, jobs: Sequence[Job]) -> None:
        self.database, self.jobs = database, jobs
        self.tx: Tx | None = None
        self.reached = 0
        """How many bodies the last attempt ran to their end."""

    def finish(self) -> list[Sequence[Job]]:
        """Returns the smaller batches to try instead, if one job may have failed the rest."""
        database, jobs, give_up, pause = self.database, self.jobs, 0.0, 0.0
        looked_twice = False
        while True:
            try:
                self._attempt()
                return []
            except Exception as error:
                ours = isinstance(error, database.error)
                # A commit that may have landed is never simply run again.
                in_doubt = self.tx is not None and self.tx.in_doubt
                passing = ours and not in_doubt and database.passing(error)
                if len(jobs) > 1 and not passing and not in_doubt:
                    # The database's own errors may come long after the statement that was at fault.
                    at = self.reached
                    if ours or at == len(jobs):
                        return [[job] for job in jobs]
                    return [part for part in (jobs[:at], [jobs[at]], jobs[at + 1 :]) if part]
                if not ours and not looked_twice and self.tx and self.tx.met_owner:
                    looked_twice = True
                    time.sleep(_LINGERING)
                    continue
                give_up = give_up or time.monotonic() + RETRY_FOR
                if not passing or time.monotonic() > give_up:
                    for job in jobs:
                        job.error, job.done = explained(database, error), True
                    return []
            time.sleep(pause)
            pause = min(2 * pause + 0.001, 0.25)

    def _attempt(self) -> None:
        database, jobs, failed = self.database, self.jobs, self.tx
        self.reached = 0
        mode = jobs[0].mode if len(jobs) == 1 else max(job.mode for job in jobs)
        tx = database.begin(mode, failed)
        if database.repairs:
            tx.rollback()
            _repair(database)
            tx = database.begin(mode, failed)
        self.tx = tx
        try:
            for job in jobs:
                tx.on_commit = job.on_commit = []
                job.result = tx.run(job.mode, job.body, job.args)
                self.reached += 1
            tx.commit()
        except BaseException:
            _take_back(tx)
            raise
        for job in jobs:
            job.done = True


def _repair(database: Database) -> None:
    """Each thread that finds repairs makes them all, so that none reads what is not yet mended."""
    repairs: list[Repair] = list(database.repairs)
    tx = database.begin(Mode.SYNCED)
    try:
        for repair in repairs:
            repair(tx)
        tx.commit()
    except BaseException as error:
        _take_back(tx)
        # What cannot be mended stays unknown, which is safe, and must not stop all other work.
        if not isinstance(error, Exception) or database.passing(error):
            raise
    for repair in repairs:
        with suppress(ValueError):
            database.repairs.remove(repair)


def _take_back(tx: Tx) -> None:
    try:
        for take_back in reversed(tx.on_rollback):
            take_back()
    finally:
        with suppress(tx.database.error):
            tx.rollback()


def explained(database: Database, error: Exception) -> Exception:
    if isinstance(error, database.error):
        said = StoreError(f"The store {database.name} {database.explain(error)}.")
    elif isinstance(error, OSError):
        said = StoreError(f"The store {database.name} cannot be used: {error}.")
    else:
        return error
    said.__cause__ = error
    return said
