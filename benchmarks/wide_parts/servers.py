"""Servers that do next to nothing: `mcp TOOLS` on stdio, and `http`, which prints its port."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from msgspec import json

ERRORS = {
    "fails": "Something went wrong.",
    "forbidden": "Permission denied.",
}


def listing(count):
    names = ["read", "write", "revoked", "invalid", *ERRORS]
    names += [f"other_{number}" for number in range(count - len(names))]
    schema = {"type": "object", "properties": {"value": {"description": "Any value at all."}}}
    return [
        {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name == "read"}}
        for name in names
    ]


def answer(method, params, tools):
    if method == "initialize":
        server = {"serverInfo": {"name": "wide", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": "2025-11-25", **server}}
    if method == "tools/list":
        return {"result": {"tools": tools}}
    if method != "tools/call" or params["name"] == "invalid":
        return {"error": {"code": -32602, "message": "Invalid"}}
    if error := ERRORS.get(params["name"]):
        return {"result": {"content": [{"type": "text", "text": error}], "isError": True}}
    return {"result": {"content": [], "structuredContent": params["arguments"]}}


class Echo(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.wfile.write(head % len(body) + body)


def main(kind, count=0):
    if kind == "http":
        with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
            print(server.server_port, flush=True)
            server.serve_forever()
    tools = listing(int(count))
    for line in sys.stdin.buffer:
        if "id" in (message := json.decode(line)):
            body = answer(message["method"], message.get("params"), tools)
            sys.stdout.buffer.write(json.encode({"jsonrpc": "2.0", "id": message["id"], **body}))
            print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
