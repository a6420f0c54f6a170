"""An application that keeps its own drafts."""

import asyncio
import importlib
import sys

import pytest
from fastapi.testclient import TestClient

import lameduck
from tests.lifecycle.enquiry import lameduck_command, refusal


@pytest.fixture
def shop(store_url, tmp_path, monkeypatch):
    monkeypatch.setenv("LAMEDUCK_STORE", store_url)
    monkeypatch.setenv("CARTS", str(tmp_path / "carts.db"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield (carts := importlib.import_module("examples.carts"))
    carts.life.close()
    del sys.modules["examples.carts"]


def test_the_shop_retires_its_carts_with_no_second_copy_of_them(shop, store_url):
    client, ask = TestClient(shop.app), ("reconcile", "cart@1", "--app", "examples.carts:life")
    shop.sql("INSERT INTO carts VALUES (1, 1, 0, 0)")  # From before the gate was added.
    assert client.post("/v1/carts").json() == {"cart": 2}
    lameduck_command(store_url, "retire", "cart@1", "--deadline", "+2h", "--successor", "cart@2")
    assert client.post("/v1/carts").json()["code"] == "DEPRECATED_USE_V2"
    assert client.post("/v2/carts").json() == {"cart": 3}
    assert client.post("/carts/2/items").json() == {"items": 1}
    assert client.post("/carts/2/order").json() == {"ordered": 2}
    assert "1 open draft can still" in lameduck_command(store_url, *ask, exits=1).output
    client.post("/carts/1/order")
    lameduck_command(store_url, *ask)
    assert "cannot be seen" in lameduck_command(store_url, *ask[:2], exits=1).output
    counts = shop.life.status("cart@1").counts
    assert (counts.opened, counts.rejected, counts.resumed, counts.completed) == (1, 1, 1, 2)
    assert "own tables" in lameduck_command(store_url, "drafts", "list", "cart@1", exits=2).output


def test_a_cart_is_not_carried_on_after_the_deadline(shop, store_url):
    client = TestClient(shop.app)
    client.post("/v1/carts")
    lameduck_command(store_url, "retire", "cart@1", "--deadline", "now")
    assert client.post("/carts/1/order").json()["code"] == "EXPIRED_EXPORT_AVAILABLE"
    assert shop.open_carts(1) == [(1,)]
    assert shop.life.reconcile("cart@1").expired == 1


def test_a_draft_that_was_admitted_but_is_not_yet_in_the_table_holds_reconcile(stored):
    gate = stored.life.gate("cart", 1, open_drafts=list)
    with pytest.raises(KeyError), gate.opening():
        stored.life.retire("cart@1", deadline=stored.clock.after("1h"))
        assert stored.life.reconcile("cart@1").reasons == ("1 request is under way.",)
        raise KeyError
    assert stored.life.reconcile("cart@1")
    assert stored.counts("cart@1") == {}


def broken_halfway():
    raise ConnectionError("the database is away")
    yield


@pytest.mark.parametrize("lister", [None, broken_halfway, lambda: None, lambda: 0, lambda: ""])
def test_where_reconcile_cannot_see_the_drafts_its_answer_is_no(quick, lister):
    quick.life.gate("cart", 1, open_drafts=lister)
    quick.life.retire("cart@1", deadline=quick.clock())
    found = quick.life.reconcile("cart@1")
    assert (found.safe, found.open) == (False, None)


def test_the_gate_alone_keeps_its_promises_too(stored):
    gate = stored.life.gate("cart", 1, lifetime="1d")
    stored.clock.advance("5d")
    with gate.opening():
        pass
    stored.clock.advance("1h")
    with refusal("PROMISE_BROKEN"):
        stored.life.retire("cart@1", deadline=stored.clock.after("22h"))
    stored.life.retire("cart@1", deadline=stored.clock.after("23h2m"))


def test_the_gate_and_its_lister_may_be_async(store_url, clock):
    carts = []

    async def open_carts():
        return carts

    async def main(life):
        gate = life.gate("cart", 1, open_drafts=open_carts)
        async with gate.opening():
            carts.append(1)
        await life.retire("cart@1", deadline=clock.after("1h"))
        with refusal("DEPRECATED"):
            async with gate.opening():
                carts.append(2)
        assert (await life.reconcile("cart@1")).open == 1
        async with gate.completing():
            carts.pop()
        assert await life.reconcile("cart@1")

    with lameduck.AsyncLifecycle(store_url, clock=clock) as life:
        asyncio.run(main(life))
