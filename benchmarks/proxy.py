"""What Lameduck's proxy and FastMCP's add to a call, and what they cost to start.

Each route takes its turn in every round. Lameduck runs with its default settings and a fresh store.
FastMCP's proxy is driven in both protocol eras, and compared in whichever is faster.
"""

import argparse
import asyncio
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp
import psutil

from benchmarks.contenders import PROSE

SERVERS = [sys.executable, str(Path(__file__).with_name("proxy_servers.py"))]
LAMEDUCK = [sys.executable, "-c", "from lameduck.cli import main; main()", "proxy", "--name", "b"]
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
ROUNDS = 10
PAUSE = 1.2
CROWD = 64


class Client:
    """Raw frames, so that no SDK's own cost hides the proxy's."""

    def __init__(self, modern):
        self.modern = modern
        self.ids = itertools.count()

    async def ask(self, method, **params):
        if self.modern:
            params["_meta"] = MODERN
        message = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        result = (await self.send(message))["result"]
        assert not result.get("isError"), result
        return result

    async def greet(self):
        if self.modern:
            await self.ask("server/discover")
        else:
            hello = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
            await self.ask("initialize", protocolVersion="2025-11-25", **hello)
            await self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        await self.ask("tools/list")
        return self

    async def time(self, tool, calls=1, size=100, filler="x"):
        times = []
        for _ in range(calls):
            text = (os.urandom(8).hex() + filler * (size // len(filler)))[:size]
            start = time.perf_counter()
            await self.ask("tools/call", name=tool, arguments={"text": text})
            times.append(time.perf_counter() - start)
        return times


class Piped(Client):
    def __init__(self, process, modern):
        super().__init__(modern)
        self.process = process

    async def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline()) if "id" in message else None


class Posting(Client):
    def __init__(self, http, port, modern, number=0):
        super().__init__(modern)
        self.http, self.url = http, f"http://127.0.0.1:{port}/mcp"
        self.headers = {
            "Accept": "application/json, text/event-stream",
            "Authorization": f"Bearer caller-{number}",
            "MCP-Protocol-Version": "2026-07-28" if modern else "2025-11-25",
        }

    async def send(self, message):
        headers = {**self.headers, "Mcp-Method": message["method"]}
        if name := message.get("params", {}).get("name"):
            headers["Mcp-Name"] = name
        async with self.http.post(self.url, json=message, headers=headers) as response:
            if session := response.headers.get("Mcp-Session-Id"):
                self.headers["Mcp-Session-Id"] = session
            body = await response.read()
        return json.loads(body.rpartition(b"data: ")[2]) if body else None


def start(stack, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, **pipes))
    stack.callback(process.terminate)
    return process


def serve(stack, command):
    """Start a server on a free port, which stands in its command as {}."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    process = start(stack, [word.replace("{}", str(port)) for word in command])
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return port
        time.sleep(0.05)
    raise RuntimeError(f"{command} did not start")


async def compare(title, routes, measure, rounds=ROUNDS):
    times = defaultdict(list)
    for _ in range(rounds):
        for name, route in routes.items():
            times[name] += await measure(route)
    report(title, times)


def report(title, times):
    def added(name):
        p99 = (
            statistics.quantiles(times[it], n=100, method="inclusive")[98]
            for it in (name, "direct")
        )
        median = statistics.median(times[name]) - statistics.median(times["direct"])
        return 1000 * median, 1000 * (next(p99) - next(p99))

    ours, theirs = added("lameduck"), min(added(name) for name in times if "fastmcp" in name)
    cells = " | ".join(f"{median:.2f} ({p99:.2f})" for median, p99 in (ours, theirs))
    direct = 1000 * statistics.median(times["direct"])
    print(f"| {title} | {direct:.2f} | {cells} | {theirs[0] / ours[0]:.1f}x |", flush=True)


async def calls(transport, routes):
    for client in routes.values():
        await client.time("read", 20)
        await client.time("write", 20)
    for tool in ("read", "write"):
        await compare(f"{transport} {tool}", routes, lambda it, tool=tool: it.time(tool, 40))
    await compare(f"{transport} write, 100 kB", routes, lambda it: it.time("write", 5, 10**5))
    prose = f"{transport} write, 100 kB of prose"
    await compare(prose, routes, lambda it: it.time("write", 5, 10**5, PROSE))
    await compare(f"{transport} write, 1 MB", routes, lambda it: it.time("write", 3, 10**6))
    times = defaultdict(list)
    for _ in range(ROUNDS):
        await asyncio.sleep(PAUSE)
        for name, client in routes.items():
            times[name] += await client.time("write")
    report(f"{transport} write, {PAUSE} s apart", times)


async def over_stdio(stack):
    server = [*SERVERS, "stdio"]
    commands = {
        "direct": (server, True),
        "lameduck": ([*LAMEDUCK, "--", *server], True),
        "fastmcp modern": ([*SERVERS, "fastmcp", "0", *server], True),
        "fastmcp legacy": ([*SERVERS, "fastmcp", "0", *server], False),
    }

    async def started(route):
        async with AsyncExitStack() as brief:
            begun = time.perf_counter()
            client = await Piped(start(brief, route[0]), route[1]).greet()
            await client.time("read")
            return [time.perf_counter() - begun]

    await compare("stdio start, to a first answer", commands, started, rounds=5)
    routes = {
        name: await Piped(start(stack, command), modern).greet()
        for name, (command, modern) in commands.items()
    }
    await calls("stdio", routes)
    large = {
        name: await Piped(start(stack, [*command, "1000"]), modern).greet()
        for name, (command, modern) in commands.items()
    }
    await compare("stdio write, 1,000 tools", large, lambda it: it.time("write", 10))
    return {name: psutil.Process(it.process.pid).memory_info().rss for name, it in routes.items()}


async def over_http(stack):
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    direct = serve(stack, [*SERVERS, "http", "{}"])
    url = f"http://127.0.0.1:{direct}/mcp"
    peer = serve(stack, [*SERVERS, "fastmcp", "{}", url])
    ports = {
        "direct": (direct, True),
        "lameduck": (serve(stack, [*LAMEDUCK, "--listen", "127.0.0.1:{}", url]), True),
        "fastmcp modern": (peer, True),
        "fastmcp legacy": (peer, False),
    }
    await stack.enter_async_context(http)
    crowds = {
        name: [await Posting(http, *where, number).greet() for number in range(CROWD)]
        for name, where in ports.items()
    }
    await calls("HTTP", {name: crowd[0] for name, crowd in crowds.items()})
    for tool in ("read", "write"):

        async def together(crowd, tool=tool):
            return itertools.chain(*await asyncio.gather(*(it.time(tool, 3) for it in crowd)))

        await compare(f"HTTP {tool}, {CROWD} callers", crowds, together, rounds=2)


async def run(parts):
    print("| Median (p99), ms | Direct | Lameduck adds | FastMCP adds | Less by |")
    print("|---" * 5 + "|")
    if "stdio" in parts:
        async with AsyncExitStack() as stack:
            memory = await over_stdio(stack)
        ours, theirs = memory["lameduck"], min(memory["fastmcp modern"], memory["fastmcp legacy"])
        sizes = f"{ours / 2**20:.0f} | {theirs / 2**20:.0f} | {theirs / ours:.1f}x"
        print(f"| stdio memory, resident MiB | | {sizes} |")
    if "http" in parts:
        async with AsyncExitStack() as stack:
            await over_http(stack)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("stdio", "http"))
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(LAMEDUCK_STORE=f"{folder}/store.db", LAMEDUCK_HOME=folder)
        asyncio.run(run([only] if only else ["stdio", "http"]))
