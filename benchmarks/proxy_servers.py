"""The two servers that the proxy benchmark starts.

`stdio [TOOLS]` and `http PORT` are an MCP server that does next to nothing, so that the proxy is
measured. `fastmcp PORT TARGET...` is FastMCP's proxy with its default settings; port 0 is stdio.
"""

import json
import sys


def tools(count):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    names = ["read", "write", *(f"other_{number}" for number in range(count - 2))]
    return [
        {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name == "read"}}
        for name in names
    ]


def answer(message, count=10):
    cache = {"ttlMs": 0, "cacheScope": "public"}
    capabilities = {"capabilities": {"tools": {}}}
    match message["method"]:
        case "initialize":
            server = {"name": "bench", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "serverInfo": server, **capabilities}
        case "server/discover":
            result = {"supportedVersions": ["2026-07-28"], **capabilities, **cache}
        case "tools/list":
            result = {"tools": tools(count), **cache}
        case "tools/call":
            result = {"content": [{"type": "text", "text": message["params"]["arguments"]["text"]}]}
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return {"jsonrpc": "2.0", "id": message["id"], "error": error}
    return {"jsonrpc": "2.0", "id": message["id"], "result": {**result, "resultType": "complete"}}


def stdio(count=10):
    for line in sys.stdin.buffer:
        if "id" in (message := json.loads(line)):
            print(json.dumps(answer(message, int(count))), flush=True)


def http(port):
    from aiohttp import web

    async def post(request):
        message = await request.json()
        return web.json_response(answer(message)) if "id" in message else web.Response(status=202)

    app = web.Application(client_max_size=2**27)
    app.router.add_post("/mcp", post)
    web.run_app(app, host="127.0.0.1", port=int(port), print=None, access_log=None, backlog=1024)


def fastmcp(port, *target):
    from fastmcp.client.transports import StdioTransport
    from fastmcp.server import create_proxy

    if port == "0":
        create_proxy(StdioTransport(target[0], list(target[1:]))).run(show_banner=False)
    else:
        where = {"host": "127.0.0.1", "port": int(port)}
        create_proxy(target[0]).run("http", show_banner=False, log_level="error", **where)


if __name__ == "__main__":
    {"stdio": stdio, "http": http, "fastmcp": fastmcp}[sys.argv[1]](*sys.argv[2:])
