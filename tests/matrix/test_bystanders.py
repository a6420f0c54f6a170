"""Following work to its workers leaves alone what hands no work over."""

import asyncio
import copy
import gc
import queue
import select
import subprocess
import threading
from collections import deque

import pytest
import requests

import lameduck
from lameduck.effects import blocks, threads, unfinished
from lameduck.http import guarded
from lameduck.runs.failures import raising
from tests.http.conftest import service  # noqa: F401
from tests.http.test_repeats import attempt
from tests.matrix.test_threads import guard, in_a_thread  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def over():
    yield (event := threading.Event())
    event.set()


def test_a_connection_that_a_step_replaces_in_a_pool_is_no_work(guard, service, over):
    session, pool, borrowed = guarded(requests.Session(), guard), queue.Queue(), threading.Event()
    service.answer((422, {}, {}))
    pool.put(object())

    def check_health():
        pool.put(pool.get())
        borrowed.set()
        over.wait(5)

    def order():
        broken = pool.get()
        try:
            session.post(service.url).raise_for_status()
        finally:
            pool.put(copy.copy(broken))

    blocks.follow()
    in_a_thread(check_health, daemon=True)
    borrowed.wait(5)
    assert [attempt(guard, order) for _ in range(2)] == ["raised", "raised"]


@pytest.mark.parametrize("error", [lameduck.NothingHappened("closed"), ValueError("closed")])
def test_a_server_that_a_step_saw_start_does_not_hold_it(guard, over, monkeypatch, error):
    @lameduck.tool("shop", lands_within=0)
    def order():
        server.join(0)
        raise error

    if isinstance(error, ValueError):
        monkeypatch.setattr(raising, "_LEAST_WAIT", 0)
    (server := threading.Thread(target=over.wait, args=(5,))).start()
    with pytest.raises(type(error)), guard.run("r") as run:
        run.step("a", order)
    assert not run._session.active.writes


class Newest(queue.Queue):
    def _init(self, _):
        self.queue = deque(maxlen=3)


@pytest.mark.parametrize("kind", [queue.Queue, Newest])
def test_the_senders_of_items_that_have_gone_are_not_kept(guard, kind):
    def kept():
        return sum(type(one) is threads.Origin for one in gc.get_objects())

    items = kind()
    with guard.run("r"):
        before = kept()
        for number in range(1000, 1300):
            items.put(number)
            if kind is queue.Queue:
                items.get()
        assert kept() - before < 30


def test_a_queue_that_a_run_has_used_can_be_copied(guard):
    with guard.run("r"):
        (items := asyncio.Queue()).put_nowait("ada")
        assert copy.deepcopy(items).get_nowait() == "ada"


def test_a_run_starts_though_a_part_of_python_is_replaced(guard, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_: None)
    monkeypatch.setitem(blocks._WAITING, "subprocess", unfinished.follow_subprocesses)
    with guard.run("r") as run:
        assert run.step("a", lameduck.tool("mail")(lambda: "sent")) == "sent"


def test_postgres_is_waited_for_without_poll_as_under_eventlet(postgres_url, monkeypatch):
    pytest.importorskip("psycopg")  # It chooses its own way to wait when it is imported.
    monkeypatch.delattr(select, "poll", raising=False)
    with lameduck.Guard(postgres_url) as guard, guard.run("r") as run:
        assert run.step("a", lameduck.tool("mail")(lambda: "sent")) == "sent"
