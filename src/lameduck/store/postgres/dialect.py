"""Postgres as a store's database."""

import os
import re
import time
from collections.abc import Hashable

import psycopg
from psycopg.pq import PGconn, Ping

from lameduck.core.times import SECOND
from lameduck.errors import StoreError
from lameduck.store import migrations
from lameduck.store.database import RETRY_FOR, Mode, Tx
from lameduck.store.postgres.address import StoreUrl
from lameduck.store.postgres.pool import Pool
from lameduck.store.postgres.presence import Presence, born
from lameduck.store.postgres.transaction import STALE, TAKEN, PostgresTx, Server

GRACE = 3.0
"""Seconds for a silent server to start, and then for owners to take their locks again."""
_LATELY = 300 * SECOND
_LONGEST_DOUBT = 600.0

_PASSING = ("08", "40001", "40P01", "25P03", "53300", "57P01", "57P02", "57P03", "57P05")
_PRESUMED_NEW = ("steps", "receipts")
_CAUSES = {
    None: "cannot be reached",
    "25006": "is read-only. Name the primary server",
    "42501": "cannot be used by this role. Grant it the schema, or CREATE on the database",
    "53100": "is on a full disk. Free some space",
    "53200": "is out of memory. For a listing of many tools, raise max_locks_per_transaction",
    "55P03": "is locked by another process",
}
_TYPES = {"TEXT": 'TEXT COLLATE "C"', "INTEGER": "BIGINT", "BLOB": "BYTEA", "WITHOUT ROWID": ""}


class Postgres(Server):
    error = psycopg.Error
    serial = False
    stamp = "pg_current_xact_id()::text::bigint"
    horizon = "pg_snapshot_xmin(pg_current_snapshot())::text::bigint"

    def __init__(self, url: str) -> None:
        super().__init__()
        self.address = StoreUrl(url)
        self.name = self.address.name
        self.pool = Pool(self.address, self.repairs, self.owners)
        self._presence: Presence | None = None
        self._absent = False
        self._doubt = self._doubt_until = 0.0

    def identity(self) -> Hashable:
        # libpq takes from these whatever the URL leaves out.
        variables = frozenset((name, os.environ[name]) for name in os.environ if name[:2] == "PG")
        return self.address.conninfo, self.address.schema, variables

    def reach(self, *, create: bool) -> None:
        if not self._first_look():
            self.pool.drop_hints()  # They may be of a store that was dropped.
            if not create:
                raise StoreError(f"There is no store at {self.name}.")

    def _first_look(self) -> int:
        """The store's version. A restart is waited out, but a wrong address must fail soon."""
        start, state = time.monotonic(), None
        while True:
            try:
                tx = self.begin(Mode.READ)
                try:
                    encoding = tx.value("SELECT current_setting('server_encoding')")
                    if encoding not in ("UTF8", "SQL_ASCII"):
                        raise StoreError(f"The store {self.name} needs UTF8, not {encoding}.")
                    return migrations.version(tx)
                finally:
                    tx.rollback()
            except psycopg.Error as error:
                patience = RETRY_FOR if state == Ping.REJECT else GRACE
                if state == Ping.OK or time.monotonic() > start + patience:
                    raise StoreError(f"The store {self.name} {self.explain(error)}.") from None
            if (state := PGconn.ping(self.address.conninfo.encode())) != Ping.OK:
                time.sleep(0.1)

    def begin(self, mode: Mode, failed: Tx | None = None) -> Tx:
        tx = PostgresTx(self, mode, self.pool.take())
        if failed and isinstance(failed, PostgresTx):
            tx.lock_all(failed.locks)
        return tx

    def begin_nonblocking(self, mode: Mode) -> Tx | None:
        pipeline = self.pool.take_idle()
        if pipeline is None:
            return None
        tx = PostgresTx(self, mode, pipeline)
        tx.nonblocking = True
        return tx

    def presuming(self) -> bool:
        return not self._absent and time.monotonic() > self._doubt_until

    def _present(self, present: bool) -> None:
        """While this process seems dead, anything may happen to its runs."""
        self._absent = True
        self.pool.drop_hints()
        self._absent = not present

    def may_come_back(self, token: str, started: int, now: int) -> bool:
        """Whether a token's lock may be free only because the server has just been away."""
        if time.monotonic() > self.pool.reached + GRACE:
            return False
        return self.pool.was_lost or (now - started < _LATELY and born(token) < started)

    def hold(self) -> str:
        if self.token is None:
            self._presence = self.patiently(lambda: Presence(self.address, self._present))
            self.token = self._presence.token
        return self.token

    def translate(self, schema: str) -> str:
        # With an index on its stamp, a row could not be updated in place.
        schema = schema.replace("ON demand (stamp)", "ON demand (caller)")
        return re.sub(rf"\b({'|'.join(_TYPES)})\b", lambda word: _TYPES[word[0]], schema)

    def passing(self, error: Exception) -> bool:
        state = getattr(error, "sqlstate", None)
        if not isinstance(state, str):
            return isinstance(error, psycopg.OperationalError)
        assert isinstance(error, psycopg.Error)
        if STALE in str(error) or (state == "23505" and error.diag.table_name in _PRESUMED_NEW):
            # Where guesses keep failing, they are made ever less.
            now = time.monotonic()
            again = now < self._doubt_until + 10 * self._doubt
            self._doubt = min(2 * self._doubt, _LONGEST_DOUBT) if again else 1.0
            self._doubt_until = now + self._doubt
            return True
        return state.startswith(_PASSING) or TAKEN in str(error)

    def explain(self, error: Exception) -> str:
        assert isinstance(error, psycopg.Error)
        # Not the error's detail, which quotes the row.
        said = error.diag.message_primary or str(error).partition("\n")[0]
        said = " ".join(said.removeprefix("connection failed:").split())
        return f"{_CAUSES.get(error.sqlstate, 'failed')} ({said})"

    def close(self) -> None:
        self.pool.close()

    def let_go(self) -> None:
        presence, self._presence, self.token = self._presence, None, None
        if presence:
            self._present(False)
            presence.end()

    def forked(self) -> None:
        self.pool.forked()
        if self._presence:
            self._presence.forked()
        self._presence = self.token = None
