"""One connection, in libpq's pipeline mode: statements are sent ahead and answered together.

It is driven through `psycopg.pq`, since a cursor costs more per statement than the server does.
"""

import os
import re
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from operator import call
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from lameduck.store.database import Row
from lameduck.store.postgres import connecting
from lameduck.store.postgres.address import SILENCE, StoreUrl
from lameduck.store.transactions import cancelling

_MOST_PREPARED = 500
QUIET = SILENCE / 5
"""Seconds without an answer after which the server is asked, on a new connection, why."""
LONGEST_WAIT = 600.0
"""Seconds for the answer of a server that says that it is working."""
_SYNC = int(ExecStatus.PIPELINE_SYNC)
_FAILED = (int(ExecStatus.FATAL_ERROR), int(ExecStatus.PIPELINE_ABORTED))

Request = tuple[str, Sequence[object]]
"""A statement and its values."""

_TYPES: dict[type, tuple[int, Callable[[Any], bytes | None]]] = {
    str: (25, str.encode),
    int: (20, struct.Struct("!q").pack),
    float: (701, struct.Struct("!d").pack),
    bytes: (17, bytes),
    type(None): (0, dict[None, None]().get),
}
"""Each type's number in Postgres, and its binary form."""

_SETTINGS = {
    "tcp_keepalives_idle": f"{SILENCE // 3}s",
    "tcp_keepalives_interval": f"{SILENCE // 3}s",
    "tcp_keepalives_count": "2",
    "tcp_user_timeout": f"{SILENCE}s",
    # A process that is frozen inside a transaction would hold its locks for ever.
    "idle_in_transaction_session_timeout": f"{SILENCE}s",
    # A writer has to see what was committed while it waited for a lock.
    "default_transaction_isolation": "read committed",
    "idle_session_timeout": "0",
    "lock_timeout": "30s",
    # Plans are kept, and one made while a table was small must still serve once it has grown.
    "enable_seqscan": "off",
    "jit": "off",
}
_SET_UP = (
    "SELECT pg_advisory_lock(?)::text, set_config('search_path', quote_ident(?), false),"
    # Not when connecting, since a pooler would pass the name on before it is found out.
    " set_config('application_name',"
    " coalesce(nullif(current_setting('application_name'), ''), 'lameduck'), false),"
    # The server's own level is kept if it waits for the disk.
    " set_config('synchronous_commit',"
    " coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false), "
    + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in _SETTINGS.items())
)


class Statement:
    __slots__ = ("dumpers", "formats", "name", "text", "types")

    def __init__(self, sql: str, *kinds: type) -> None:
        numbers = count(1)
        self.text = re.sub(
            r"'[^']*'|\?|\bAS INTEGER\b",
            lambda found: (
                f"${next(numbers)}"
                if found[0] == "?"
                else {"AS INTEGER": "AS BIGINT"}.get(found[0], found[0])
            ),
            sql,
        ).encode()
        self.types = [_type(kind)[0] for kind in kinds]
        self.dumpers = [_type(kind)[1] for kind in kinds]
        self.formats = [1] * len(kinds)
        self.name = os.urandom(8).hex().encode()


_statement = lru_cache(4 * _MOST_PREPARED)(Statement)


def _type(kind: type) -> tuple[int, Callable[[Any], bytes | None]]:
    for base in kind.__mro__:
        if base in _TYPES:
            return _TYPES[base]
    raise TypeError(f"A {kind.__name__} cannot be stored.")


class Pipeline:
    def __init__(self, address: StoreUrl) -> None:
        self._connection = connecting.connect(address)
        self._address = address
        self._pq = self._connection.pgconn
        self._loader = Transformer(self._connection)
        self.socket = self._pq.socket
        self._is_readable = connecting.waiter(self.socket)
        self._prepared: set[Statement] = set()
        self.unanswered: list[Statement | None] = []
        """What has been sent: the preparing of a statement, or None for a statement itself."""
        self._results: list[PGresult] = []
        self._syncs = 0
        self.unsent = False
        """The socket has not taken all of the last `send` yet."""
        self.failure: psycopg.Error | None = None
        """What `answers` is going to raise."""
        self._broken = False
        """The connection is lost, and `failure` says how."""
        self.sound = True
        """False once an exchange has been cut short, so that its state is not known."""
        self.name = os.urandom(8).hex()
        self.key = address.key(self.name)
        """Of a lock that is held for as long as the server may still run what was sent."""
        self.commits = 0
        try:
            self._pq.enter_pipeline_mode()
            self.ask(_SET_UP, self.key, address.schema)
        except BaseException:
            self.close()
            raise

    def send(self, requests: Iterable[Request]) -> None:
        """Have the server run these, as one transaction unless one is open.

        It never waits, and leaves it to `answers` to say that the connection is lost.
        """
        encoded = [
            (one := _statement(sql, *map(type, values)), [*map(call, one.dumpers, values)])
            for sql, values in requests
        ]
        if self._broken:
            return
        self.sound, pq, prepared = False, self._pq, self._prepared
        try:
            for one, data in encoded:
                if one in prepared or self._prepare(one):
                    pq.send_query_prepared(one.name, data, one.formats, 1)
                else:
                    pq.send_query_params(one.text, data, one.types, one.formats, 1)
                self.unanswered.append(None)
            pq.pipeline_sync()
            self._syncs += 1
            self.unsent = bool(pq.flush())
            self.sound = True
        except psycopg.Error as error:
            self.failure, self._broken, self.unsent = error, True, False

    def flush(self) -> None:
        """Wait until the socket has taken what was too much for it at once."""
        self.sound = False
        is_ready = connecting.waiter(self.socket, or_room=True)
        while not self._broken and self._pq.flush():
            self._await_server(is_ready)
        self.sound, self.unsent = not self._broken, False

    def _prepare(self, one: Statement) -> bool:
        # A long list of values makes a new statement for each length.
        rare = len(one.types) > 32 or one.text.lstrip().startswith(b"CREATE")
        if rare or len(self._prepared) >= _MOST_PREPARED:
            return False
        self._pq.send_prepare(one.name, one.text, one.types)
        self._prepared.add(one)
        self.unanswered.append(one)
        return True

    def ask(self, sql: str, *values: object) -> list[Row]:
        self.send([(sql, values)])
        return self.rows(self.answers()[-1])

    def rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        return rows

    def answers(self) -> list[PGresult]:
        """The results of all that was sent, or the first error."""
        if not self.sound and not self._broken:
            self.failure, self._broken = psycopg.OperationalError("it was interrupted"), True
        elif self.unsent:
            self.flush()
        self.sound = False
        while self._syncs and not self._broken:
            self._await_server(self._is_readable)
        results, failure = self._results, self.failure
        if not self._broken:
            self._results, self.failure = [], None
            self.unanswered.clear()
            self.sound = True
        if failure:
            raise failure
        return results

    def answered(self) -> bool:
        """Whether `answers` would return or raise at once."""
        self.sound = False
        self._take_in()
        self.sound = not self._broken
        return self._broken or not self._syncs

    def _await_server(self, is_ready: Callable[[], object]) -> None:
        if is_ready() or self._outwait_silence(is_ready):
            self._take_in()
        else:
            self.failure, self._broken = connecting.Silent(), True

    def _outwait_silence(self, is_ready: Callable[[], object]) -> bool:
        """False if the connection has to count as lost.

        TCP cannot tell, since a relay or a frozen host's kernel may go on acknowledging. Nor can
        a time limit alone, which would cut short a long statement.
        """
        began = heard = asked = time.monotonic()
        lost = False
        while not is_ready():
            now = time.monotonic()
            if lost or cancelling.overdue() or now > began + LONGEST_WAIT:
                return False
            if now > asked + (connecting.GLANCE if cancelling.cancelled_for() else QUIET):
                try:
                    lost = not connecting.is_working(self._address, self.key)
                    heard = time.monotonic()
                except psycopg.Error:  # It may only have no connection to spare.
                    lost = time.monotonic() > heard + SILENCE
                asked = time.monotonic()
        return True

    def _take_in(self) -> None:
        pq, results = self._pq, self._results
        try:
            pq.consume_input()
            while self._syncs and not pq.is_busy():
                if (result := pq.get_result()) is None:
                    if pq.status:
                        raise psycopg.OperationalError("the connection was lost")
                elif (status := result.status) == _SYNC:
                    self._syncs -= 1
                elif status in _FAILED:
                    self._fail(result)
                else:
                    results.append(result)
                    pq.get_result()  # The None that ends each statement's results.
        except psycopg.Error as error:
            self.failure, self._broken = error, True

    def _fail(self, result: PGresult) -> None:
        self.failure = self.failure or error_from_result(result)
        if self.failure.diag.severity_nonlocalized != "ERROR":
            raise self.failure
        self._prepared.difference_update(self.unanswered[len(self._results) :][:1])
        self._results.append(result)

    def abandon(self) -> None:
        """Roll back. The answer is read with those of the next transaction."""
        if self.sound and self.unanswered:
            with suppress(psycopg.Error):
                self.answers()
        if self.sound and self._pq.transaction_status != TransactionStatus.IDLE:
            self.send([("ROLLBACK", ())])

    def wait(self) -> None:
        """For a while, or until the server sends something. Raises if it has gone."""
        if connecting.waiter(self.socket, QUIET)():
            self._pq.consume_input()
        else:
            self.ask("SELECT 1")

    def close(self) -> None:
        self.sound = False
        self._connection.close()

    def forked(self) -> None:
        """Close a child's copy of the socket, without a word to the server."""
        if not self._connection.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self.socket, inheritable=False)
        self.close()
