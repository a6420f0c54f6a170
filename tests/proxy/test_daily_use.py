"""The proxy is cheap to keep, and the client keeps its tools."""

import base64
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

import lameduck
from lameduck.core.responses import Kind, Reading
from lameduck.wire import catalogue
from lameduck.wire.http.endpoint import Answer
from lameduck.wire.http.headers import mismatch
from tests.proxy.harness import GUARD, LOOK, MODERN, TOOLS, code, pay, tool, until, words
from tests.proxy.web import Visitor

BROKEN = {"tools/list": {"error": {"code": -32603, "message": "Internal error"}}}


def test_an_idle_start_leaves_no_run_and_its_extra_tool_is_small(shop):
    window = shop.proxy("--name", "n" * 64)
    [extra] = [it for name, it in window.tools().items() if name.startswith("lameduck_")]
    assert len(json.dumps(extra)) <= 600
    with lameduck.Operator(shop.store) as operator:
        assert operator.runs().items == []
        assert window.close() == 0
        assert operator.runs().items == []


@pytest.mark.parametrize(("announced", "most"), [(True, 6), (False, 11)])
def test_an_idle_hour_costs_few_listings(monkeypatch, announced, most):
    now = listed = listings = 0
    monkeypatch.setattr(catalogue.time, "monotonic", lambda: now)
    polling = catalogue.Polling(5, fixed=False)
    polling.announced = announced
    for now in range(0, 3600, 5):
        if now - listed > polling.while_idle():
            listed, listings = now, listings + 1
    assert 3 < listings <= most


@pytest.mark.parametrize("pages", [1, 4])
def test_listings_take_a_tenth_of_rationed_requests(pages):
    polling, own = catalogue.Polling(5, fixed=False), 0
    polling.heard(Reading(Kind.RATE_LIMITED))
    for _ in range(900):
        if polling.affordable:
            polling.spend(pages)
            own += pages
        polling.requested()
    assert 95 <= own <= 100


def test_a_read_does_not_wait_out_a_slow_listing(shop):
    window = shop.proxy()
    shop.change(methods={"tools/list": {"until": "never"}})
    changed = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    window.call("look", do={"first": [changed]})
    began = time.monotonic()
    assert words(window.call("look")) == "done"
    assert time.monotonic() - began < catalogue.LIST_TIMEOUT


def test_a_rationed_server_is_not_listed_before_each_write(shop, site):
    shown = {"X-RateLimit-Limit": "99", "X-RateLimit-Remaining": "90", "X-RateLimit-Reset": "600"}
    shop.change(http=(200, shown))
    window = shop.proxy("--poll", "10ms", target=[site.url], era="modern")
    time.sleep(1.05)
    assert words(window.call("send")) == "done"
    assert len(shop.received("tools/list")) == 1


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_last_listing_stands_in_for_one_that_fails_or_is_slow(shop, site, transport):
    shop.change(page=3)
    client = shop.proxy(era="modern") if transport == "stdio" else Visitor(shop.listen(site.url))
    names = {GUARD, *(each["name"] for each in TOOLS)}
    assert set(client.tools()) == names
    first = client.ask("tools/list")["result"]
    shop.change(methods=BROKEN)
    last = client.ask("tools/list", cursor=first["nextCursor"])["result"]
    assert [each["name"] for each in last["tools"]] == ["send"]
    assert (first["cacheScope"], last["cacheScope"], last["ttlMs"]) == ("private", "private", 0)
    assert "error" in client.ask("tools/list", cursor="never given")
    for fault in (
        {"methods": BROKEN},
        {"http": (502, {})},
        {"methods": {"tools/list": {"until": "go"}}, "http": (200, {})},
    ):
        shop.change(**fault)
        assert set(client.tools()) == names
    shop.release("go")


@pytest.mark.parametrize(
    ("status", "code_", "message", "forgot"),
    [
        (404, -32001, "Session not found", True),
        (400, -32000, "Bad Request: No valid session ID provided", True),
        (400, -32000, "Bad Request: Server not initialized", True),
        (400, -32600, "Invalid or expired session ID", True),
        (400, -32602, "Invalid session_id: it must be a number", False),
        (400, -32000, "Bad Request: Unsupported protocol version", False),
    ],
)
def test_a_forgotten_session_is_known_by_its_words(status, code_, message, forgot):
    body = json.dumps({"error": {"code": code_, "message": message}}).encode()
    assert Answer(status, {}, body).forgot_session is forgot


def test_a_session_that_is_forgotten_with_a_400_is_begun_anew(shop, site):
    shop.change(forgotten=(400, "Bad Request: No valid session ID provided"))
    window, visitor = shop.proxy(target=[site.url]), Visitor(shop.listen(site.url), "legacy")
    visitor.greet()
    for client in (window, visitor):
        assert words(client.call("send")) == "done"
    site.sessions.clear()
    assert words(window.call("send")).startswith("done\nNote")
    assert visitor.attempt("send").status_code == 404
    assert len(json.dumps(Visitor(visitor.url).tools()[GUARD])) <= 600


def test_a_first_listing_that_fails_is_tried_again(shop):
    shop.change(methods={"tools/list": BROKEN["tools/list"] | {"until": "go"}})
    window = shop.proxy(greet=False)
    window.greet()
    window.write(asked := window.message("tools/list"))
    until(lambda: shop.received("tools/list"))
    time.sleep(0.05)
    shop.change(methods={})
    shop.release("go")
    assert len(window.answer(asked["id"])["result"]["tools"]) == len(TOOLS) + 1


def test_a_note_reaches_a_client_that_shows_only_structured_content(shop):
    strict = {"type": "object", "additionalProperties": False}
    shop.change(tools=[tool("open"), tool("strict") | {"outputSchema": strict}])
    window = shop.proxy()
    do = {"result": {"content": [], "structuredContent": {}}}
    with lameduck.Operator(shop.store) as operator:
        for name in ("open", "strict"):
            operator.retire(f"shop/{name}", deadline=datetime.now(UTC) + timedelta(hours=2))
    assert "deadline" in window.call("open", do=do)["structuredContent"]["lameduck_note"]
    assert window.call("strict", do=do)["structuredContent"] == {}
    window.hear("notifications/tools/list_changed")
    assert "deadline" in window.tools()["strict"]["description"]


def test_a_command_behind_a_port_keeps_to_the_protocol_and_tells_of_a_restart(shop):
    cancelled = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    shop.change(methods={"subscriptions/listen": {"first": [cancelled], "until": "never"}})
    visitor = Visitor(shop.listen("--", *shop.command))
    assert visitor.post(visitor.message("subscriptions/listen", notifications={})).content == b""
    assert code(visitor.call("send", do={"exit": 1})) == "OUTCOME_UNKNOWN"
    assert "began anew" in words(visitor.call("look"))
    assert words(visitor.call("look")) == "done"


def test_headers_are_compared_by_what_they_mean():
    params = {"name": "é", "arguments": {"region": "us"}, "_meta": MODERN}
    call = {"method": "tools/call", "params": params}
    schema = {"properties": {"region": {"x-mcp-header": "Region"}}}
    sent = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
    sent["Mcp-Name"] = f"=?base64?{base64.b64encode('é'.encode()).decode()}?="
    for region, wrong in [
        ("us", None),
        ("=?base64?dXM=?=", None),
        ("=?base64?*?=", "x"),
        ("eu", "x"),
    ]:
        found = mismatch(call, schema, sent | {"Mcp-Param-Region": region})
        assert found == (wrong and "Mcp-Param-Region")


def test_settings_give_effects_and_the_report_counts_what_happened(shop):
    effects = '[[tools]]\ncapability = "{}"\neffect = "{}"\n'
    settings = effects.format("shop", "read") + effects.format("shop/look", "write")
    (shop.folder / "lameduck.toml").write_text(settings)
    window, dies = shop.proxy(), {"do": {"exit": 1}}
    assert code(window.call("send", **dies)) is None
    assert [code(window.call("look", **dies)) for _ in "12"] == ["OUTCOME_UNKNOWN"] * 2
    shop.change(tools=[LOOK, pay("dollars"), tool("send")])
    window.tools()
    with lameduck.Operator(shop.store) as operator:
        operator.revoke("shop/pay")
        assert [code(window.call("pay", unit="cents")) for _ in "12"] == ["DENIED"] * 2
        assert [code(window.call("send")) for _ in "123"] == [None] * 3
        window.close()
        [run] = operator.runs().items
        turns = [turn.code for turn in operator.story(run.id).turns if turn.what == "refused"]
    assert turns == ["OUTCOME_UNKNOWN", "DENIED", "DENIED"]
    assert json.loads(shop.lameduck("report", "--json").stdout)["servers"] == [
        {
            "server": "shop",
            "calls": 8,
            "refused": 3,
            "repeats_prevented": 1,
            "lost_answers": 2,
            "losses": 1,
            "restarts": 2,
            "changes": 1,
            "unacknowledged": 2,
        }
    ]
