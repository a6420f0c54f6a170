"""What the proxy does not judge gets through as it was, and nobody is left waiting."""

import json
import subprocess

import psutil
import pytest

from tests.proxy.harness import GUARD, LAMEDUCK, LOOK, TOOLS, code, tool, until, words

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


def test_frames_get_through_and_noise_does_not(shop, era):
    window = shop.proxy(era=era)
    assert list(window.tools()) == ["look", "pay", "put", "send", GUARD]

    odd = '{ "result":{"content":[], "n":1.50e3,"cut":"\\ud83d"} ,"jsonrpc":"2.0","id":$ID}'
    noise = ["Server ready!", '{"level":"info","id":7}', "", "[1, 2]"]
    asked = window.begin("look", do={"first": noise, "raw": odd})
    window.answer(asked)
    assert window.lines[-1] == odd.replace("$ID", str(asked)).encode() + b"\n"
    assert window.unclaimed == []
    assert "Server ready!" in shop.stderr

    assert window.ask("no/such")["error"] == {"code": -32601, "message": "Method not found"}
    assert words(window.call("typo")) == "Unknown tool: typo"
    assert len(words(window.call("look", do={"size": 3_000_000}))) == 3_000_000

    cut_short = window.ask("tools/call", name="look", arguments={"do": {"raw": '{"id":$ID,"re'}})
    assert "is not JSON" in words(cut_short["result"])


def test_a_malformed_frame_gets_an_error_and_the_next_is_served(shop):
    window = shop.proxy()
    for frame, request_id, problem in [
        (b"{oops", None, "is not JSON"),
        (b"\xff\xfe", None, "is not JSON"),
        (b"42", None, "is not a JSON-RPC message"),
        (b"[]", None, "is not a JSON-RPC message"),
        (b'{"id":90,"params":' + b"[" * 100_000, 90, "nested too deeply"),
        ({"method": "tools/call", "params": {"name": "send"}}, None, "needs an id"),
        ({"id": 91, "method": "tools/call", "params": {"name": ["send"]}}, 91, "name"),
        ({"id": 92, "method": "tools/call", "params": {"name": "send", "arguments": 1}}, 92, "obj"),
    ]:
        window.write(frame)
        assert problem in window.answer(request_id)["error"]["message"]
    assert words(window.call("send", text="\ud83d")) == "done"
    assert [call["params"]["arguments"] for call in shop.calls("send")] == [{"text": "\ud83d"}]


def test_a_frame_of_64_mib_gets_through(shop):
    assert len(words(shop.proxy().call("look", do={"size": 2**26}))) == 2**26


def test_a_batch_is_judged_call_by_call_and_answered_whole(shop):
    window = shop.proxy()
    shop.lameduck("revoke", "shop/send")
    batch = [window.message("tools/call", name=name) for name in ("look", "send")]
    window.write([*batch, window.message("ping"), {"jsonrpc": "2.0", "method": "notifications/x"}])
    answers = sorted(window.expect(lambda it: isinstance(it, list)), key=lambda it: it["id"])
    assert [code(answer["result"]) for answer in answers] == [None, "DENIED", None]
    assert shop.calls("send") == []


def test_a_paged_list_is_read_whole_and_gains_one_tool(shop):
    shop.change(page=1)
    window = shop.proxy()
    assert sorted(window.tools()) == sorted(["look", "pay", "put", "send", GUARD])
    assert words(window.call("send")) == "done"


def test_calls_reach_the_server_in_the_order_made(shop):
    window = shop.proxy(greet=False)
    window.greet()
    names = ["send", "look", "put", "look", "pay"]
    for asked in [window.begin(name) for name in names]:
        window.answer(asked)
    assert [call["params"]["name"] for call in shop.received("tools/call")] == names


def test_the_server_can_ask_the_client(shop):
    window = shop.proxy()
    question = {"jsonrpc": "2.0", "id": 3, "method": "roots/list"}
    asked = window.begin("send", do={"first": [question], "until": "answered"})
    assert window.hear("roots/list") == question
    window.write({"jsonrpc": "2.0", "id": 3, "result": {"roots": []}})
    assert until(lambda: shop.received(None))[0]["result"] == {"roots": []}
    shop.release("answered")
    assert words(window.answer(asked)["result"]) == "done"


@pytest.mark.parametrize("server_listens", [True, False])
def test_a_silent_change_is_told_on_the_subscription(shop, server_listens):
    if not server_listens:
        shop.change(methods={"subscriptions/listen": {"error": {"code": -32601, "message": "No"}}})
    window = shop.proxy("--poll", "100ms", era="modern")
    assert window.greet()["capabilities"]["tools"] == {"listChanged": True}
    listen = window.message("subscriptions/listen", notifications={"toolsListChanged": True})
    window.write(listen)
    agreed = window.hear("notifications/subscriptions/acknowledged")["params"]
    assert agreed["notifications"] == {"toolsListChanged": True}
    shop.change(tools=[*TOOLS, tool("new")])
    told = window.hear("notifications/tools/list_changed")
    assert told["params"]["_meta"] == {SUBSCRIPTION: listen["id"]}


def test_a_legacy_client_is_told_unasked_and_a_used_tool_stays_listed(shop):
    window = shop.proxy("--poll", "100ms")
    window.call("send")
    shop.change(tools=[LOOK])
    assert "params" not in window.hear("notifications/tools/list_changed")
    tools = window.tools()
    assert sorted(tools) == [GUARD, "look", "send"]
    assert tools["send"]["description"].startswith("Unavailable")
    assert code(window.call("send")) == code(window.call("pay")) == "TOOL_WITHDRAWN"
    shop.change(tools=TOOLS)
    window.hear("notifications/tools/list_changed")
    assert words(window.call("send")) == "done"


def test_a_server_that_dies_comes_back_as_the_client_left_it(shop):
    window = shop.proxy()
    window.ask("logging/setLevel", level="debug")
    for uri in ("a://kept", "a://dropped"):
        window.ask("resources/subscribe", uri=uri)
    window.ask("resources/unsubscribe", uri="a://dropped")
    assert "exited with code 3" in words(window.call("look", do={"exit": 3}))
    assert words(window.call("send")).startswith("done\nNote")

    first, second = shop.received("initialize")
    assert first["params"] == second["params"]
    again = [it for it in shop.received("resources/subscribe") if it["pid"] == second["pid"]]
    assert [it["params"]["uri"] for it in again] == ["a://kept"]
    assert len(shop.received("logging/setLevel")) == 2
    assert shop.received("tools/list")[-1]["pid"] == second["pid"]


def test_a_subscription_outlives_the_server(shop):
    window = shop.proxy(era="modern")
    window.write(window.message("subscriptions/listen", notifications={"toolsListChanged": True}))
    window.hear("notifications/subscriptions/acknowledged")
    window.call("look", do={"exit": 1})
    assert words(window.call("send")).startswith("done\nNote")
    assert len(shop.received("subscriptions/listen")) == 2
    assert window.unclaimed == []


def test_a_server_that_crashes_on_the_modern_probe_gets_the_handshake(shop):
    shop.change(methods={"server/discover": {"exit": 1}})
    window = shop.proxy(greet=False)
    assert "error" in window.ask("server/discover")
    window.greet()
    assert words(window.call("send")) == "done"


@pytest.mark.parametrize("end", ["close", "terminate", "kill"])
def test_no_process_outlives_the_proxy(shop, end):
    shop.change(stubborn=True)
    window = shop.proxy()
    descendants = psutil.Process(window.process.pid).children(recursive=True)
    assert len(descendants) >= 2
    window.close() if end == "close" else getattr(window.process, end)()

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(gone, descendants)))


def test_requests_from_a_file_are_answered_before_the_proxy_exits(shop):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "send"}}
    (shop.folder / "in").write_text(json.dumps(call))
    with (shop.folder / "in").open() as given, (shop.folder / "out").open("w") as taken:
        proxy = shop.start([*LAMEDUCK, "proxy", "--", *shop.command], stdin=given, stdout=taken)
        assert proxy.wait(60) == 0
    assert words(json.loads((shop.folder / "out").read_text())["result"]) == "done"


def test_a_server_that_exits_at_once_is_named(shop):
    window = shop.proxy(greet=False, target=["--", *shop.command[:2], "-c", "raise SystemExit(7)"])
    assert window.process.wait(60) == 2
    assert "exited with code 7" in shop.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-program"], "cannot start 'no-such-program'"),
        ([], "Name the server"),
        (["--name", "a/*", "--", "true"], "--name"),
        (["--listen", "nowhere", "--", "true"], "HOST:PORT"),
        (["--header", "Key: ${NOT_SET_HERE}", "http://127.0.0.1:1"], "NOT_SET_HERE"),
        (["--store", "script.json", "--", "true"], "is not a Lameduck store"),
    ],
)
def test_misuse_gets_one_line_that_names_the_cause(shop, arguments, cause):
    done = shop.lameduck("proxy", *arguments, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_the_proxy_loads_no_sdk_and_no_http_library(shop):
    window = shop.start(
        [LAMEDUCK[0], "-X", "importtime", *LAMEDUCK[1:], "proxy", "--", *shop.command],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    loaded = {line.split("|")[-1].strip() for line in window.stderr}
    assert "lameduck.proxy.client" in loaded
    assert not loaded & {"mcp", "aiohttp", "rich", "jsonschema_rs", "psycopg"}
