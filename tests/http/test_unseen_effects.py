"""A refused request shows that nothing happened only if its step did nothing else."""

import asyncio
import logging
import os
import smtplib
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from logging.handlers import SocketHandler
from types import SimpleNamespace

import httpx
import pytest
import requests

import lameduck
from lameduck.http import guarded
from tests.http.test_repeats import OK, attempt, guard  # noqa: F401

# ruff: noqa: F811
UNKNOWN, NOT_DONE = ["raised", "OUTCOME_UNKNOWN"], ["raised", "raised"]


@pytest.fixture
def world(service, guard):
    service.answer(lambda asked: (422, {}, {}) if asked.path == "/refused" else OK)
    with (
        httpx.Client(base_url=service.url, verify=False) as plain,
        guarded(httpx.Client(base_url=service.url, verify=False), guard) as client,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as connection,
        closing(sqlite3.connect(":memory:", isolation_level=None)) as db,
        ThreadPoolExecutor(1) as pool,
    ):
        plain.get("/")
        pool.submit(int).result()
        db.execute("create table orders (id)")
        yield SimpleNamespace(**locals(), url=service.url)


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

    driver.connect(":memory:").close()


EFFECTS = {
    "driver imported late": connect_to_a_database,
    "mail": send_mail,
    "process": lambda world: subprocess.run(["true"], check=True),
    "shell": lambda world: os.system("true"),
    "new connection": lambda world: requests.post(world.url),
    "open connection": lambda world: world.plain.post("/"),
    "asyncio": post_from_a_loop,
    "thread": post_from_a_thread,
    "pool": lambda world: world.pool.submit(world.plain.post, "/").result(),
    "database": lambda world: world.db.execute("insert into orders values (1)"),
}
HARMLESS = {
    "nothing": lambda world: None,
    "guarded read": lambda world: world.client.get("/"),
    "unguarded read": lambda world: world.plain.get("/"),
    "log": log_to_a_socket,
    "metric": count_a_metric,
    "work in a thread": lambda world: asyncio.run(asyncio.to_thread(int)),
}


@pytest.mark.parametrize("name", [*EFFECTS, *HARMLESS])
def test_a_refusal_after_an_unguarded_effect_leaves_the_step_unknown(name, world, guard):
    first = {**EFFECTS, **HARMLESS}[name]

    def order():
        first(world)
        world.client.post("/refused").raise_for_status()

    assert [attempt(guard, order) for _ in range(2)] == (UNKNOWN if name in EFFECTS else NOT_DONE)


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

    expected = {"saves_last": NOT_DONE, "saves_first": UNKNOWN, "saves_in_a_loop": UNKNOWN}
    for name, ends in expected.items():
        assert [attempt(guard, getattr(Shop(), name), run=name) for _ in range(2)] == ends, name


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
