"""Getting a batch of jobs committed: what is tried again, and whose fault an error is."""

import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from lameduck.errors import StoreError
from lameduck.store.batches import Job
from lameduck.store.database import RETRY_FOR, Database, Mode, Repair, Tx, WouldWait

_LINGERING = 0.025
"""Seconds after which work that a live owner stood in the way of looks again."""


class Attempts(Struct):
    """Jobs go in one commit if they all succeed. After `finish` each has a result or an error."""

    database: Database
    jobs: Sequence[Job]
    tx: Tx | None = None
    reached: int = 0
    """How many bodies the last attempt ran to their end."""
    launched: bool = False
    """The commit of `tx` is on its way."""

    def launch(self) -> int | None:
        """Make the first attempt as far as `Tx.send`, unless that means waiting.

        Returns the socket on which its answer will come, if any. `finish` must follow either way.
        """
        tx = self.database.begin_hurried(max(job.mode for job in self.jobs))
        if tx is None:
            return None
        try:
            if self.database.repairs:
                raise WouldWait
            self._run(tx)
            socket = tx.send()
        except BaseException as error:
            self.tx = None
            _take_back(tx)
            if isinstance(error, Exception):
                return None
            raise
        self.launched = True
        return socket

    def answered(self) -> bool | None:
        return self.tx.answered() if self.tx else False

    def finish(self) -> None:
        try:
            self._attempt()
        except Exception as error:
            parts = self._recover(error)[::-1]
            while parts:
                smaller = Attempts(self.database, parts.pop())
                try:
                    smaller._attempt()
                except Exception as error:
                    parts += smaller._recover(error)[::-1]

    def _recover(self, error: Exception) -> list[Sequence[Job]]:
        """Returns the smaller batches to try instead, if one job may have failed the rest."""
        database, jobs, pause, looked_twice = self.database, self.jobs, 0.0, False
        give_up = time.monotonic() + RETRY_FOR
        while True:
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
            elif not passing or time.monotonic() > give_up:
                for job in jobs:
                    job.error, job.done = explained(database, error), True
                return []
            else:
                time.sleep(pause)
                pause = min(2 * pause + 0.001, 0.25)
            try:
                self._attempt()
                return []
            except Exception as again:
                error = again

    def _attempt(self) -> None:
        database, jobs, tx = self.database, self.jobs, self.tx
        launched, self.launched = self.launched, False
        if not (launched and tx):
            self.reached, failed = 0, tx
            mode = jobs[0].mode if len(jobs) == 1 else max(job.mode for job in jobs)
            tx = database.begin(mode, failed)
            if database.repairs:
                tx.rollback()
                _repair(database)
                tx = database.begin(mode, failed)
        try:
            if not launched:
                self._run(tx)
            tx.commit()
        except BaseException:
            _take_back(tx)
            raise
        for job in jobs:
            job.done = True

    def _run(self, tx: Tx) -> None:
        self.tx = tx
        for job in self.jobs:
            tx.on_commit = job.on_commit = []
            job.result = tx.run(job.mode, job.body, job.args)
            self.reached += 1


def _repair(database: Database) -> None:
    """Each thread that finds repairs makes them all, so that none reads what is not yet mended."""
    repairs: list[Repair] = list(database.repairs)
    tx = database.begin(Mode.SYNCED)
    try:
        for repair in repairs:
            repair(tx)
        tx.do("SELECT 1")  # What was not lost after all has to reach the disk before it is dropped.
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
