"""A transaction on Postgres. It waits for the server only when it reads and when it commits."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec, TypeVar

import psycopg

from lameduck.store.database import Database, Mode, Repair, Row, Tx, WouldWait
from lameduck.store.postgres import commits
from lameduck.store.postgres.address import StoreUrl
from lameduck.store.postgres.hints import Hint
from lameduck.store.postgres.pipeline import Pipeline, Request
from lameduck.store.postgres.pool import MOST_UNSYNCED, Pool
from lameduck.store.postgres.presence import microseconds

P = ParamSpec("P")
T = TypeVar("T")

_MOST_HELD = 32
"""Statements after which the server is set to work, while later bodies are still running."""
_MOST_AHEAD = 4000

# Plain SQL cannot raise, but it can fail to read a sentence as a number. The server logs that.
STALE = "lameduck: another process wrote first, so the transaction is run again"
TAKEN = "lameduck: a lock is taken, so the transaction is run again"
_UNLESS = "SELECT CAST(CASE WHEN {} THEN '0' ELSE '{}' END AS BIGINT)"

_RECEIPT_AFTER = "SELECT 1 FROM receipts WHERE chain = ? AND seq > ?"
_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_UNSYNCED = "set_config('synchronous_commit', 'off', true)"
_WAIT = ("SELECT pg_advisory_xact_lock(?)", "SELECT pg_advisory_xact_lock_shared(?)")
_TRY = ("pg_try_advisory_xact_lock(?)", "pg_try_advisory_xact_lock_shared(?)")
_INSIST = tuple(_UNLESS.format(call, TAKEN) for call in _TRY)
_ASK_INSTEAD = {insist: f"SELECT {call}" for insist, call in zip(_INSIST, _TRY, strict=True)}
_WAIT_UNSYNCED = f"{_WAIT[False]}, {_UNSYNCED}"


def _rank(name: str) -> tuple[bool, str]:
    """The order in which locks are waited for. Most transactions start with their run's."""
    return not name.startswith("run:"), name


@lru_cache(64)
def _check(sql: str, columns: int) -> str:
    names = [f"c{number}" for number in range(columns)]
    tests = " AND ".join(f"{name} IS NOT DISTINCT FROM ?" for name in names)
    return _UNLESS.format(
        f"EXISTS (SELECT FROM ({sql}) AS found ({', '.join(names)}) WHERE {tests})", STALE
    )


def _unsync(held: list[Request]) -> None:
    """Have the commit not wait for the disk. Most start with a lock, whose statement can say so."""
    if held and held[0][0] is _WAIT[False]:
        held[0] = (_WAIT_UNSYNCED, held[0][1])
    else:
        held.append((f"SELECT {_UNSYNCED}", ()))


class Server(Database):
    """What a transaction needs of the Postgres dialect."""

    address: StoreUrl
    pool: Pool

    @abstractmethod
    def presuming(self) -> bool:
        """Whether hints may be used at present."""

    @abstractmethod
    def may_come_back(self, token: str, started: int, now: int) -> bool: ...


class PostgresTx(Tx):
    """Statements are held back. If all go out in one piece, they need no BEGIN and no COMMIT."""

    database: Server
    nonblocking = False
    """It raises `WouldWait` rather than wait for the server."""
    _proof: Row | None = None
    _highest = (False, "")
    _opened = _wrote = _sent = _ended = False

    def __init__(self, database: Server, mode: Mode, pipeline: Pipeline) -> None:
        Tx.__init__(self, database, mode)
        self.cache = self._hints = database.pool.hints
        self._optimistic = database.presuming()
        self._unchecked: dict[object, tuple[str, Row]] = {}
        """Queries that are presumed to find nothing."""
        self.locks: dict[str, bool] = {}
        """Whether each is shared."""
        self._pipeline = pipeline
        self._held: list[Request] = []
        self._last: dict[tuple[str, ...], Request] = {}
        self._repairs: list[Repair] = []
        self._synced = mode > Mode.WRITE

    def run(self, mode: Mode, body: Callable[..., T], args: tuple[Any, ...]) -> T:
        repairs = len(self._repairs)
        try:
            result = body(self, *args)
        except psycopg.Error:
            raise
        except Exception:
            # It may have raised on the strength of something that it presumed.
            self._check_absences()
            pipeline = self._pipeline
            if pipeline.failure or (pipeline.sound and (self._held or pipeline.unanswered)):
                self._push()
                pipeline.answers()
            raise
        if mode is Mode.WRITE and repairs == len(self._repairs):
            self._synced = True
        return result

    def _check_absences(self) -> None:
        for sql, values in self._unchecked.values():
            self._held.append((_UNLESS.format(f"NOT EXISTS ({sql})", STALE), values))
        self._unchecked.clear()

    def _push(self) -> None:
        """Send what is held, and keep the transaction open."""
        if self.nonblocking:
            raise WouldWait
        if not self._opened:
            self._opened = True
            self._held.insert(0, (_SNAPSHOT if self.mode is Mode.READ else "BEGIN", ()))
        self._pipeline.send(self._held)
        self._held.clear()

    def all(self, sql: str, *values: object) -> list[Row]:
        held, tried = self._held, 0
        self._wrote = self._wrote or not sql.startswith("SELECT")
        # Where the answer is waited for anyway, a taken lock needs no error in the server's log.
        while tried < len(held) and (ask := _ASK_INSTEAD.get(held[~tried][0])):
            held[~tried] = (ask, held[~tried][1])
            tried += 1
        held.append((sql, values))
        self._push()
        results = self._pipeline.answers()
        if tried and any(one.get_value(0, 0) != b"\1" for one in results[~tried:-1]):
            raise psycopg.OperationalError("a lock is taken")
        return self._pipeline.rows(results[-1])

    def do(self, sql: str, *values: object) -> None:
        self._wrote = True
        self._held.append((sql, values))
        if len(self._held) > _MOST_HELD:
            self._push()
            if len(self._pipeline.unanswered) > _MOST_AHEAD:
                self._pipeline.answers()
            elif self._pipeline.unsent:
                self._pipeline.flush()

    def do_last(self, row: tuple[str, ...], sql: str, *values: object) -> None:
        self._last[row] = (sql, values)

    def presume(self, likely: Row | None, sql: str, *values: object) -> Row | None:
        if likely is None or not self._optimistic:
            return self.one(sql, *values)
        self._held.append((_check(sql, len(likely)), values + likely))
        return likely

    def hinted_run(self, chain: str) -> tuple[str, str] | None:
        hint = self._hints.of(chain) if self._optimistic else None
        return (hint.owner, self._hints.revision) if hint and not hint.replaying else None

    def hinted_revision(self) -> Row | None:
        return (self._hints.revision,) if self._hints.revision else None

    def saw_run(self, chain: str, owner: str, *, exclusive: bool, replaying: bool) -> None:
        self._hints.saw(chain, Hint(owner, exclusive, replaying))

    def saw_revision(self, revision: str) -> None:
        self._hints.revision = revision

    def forget_run(self, chain: str) -> None:
        self._hints.forget(chain)

    def last_receipt(self, chain: str, sql: str) -> Row | None:
        hint = self._hints.of(chain) if self._optimistic and self.mode else None
        if hint and hint.exclusive:
            self.presume_absent(chain, _RECEIPT_AFTER, chain, hint.link[0])
            return hint.link
        return self.presume(hint.link if hint else None, sql, chain)

    def presume_absent(self, name: object, sql: str, *values: object) -> None:
        self._unchecked[name] = (sql, values)

    def inserting(self, name: object, *, proof: Row | None = None) -> None:
        self._unchecked.pop(name, None)
        self._proof = proof or self._proof

    def lock(self, name: str, *, shared: bool = False) -> None:
        """Only a lock that ranks above all those held is waited for, so these never deadlock.

        Any other is tried. If it is taken, the next attempt starts by waiting for them all.
        """
        held = self.locks.get(name)
        if held is False or held is shared or self.mode is Mode.READ:
            return
        self.locks[name] = shared
        rank, statements = _rank(name), _INSIST
        if rank > self._highest:
            self._highest, statements = rank, _WAIT
        self._held.append((statements[shared], (self.database.address.key(name),)))

    def lock_all(self, locks: dict[str, bool]) -> None:
        for name in sorted(locks, key=_rank):
            self.lock(name, shared=locks[name])

    def if_lost(
        self, repair: Callable[Concatenate[Tx, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self._repairs.append(lambda tx: repair(tx, *args, **kwargs))

    def now(self) -> int:
        return int(self.value(f"SELECT {microseconds('clock_timestamp()')}"))

    def columns(self, table: str) -> list[str]:
        rows = self.all(
            "SELECT attname::text FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid"
            " JOIN pg_namespace ON pg_namespace.oid = relnamespace"
            " WHERE nspname = ? AND relname = ? AND attnum > 0 AND NOT attisdropped"
            " ORDER BY attnum",
            *(self.database.address.schema, table),
        )
        return [name for (name,) in rows]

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

    def send(self) -> int | None:
        held, pipeline = self._held, self._pipeline
        if self._unchecked:
            self._check_absences()
        if self._last:
            self._wrote = True
            held += [self._last[row] for row in sorted(self._last)]
        self._wrote = self._wrote and self.mode is not Mode.READ
        if self._wrote:
            self._earlier = self.database.pool.unsynced
            self._synced = self._synced or len(self._earlier) > MOST_UNSYNCED
            if not self._proof:
                held += commits.number(pipeline)
            if not self._synced:
                _unsync(held)
            if self._opened:
                held.append(("COMMIT", ()))
        self._sent = True
        if not held:
            return None
        pipeline.send(held)
        return pipeline.socket if pipeline.sound and not pipeline.unsent else None

    def answered(self) -> bool | None:
        return not self._pipeline.failure if self._pipeline.answered() else None

    def commit(self) -> None:
        database, pipeline = self.database, self._pipeline
        try:
            if not self._sent:
                self.send()
            pipeline.answers()
        except Exception as error:
            if pipeline.sound or not self._wrote:
                raise
            self._end()
            self.in_doubt = True
            if not isinstance(error, psycopg.Error):
                raise
            if not database.patiently(lambda: commits.landed(database.pool, pipeline, self._proof)):
                self.in_doubt = False
                raise
        else:
            if self._wrote and self._synced:
                database.pool.synced(self._earlier)
            elif self._wrote:
                database.pool.keep(self._repairs, self._hints)
        self._hints.committed(self.links)
        if self._opened and not self._wrote:
            self.rollback()
        self._end()

    def rollback(self) -> None:
        try:
            if (self._opened or self._sent) and not self._ended:
                with suppress(psycopg.Error):
                    self._pipeline.abandon()
        finally:
            self._end()

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self.database.pool.put_back(self._pipeline)
