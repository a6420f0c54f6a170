"""An MCP server's tools as steps."""

from typing import assert_type

from mcp import Client
from mcp.server import MCPServer

import lameduck
from lameduck.mcp import GuardedClient, ToolError


async def pay(guard: lameduck.Guard, server: MCPServer) -> None:
    async with Client(server) as client, GuardedClient(guard, client, name="bank") as bank:
        assert_type(bank, GuardedClient)
        try:
            async with guard.run("invoice-7", needs={"bank/pay": 1}) as run:
                result = await run.step("pay", bank.tool("pay"), amount=500)
                print(result.content)
        except ToolError as error:
            print(error.result)
        except lameduck.Parked:
            bank.accept("pay")
