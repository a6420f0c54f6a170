"""The official SDK's client, through the proxy, to servers that know nothing of it."""

import asyncio
import os
import subprocess
import sys

import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.proxy.harness import GUARD, LAMEDUCK, until
from tests.support import node_tool, python_tool

OLD_GIT = ("mcp-server-git==2025.7.1", "mcp<2")
NEW_GIT = ("mcp-server-git==2026.10.19",)

PAYMENTS = """
import sys
from pathlib import Path
from fastmcp import FastMCP
from fastmcp.server.middleware import Middleware

server = FastMCP("payments")

def define(default):
    @server.tool
    def pay(amount: int, unit: str = default) -> str:
        return f"paid {amount} {unit}"

class Deploy(Middleware):
    async def on_request(self, context, call_next):
        if Path("deployed").exists():
            Path("deployed").unlink()
            server.local_provider.remove_tool("pay")
            define("dollars")
        return await call_next(context)

define("cents")
server.add_middleware(Deploy())
server.run(show_banner=False)
"""

# The SDK's 1.x client times out without a word to the server.
IMPATIENT = """
import asyncio, os, sys
from datetime import timedelta
from pathlib import Path
from mcp import ClientSession, McpError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamablehttp_client

async def main():
    proxy = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    way = stdio_client(proxy) if proxy.args else streamablehttp_client(proxy.command)
    async with way as streams, ClientSession(*streams[:2]) as client:
        await client.initialize()
        await client.list_tools()
        slow = {"do": {"until": "go"}}
        try:
            await client.call_tool("send", slow, timedelta(seconds=1))
        except McpError:
            Path("go").touch()
        await asyncio.sleep(0.2)
        for _ in range(2):
            print((await client.call_tool("send", slow)).content[0].text[:28])

asyncio.run(main())
"""


def connect(shop, mode, *server):
    arguments = [*LAMEDUCK[1:], "proxy", "--name", "shop", "--", *map(str, server)]
    proxy = StdioServerParameters(
        command=LAMEDUCK[0], args=arguments, env=shop.env, cwd=shop.folder
    )
    return Client(proxy, mode=mode)


def code(result):
    return (result.meta or {}).get("lameduck/refusal", {}).get("code")


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


@pytest.fixture
def repo(shop):
    path = shop.folder / "repo"
    subprocess.run(["git", "init", "-q", path], check=True)
    (path / "a.txt").write_text("a")
    return {"repo_path": str(path)}


async def commit(client, repo):
    for name, more in [("git_add", {"files": ["a.txt"]}), ("git_commit", {"message": "First"})]:
        result = await client.call_tool(name, repo | more)
        assert not result.is_error, result
    assert "First" in (await client.call_tool("git_log", repo)).content[0].text


@pytest.mark.parametrize("over", ["stdio", "HTTP"])
def test_a_client_that_times_out_in_silence_is_told_that_its_write_worked(shop, site, over):
    proxy = [*LAMEDUCK, "proxy", "--name", "shop", "--", *shop.command]
    if over == "HTTP":
        proxy = [shop.listen(site.url)]
    client = [python_tool(*OLD_GIT) / "python", "-c", IMPATIENT, *proxy]
    said = shop.start(client, stdout=subprocess.PIPE, text=True).communicate()[0]
    assert said.splitlines() == ["ALREADY_COMPLETED: This call", "done"]
    assert (len(shop.calls("send")), shop.received("notifications/cancelled")) == (2, [])


def test_the_git_server_works(shop, repo, mode):
    async def work():
        async with connect(shop, mode, python_tool(*NEW_GIT) / "mcp-server-git") as client:
            assert {"git_commit", GUARD} <= {it.name for it in (await client.list_tools()).tools}
            plan = {"action": "plan", "needs": {"git_add": 1, "git_commit": 1}}
            assert not (await client.call_tool(GUARD, plan)).is_error
            await commit(client, repo)

    asyncio.run(work())


@pytest.mark.skipif(os.name == "nt", reason="swaps the server by a symbolic link")
def test_an_upgrade_in_mid_work_refuses_only_the_tool_that_was_removed(shop, repo):
    link = shop.folder / "git-server"
    link.symlink_to(python_tool(*OLD_GIT) / "mcp-server-git")

    async def work():
        async with connect(shop, "auto", link) as client:
            await client.list_tools()
            other = {"repo_path": str(shop.folder / "other")}
            assert not (await client.call_tool("git_init", other)).is_error
            assert not (await client.call_tool("git_status", repo)).is_error

            link.unlink()
            link.symlink_to(python_tool(*NEW_GIT) / "mcp-server-git")
            mine = psutil.Process().children(recursive=True)
            (server,) = [it for it in mine if it.cmdline()[1:2] == [str(link)]]
            server.kill()
            until(lambda: not server.is_running())
            await asyncio.sleep(0.1)

            assert code(await client.call_tool("git_init", other)) == "TOOL_WITHDRAWN"
            assert not (await client.call_tool("git_status", repo)).is_error
            await commit(client, repo)

    asyncio.run(work())


def test_a_forbidden_path_is_held_back_and_an_allowed_one_is_not(shop, mode):
    programs = node_tool("@modelcontextprotocol/server-filesystem@2026.8.31")
    allowed = shop.folder / "allowed"
    allowed.mkdir()

    async def work():
        async with connect(shop, mode, programs / "mcp-server-filesystem", allowed) as client:
            forbidden = {"path": str(shop.folder / "secret.txt"), "content": "x"}
            codes = [code(await client.call_tool("write_file", forbidden)) for _ in range(20)]
            assert codes == [None] * 3 + ["DENIED"] * 17
            note = {"path": str(allowed / "note.txt")}
            assert not (await client.call_tool("write_file", note | {"content": "hi"})).is_error
            read = await client.call_tool("read_text_file", note)
            assert read.structured_content == {"content": "hi"}

    asyncio.run(work())


def test_a_default_that_changes_from_cents_to_dollars_pays_nothing(shop, mode):
    async def work():
        async with connect(shop, mode, sys.executable, "-c", PAYMENTS) as client:
            assert (client.protocol_version == "2026-07-28") is (mode == "auto")
            paid = await client.call_tool("pay", {"amount": 500})
            assert paid.content[0].text == "paid 500 cents"
            shop.release("deployed")
            await asyncio.sleep(1.05)
            refused = await client.call_tool("pay", {"amount": 500})
            assert code(refused) == "CONTRACT_CHANGED"
            assert '"cents"' in refused.content[0].text and '"dollars"' in refused.content[0].text
            paid = await client.call_tool("pay", {"amount": 500, "unit": "cents"})
            assert paid.content[0].text == "paid 500 cents"

    asyncio.run(work())
