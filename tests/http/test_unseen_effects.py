"""A refused request shows that nothing happened only if its step did nothing else."""

import asyncio
import ctypes
import dbm
import logging
import os
import py_compile
import shelve
import signal
import smtplib
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from logging.handlers import SocketHandler
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import requests
import sqlalchemy
import yaml
from sqlalchemy import orm

import lameduck
from lameduck.http import guarded
from lameduck.runs.http.unseen.statements import only_reads
from tests.http.test_repeats import OK, attempt, guard  # noqa: F401

# ruff: noqa: F811
UNKNOWN, NOT_DONE = ["raised", "OUTCOME_UNKNOWN"], ["raised", "raised"]


@pytest.fixture
def world(service, guard, tmp_path):
    service.answer(lambda asked: (422, {}, {}) if asked.path == "/refused" else OK)
    with (
        httpx.Client(base_url=service.url, verify=False) as plain,
        guarded(httpx.Client(base_url=service.url, verify=False), guard) as client,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as connection,
        closing(sqlite3.connect(":memory:", isolation_level=None)) as db,
        ThreadPoolExecutor(1) as pool,
        (tmp_path / "ledger").open("a") as ledger,
        zipfile.ZipFile(tmp_path / "orders.zip", "a") as archive,
        tempfile.NamedTemporaryFile(dir=tmp_path) as upload,
        closing(logging.FileHandler(tmp_path / "open.log")) as log,
    ):
        engine = sqlalchemy.create_engine("sqlite://")
        Order.metadata.create_all(engine)
        plain.get("/")
        (tmp_path / "empty").mkdir()
        pool.submit(int).result()
        db.execute("create table orders (id)")
        yield SimpleNamespace(**locals(), url=service.url)
        engine.dispose()


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


def send_mail(world):
    mail = smtplib.SMTP()
    mail.sock = world.connection
    mail.putcmd("data")


def post_from_a_loop(world):
    async def post():
        async with httpx.AsyncClient(verify=False) as client:
            await client.post(world.url)

    asyncio.run(post())


def post_from_a_thread(world):
    thread = threading.Thread(target=world.plain.post, args=("/",))
    thread.start()
    thread.join()


def log_to_a_socket(world):
    handler = SocketHandler(*world.listener.getsockname())
    handler.handle(logging.makeLogRecord({}))
    handler.close()


def count_a_metric(world):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.connect(udp.getsockname())
        udp.send(b"orders:1|c")


def connect_to_a_database(world):
    import sqlite3 as driver

    with closing(driver.connect(":memory:")) as db:
        db.executescript("create table orders (id)")


def write_at_once(world):
    with tempfile.NamedTemporaryFile(dir=world.tmp_path, delete=False) as draft:
        draft.write(b"order")
    os.replace(draft.name, world.tmp_path / "order.json")


def use_temporary_files(world):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as nameless:
        Path(folder, "part").write_text("order")
        nameless.write(b"order")
    with tempfile.TemporaryDirectory(dir=world.tmp_path) as folder:
        Path(folder, "part").write_text("order")
    with tempfile.NamedTemporaryFile(dir=world.tmp_path) as named:
        named.write(b"order")
    (world.tmp_path / "upload.zip").write_text("order")
    (world.tmp_path / "upload.zip").unlink()


def fill_caches(world):
    (world.tmp_path / ".cache").mkdir(exist_ok=True)
    for name in (".cache/prices", "token.json", "msal_token_cache.bin"):
        (world.tmp_path / name).write_text("{}")
    py_compile.compile(__file__, world.tmp_path / "__pycache__" / "this.pyc")


def fill_a_database(world, folder="cache"):
    (world.tmp_path / folder).mkdir(exist_ok=True)
    with closing(sqlite3.connect(world.tmp_path / folder / "prices.db")) as prices:
        prices.execute("create table if not exists prices (id)")


def fill_a_shelf(world, folder="cache"):
    (world.tmp_path / folder).mkdir(exist_ok=True)
    with shelve.open(str(world.tmp_path / folder / "prices")) as shelf:
        shelf["tea"] = 1


def fill_a_dbm(world, folder="cache"):
    (world.tmp_path / folder).mkdir(exist_ok=True)
    with dbm.open(str(world.tmp_path / folder / "prices"), "c") as prices:
        prices["tea"] = "1"


def log_to_a_file(world):
    with closing(logging.FileHandler(world.tmp_path / "app.log")) as handler:
        handler.handle(logging.makeLogRecord({}))
    with open(os.devnull, "w") as nowhere:
        print("order", file=nowhere)
    print("order", file=sys.stderr)


COUNT = "select count(*) from orders"


def query(db, sql):
    return db.execute(sql).fetchall()


def run_sql(sql, world):
    return world.db.execute(sql).fetchall()


def read_a_database(world):
    sql = "SELECT id FROM orders WHERE id IN (?, 'insert')"
    world.db.cursor().execute(sql, [1])
    world.db.execute(COUNT)
    run_sql(f"select * from orders limit {len(sql)}", world)
    query(world.db, COUNT)


def read_and_write(world):
    query(world.db, COUNT)
    query(world.db, "delete from orders")


def read_and_write_who_knows_what(world):
    run_sql(COUNT, world)
    run_sql(" ".join(["delete", "from", "orders"]), world)


def read_and_copy(world):
    query(world.db, COUNT)
    with suppress(AttributeError), world.db.cursor().copy("copy orders from stdin") as rows:
        rows.write("1")


def with_an_orm(act):
    def use(world):
        with orm.Session(world.engine) as session:
            act(session)
            session.commit()

    return use


EFFECTS = {
    "driver imported late": connect_to_a_database,
    "database file": lambda world: fill_a_database(world, "data"),
    "database, and a cache": lambda world: [fill_a_database(world), read_and_write(world)],
    "shelf": lambda world: fill_a_shelf(world, "data"),
    "dbm": lambda world: fill_a_dbm(world, "data"),
    "mail": send_mail,
    "process": lambda world: subprocess.run(["true"], check=True),
    "shell": lambda world: os.system("true"),
    "new connection": lambda world: requests.post(world.url),
    "open connection": lambda world: world.plain.post("/"),
    "asyncio": post_from_a_loop,
    "thread": post_from_a_thread,
    "pool": lambda world: world.pool.submit(world.plain.post, "/").result(),
    "database": lambda world: world.db.execute("insert into orders values (1)"),
    "database, by a helper": read_and_write,
    "database, with SQL that is built": read_and_write_who_knows_what,
    "database, as psycopg copies": read_and_copy,
    "ORM": with_an_orm(lambda session: session.execute(sqlalchemy.delete(Order))),
    "ORM, adding": with_an_orm(lambda session: session.add(Order())),
    "Redis": lambda world: world.connection.send(b"*1\r\n$4\r\nPING\r\n*2\r\n$4\r\nINCR\r\n"),
    "new file": lambda world: (world.tmp_path / "orders.log").write_text("order"),
    "file, appended to": lambda world: (world.tmp_path / "ledger").open("a").close(),
    "file, by renaming": write_at_once,
    "file, removed": lambda world: (world.tmp_path / "ledger").unlink(),
    "file that was open": lambda world: print("order", file=world.ledger),
    "file that a library is handed": lambda world: yaml.safe_dump("order", world.ledger),
    "file that a library holds": lambda world: world.archive.writestr("order", "tea"),
    "folder": lambda world: os.mkdir(world.tmp_path / "order"),
    "folder, removed": lambda world: (world.tmp_path / "empty").rmdir(),
    "signal": lambda world: os.kill(os.getpid(), signal.SIGCONT),
    "spawned process": lambda world: os.waitpid(os.posix_spawnp("true", ["true"], {}), 0),
    "C function": lambda world: ctypes.CDLL(None).mkdir(bytes(world.tmp_path / "order"), 0o700),
    "descriptor": lambda world: os.write(world.connection.fileno(), b"order"),
}
HARMLESS = {
    "nothing": lambda world: None,
    "guarded read": lambda world: world.client.get("/"),
    "unguarded read": lambda world: world.plain.get("/"),
    "log": log_to_a_socket,
    "metric": count_a_metric,
    "work in a thread": lambda world: asyncio.run(asyncio.to_thread(int)),
    "file, read": lambda world: (world.tmp_path / "ledger").read_text(),
    "temporary files": use_temporary_files,
    "file, open to upload": lambda world: world.upload.read(),
    "folder that may be there": lambda world: os.makedirs(world.tmp_path / "a/b", exist_ok=True),
    "folder, unless it is there": lambda world: (to := world.tmp_path / "a").exists() or to.mkdir(),
    "sign of life": lambda world: os.kill(os.getpid(), 0),
    "log that was open": lambda world: world.log.handle(logging.makeLogRecord({})),
    "caches": fill_caches,
    "database in a cache": fill_a_database,
    "shelf in a cache": fill_a_shelf,
    "dbm in a cache": fill_a_dbm,
    "log file": log_to_a_file,
    "query": read_a_database,
    "ORM's query": with_an_orm(lambda session: session.get(Order, 1)),
    "Redis's GET": lambda world: world.connection.send(b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"),
}


@pytest.mark.parametrize("name", [*EFFECTS, *HARMLESS])
def test_a_refusal_after_an_unguarded_effect_leaves_the_step_unknown(name, world, guard):
    first = {**EFFECTS, **HARMLESS}[name]

    def order():
        first(world)
        world.client.post("/refused").raise_for_status()

    assert [attempt(guard, order) for _ in range(2)] == (UNKNOWN if name in EFFECTS else NOT_DONE)


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("/* who */ SELECT max(id) FROM orders WHERE note = 'delete; it' FOR UPDATE;", True),
        ("with recent as (select 1) select * from recent where id = %(id)s", True),
        ("with gone as (delete from orders returning id) select * from gone", False),
        ("with recent as (", False),
        ("select 1; drop table orders", False),
        ("select * into copy from orders", False),
        ("select nextval('orders')", False),
        ('select "Charge"(7)', False),
    ],
)
def test_sql_only_reads_if_nothing_in_it_could_write(sql, reads):
    assert only_reads(sql) is reads


def test_a_cache_that_was_open_already_is_no_effect(world, guard):
    (world.tmp_path / "cache").mkdir()
    with closing(sqlite3.connect(world.tmp_path / "cache" / "prices.db")) as cache:

        def order():
            cache.execute("create table if not exists prices (id)")
            world.client.post("/refused").raise_for_status()

        assert [attempt(guard, order) for _ in range(2)] == NOT_DONE


@pytest.mark.parametrize("module", [shelve, dbm])
def test_a_shelf_or_a_dbm_that_was_open_already_counts(world, guard, module):
    with module.open(str(world.tmp_path / "orders"), "c") as orders:

        def order():
            orders["tea"] = "1"
            world.client.post("/refused").raise_for_status()

        assert [attempt(guard, order) for _ in range(2)] == UNKNOWN


def test_a_write_to_a_running_process_leaves_the_step_unknown(world, guard):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as worker:

        def order():
            worker.stdin.write(b"order")
            world.client.post("/refused").raise_for_status()

        assert [attempt(guard, order) for _ in range(2)] == UNKNOWN


def test_an_effect_while_a_response_is_open_or_after_the_refusal_counts(world, guard):
    def during():
        with world.client.stream("GET", "/"):
            send_mail(world)
        world.client.post("/refused").raise_for_status()

    def after():
        response = world.client.post("/refused")
        send_mail(world)
        response.raise_for_status()

    for order in (during, after):
        assert [attempt(guard, order, run=order.__name__) for _ in range(2)] == UNKNOWN


def test_a_database_counts_only_if_the_code_had_reached_it(world, guard):
    class Shop:
        def __init__(self):
            self.db = world.db

        def save(self):
            self.db.execute("insert into orders values (1)")

        def saves_last(self):
            world.client.post("/refused").raise_for_status()
            self.save()

        def saves_first(self):
            self.save()
            world.client.post("/refused").raise_for_status()

        def saves_in_a_loop(self):
            for method, path in (("GET", "/"), ("POST", "/refused")):
                world.client.request(method, path).raise_for_status()
                self.save()

        def saves_finally(self):
            try:
                with suppress(KeyError):
                    world.client.post("/refused").raise_for_status()
            finally:
                with suppress(KeyError):
                    self.save()

        def saves_unless_it_fails(self):
            try:
                with suppress(KeyError):
                    world.client.post("/refused").raise_for_status()
                    self.save()
                self.save()
            except KeyError:
                return
            self.save()

    expected = dict.fromkeys(["saves_last", "saves_unless_it_fails"], NOT_DONE)
    expected |= dict.fromkeys(["saves_first", "saves_in_a_loop", "saves_finally"], UNKNOWN)
    for name, ends in expected.items():
        assert [attempt(guard, getattr(Shop(), name), run=name) for _ in range(2)] == ends, name


def test_a_method_that_python_calls_by_itself_is_read_too(world, guard):
    class Orders:
        def __setitem__(self, *_):
            world.db.execute("insert into orders values (1)")

    orders = Orders()

    def order():
        orders["tea"] = 1
        world.client.post("/refused").raise_for_status()

    assert [attempt(guard, order) for _ in range(2)] == UNKNOWN


def test_the_effect_of_one_step_is_not_held_against_another(world, guard):
    with_mail, without = asyncio.run(notes_of_two_steps(world, guard))
    assert "not guarded" in " ".join(with_mail)
    assert without == []


async def notes_of_two_steps(world, guard):
    async with guarded(httpx.AsyncClient(base_url=world.url, verify=False), guard) as client:
        both = asyncio.Barrier(2)

        @lameduck.tool("shop")
        async def order(mails):
            await both.wait()
            if mails:
                send_mail(world)
            await both.wait()
            (await client.post("/refused")).raise_for_status()

        async def notes(mails):
            with suppress(lameduck.Parked):
                async with guard.run(str(mails)) as run:
                    with pytest.raises(httpx.HTTPStatusError) as raised:
                        await run.step("order", order, mails)
            return getattr(raised.value, "__notes__", [])

        return await asyncio.gather(notes(True), notes(False))
