"""Transactions on Postgres, and the pool of connections that they run on."""

import re
import threading
import time
from contextlib import suppress

import psycopg

from lameduck.core.times import SECOND
from lameduck.errors import StoreError
from lameduck.store import migrations
from lameduck.store.database import RETRY_FOR, Database, Mode, Row, Tx
from lameduck.store.postgres.address import Address
from lameduck.store.postgres.pipeline import Pipeline
from lameduck.store.postgres.presence import Presence, born, microseconds

POOL = 8
"""Connections for transactions, at most. They are opened as they are needed."""
GRACE = 3.0
"""Seconds that owners have to take their locks again after the server was away."""

_AHEAD = 2000
"""Statements that are sent before their answers are read."""
_PASSING = ("08", "40001", "40P01", "25P03", "53300", "57P01", "57P02", "57P03")
_CAUSES = {
    "25006": "is read-only. Name the primary server",
    "42501": "cannot be used by this role. Grant it the schema, or CREATE on the database",
    "53100": "is on a full disk. Free some space",
    "55P03": "is locked by another process",
}
_TYPES = {"TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT", "BLOB": "BYTEA", "WITHOUT ROWID": ""}

# Each connection numbers its commits in a row of its own, so that one whose answer was lost can
# be asked after. Asking sets `cap`, and a commit that is still on its way can then no longer land.
_COMMITS = (
    "CREATE TABLE commits (connection TEXT PRIMARY KEY, number BIGINT NOT NULL,"
    " cap BIGINT CHECK (number <= cap), at TIMESTAMPTZ NOT NULL DEFAULT now())"
)
_COUNT = (
    "INSERT INTO commits VALUES (?, ?) ON CONFLICT (connection) DO UPDATE"
    " SET number = excluded.number, at = now() RETURNING set_config('synchronous_commit', ?, true)"
)
_CAP = (
    "INSERT INTO commits VALUES (?, 0, 0) ON CONFLICT (connection) DO UPDATE"
    " SET cap = commits.number, at = now() RETURNING number"
)
_SWEEP = (
    "DELETE FROM commits WHERE connection IN (SELECT connection FROM commits"
    " WHERE at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)"
)


class PostgresTx(Tx):
    database: "Postgres"

    def __init__(self, database: "Postgres", mode: Mode, pipeline: Pipeline) -> None:
        super().__init__(database, mode)
        self._pipeline = pipeline
        self._locks: dict[str, bool] = {}
        self._ended = False

    def all(self, sql: str, *values: object) -> list[Row]:
        return self._pipeline.ask(sql, *values)

    def do(self, sql: str, *values: object) -> None:
        self._pipeline.send(sql, values)
        if len(self._pipeline.unanswered) > _AHEAD:
            self._pipeline.answers()

    def lock(self, name: str, *, shared: bool = False) -> None:
        if self.mode is not Mode.READ and self._locks.get(name) not in (False, shared):
            self._locks[name] = shared
            function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
            self.do(f"SELECT {function}(?)", self.database.address.key(name))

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
        self.do(_COMMITS)

    def token_is_held(self, token: str) -> bool:
        ((free, started, now),) = self.all(
            "SELECT pg_try_advisory_xact_lock_shared(?),"
            f" {microseconds('pg_postmaster_start_time()')}, {microseconds('clock_timestamp()')}",
            self.database.address.key(token),
        )
        if free and time.monotonic() < self.database.reached + GRACE:
            restarted = now - started < 300 * SECOND and born(token) < started
            if restarted or self.database.outages:
                raise psycopg.OperationalError("its owners are still coming back")
        return not free

    def commit(self) -> None:
        pipeline = self._pipeline
        if self.mode is Mode.READ:
            self.rollback()
            return
        if not pipeline.commits:
            pipeline.send(_SWEEP)
        pipeline.commits += 1
        level = pipeline.synced if self.mode is Mode.SYNCED else "off"
        pipeline.send(_COUNT, (pipeline.name, pipeline.commits, level))
        pipeline.send("COMMIT")
        try:
            pipeline.answers()
        except psycopg.Error:
            if pipeline.sound:
                raise
            self._end()
            self.in_doubt = True
            landed = self.database.landed(pipeline)
            self.in_doubt = False
            if not landed:
                raise
        self._end()

    def rollback(self) -> None:
        pipeline = self._pipeline
        try:
            with suppress(psycopg.Error):
                if not self._ended and pipeline.sound:
                    if pipeline.unanswered:
                        with suppress(psycopg.Error):
                            pipeline.answers()
                    if pipeline.sound:
                        pipeline.abandon()
        finally:
            self._end()

    def _end(self) -> None:
        if not self._ended:
            self._ended = True
            self.database.put_back(self._pipeline)


class Postgres(Database):
    error = psycopg.Error
    serial = False

    def __init__(self, url: str, *, create: bool) -> None:
        super().__init__()
        self.address = Address(url)
        self.name = self.address.name
        self._presence: Presence | None = None
        self._open: set[Pipeline] = set()
        self._idle: list[Pipeline] = []
        self._places = threading.Semaphore(POOL)
        self._away = True
        self.reached = 0.0
        """When the server was first reached, or reached again."""
        try:
            tx = self.begin(Mode.READ)
            try:
                exists = create or migrations.version(tx)
            finally:
                tx.rollback()
        except psycopg.Error as error:
            raise StoreError(f"The store {self.name} {self.explain(error)}.") from None
        if not exists:
            self.close()
            raise StoreError(f"There is no store at {self.name}.")

    def begin(self, mode: Mode) -> Tx:
        pipeline = self._take()
        tx = PostgresTx(self, mode, pipeline)
        # A writer has to see what was committed while it waited for a lock.
        level = "REPEATABLE READ READ ONLY" if mode is Mode.READ else "READ COMMITTED"
        try:
            pipeline.send(f"BEGIN ISOLATION LEVEL {level}")
        except BaseException:
            tx.rollback()
            raise
        return tx

    def _take(self) -> Pipeline:
        if not self._places.acquire(timeout=RETRY_FOR):
            raise psycopg.OperationalError("all of this process's connections are busy")
        try:
            with suppress(IndexError):
                return self._idle.pop()
            pipeline = Pipeline(self.address)
        except BaseException:
            self._places.release()
            raise
        self._open.add(pipeline)
        if self._away:
            self._away, self.reached = False, time.monotonic()
        return pipeline

    def put_back(self, pipeline: Pipeline) -> None:
        if pipeline.sound and pipeline in self._open:
            self._idle.append(pipeline)
        else:
            if not pipeline.sound:
                # The others are likely to have gone with it.
                self._away = True
                self.outages += 1
                self._close_idle()
            self._open.discard(pipeline)
            pipeline.close()
        self._places.release()

    def landed(self, lost: Pipeline) -> bool:
        """Whether the last commit that was sent on a lost connection took effect."""

        def ask() -> bool:
            pipeline = self._take()
            try:
                return bool(pipeline.ask(_CAP, lost.name)[0][0] == lost.commits)
            finally:
                self.put_back(pipeline)

        return self.patiently(ask)

    def hold(self) -> str:
        if self.token is None:
            self._presence = self.patiently(lambda: Presence(self.address))
            self.token = self._presence.token
        return self.token

    def translate(self, schema: str) -> str:
        return re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda word: _TYPES[word[0]], schema)

    def passing(self, error: Exception) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_PASSING))
        return isinstance(error, psycopg.OperationalError)

    def explain(self, error: Exception) -> str:
        assert isinstance(error, psycopg.Error)
        # Not the error's detail, which quotes the row.
        said = error.diag.message_primary or str(error).partition("\n")[0]
        said = " ".join(said.removeprefix("connection failed:").split())
        cause = _CAUSES.get(error.sqlstate or "", "failed")
        return f"{'cannot be reached' if error.sqlstate is None else cause} ({said})"

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                pipeline = self._idle.pop()
                self._open.discard(pipeline)
                pipeline.close()

    def close(self) -> None:
        self._open.clear()
        self._close_idle()

    def let_go(self) -> None:
        presence, self._presence, self.token = self._presence, None, None
        if presence:
            presence.end()

    def forked(self) -> None:
        for held in filter(None, (*self._open, self._presence)):
            held.forked()
        self._presence = self.token = None
        self._open, self._idle, self._places = set(), [], threading.Semaphore(POOL)
