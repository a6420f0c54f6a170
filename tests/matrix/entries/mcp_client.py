"""`GuardedClient` around the official SDK's client."""

import asyncio
from contextlib import ExitStack, asynccontextmanager, contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

import lameduck
from lameduck.mcp import GuardedClient
from tests.matrix import services
from tests.matrix.entries.base import CALL, NEED, OK, Entry

OVER_HTTP = (services.NO_ANSWER, services.HTTP_5XX)


class McpClient(Entry):
    kinds = tuple(services.MCP_ANSWERS)
    raise_on_error = True
    kind = services.WORKS

    def start(self):
        self.service = services.McpService(self, self.folder)
        self.guard = self.enter_context(lameduck.Guard(self.store, caller=self.caller))
        self.portal = self.enter_context(start_blocking_portal())
        self.connection = self.enter_context(ExitStack())
        program, *arguments = self.service.shop.command
        self.stdio = StdioServerParameters(command=program, args=arguments)
        self.connect(self.stdio)

    def connect(self, server):
        @asynccontextmanager
        async def connected():
            options = {"name": "shop", "raise_on_error": self.raise_on_error}
            async with Client(server) as sdk, GuardedClient(self.guard, sdk, **options) as client:
                yield client

        self.connection.close()
        entered = self.portal.wrap_async_context_manager(connected())
        self.client = self.connection.enter_context(entered)

    @contextmanager
    def answering(self, kind):
        self.kind = kind
        if kind in OVER_HTTP:
            self.connect(self.service.site.url)
        with self.service.answering(kind, self.tool):
            yield
        if kind in (*OVER_HTTP, services.KILLED):
            self.connect(self.stdio)

    @contextmanager
    def cell(self):
        self.kind = services.WORKS
        with super().cell():
            yield

    def do(self, work, *actions):
        return self.portal.call(self._do, work, actions)

    async def _do(self, work, actions):
        amount = "many" if self.kind == services.INVALID_ARGUMENTS else 1
        answer = OK
        async with self.guard.run(work, retries=False) as run:  # Each answer is seen by itself.
            for number, action in enumerate(actions):
                if action == CALL:
                    tool = self.client.tool(self.tool)
                    result = await run.step(f"step-{number}", tool, amount=amount)
                    answer = f"returned {result.content[0].text}" if result.is_error else OK
                elif action == NEED:
                    await run.need({self.capability: 1})
                else:
                    await asyncio.to_thread(action)
        return answer


class McpClientForModel(McpClient):
    """An error result is returned, for a model to read."""

    kinds = tuple(set(McpClient.kinds) - {services.RPC_ERROR})  # That one is no result.
    raise_on_error = False
