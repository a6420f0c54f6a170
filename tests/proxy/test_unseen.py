"""Writes that work where their client cannot see it. `tests/matrix` has the common ways."""

import time

import pytest

from lameduck.proxy.notes import Results
from tests.proxy.harness import code, until, words
from tests.proxy.web import Visitor, messages

BEGUN = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "begun"}}
SLOW = {"do": {"until": "go", "first": [BEGUN]}}


@pytest.mark.parametrize(
    ("greetings", "sure_for"),
    [
        ([("mcp", "0.1.0", 0)], 0.5),
        ([("mcp", "0.1.0", 1)], 25),
        ([("an editor", "1", 0)], 25),
        ([("an agent", "1", 0, "python-httpx/0.28.1")], 0.5),
        ([("an agent", "1", 1, "python-httpx/0.28.1")], 25),
        ([("an agent in Java", "1", "3f2a9c1e-0")], 0.5),
        ([], 25),
        ([("codex-mcp-client", "0.137.0", 0)], 25),
        ([("codex-mcp-client", "0.177.4", 0)], 3600),
        ([("an editor", "1", 0), ("claude-code", "2.1.358", 0)], 25),
        ([("mcp", "0.1.0", 0), ("claude-code", "2.1.358", 0)], 0.5),
    ],
)
def test_how_long_a_client_is_believed_to_wait_depends_on_who_it_is(greetings, sure_for):
    results = Results()
    for name, version, number, *agent in greetings:
        params = {"clientInfo": {"name": name, "version": version}}
        results.greeted({"id": number, "method": "initialize", "params": params}, *agent)
    results.latest_call = float("-inf")
    for waited in (0.5, 2, 25, 30, 3600):
        came = time.monotonic() - waited
        assert results.may_be_missed({"method": "tools/call"}, came) is (waited > sure_for)


@pytest.mark.parametrize(
    ("fields", "told"),
    [(["jsonrpc", "id", "result"], "ALREADY_COMPLETED"), (["result", "jsonrpc", "id"], None)],
    ids=["Python 1.x", "TypeScript"],
)
def test_two_sdks_that_greet_alike_are_told_apart_by_a_ping(shop, fields, told):
    window = shop.proxy(greet=False)
    client = {"name": "an agent", "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    window.write({"method": "initialize", "params": params, "jsonrpc": "2.0", "id": 0})
    pong = {**window.hear("ping"), "result": {}}
    window.write({field: pong[field] for field in fields})
    window.notify("notifications/initialized")
    asked = window.begin("send", **SLOW)
    until(lambda: shop.calls("send"))
    time.sleep(0.25)
    window.call("no-such-tool")
    shop.release("go")
    window.answer(asked)
    assert code(window.call("send", **SLOW)) == told


def test_twins_in_another_window_all_wait_for_the_first(shop, store_url):
    first, second = (shop.proxy("--store", store_url, era="modern") for _ in "12")
    asked = first.begin("send", **SLOW)
    until(lambda: shop.calls("send"))
    twins = [
        second.message("tools/call", name="send", arguments=SLOW, _meta={"progressToken": n})
        for n in range(3)
    ]
    for twin in twins:
        second.write(twin)
        second.hear("notifications/progress")
    shop.release("go")
    assert words(first.answer(asked)["result"]) == "done"
    assert {code(second.answer(twin["id"])["result"]) for twin in twins} == {"ALREADY_COMPLETED"}
    assert len(shop.calls("send")) == 1


def test_a_twin_is_known_although_its_listing_waits_for_the_first_to_end(shop):
    window = shop.proxy()
    asked = window.begin("send", **SLOW)
    until(lambda: shop.calls("send"))
    shop.change(methods={"tools/list": {"until": "list"}})
    time.sleep(1.05)
    twin = window.begin("send", **SLOW)
    until(lambda: len(shop.received("tools/list")) > 1)
    shop.release("go")
    window.answer(asked)
    shop.release("list")
    assert code(window.answer(twin)["result"]) == "ALREADY_COMPLETED"

    # The answer to a client that has closed its end is told to the next one.
    last = {"do": {"until": "last"}}
    window.begin("send", **last)
    until(lambda: len(shop.calls("send")) == 2)
    window.process.stdin.close()
    time.sleep(0.2)
    shop.release("last")
    assert window.close() == 0
    assert code(shop.proxy().call("send", **last)) == "ALREADY_COMPLETED"


def test_twins_that_wait_out_a_limit_together_are_sent_once(shop):
    window = shop.proxy()
    limited = {"code": -32023, "message": "Slow down", "data": {"retryAfterMs": 500}}
    window.ask("tools/call", name="send", arguments={"do": {"error": limited}})
    twins = [window.begin("send"), window.begin("send")]
    assert {code(window.answer(twin)["result"]) for twin in twins} == {None, "ALREADY_COMPLETED"}
    assert len(shop.calls("send")) == 2


def test_a_legacy_write_is_heard_to_its_end_after_a_hang_up(shop, site):
    visitor = Visitor(shop.listen(site.url), "legacy")
    visitor.greet()
    with visitor.stream(visitor.message("tools/call", name="send", arguments=SLOW)) as call:
        assert next(messages(call)) == BEGUN
    until(lambda: "unknown outcome" in words(visitor.guard("status")))
    shop.release("go")
    until(lambda: "unknown outcome" not in words(visitor.guard("status")))
    told = visitor.call("send", **SLOW)
    assert (code(told), words(told)[-5:]) == ("ALREADY_COMPLETED", "\ndone")


def test_a_task_that_outlives_its_ttl_is_lost_and_one_that_fails_is_not(shop):
    window = shop.proxy(era="modern")

    def repeat_after(name, end, **task):
        do = {"result": {"resultType": "task", "taskId": name, "status": "working", **task}}
        window.call("send", do=do)
        shop.change(methods={"tasks/get": {"raw": '{"jsonrpc":"2.0","id":$ID,' + end + "}"}})
        time.sleep(0.02)
        window.ask("tasks/get", taskId=name)
        again = window.call("send", do=do)
        return words(again).partition(" was sent at ")[2][20:45] if code(again) else "sent"

    def failed(name, why):
        return f'"result":{{"taskId":"{name}","status":"failed","error":{{"message":"{why}"}}}}'

    lost = " and its answer was lost."
    assert repeat_after("a", failed("a", "Oops"), ttlMs=1) == lost
    assert repeat_after("b", failed("b", "Task TTL elapsed")) == lost
    assert repeat_after("c", '"error":{"code":-32602,"message":"Task c not found"}') == lost
    assert repeat_after("d", failed("d", "Oops"), ttlMs=60_000) == "sent"
    assert "still under way" in repeat_after("e", '"result":{"taskId":"e","status":"working"}')


@pytest.mark.parametrize("pause", [0, 0.005])
def test_a_proxy_exits_although_its_server_is_being_started_again(shop, pause):
    window = shop.proxy()
    window.call("send", do={"exit": 1})
    time.sleep(pause)
    assert window.close() == 0
