"""An MCP server on the official SDK whose tools are whatever a JSON file holds just then.

    python server.py STATE.json

The file has "tools", and may have "page" (a page size) and "results" (by tool name; with "once",
for the first call only). Each call is appended to STATE.json.calls.
"""

import json
import os
import sys
from pathlib import Path

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server


class State:
    def __init__(self, path):
        self.path, self.log = Path(path), Path(f"{path}.calls")

    def serve(self, *tools, **more):
        self.path.write_text(json.dumps({"tools": tools, **more}))

    def read(self):
        return json.loads(self.path.read_text())

    @property
    def calls(self):
        return list(map(json.loads, self.log.read_text().splitlines())) if self.log.exists() else []


def build(state):
    async def list_tools(context, params):
        now, start = state.read(), int((params and params.cursor) or 0)
        end = start + now.get("page", 1000)
        page = {"tools": now["tools"][start:end], "ttlMs": 60_000, "cacheScope": "private"}
        page["nextCursor"] = str(end) if end < len(now["tools"]) else None
        text = json.dumps(page).replace("$TOKEN", os.environ.get("CRM_TOKEN", ""))
        return types.ListToolsResult.model_validate_json(text)

    async def call_tool(context, params):
        with state.log.open("a") as log:
            print(params.model_dump_json(by_alias=True), file=log)
        done = {"content": [{"type": "text", "text": f"call {len(state.calls)}"}]}
        result = state.read().get("results", {}).get(params.name, done)
        if state.read().get("once") and len(state.calls) > 1:
            result = done
        if "error" in result:
            raise MCPError(**result["error"])
        return types.CallToolResult.model_validate(result)

    return Server("scripted", on_list_tools=list_tools, on_call_tool=call_tool)


async def main(state):
    server = build(state)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main, State(sys.argv[1]))
