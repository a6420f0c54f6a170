"""The proxy over Streamable HTTP: listening, and in front of a URL."""

import asyncio
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest
from mcp import Client

from tests.proxy.harness import GUARD, LOOK, TOOLS, code, pay, tool, until, words
from tests.proxy.web import HTTP, Visitor, messages

PROGRESS = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}}
CHALLENGE = {"WWW-Authenticate": 'Bearer error="invalid_token", resource_metadata="https://x/m"'}


def visit(url, era="modern", token=None):
    visitor = Visitor(url, era, token)
    visitor.greet()
    visitor.tools()
    return visitor


def test_a_stream_flows_and_hanging_up_reaches_the_server(shop, site, era):
    visitor = visit(shop.listen(site.url), era)
    assert words(visitor.call("send", do={"json": True})) == "done"
    do = {"first": [PROGRESS], "silent": True, "linger": True}
    for name in ("send", "look"):  # In the legacy era, a write is heard to its end.
        with visitor.stream(visitor.message("tools/call", name=name, arguments={"do": do})) as call:
            assert next(messages(call)) == PROGRESS
    assert site.hung_up.get(timeout=60) == "POST"
    until(lambda: "send" in words(visitor.guard("status")))
    assert code(visitor.call("send", do=do)) == "OUTCOME_UNKNOWN"
    assert len(shop.calls("send")) == 2


def test_callers_share_no_lists_losses_holds_or_handoffs(shop, site):
    shop.change(tokens={"Bearer bob": {"tools": [LOOK, tool("send"), tool("private")]}})
    url = shop.listen(site.url)
    ada, bob = visit(url, token="Bearer ada"), visit(url, token="Bearer bob")
    assert "private" not in ada.tools() and "pay" not in bob.tools()
    assert words(ada.call("pay")) == words(bob.call("private")) == "done"

    lost = {"do": {"http": [502, {}]}}
    assert code(ada.call("send", **lost)) == code(ada.call("send", **lost)) == "OUTCOME_UNKNOWN"
    bob.call("send", **lost)
    assert len(shop.calls("send")) == 2

    assert ada.attempt("look", do={"http": [429, {"Retry-After": "900"}]}).status_code == 429
    assert code(ada.call("look")) == "RATE_LIMITED"
    assert words(bob.call("look")) == "done"

    handed = words(ada.guard("hand_off", notes="Ada's own notes"))
    assert "Ada's own notes" in handed and "Ada's" not in words(bob.guard("status"))
    assert code(bob.guard("resume", run=handed.split("`")[1])) == "NOT_FOUND"
    assert b"Bearer" not in shop.stored


@pytest.mark.parametrize("token", [None, "Bearer shared"])
def test_a_cookie_that_the_server_replaces_names_the_same_caller(shop, site, token):
    def cookie(*of):
        return f"session={sha256(repr(of).encode()).hexdigest()}"

    def call(user, number, name="look", status=200):
        shop.change(http=[200, {}], calls={name: {"http": [status, given(user, number + 1)]}})
        visitor.headers["Cookie"] = f"theme=dark; {cookie(user, number)}"
        return visitor.call(name)

    def given(user, number):
        return {"Set-Cookie": f"{cookie(user, number)}; HttpOnly"}

    visitor = Visitor(shop.listen(site.url), token=token)
    for user in ("ada", "bob"):
        call(user, 0), call(user, 1)
    assert code(call("ada", 2, "send", 502)) == "OUTCOME_UNKNOWN"
    call("ada", 2), call("ada", 3)
    assert code(call("ada", 4, "send")) == "OUTCOME_UNKNOWN"
    assert "Ada's" in words(visitor.guard("hand_off", notes="Ada's own notes"))
    call("bob", 2)
    assert "Ada's" not in words(visitor.guard("status"))
    assert token or words(call("bob", 3, "send")) == "done"
    with closing(sqlite3.connect(shop.folder / "store.db")) as store:
        assert store.execute("SELECT count(DISTINCT caller) FROM runs").fetchone() == (4,)
    assert cookie("ada", 3).encode()[8:] not in shop.stored


def test_a_challenge_gets_through_each_time_and_a_new_token_works(shop, site):
    url = shop.listen(site.url)
    visitor = visit(url, token="Bearer old")
    shop.change(tokens={"Bearer old": {"http": [401, CHALLENGE]}})
    for name in ["look", "send", GUARD] * 5:
        response = visitor.attempt(name)
        assert response.status_code == 401
        assert response.headers["WWW-Authenticate"] == CHALLENGE["WWW-Authenticate"]
    assert len(shop.received("tools/call")) == 1
    assert words(Visitor(url, token="Bearer new").call("send")) == "done"
    document = "/.well-known/oauth-protected-resource/mcp"
    assert HTTP.get(url.replace("/mcp", document)).text == document


def test_a_tool_that_needs_a_sign_in_leaves_the_public_ones_open(shop, site):
    shop.change(calls={"send": {"http": [401, CHALLENGE]}})
    visitor = visit(shop.listen(site.url))
    assert {visitor.attempt("send").status_code for _ in range(5)} == {401}
    assert words(visitor.call("look")) == "done"
    assert len(shop.calls("send")) == 1


def test_a_403_closes_one_tool_and_no_other(shop, site):
    visitor = visit(shop.listen(site.url))
    for _ in range(20):
        visitor.attempt("send", do={"http": [403, {}]})
    assert len(shop.calls("send")) == 1
    assert code(visitor.call("send")) == "DENIED"
    assert words(visitor.call("pay")) == "done"


def test_headers_become_a_standing_that_a_plan_must_fit(shop, site):
    visitor = visit(shop.listen(site.url))
    quota = {"RateLimit-Limit": "100", "RateLimit-Remaining": "40", "RateLimit-Reset": "3000"}
    assert visitor.attempt("look", do={"http": [200, quota]}).headers["RateLimit-Limit"] == "100"
    assert code(visitor.guard("plan", needs={"look": 500})) == "QUOTA_EXHAUSTED"
    assert code(visitor.guard("plan", needs={"look": 5})) is None


def test_replicas_on_one_store_act_as_one(shop, site, store_url):
    first, second = (Visitor(shop.listen("--store", store_url, site.url), token="t") for _ in "12")
    first.tools()
    assert words(first.call("pay", amount=5)) == "done"
    shop.change(tools=[pay("dollars"), tool("send")])
    assert code(second.call("pay", amount=5)) == "CONTRACT_CHANGED"
    lost = {"do": {"silent": True}}
    assert (
        code(first.call("send", **lost)) == code(second.call("send", **lost)) == "OUTCOME_UNKNOWN"
    )
    assert len(shop.calls("send")) == 1


def test_the_door_and_bad_requests(shop, site):
    url = shop.listen("--allow-origin", "https://app.example", site.url)
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for headers, status in [
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "evil.example"}, 403),
        ({"Origin": "https://app.example"}, 200),
        ({"Origin": "http://localhost:6274"}, 200),
    ]:
        assert HTTP.post(url, json=ping, headers=headers).status_code == status
    assert HTTP.post(url, content=b"{oops").json()["error"]["code"] == -32700
    assert HTTP.post(url + "/other", json=ping).status_code == 404
    assert len(shop.received("ping")) == 2

    visitor = visit(url, "legacy")
    shop.lameduck("revoke", "shop/send")
    batch = [visitor.message("tools/call", name=name) for name in ("look", "send")]
    assert [code(it["result"]) for it in visitor.post(batch).json()] == [None, "DENIED"]

    site.shutdown()
    site.server_close()
    down = HTTP.post(url, json=ping)
    assert down.status_code == 502 and "cannot reach" in down.json()["error"]["message"]


def test_a_listening_client_hears_of_a_silent_change(shop, site, era):
    visitor = visit(shop.listen("--poll", "100ms", site.url), era)
    if era == "modern":
        wanted = {"toolsListChanged": True}
        stream = visitor.stream(visitor.message("subscriptions/listen", notifications=wanted))
    else:
        stream = HTTP.stream("GET", visitor.url, headers=visitor.headers)
    with stream as response:
        heard = messages(response)
        if era == "modern":
            assert next(heard)["params"]["notifications"] == wanted
        shop.change(tools=[LOOK])
        assert next(heard)["method"] == "notifications/tools/list_changed"


def test_stdio_to_a_url_sends_headers_from_the_environment(shop, site, era):
    region = {"region": {"type": "string", "x-mcp-header": "Region"}}
    shop.change(tools=[*TOOLS, tool("query", region)])
    shop.env["TOKEN"] = "s3cret"
    window = shop.proxy("--header", "Authorization: Bearer ${TOKEN}", era=era, target=[site.url])
    assert words(window.call("query", region="Zürich", do={"json": True})) == "done"
    sent = shop.calls("query")[0]["headers"]
    assert sent["authorization"] == "Bearer s3cret"
    if era == "modern":
        assert (sent["mcp-name"], sent["mcp-param-region"]) == ("query", "=?base64?WsO8cmljaA==?=")
    else:
        assert sent["mcp-session-id"] == "session-1"
        site.sessions.clear()
        assert words(window.call("look")).startswith("done\nNote")

    asked = window.begin("send", do={"first": [PROGRESS], "silent": True, "linger": True})
    window.hear("notifications/progress")
    window.notify("notifications/cancelled", requestId=asked)
    if era == "modern":
        assert site.hung_up.get(timeout=60) == "POST"
    else:
        until(lambda: shop.received("notifications/cancelled"))

    looks = len(shop.calls("look"))
    shop.change(http=[401, CHALLENGE])
    assert {code(window.call("look")) for _ in range(20)} == {"CREDENTIAL_EXPIRED"}
    assert len(shop.calls("look")) <= looks + 1
    assert window.close() == 0
    assert "s3cret" not in shop.stderr + shop.stored.decode("latin-1")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_listening_in_front_of_a_command_serves_several_clients(shop, mode):
    url = shop.listen("--", *shop.command)

    async def work(size):
        async with Client(url, mode=mode) as client:
            assert GUARD in [it.name for it in (await client.list_tools()).tools]
            return len((await client.call_tool("send", {"do": {"size": size}})).content[0].text)

    async def both():
        return await asyncio.gather(work(1), work(2))

    assert asyncio.run(both()) == [1, 2]


def test_replicas_share_a_plan_and_outlast_each_other_and_a_prune(shop, site, store_url):
    first, second = (visit(shop.listen("--store", store_url, site.url)) for _ in "12")
    first.guard("plan", needs={"send": 3})
    second.call("send")
    assert "2 x shop/send" in words(first.guard("status"))
    shop.processes[0].terminate()
    shop.processes[0].wait()
    assert words(second.call("send")) == "done"
    assert "1 x shop/send" in words(second.guard("status"))

    shop.processes[1].terminate()
    shop.processes[1].wait()
    assert "1 run" in shop.lameduck("prune", "--older-than", "0s", "--store", store_url).stdout
    assert words(visit(shop.listen("--store", store_url, site.url)).call("send")) == "done"
    shop.lameduck("verify", "--store", store_url)
