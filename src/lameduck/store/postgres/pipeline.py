"""One connection, in libpq's pipeline mode: statements are sent ahead and answered together.

It is driven through `psycopg.pq`, since a cursor costs more per statement than the server does.
"""

import os
import re
import selectors
import struct
from collections.abc import Callable, Sequence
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
from lameduck.store.postgres.address import SILENCE, Address

_MOST_PREPARED = 500
_MOST_HELD = 16
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_SYNC, _FAILED = int(ExecStatus.PIPELINE_SYNC), int(ExecStatus.FATAL_ERROR)
_ABORTED = int(ExecStatus.PIPELINE_ABORTED)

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
    "SELECT coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'),"
    " set_config('search_path', quote_ident(?), false), "
    + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in _SETTINGS.items())
)


class Statement:
    __slots__ = ("dumpers", "formats", "name", "text", "types")

    def __init__(self, sql: str, kinds: Sequence[type]) -> None:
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
    def __init__(self, address: Address) -> None:
        self._connection = psycopg.connect(address.conninfo, autocommit=True)
        self._pq = self._connection.pgconn
        self._loader = Transformer(self._connection)
        self._selector = _Selector()
        self.socket = self._pq.socket
        self._selector.register(self.socket, selectors.EVENT_READ)
        self._prepared: set[Statement] = set()
        self.unanswered: list[Statement | None] = []
        """What has been sent: the preparing of a statement, or None for a statement itself."""
        self._begin: str | None = None
        self._held: list[tuple[Statement, list[bytes | None]]] = []
        self._syncs = 0
        self.sound = True
        """False once an exchange has been cut short, so that its state is not known."""
        self.name = os.urandom(8).hex()
        self.commits = 0
        try:
            self._pq.enter_pipeline_mode()
            self.synced: str = self.ask(_SET_UP, address.schema)[0][0]
            """The server's own level of ``synchronous_commit``, if that waits for the disk."""
        except BaseException:
            self.close()
            raise

    def begin(self, sql: str) -> None:
        """Start a transaction. One that goes out in one piece needs no BEGIN and no COMMIT."""
        self._begin = sql

    def open(self) -> None:
        """Send the BEGIN, and what was held back with it."""
        if self._begin:
            self._held.insert(0, (_statement(self._begin, ()), []))
            self._send_held()

    def commit(self) -> None:
        if self._begin:
            self._send_held()
        else:
            self.send("COMMIT")
        self.answers()

    @property
    def pending(self) -> bool:
        return bool(self._held or self.unanswered)

    def send(self, sql: str, values: Sequence[object] = ()) -> None:
        one = _statement(sql, tuple(map(type, values)))
        data = list(map(call, one.dumpers, values))
        self._held.append((one, data))
        if not self._begin:
            self._send_held()
        elif len(self._held) > _MOST_HELD:
            self.open()

    def _send_held(self) -> None:
        sound, self.sound, self._begin = self.sound, False, None
        for one, data in self._held:
            if one in self._prepared or self._prepare(one):
                self._pq.send_query_prepared(one.name, data, one.formats, 1)
            else:
                self._pq.send_query_params(one.text, data, one.types, one.formats, 1)
            self.unanswered.append(None)
        self._held.clear()
        self.sound = sound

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
        self.send(sql, values)
        return self.rows(self.answers()[-1])

    def rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        return rows

    def push(self) -> None:
        """Have the server run what was sent, without waiting for it."""
        self.open()
        self.sound, pq = False, self._pq
        pq.pipeline_sync()
        self._syncs += 1
        if pq.flush():
            self._selector.modify(self.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while pq.flush():
                self.wait()
            self._selector.modify(self.socket, selectors.EVENT_READ)
        self.sound = True

    def answers(self) -> list[PGresult]:
        """One round trip: the results of all that was sent, or the first error."""
        self.push()
        self.sound, pq = False, self._pq
        results: list[PGresult] = []
        failure = None
        while self._syncs:
            while pq.is_busy():
                self.wait()
            if (result := pq.get_result()) is None:
                if pq.status:
                    raise psycopg.OperationalError("the connection was lost")
            elif (status := result.status) == _SYNC:
                self._syncs -= 1
            else:
                results.append(result)
                if status in (_FAILED, _ABORTED):
                    failure = failure or error_from_result(result)
                    if failure.diag.severity_nonlocalized != "ERROR":
                        raise failure
                    self._prepared.difference_update(self.unanswered[len(results) - 1 :][:1])
        self.unanswered.clear()
        self.sound = True
        if failure:
            raise failure
        return results

    def abandon(self) -> None:
        """Roll back. The answer is read with those of the next transaction."""
        if self._begin:
            self._begin = None
            self._held.clear()
            return
        if self.sound and self.unanswered:
            with suppress(psycopg.Error):
                self.answers()
        if self.sound and self._pq.transaction_status != TransactionStatus.IDLE:
            self.sound = False
            self._pq.send_query_params(b"ROLLBACK", None)
            self.unanswered.append(None)
            self.push()

    def wait(self) -> None:
        """Until the server sends something. Raises if it has gone."""
        self._selector.select()
        self._pq.consume_input()

    def close(self) -> None:
        self.sound = False
        self._connection.close()

    def forked(self) -> None:
        """Close a child's copy of the socket, without a word to the server."""
        if not self._connection.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self.socket, inheritable=False)
        self.close()
