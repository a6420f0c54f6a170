"""A step whose request was refused runs again only if it did nothing else."""

import sqlite3
from contextlib import closing, suppress

import httpx
import pytest

import lameduck
from tests.matrix.services import HTTP_ANSWERS, OVERLOADED, WORKS

pytestmark = pytest.mark.parametrize("name", ["HTTP in its own step", "HTTP in another step"])


def ends_of(entry, function, *answers):
    entry.service.server.answer(*(HTTP_ANSWERS[kind] for kind in answers))
    with suppress(httpx.HTTPError), entry.guard.run(entry.tool) as run:
        run.step("a", lameduck.tool(entry.step_capability)(function))
    return entry.state()


def test_a_file_that_it_wrote_counts(entry):
    def order():
        (entry.folder / entry.tool).write_text("ordered")
        entry.service.create(entry.client)

    assert ends_of(entry, order, OVERLOADED) == "unknown"


def test_a_query_does_not(entry):
    def order():
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("select 1")
        entry.service.create(entry.client)

    assert ends_of(entry, order, OVERLOADED) == "not_done"


def test_its_own_retry_from_the_first_line_repeats_no_write(entry):
    def order():
        for _ in range(2):
            entry.service.create(entry.client)
            entry.client.post(f"{entry.service.url}/1/mail")

    before = entry.received()
    assert ends_of(entry, order, WORKS, OVERLOADED, WORKS) == "unknown"
    assert entry.received() - before == 2
