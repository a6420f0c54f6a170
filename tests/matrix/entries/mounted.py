"""A provider's own route and tool, which know nothing of the mounts that cover them."""

import asyncio
from contextlib import contextmanager

import pytest
from fastapi import FastAPI
from mcp import Client
from mcp.server import MCPServer
from starlette.testclient import TestClient

import lameduck
from lameduck.drafts.plain import watch
from tests.matrix.entries.base import CALL, OK, Entry


class Mounted(Entry):
    def start(self):
        # The commands run in this process, where their changes hold at once.
        self.enter_context(pytest.MonkeyPatch.context()).setattr(watch, "SETTLED", 0)
        self.life = self.enter_context(lameduck.Lifecycle(self.store))
        self.served = 0
        self.mount()

    @contextmanager
    def cell(self):
        with super().cell():
            self.declare()
            yield

    def handle(self) -> str:
        self.served += 1
        return "done"

    def received(self):
        return self.served

    def do(self, work, *actions):
        answer = OK
        for action in actions:
            if action == CALL:
                answer = self.call()
            elif callable(action):
                action()
        return answer


class MountedRoute(Mounted):
    wildcard = "POST /shop/*"

    @property
    def capability(self):
        return f"POST /shop/{self.tool}/{{id}}"

    def mount(self):
        self.app = FastAPI()
        lameduck.web.mount(self.app, self.life, owner=lambda request: request.headers["x-user"])
        self.client = self.enter_context(TestClient(self.app, headers={"x-user": self.caller}))

    def declare(self):
        self.app.post(f"/shop/{self.tool}/{{id}}")(self.handle)

    def call(self):
        response = self.client.post(f"/shop/{self.tool}/7")
        return OK if response.is_success else response.json()["code"]


class MountedTool(Mounted):
    wildcard = "*"

    @property
    def capability(self):
        return self.tool

    def mount(self):
        self.server = MCPServer("shop")
        lameduck.mcp.mount(self.server, self.life, owner=lambda request: self.caller)

    def declare(self):
        self.server.add_tool(self.handle, name=self.tool)

    def call(self):
        async def call():
            async with Client(self.server) as client:
                return await client.call_tool(self.tool, {})

        result = asyncio.run(call())
        return result.content[0].text.partition(":")[0] if result.is_error else OK
