"""Leases, operators' quotas and idempotency keys, with Lameduck at the other end."""

import asyncio

import pytest
from mcp import Client

import lameduck
from lameduck.mcp import GuardedClient
from tests.proxy.harness import GUARD, LOOK, code, tool, words
from tests.proxy.web import Visitor

KEY = "lameduck/idempotency-key"
KEYED = tool("send") | {"_meta": {"lameduck/contract": "v1"}}


def call_with(client, name, **meta):
    meta = {f"lameduck/{key}": value for key, value in meta.items()}
    return client.ask("tools/call", name=name, arguments={}, _meta=meta)["result"]


def test_a_revocation_waits_for_a_guarded_client_s_group(shop, site, store_url):
    url = shop.listen("--store", store_url, site.url)
    guard = lameduck.Guard(shop.folder / "agent.db")

    async def group(client, name, between):
        async with guard.run(name, needs={"shop/send": 2}) as run, run.together():
            await run.step("first", client.tool("send"))
            between()
            await run.step("second", client.tool("send"))

    async def work():
        async with Client(url) as sdk, GuardedClient(guard, sdk, name="shop", max_age=0) as client:
            revoke = ("revoke", "shop/send", "--store", store_url)
            await group(client, "whole", lambda: shop.lameduck(*revoke))
            with pytest.raises(lameduck.Parked, match="DENIED"):
                await group(client, "never begun", None)

    asyncio.run(work())
    assert len(shop.calls("send")) == 2


def test_a_lease_is_counted_and_bound_to_its_caller(shop, site):
    url = shop.listen(site.url)
    ada, bob = Visitor(url, token="ada"), Visitor(url, token="bob")
    assert ada.tools()[GUARD]["_meta"] == {"lameduck/leases": True}
    lease = ada.guard("lease", needs={"send": 1, "look": 2}, seconds=60)["_meta"]["lameduck/lease"]
    assert lease["calls"] == {"send": 1, "look": 2}
    shop.lameduck("revoke", "shop/*")
    assert code(ada.guard("lease", needs={"send": 1}, seconds=60)) == "DENIED"
    tries = [(bob, "send"), (ada, "send"), (ada, "send"), (ada, "look")]
    codes = [code(call_with(who, name, lease=lease["id"])) for who, name in tries]
    assert codes == ["DENIED", None, "DENIED", None]
    ada.guard("release", lease=lease["id"])
    assert code(call_with(ada, "look", lease=lease["id"])) == "DENIED"


def test_a_server_s_own_lease_passes_what_it_has_announced(shop, site):
    closed = tool("send") | {"_meta": {"lameduck/standing": {"granted": False}}}
    shop.change(tools=[closed, tool("lessor") | {"_meta": {"lameduck/leases": True}}])
    visitor = Visitor(shop.listen(site.url))
    assert "_meta" not in visitor.tools()[GUARD]
    assert code(visitor.call("send")) == "DENIED"
    assert words(call_with(visitor, "send", lease="theirs")) == "done"
    shop.lameduck("revoke", "shop/*")
    assert code(call_with(visitor, "send", lease="theirs")) == "DENIED"
    assert words(visitor.call("lessor", action="release")) == "done"


def test_an_operator_s_quota_and_deadline_show_in_the_standing(shop, site):
    visitor = Visitor(shop.listen(site.url))
    visitor.tools()
    shop.lameduck("quota", "shop/send", "2", "--per", "1h")
    shop.lameduck("retire", "shop/send", "--deadline", "2099-01-01T00:00Z")
    tools = visitor.tools()
    listed = tools["send"]["_meta"]["lameduck/standing"]
    assert (listed["limit"], listed["deadline"]) == (2, "2099-01-01T00:00:00Z")
    assert tools["look"] == LOOK and "_meta" not in visitor.call("look")
    assert visitor.call("send")["_meta"]["lameduck/standing"]["remaining"] == 1
    assert "1 of 2 calls per 1h left" in words(visitor.guard("status"))
    assert [code(visitor.call("send")) for _ in "12"] == [None, "QUOTA_EXHAUSTED"]


def test_an_unknown_write_settles_itself_where_the_server_honours_keys(shop):
    shop.change(tools=[KEYED], calls={"send": {"exit": 1}})
    first = shop.proxy()
    first.guard("plan", needs={"send": 3})
    assert [code(first.call("send")) for _ in "12"] == ["OUTCOME_UNKNOWN"] * 2
    assert words(first.guard("status")).count("unknown outcome") == 1

    shop.change(calls={})
    second = shop.proxy()
    assert words(call_with(second, "send", **{"idempotency-key": "another step"})) == "done"
    assert words(second.call("send")) == words(second.call("send")) == "done"
    keys = [call["params"]["_meta"][KEY] for call in shop.calls("send")]
    assert keys[:4] == [keys[0], keys[0], "another step", keys[0]] and keys[4] != keys[0]
    status = words(first.guard("status"))
    assert "unknown outcome" not in status and "2 x shop/send" in status
