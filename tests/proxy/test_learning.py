"""What the proxy and the client do about errors that come as text."""

import time

import pytest
from mcp import Client, StdioServerParameters

import lameduck
from lameduck.mcp import GuardedClient, ToolError
from tests.proxy.harness import TOOLS, code, tool, words


def fail(shop, text, *names, marked=True):
    result = {"content": [{"type": "text", "text": text}], "isError": marked}
    shop.change(calls={name: {"result": result} for name in names})


def test_a_dead_token_stops_the_server_until_it_signs_in_or_restarts(shop):
    shop.change(tools=[*TOOLS, tool("login")])
    window = shop.proxy()

    def kill_the_token():
        fail(shop, "Error: Unauthorized", "send", "put", "look")
        met = [window.call(name) for name in ("send", "put", "look")]
        assert ["Note from Lameduck" in words(result) for result in met] == [False, False, True]
        shop.change(calls={})
        assert code(window.call("pay")) == "CREDENTIAL_EXPIRED"

    kill_the_token()
    assert [words(window.call(name)) for name in ("login", "pay")] == ["done", "done"]
    kill_the_token()
    assert words(shop.proxy().call("pay")) == "done"


def test_content_and_ordinary_errors_stop_nothing_and_a_rate_limit_paces(shop):
    window = shop.proxy()
    for text in ("Command failed: pytest\nE got 401 Unauthorized", "Invalid title", "No such page"):
        fail(shop, text, "send")
        assert [code(window.call("send")) for _ in range(4)] == [None] * 4
    for number in range(4):
        fail(shop, f"Access denied: /srv/{number}", "send")
        assert code(window.call("send", path=f"/srv/{number}")) is None
    fail(shop, '{"ok": false, "error": "token_revoked"}', "look", marked=False)
    window.call("look")
    assert words(window.call("pay")) == "done"

    fail(shop, "Too many requests. Try again in 400ms.", "put")
    began = time.monotonic()
    window.call("put")
    shop.change(calls={})
    assert words(window.call("put")) == "done"
    assert time.monotonic() - began >= 0.4


def test_a_users_rule_applies_to_a_server_on_stdio(shop):
    rule = '[[responses]]\nkind = "quota_exhausted"\nscope = "service"\nphrases = ["leer"]\n'
    (shop.folder / "lameduck.toml").write_text(rule)
    window = shop.proxy()
    fail(shop, "Das Konto ist leer", "send")
    window.call("send")
    assert code(window.call("look")) == "QUOTA_EXHAUSTED"


@pytest.mark.anyio
async def test_the_client_parks_for_a_dead_token_and_holds_back_a_denied_call(shop):
    server = StdioServerParameters(command=shop.command[0], args=shop.command[1:])
    with lameduck.Guard(shop.store) as guard:
        async with Client(server) as sdk, GuardedClient(guard, sdk, name="shop") as client:

            async def step(run_id, name):
                async with guard.run(run_id) as run:
                    return await run.step("only", client.tool(name))

            fail(shop, "Error adding comment: Unauthorized (401)", "send")
            with pytest.raises(lameduck.Parked, match="CREDENTIAL_EXPIRED"):
                await step("parks", "send")
            fail(shop, "Error: this is the first line of a file", "look", marked=False)
            assert not (await step("reads", "look")).is_error
            assert not (await step("parks", "send")).is_error

            fail(shop, "Error: Forbidden", "put", marked=False)
            for number in range(5):
                with pytest.raises(ToolError) as raised:
                    await step(f"denied-{number}", "put")
            assert (raised.value.code, len(shop.calls("put"))) == ("DENIED", 3)
