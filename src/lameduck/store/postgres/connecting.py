"""Making a connection, and finding out what is at its other end, in bounded time."""

import select
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from lameduck.errors import StoreError
from lameduck.store.postgres.address import SILENCE, StoreUrl
from lameduck.store.transactions import cancelling

Connection = psycopg.Connection[tuple[object, ...]]

GLANCE = 0.25
"""Seconds between looks at whether a wait should go on."""

_BACKEND = "SELECT pg_backend_pid()"
_AS_LOGGED_IN = "SELECT set_config('role', 'none', true)"
_HOLDER = (
    "FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted"
    " AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = {:d}"
)


class Silent(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it does not answer")


def waiter(socket: int, seconds: float = GLANCE, *, or_room: bool = False) -> Callable[[], object]:
    """A function that waits so long at most for something to read, and says whether it came."""
    if sys.platform == "win32" or not hasattr(select, "poll"):  # eventlet takes it away.
        return lambda: any(select.select([socket], [socket] if or_room else [], [], seconds))
    poll = select.poll()
    poll.register(socket, select.POLLIN | select.POLLOUT if or_room else select.POLLIN)
    return partial(poll.poll, round(seconds * 1000))


def connect(address: StoreUrl) -> Connection:
    """A connection that keeps one session of the server to itself."""
    connection = _open(address)
    try:
        # A pooler makes up the process id that it tells its clients.
        backend = _ask(connection, _BACKEND)
        pooled = backend != str(connection.pgconn.backend_pid).encode()
        if pooled and not _keeps_session(address, connection, backend):
            raise StoreError(
                f"The store {address.name} is behind a pooler in transaction or statement mode, "
                "where a process cannot hold the lock that shows that it lives. Connect to "
                "Postgres directly, or set pool_mode = session for this database or user."
            )
    except BaseException:
        connection.close()
        raise
    return connection


def is_working(address: StoreUrl, key: int) -> bool:
    """Whether the session that holds a lock is busy with anything but waiting for its client."""
    sql = f"SELECT count(*) {_HOLDER.format(key)} AND wait_event_type IS DISTINCT FROM 'Client'"
    with closing(_open(address)) as connection:
        return _ask(connection, f"{_AS_LOGGED_IN}; {sql}") != b"0"


def ending_session(key: int) -> tuple[str, str]:
    """The statements that end the session which holds a lock."""
    return _AS_LOGGED_IN, f"SELECT pg_terminate_backend(pid) {_HOLDER.format(key)}"


def end_session(address: StoreUrl, key: int) -> None:
    with closing(_open(address)) as connection:
        _ask(connection, "; ".join(ending_session(key)))


def _keeps_session(address: StoreUrl, ours: Connection, backend: bytes | None) -> bool:
    """Two clients ask who serves them. That sets nothing which a pooler could pass on.

    One that reuses its latest session gives both the same. One that rotates gives ours another.
    """
    with closing(_open(address)) as other:
        for _ in range(3):
            try:
                theirs = _ask(other, _BACKEND, patience=1)
            except Silent:
                # The pool is full. Only a client with a session of its own overtakes the queue.
                same = all(_ask(ours, _BACKEND) == backend for _ in range(3))
                other.pgconn.consume_input()
                return same and bool(other.pgconn.is_busy())
            if theirs == backend or any(_ask(ours, _BACKEND) != backend for _ in range(2)):
                return False
    return True


def _open(address: StoreUrl) -> Connection:
    if not cancelling.this_thread.jobs:
        return psycopg.connect(address.conninfo, autocommit=True)
    # Nothing else would interrupt psycopg for a task that is cancelled.
    made: Future[Connection] = Future()

    def make() -> None:
        try:
            made.set_result(psycopg.connect(address.conninfo, autocommit=True))
        except Exception as error:
            made.set_exception(error)

    try:
        threading.Thread(target=make, name="lameduck-connect", daemon=True).start()
    except RuntimeError:  # Python is exiting.
        make()
    try:
        while not wait([made], GLANCE).done:
            if cancelling.overdue():
                raise Silent
    except BaseException:
        made.add_done_callback(lambda _: None if made.exception() else made.result().close())
        raise
    return made.result()


def _ask(connection: Connection, sql: str, patience: float | None = None) -> bytes | None:
    """The last statement's first value. Nothing is prepared, as that would stay in the session."""
    pq, value = connection.pgconn, None
    give_up = time.monotonic() + (patience or SILENCE)
    pq.send_query(sql.encode())
    is_readable = waiter(pq.socket)
    while True:
        while pq.is_busy():
            pq.flush()
            if is_readable():
                pq.consume_input()
            elif time.monotonic() > give_up or cancelling.overdue():
                raise Silent
        if (result := pq.get_result()) is None:
            return value
        if result.status != ExecStatus.TUPLES_OK:
            raise error_from_result(result)
        value = result.get_value(0, 0) if result.ntuples else None
