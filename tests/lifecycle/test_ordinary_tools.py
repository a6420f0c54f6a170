"""A mount covers a server's own tools, on the official SDK and on FastMCP."""

import asyncio
from datetime import timedelta
from unittest.mock import Mock

import fastmcp
import pytest
from mcp import Client
from mcp.server import MCPServer

import lameduck
from lameduck.core.contracts import compare
from lameduck.mcp import mounting_changes

STANDING = "lameduck/standing"


class Library:
    def __init__(self, kind, life):
        self.life, self.caller, self.searches = life, "ada", []
        self.server = server = kind("library")
        lameduck.mcp.mount(server, life, owner=lambda request: self.caller)

        @server.tool()
        def search(text: str) -> list[str]:
            """Find books."""
            self.searches.append(text)
            return [text]

        @server.tool()
        def borrow() -> str:
            life.admit(self.caller, "loans")
            return "yours"

    def client(self, **options):
        return Client(getattr(self.server, "_mcp_server", self.server), **options)


@pytest.fixture(params=[MCPServer, fastmcp.FastMCP])
def library(request, tmp_path, clock):
    with lameduck.Lifecycle(tmp_path / "store.db", clock=clock) as life:
        yield Library(request.param, life)


async def listed(client, name="search"):
    return next(
        one for one in (await client.list_tools(cache_mode="bypass")).tools if one.name == name
    )


def test_a_tool_is_announced_closed_to_new_callers_and_then_refused_in_text(library, clock):
    async def story():
        async with library.client() as client:
            assert (await listed(client)).description == "Find books."
            life.retire(
                "search", cutoff=clock.after("1d"), deadline=clock.after("2d"), successor="find"
            )
            tool = await listed(client)
            assert tool.description.startswith("Deprecated: it will be removed at 20")
            assert tool.description.endswith("Use find instead.\n\nFind books.")
            [change] = compare({"description": "Find books."}, {"description": tool.description})
            assert change.severity == "harmless"
            assert tool.meta[STANDING]["successor"] == "find"
            warned = await client.call_tool("search", {"text": "a"})
            assert warned.structured_content == {"result": ["a"]}
            assert warned.meta[STANDING]["deprecated"]

            clock.advance("1d")
            assert not (await client.call_tool("search", {"text": "b"})).is_error
            library.caller = "bob"
            refused = await client.call_tool("search", {"text": "c"})
            assert refused.is_error and refused.content[0].text.startswith("DEPRECATED: search")

            clock.advance("1d")
            library.caller = "ada"
            text = (await client.call_tool("search", {"text": "d"})).content[0].text
            assert text.startswith("TOOL_RETIRED: search") and text.endswith("Use find instead.")
            assert "retired since" in (await listed(client)).description

    life = library.life
    asyncio.run(story())
    assert library.searches == ["a", "b"] and life.reconcile("search")
    assert [(one.caller, one.calls) for one in life.callers("search").callers] == [
        ("ada", 3),
        ("bob", 1),
    ]


def test_a_tools_own_admit_is_refused_in_text(library, clock):
    async def story():
        async with library.client() as client:
            await client.call_tool("borrow", {})
            library.life.retire("loans", deadline=clock.after("1d"))
            assert (await client.call_tool("borrow", {})).meta[STANDING]["deprecated"]
            library.life.revoke("loans")
            return await client.call_tool("borrow", {})

    assert asyncio.run(story()).content[0].text.startswith("DENIED: loans is denied")


def test_tools_are_listed_and_answer_while_the_store_is_down(library, clock, monkeypatch):
    async def story():
        async with library.client() as client:
            before = await listed(client, "draft_loan_v1")
            monkeypatch.setattr(life._store.database, "begin", Mock(side_effect=OSError("gone")))
            assert await listed(client, "draft_loan_v1") == before
            assert (await client.call_tool("search", {"text": "a"})).meta[STANDING]["deprecated"]

    life = library.life
    life.contract("loan", 1, {"type": "object"}, complete=print)
    life.retire("search", deadline=clock.after("1d"))
    asyncio.run(story())
    assert library.searches == ["a"]


def test_a_drafts_tools_take_the_revision_that_was_seen(library):
    async def story():
        async with library.client() as client:
            draft = (await client.call_tool("draft_loan_v1", {"book": "a"})).structured_content
            seen = {"draft_id": draft["id"], "revision": draft["revision"]}
            update = await client.call_tool("update_loan_v1", seen | {"payload": {"book": "b"}})
            stale = await client.call_tool("complete_loan_v1", seen)
            assert stale.content[0].text.startswith("DRAFT_CHANGED") and sent == []
            seen["revision"] = update.structured_content["revision"]
            await client.call_tool("complete_loan_v1", seen)

    sent = []
    library.life.contract("loan", 1, {"type": "object"}, complete=sent.append)
    asyncio.run(story())
    assert [draft.payload for draft in sent] == [{"book": "b"}]


@pytest.mark.parametrize("era", ["legacy", "2026-07-28"])
def test_clients_are_told_when_the_list_changes(library, clock, era, monkeypatch):
    monkeypatch.setattr(mounting_changes, "EVERY", 0.01)
    library.life.contract("loan", 1, {"type": "object"}, complete=print)
    changes = [
        lambda: library.life.retire("search", deadline=clock.after("1d")),
        lambda: clock.advance("1d"),
        lambda: library.life.retire("loan@1", deadline=clock.after("1d")),
    ]

    async def each_is_told(told):
        for change in changes:
            change()
            await asyncio.wait_for(told(), 10)

    async def story():
        heard = asyncio.Queue()
        async with library.client(mode=era, message_handler=heard.put) as client:
            await client.list_tools()
            if era == "legacy":
                assert client.server_capabilities.tools.list_changed
                await each_is_told(heard.get)
            else:
                async with client.listen(tools_list_changed=True) as stream:
                    await each_is_told(aiter(stream).__anext__)

    asyncio.run(story())


def test_a_guarded_agent_works_through_an_announcement_and_waits_a_brownout_out(
    library, clock, tmp_path
):
    async def story():
        guard = lameduck.Guard(tmp_path / "agent.db", clock=clock)
        async with (
            library.client() as plain,
            lameduck.mcp.GuardedClient(guard, plain, name="library") as client,
            guard.run("find") as run,
        ):
            await run.step("first", client.tool("search"), text="a")
            library.life.retire("search", deadline=clock.after("9d"), brownouts=[(clock(), "20s")])
            await run.step("second", client.tool("search"), text="b")
            clock.advance("1m")
            await run.step("third", client.tool("search"), text="c")

    began = clock()
    asyncio.run(story())
    assert library.searches == ["a", "b", "c"] and clock() - began >= timedelta(seconds=80)
