"""A store behind PgBouncer."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import psycopg
import pytest

import lameduck
from lameduck.store.database import Mode
from tests.store.things import eventually
from tests.support import require

_STATE = """SELECT pg_backend_pid(),
    (SELECT array_agg(name || '=' || setting ORDER BY name) FROM pg_settings),
    (SELECT count(*) FROM pg_prepared_statements),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


@pytest.fixture(scope="module", params=["latest first", "in turn"])
def pooler(request, postgres, tmp_path_factory):
    """The start of a URL. Each database is named for how it is pooled."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    require(program, "PgBouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = f"host=127.0.0.1 port={postgres.port} dbname=postgres user=postgres"
    settings = tmp_path_factory.mktemp("pooler") / "pgbouncer.ini"
    settings.write_text(f"""[databases]
session = {server} pool_mode=session
tight = {server} pool_mode=session pool_size=2
transaction = {server} pool_mode=transaction
statement = {server} pool_mode=statement
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
server_round_robin = {int(request.param == "in turn")}
""")

    def listens():
        with socket.socket() as knock:
            return not knock.connect_ex(("127.0.0.1", port))

    user = ["--user=nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen([program, "--quiet", *user, settings]) as process:
        try:
            eventually(listens)
            yield f"postgresql://postgres@127.0.0.1:{port}"
        finally:
            process.kill()


def sessions(url, count):
    """What other clients find in that many of the server's sessions."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(url, autocommit=True)) for _ in range(count)]
        for client in clients:  # At once, so that each takes a session of its own.
            client.pgconn.send_query(f"{_STATE}, pg_sleep(0.05)".encode())
        results = [client.pgconn.get_result() for client in clients]
        assert all(client.pgconn.get_result() is None for client in clients)
        rows = [[result.get_value(0, column) for column in range(4)] for result in results]
        return {row[0]: row[1:] for row in rows}


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_one_that_shares_sessions_is_refused_and_they_stay_as_they_were(pooler, mode):
    url = f"{pooler}/{mode}"
    for count in (1, 2, 3):
        clean = next(iter(sessions(url, count).values()))
        with pytest.raises(lameduck.StoreError, match="pool_mode = session"):
            lameduck.Guard(url)
        assert all(state == clean for state in sessions(url, count).values())


def test_session_mode_works(pooler, postgres_url, open_store):
    calls, query = [], postgres_url.partition("?")[2]
    for _ in range(2):
        with lameduck.Guard(f"{pooler}/session?{query}") as guard, guard.run("run") as run:
            run.step("k", lameduck.tool("crm")(lambda: calls.append(1)))
            with pytest.raises(lameduck.Refused, match="live owner"):
                lameduck.Guard(open_store(postgres_url)).run("run").__enter__()
    assert calls == [1]


@pytest.mark.parametrize("pooler", ["latest first"], indirect=True)
def test_session_mode_works_with_no_session_to_spare(pooler, postgres_url, open_store):
    store = open_store(f"{pooler}/tight?{postgres_url.partition('?')[2]}")
    owner, direct = store.new_owner(), open_store(postgres_url)
    assert direct.transact(Mode.READ, lambda tx: tx.alive(owner))
    store.close()
    eventually(lambda: not direct.transact(Mode.READ, lambda tx: tx.alive(owner)))
