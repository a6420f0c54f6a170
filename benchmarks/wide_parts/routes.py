"""A write that returns its argument, through each interface."""

import itertools
import subprocess
import sys
from pathlib import Path

import httpx
from msgspec import json

import lameduck
from lameduck.http import guarded

SERVERS = [sys.executable, str(Path(__file__).with_name("servers.py"))]
LAMEDUCK = [sys.executable, "-m", "lameduck"]


def start(bench, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = bench.enter_context(subprocess.Popen(command, **pipes))
    bench.callback(process.terminate)
    return process


class Window:
    """An MCP client that parses as little as it can."""

    def __init__(self, bench, tools=10, *, proxied=True):
        proxy = [*LAMEDUCK, "proxy", "--name", "wide", "--store", bench.store, "--"]
        self.process = start(bench, [*proxy * proxied, *SERVERS, "mcp", str(tools)])
        self.ids = itertools.count()
        hello = {"capabilities": {}, "clientInfo": {"name": "wide", "version": "1"}}
        self.ask("initialize", protocolVersion="2025-11-25", **hello)
        self.write({"method": "notifications/initialized"})
        self.ask("tools/list")

    def write(self, *messages):
        frames = (json.encode({"jsonrpc": "2.0", **message}) + b"\n" for message in messages)
        self.process.stdin.write(b"".join(frames))
        self.process.stdin.flush()

    def request(self, method, **params):
        return {"id": next(self.ids), "method": method, "params": params}

    def call(self, tool, value):
        """No two are the same, since the proxy stops the repeat of a slow write once."""
        arguments = {"value": value, "call": next(self.ids)}
        return self.request("tools/call", name=tool, arguments=arguments)

    def read(self):
        while b'"id"' not in (line := self.process.stdout.readline())[:40]:
            assert line, "the proxy has ended"
        return line

    def ask(self, method, **params):
        self.write(self.request(method, **params))
        return self.read()


async def step(bench, effect="write"):
    run, tool = await bench.open(), bench.tool(function=lambda value: value, effect=effect)
    return lambda value: run.step(bench.key(), tool, value)


async def proxy(bench, tools=10, tool="write", *, proxied=True):
    window = Window(bench, tools, proxied=proxied)

    async def call(value):
        window.write(window.call(tool, value))
        answer = window.read()
        assert b"structuredContent" in answer[:100], answer[:1000]

    return call


async def hook(bench, *, hooked=True):
    url = f"http://127.0.0.1:{int(start(bench, [*SERVERS, 'http']).stdout.readline())}"
    client = bench.enter_context(httpx.Client(trust_env=False))
    client = guarded(client, bench.guard) if hooked else client

    async def post(value):
        client.post(url, content=json.encode(value)).raise_for_status()

    return post


async def draft(bench, contracts=1):
    life = lameduck.Lifecycle(bench.store)
    bench.callback(life.close)
    for number in range(contracts):
        contract = life.contract(f"c{number}", 1, {"type": "object"}, complete=lambda d: d.payload)

    async def open_and_complete(value):
        contract.complete("ada", contract.open("ada", {"value": value}).id)

    return open_and_complete
