"""A transaction on Postgres. It waits for the server only when it reads and when it commits."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import psycopg

from lameduck.store.database import Mode, Repair, Row, Tx
from lameduck.store.postgres import commits
from lameduck.store.postgres.pipeline import Pipeline
from lameduck.store.postgres.pool import MOST_UNSYNCED
from lameduck.store.postgres.presence import microseconds

if TYPE_CHECKING:
    from lameduck.store.postgres.dialect import Postgres

P = ParamSpec("P")
T = TypeVar("T")

_PUSH_EVERY = 32
"""Statements after which the server is set to work, while later bodies are still running."""
_MOST_AHEAD = 4000

# Plain SQL cannot raise, but it can fail to read a sentence as a number. The server logs that.
STALE = "lameduck: another process wrote first, so the transaction is run again"
TAKEN = "lameduck: a lock is taken, so the transaction is run again"
_UNLESS = "SELECT CAST(CASE WHEN {} THEN '0' ELSE '{}' END AS BIGINT)"


def _rank(name: str) -> tuple[bool, str]:
    """The order in which locks are waited for. Most transactions start with their run's."""
    return not name.startswith("run:"), name


@lru_cache(64)
def _check(sql: str, nulls: tuple[bool, ...]) -> str:
    names = [f"c{number}" for number in range(len(nulls))]
    tests = (f"{n} IS NULL" if null else f"{n} = ?" for n, null in zip(names, nulls, strict=True))
    found = f"SELECT FROM ({sql}) AS found ({', '.join(names)}) WHERE {' AND '.join(tests)}"
    return _UNLESS.format(f"EXISTS ({found})", STALE)


_LOCKS = {
    shared: (
        f"SELECT pg_advisory_xact_lock{suffix}(?)",
        f"SELECT pg_try_advisory_xact_lock{suffix}(?)",
        _UNLESS.format(f"pg_try_advisory_xact_lock{suffix}(?)", TAKEN),
    )
    for shared, suffix in ((False, ""), (True, "_shared"))
}


class PostgresTx(Tx):
    database: "Postgres"

    def __init__(self, database: "Postgres", mode: Mode, pipeline: Pipeline) -> None:
        super().__init__(database, mode)
        self.hints = database.hints
        self.locks: dict[str, bool] = {}
        """Whether each is shared."""
        self._pipeline = pipeline
        self._highest = (False, "")
        self._untried: list[tuple[int, bool]] = []
        self._last: dict[tuple[str, ...], tuple[str, Row]] = {}
        self._repairs: list[Repair] = []
        self._synced = mode is Mode.SYNCED
        self._pushed = 0
        self._wrote = self._ended = False

    def run(self, mode: Mode, body: Callable[..., T], args: tuple[Any, ...]) -> T:
        pipeline, repairs = self._pipeline, len(self._repairs)
        if len(pipeline.unanswered) > self._pushed + _PUSH_EVERY:
            self._pushed = len(pipeline.unanswered)
            pipeline.push()
        try:
            result = body(self, *args)
        except Exception:
            # It may have raised on the strength of something that it presumed.
            if pipeline.sound and pipeline.pending:
                pipeline.answers()
            raise
        if mode is Mode.WRITE and repairs == len(self._repairs):
            self._synced = True
        return result

    def all(self, sql: str, *values: object) -> list[Row]:
        pipeline, tried = self._pipeline, []
        pipeline.open()
        self._wrote = self._wrote or not sql.startswith("SELECT")
        while self._untried:
            key, shared = self._untried.pop()
            pipeline.send(_LOCKS[shared][1], (key,))
            tried.append(len(pipeline.unanswered) - 1)
        pipeline.send(sql, values)
        results, self._pushed = pipeline.answers(), 0
        if tried and any(results[at].get_value(0, 0) != b"\1" for at in tried):
            raise psycopg.OperationalError("a lock is taken")
        return pipeline.rows(results[-1])

    def do(self, sql: str, *values: object) -> None:
        self._wrote = True
        self._send(sql, values)

    def _send(self, sql: str, values: Row) -> None:
        pipeline = self._pipeline
        while self._untried:
            key, shared = self._untried.pop()
            pipeline.send(_LOCKS[shared][2], (key,))
        pipeline.send(sql, values)
        if len(pipeline.unanswered) > _MOST_AHEAD:
            pipeline.answers()
            self._pushed = 0

    def do_last(self, row: tuple[str, ...], sql: str, *values: object) -> None:
        self._last[row] = (sql, values)

    def presume(self, likely: Row | None, sql: str, *values: object) -> Row | None:
        if likely is None or self.mode is Mode.READ or not self.database.presuming():
            return self.one(sql, *values)
        check = _check(sql, tuple([value is None for value in likely]))
        self._send(check, (*values, *[value for value in likely if value is not None]))
        return likely

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Only a lock that ranks above all those held is waited for, so these never deadlock.

        Any other is tried. If it is taken, the next attempt starts by waiting for them all.
        """
        held = self.locks.get(name)
        if held is False or held is shared or self.mode is Mode.READ:
            return
        self.locks[name] = shared
        key, rank = self.database.address.key(name), _rank(name)
        if rank > self._highest:
            self._highest = rank
            self._send(_LOCKS[shared][0], (key,))
        else:
            self._untried.append((key, shared))

    def lock_all(self, locks: dict[str, bool]) -> None:
        for name in sorted(locks, key=_rank):
            self.lock(name, shared=locks[name])

    def if_lost(
        self, repair: Callable[Concatenate[Tx, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self._repairs.append(lambda tx: repair(tx, *args, **kwargs))

    def now(self) -> int:
        return int(self.value(f"SELECT {microseconds('clock_timestamp()')}"))

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?"
        return bool(self.one(sql, self.database.address.schema, name))

    def make_room(self) -> None:
        schema = self.database.address.schema
        # IF NOT EXISTS would need the right to create one, even where it exists.
        if not self.one("SELECT 1 FROM pg_namespace WHERE nspname = ?", schema):
            self.do(f'CREATE SCHEMA "{schema}"')
        self.do(commits.TABLE)

    def token_is_held(self, token: str) -> bool:
        ((free, started, now),) = self.all(
            "SELECT pg_try_advisory_xact_lock_shared(?),"
            f" {microseconds('pg_postmaster_start_time()')}, {microseconds('clock_timestamp()')}",
            self.database.address.key(token),
        )
        if free and self.database.may_come_back(token, started, now):
            raise psycopg.OperationalError("its owners are still coming back")
        self.met_owner = self.met_owner or not free
        return not free

    def commit(self) -> None:
        database, pipeline = self.database, self._pipeline
        for row in sorted(self._last):
            self.do(self._last[row][0], *self._last[row][1])
        if not self._wrote or self.mode is Mode.READ:
            if self._untried or pipeline.pending:
                self.all("SELECT 1")
            self.rollback()
            return
        earlier = database.pool.unsynced
        synced = self._synced or len(earlier) > MOST_UNSYNCED
        commits.number(self, pipeline, synced)
        try:
            pipeline.commit()
        except psycopg.Error:
            if pipeline.sound:
                raise
            self._end()
            self.in_doubt = True
            landed = database.patiently(lambda: commits.landed(database.pool, pipeline))
            self.in_doubt = False
            if not landed:
                raise
        else:
            database.pool.committed([] if synced else self._repairs, earlier if synced else [])
        database.hints.committed(self.links)
        self._end()

    def rollback(self) -> None:
        try:
            if not self._ended:
                with suppress(psycopg.Error):
                    self._pipeline.abandon()
        finally:
            self._end()

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self.database.pool.put_back(self._pipeline)
