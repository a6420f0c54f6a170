"""An MCP server that hangs or floods, behind the real proxy."""

import os
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.proxy.harness import Shop, Window, code, until, words

FLOOD = str(Path(__file__).with_name("flooding_server.py"))


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    shop.close()


def test_a_call_that_hangs_holds_up_no_other_and_is_not_sent_again(shop):
    shop.change(calls={"send": {"until": "never"}})
    window = shop.proxy()
    window.begin("send", to="ada")
    until(lambda: shop.calls("send"))
    assert words(window.call("look")) == words(window.call("pay", amount=1)) == "done"
    window.process.terminate()
    window.process.wait()
    assert code(shop.proxy().call("send", to="ada")) == "OUTCOME_UNKNOWN"
    assert len(shop.calls("send")) == 1


@pytest.mark.skipif(os.name == "nt", reason="needs SIGSTOP")
def test_a_frozen_server_leaves_the_proxy_answering_and_does_not_outlive_it(shop):
    window = shop.proxy()
    server = psutil.Process(shop.received("initialize")[0]["pid"])
    server.suspend()
    for _ in range(4):  # More than its pipe holds.
        window.begin("look", text="x" * 100_000)
    window.write(b"not json")
    assert window.answer(None)["error"]["code"] == -32700
    window.process.terminate()
    until(lambda: not server.is_running())


def test_no_write_goes_out_unchecked_while_the_listing_hangs(shop):
    window = shop.proxy()
    shop.change(methods={"tools/list": {"until": "mended"}})
    time.sleep(1.05)
    listings = len(shop.received("tools/list"))
    waiting = window.begin("pay", amount=1)
    until(lambda: len(shop.received("tools/list")) > listings)
    assert window.ask("ping")["result"] == {}
    assert not shop.calls("pay")
    shop.release("mended")
    assert words(window.answer(waiting)["result"]) == "done"


def flooding(shop, line, times):
    return ["--", sys.executable, "-S", FLOOD, str(shop.folder), line, str(times)]


@pytest.mark.parametrize(
    "line",
    [
        "noise that is not JSON",
        '{"jsonrpc":"2.0","id":"nobody asked","result":{}}',
        '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}',
    ],
    ids=["noise", "answers", "changes"],
)
def test_a_flood_delays_an_answer_and_sets_off_no_flood_of_listings(shop, line):
    window = shop.proxy(target=flooding(shop, line, 3000))
    assert words(window.call("send")) == words(window.call("look")) == "done"
    assert len(shop.received("tools/list")) < 30


def test_a_flood_that_the_client_does_not_read_is_not_kept_in_memory(shop, monkeypatch):
    monkeypatch.setattr(Window, "_read", lambda self: None)
    note = '{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"%s"}}'
    window = shop.proxy(target=flooding(shop, note % ("x" * 20_000), 20_000), greet=False)
    window.write(window.message("initialize", protocolVersion="2025-11-25", capabilities={}))
    window.process.stdout.readline()
    window.begin("send")
    window.process.stdout.readline()
    proxy = psutil.Process(window.process.pid)
    before = proxy.memory_info().rss
    time.sleep(0.5)
    assert proxy.memory_info().rss - before < 20 * 2**20
    window.process.stdout.close()
    window.close()
