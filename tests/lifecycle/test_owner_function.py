"""What a mount makes of whatever the application's ``owner=`` returns."""

import asyncio
from uuid import UUID

import pytest
from mcp import Client
from mcp.server import MCPServer
from starlette.applications import Starlette
from starlette.testclient import TestClient

import lameduck.mcp
import lameduck.web
from tests.lifecycle.enquiry import NOTE


def on_the_web(life, owner):
    lameduck.web.mount(app := Starlette(), life, owner=owner)
    return TestClient(app).post("/lameduck/tools/draft_request_v1", json=NOTE).text


def over_mcp(life, owner):
    async def call():
        async with Client(server) as client:
            return (await client.call_tool("draft_request_v1", NOTE)).content[0].text

    lameduck.mcp.mount(server := MCPServer("desk"), life, owner=owner)
    return asyncio.run(call())


@pytest.mark.parametrize("open_draft", [on_the_web, over_mcp])
def test_an_id_is_taken_as_text_and_anything_else_is_refused_with_its_cause(quick, open_draft):
    for user in (0, UUID(int=7)):
        answer = open_draft(quick.life, lambda _, user=user: user)
        assert quick.life.drafts(str(user))[0].id in answer
    for user, cause in ((True, "type bool"), ({"name": "ada"}, "type dict"), ("ada\0", "a NUL")):
        answer = open_draft(quick.life, lambda _, user=user: user)
        assert "NOT_SERVED" in answer and cause in answer and "ada" not in answer
    assert quick.counts()["opened"] == 2
