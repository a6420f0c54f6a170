"""A mount covers an application's own routes, whose handlers know nothing of it."""

import json
import time
from datetime import timedelta
from email.utils import parsedate_to_datetime
from unittest.mock import Mock

import pytest
from fastapi import APIRouter, FastAPI, Request
from hypothesis import given
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.endpoints import HTTPEndpoint
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

import lameduck
from lameduck import Operator
from lameduck.core.drafts.brownouts import schedule
from lameduck.core.times import SECOND, moment
from lameduck.drafts.plain import watch
from lameduck.http import guarded
from lameduck.store.database import Mode
from lameduck.store.store import Store
from tests.lifecycle.enquiry import NOTE, lameduck_command, lifecycle, refusal, serving
from tests.lifecycle.test_peoples_data import held_by

ITEM, NEXT, ORDER = "GET /v1/items/{id}", "GET /v2/items/{id}", "POST /v1/orders"


class ByHeader(AuthenticationBackend):
    async def authenticate(self, connection):
        name = connection.headers.get("x-user")
        return name and (AuthCredentials(), SimpleUser(name))


class Shop:
    def __init__(self, life, store):
        self.life, self.store, self.orders = life, store, []
        inner = getattr(life, "_inner", life)
        self.app = app = FastAPI()
        lameduck.web.mount(app, inner, owner=lambda request: request.user.display_name)
        app.add_middleware(AuthenticationMiddleware, backend=ByHeader())
        router = APIRouter(prefix="/items")
        router.get("/new")(lambda: "a form")
        router.get("/{id}", description="One item.")(lambda id: {"id": id})
        router.delete("/{id}")(lambda id: "deleted")
        for prefix in ("/v1", "/v2"):
            app.include_router(router, prefix=prefix)
        app.post("/v1/orders")(lambda: self.orders.append(1))

        @app.get("/search")
        def search(request: Request):
            life.admit(request.user.display_name, "rooms.search")

        self.client = TestClient(app)

    def get(self, path="/v1/items/7", user="ada", **headers):
        return self.client.get(path, headers={"x-user": user, **headers})


@pytest.fixture(params=["sync", "async"])
def shop(request, store_url, clock):
    with lifecycle(store_url, clock, request.param) as life:
        shop = Shop(life, store_url)
        with shop.client:
            yield shop


@pytest.fixture
def small(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(watch, "SETTLED", 0)
    with lifecycle(store := str(tmp_path / "store.db"), clock) as life:
        shop = Shop(life, store)
        with shop.client:
            yield shop


def test_a_route_is_announced_closed_to_new_callers_and_then_gone(shop, clock):
    assert "deprecation" not in shop.get().headers
    announced, deadline = clock(), clock.after("2d")
    shop.life.retire(ITEM, cutoff=clock.after("1d"), deadline=deadline, successor=NEXT)

    warned = shop.get()
    assert warned.json() == {"id": "7"}
    assert warned.headers["deprecation"] == f"@{int(announced.timestamp())}"
    assert parsedate_to_datetime(warned.headers["sunset"]) == deadline.replace(microsecond=0)
    assert warned.links["successor-version"]["url"] == "/v2/items/7"
    for other in ("/v1/items/new", "/v2/items/7"):
        assert "sunset" not in shop.get(other).headers
    operations = shop.get("/openapi.json").json()["paths"]["/v1/items/{id}"]
    assert operations["get"]["deprecated"] and "deprecated" not in operations["delete"]
    assert operations["get"]["description"].endswith(f"Use {NEXT} instead.\n\nOne item.")

    clock.advance("1d")
    assert shop.get().status_code == 200
    for _ in range(2):
        assert (new := shop.get(user="bob")).status_code == 410
        assert new.json()["code"] == "DEPRECATED"
    assert not shop.life.reconcile(ITEM)

    clock.advance("1d")
    gone = shop.get()
    assert (gone.status_code, gone.headers["content-type"]) == (410, "application/problem+json")
    assert (gone.json()["code"], gone.json()["successor"]) == ("TOOL_RETIRED", NEXT)
    assert shop.life.reconcile(ITEM)

    found = shop.life.callers(ITEM)
    assert (found.since, found.total) == (announced, 2)
    assert [(one.caller, one.calls, one.refused, one.last) for one in found.callers] == [
        ("ada", 3, 1, clock()),
        ("bob", 2, 2, clock() - timedelta(days=1)),
    ]
    assert [(one.calls, one.refused) for one in found.periods] == [(1, 0), (3, 2), (1, 1)]

    assert shop.life.cancel_retirement(ITEM)
    assert "sunset" not in shop.get().headers
    assert "deprecated" not in shop.app.openapi()["paths"]["/v1/items/{id}"]["get"]


def test_quotas_revocations_and_erasure_work_from_python(shop):
    shop.life.quota(ITEM, 1, per="1h")
    assert shop.get(user="lovelace").status_code == 200
    spent = shop.get(user="lovelace")
    assert (spent.status_code, spent.json()["code"]) == (429, "QUOTA_EXHAUSTED")
    assert 3500 < int(spent.headers["retry-after"]) <= 3700
    assert shop.life.quota(ITEM, None)
    shop.life.retire(ITEM, deadline=shop.life._clock() + timedelta(days=1))
    shop.life.revoke(ITEM, caller="lovelace")
    assert [shop.get(user=who).status_code for who in ("lovelace", "bob")] == [403, 200]
    shop.life.erase("lovelace")
    assert b"lovelace" not in held_by(shop.store)
    assert [one.caller for one in shop.life.callers(ITEM).callers] == ["bob"]


def test_the_commands_know_a_route_that_nobody_has_called(small):
    def command(*words, exits=0):
        return lameduck_command(small.store, *words, exits=exits)

    small.life._clock = None
    assert ITEM in command("retire", "GET /v1/item/{id}", "--deadline", "+1d", exits=2).stderr
    assert "not being retired" in command("callers", ITEM).stdout
    assert (
        command("retire", ITEM, "--deadline", "+30d", "--brownout").stdout.count("Brownout:") == 3
    )
    assert small.client.get("/v1/items/7").headers["lameduck-brownouts"].count("/") == 3
    assert "(anonymous)  1" in command("callers", ITEM).stdout
    assert json.loads(command("callers", ITEM, "--json").stdout)["total"] == 1
    assert "Callers since" in command("reconcile", ITEM, exits=1).stdout
    assert (
        "Brownout" not in command("retire", ITEM, "--deadline", "+9d", "--brownout", "none").stdout
    )
    for bad, cause in [
        ("+1d", "START/LENGTH"),
        ("+9d/1h", "by the deadline"),
        ("+1d/x", "duration"),
    ]:
        assert (
            cause in command("retire", ITEM, "--deadline", "+9d", "--brownout", bad, exits=2).stderr
        )
    assert (
        "today as well" in command("retire", ORDER, "--cutoff", "now", "--deadline", "+1d").stderr
    )
    command("revoke", NEXT, "--caller", "never seen")
    command("verify")


def test_a_change_by_another_process_is_seen(store_url):
    with lifecycle(store_url, None) as life, Operator(Store(store_url)) as elsewhere:
        shop = Shop(life, store_url)
        with shop.client:
            assert shop.get().status_code == 200
            elsewhere.revoke("GET /v1/*")
            give_up = time.monotonic() + 5
            while shop.get().status_code != 403:
                assert time.monotonic() < give_up


def test_a_brownout_spares_leases_and_open_drafts(small, quick, clock):
    draft, outage = quick.open(), [(clock.after("1m"), "5m"), (clock.after("2m"), "9m")]
    for name in (ITEM, "enquiry@1"):
        small.life.retire(
            name, cutoff=clock.after("1h"), deadline=clock.after("2h"), brownouts=outage
        )
    clock.advance("50s")
    lease = small.life.lease("ada", {ITEM: 1}, 60)
    clock.advance("10s")

    out = small.get()
    assert (out.status_code, out.headers["retry-after"]) == (429, "600")
    assert "brownout" in out.json()["detail"]
    assert small.get(**{"lameduck-lease": lease.id}).status_code == 200
    with refusal("RATE_LIMITED"):
        quick.v1.open("ada", NOTE)
    quick.life.lease("ada", {"complete_request_v1": 1}, 30)
    assert quick.v1.complete("ada", draft) == {"request": 1}
    assert [(one.calls, one.refused) for one in quick.life.callers("enquiry@1").callers] == [(2, 1)]

    quick.life.cancel_retirement("enquiry@1")
    assert quick.open()
    clock.advance("10m")
    assert small.get().status_code == 200


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 10)), max_size=8))
def test_brownouts_cover_what_was_asked_and_each_ends_in_service(asked):
    merged = schedule([(moment(at * SECOND), length) for at, length in asked], (), 50 * SECOND, 0)
    out = {s for s in range(51) for one in merged if one.start <= moment(s * SECOND) < one.end}
    assert out == {second for at, length in asked for second in range(at, at + length)}
    assert not out & {one.end.timestamp() for one in merged}


def test_a_guarded_agent_waits_a_brownout_out_and_writes_once(small, clock, tmp_path):
    import httpx

    small.life.retire(ORDER, deadline=clock.after("9d"), brownouts=[(clock(), "20s")])
    began = clock()
    with (
        serving(small.app) as url,
        lameduck.Guard(tmp_path / "agent.db", clock=clock) as guard,
        guarded(httpx.Client(base_url=url), guard=guard) as client,
        guard.run("order") as run,
    ):
        order = lameduck.tool("shop")(lambda: client.post("/v1/orders").raise_for_status().json())
        run.step("order", order)
    assert small.orders == [1] and clock() - began >= timedelta(seconds=20)


def test_a_handlers_own_admit_warns_records_and_answers_properly(small, clock):
    small.get("/search")
    small.life.retire("rooms.search", cutoff=clock(), deadline=clock.after("1d"))
    assert "sunset" in small.get("/search").headers
    assert small.life.admit("ada", "rooms.search").deadline == clock.after("1d")
    refused = small.get("/search", user="bob")
    assert (refused.status_code, refused.json()["code"]) == (410, "DEPRECATED")
    assert small.life.callers("rooms.search").total == 2


def test_with_no_standing_a_request_needs_no_store_and_with_one_it_outlives_it(
    small, clock, monkeypatch
):
    small.life.retire(ITEM, deadline=clock.after("1d"))
    small.get()
    connections, modes = small.life._store._connections, []
    execute = connections._execute
    monkeypatch.setattr(
        connections, "_execute", lambda jobs: (modes.extend(j.mode for j in jobs), execute(jobs))
    )
    monkeypatch.setattr(small.life._store, "run_at_once", lambda jobs: False)
    assert {small.get("/v2/items/7").status_code for _ in range(20)} == {200}
    assert set(modes) <= {Mode.READ}

    with monkeypatch.context() as patch:
        patch.setattr(connections.database, "begin", Mock(side_effect=OSError("gone")))
        assert small.get("/v2/items/7").status_code == 200
        assert "sunset" in small.get().headers
        clock.advance("1d")
        assert small.get().status_code == 410


def test_starlette_mounts_classes_and_head_are_covered(tmp_path, clock):
    def plain(request):
        return PlainTextResponse("plain", headers={"Link": "</next>; rel=next"})

    class Files(HTTPEndpoint):
        get = put = staticmethod(plain)

    inner = [Route("/files/{id:path}", Files), Route("/n/{id:int}", plain)]
    app = Starlette(routes=[Mount("/t/{id}", routes=inner), Route("/{rest:path}", plain)])
    with lameduck.Lifecycle(tmp_path / "store.db", clock=clock) as life:
        lameduck.web.mount(app, life, owner=lambda request: request.headers["missing"])
        client = TestClient(app, root_path="/api")
        life.revoke("PUT /t/{id}/files/{id}")
        life.revoke("GET /{rest}")
        life.retire("GET /t/{id}/n/{id}", deadline=clock.after("1d"), successor="GET /m/{id}")
        assert client.put("/api/t/a/files/x/y").status_code == 403
        assert client.get("/api/t/a/files/x/y").status_code == 200
        assert client.get("/api/t/a/unknown").status_code == 404
        assert client.head("/api/else").status_code == 403
        links = client.head("/api/t/a/n/3").links
        assert {rel: link["url"] for rel, link in links.items()} == {
            "next": "/next",
            "successor-version": "/api/m/3",
        }
