"""The scripted server over HTTP, and a client for it."""

import json
import queue
import select
import threading
from http.cookiejar import DefaultCookiePolicy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.proxy.harness import PATIENCE, Speaker
from tests.proxy.server import Server


class Site(ThreadingHTTPServer):
    """`tokens` in the script maps an Authorization header to what replaces the script for it.

    `http` in the script, or in what a call does, sets the status and headers of the response.
    """

    def __init__(self, shop):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.shop = shop
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.sessions = set()
        self.hung_up = queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Tests hang up on purpose."""


class _Personal(Server):
    token = None

    @property
    def script(self):
        script = super().script
        return script | script.get("tokens", {}).get(self.token, {})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def await_hang_up(self):
        select.select([self.connection], [], [], PATIENCE)
        self.server.hung_up.put(self.command)

    def do_GET(self):
        if self.path.startswith("/.well-known/"):
            return self.begin(200, body=self.path.encode())
        self.begin(200, {"Content-Type": "text/event-stream"})
        return self.await_hang_up()

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self.begin(200)

    def do_POST(self):
        server = _Personal(self.server.shop.folder)
        server.token = self.headers["Authorization"]
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.record(message | {"headers": {k.lower(): v for k, v in self.headers.items()}})
        params = message.get("params", {})
        does = server.script | server.script.get("calls", {}).get(params.get("name"), {})
        does |= params.get("arguments", {}).get("do", {})
        status, headers = does.get("http", (200, {}))
        if self.headers["Mcp-Session-Id"] not in (None, *self.server.sessions):
            status, why = does.get("forgotten", (404, "Session not found"))
            return self.begin(status, body=json.dumps({"error": {"message": why}}).encode())
        if status != 200 or "id" not in message:
            return self.begin(202 if status == 200 else status, headers)
        if message.get("method") == "initialize":
            session = f"session-{len(self.server.shop.received('initialize'))}"
            self.server.sessions.add(session)
            headers = {"Mcp-Session-Id": session}
        if does.get("json"):
            self.begin(200, {"Content-Type": "application/json", **headers})
            return server.handle(
                message, lambda it: self.wfile.write(json.dumps(it, indent=1).encode())
            )
        self.begin(200, {"Content-Type": "text/event-stream", **headers})
        server.handle(
            message, lambda it: self.wfile.write(f"data: {json.dumps(it)}\r\n\r\n".encode())
        )
        if does.get("linger") or message.get("method") == "subscriptions/listen":
            self.await_hang_up()
        return None


HTTP = httpx.Client(timeout=PATIENCE, trust_env=False)
HTTP.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # All visitors share it.


def messages(response):
    if response.headers.get("Content-Type", "").startswith("text/event-stream"):
        yield from (json.loads(line[5:]) for line in response.iter_lines() if line[:5] == "data:")
    else:
        yield json.loads(response.read())


class Visitor(Speaker):
    """A client on HTTP."""

    def __init__(self, url, era="modern", token=None):
        super().__init__(era)
        self.url = url
        self.headers = {"Accept": "application/json, text/event-stream"}
        if token:
            self.headers["Authorization"] = token

    def stream(self, message):
        headers = dict(self.headers)
        if self.era == "modern" and isinstance(message, dict):
            headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": message["method"]}
            if "name" in message["params"]:
                headers["Mcp-Name"] = message["params"]["name"]
        return HTTP.stream("POST", self.url, json=message, headers=headers)

    def post(self, message):
        with self.stream(message) as response:
            response.read()
        if "Mcp-Session-Id" in response.headers:
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        return response

    def notify(self, method, **params):
        assert self.post({"jsonrpc": "2.0", "method": method, "params": params}).status_code == 202

    def ask(self, method, **params):
        message = self.message(method, **params)
        answer = list(messages(self.post(message)))[-1]
        assert answer["id"] == message["id"]
        return answer

    def attempt(self, name, /, **arguments):
        return self.post(self.message("tools/call", name=name, arguments=arguments))
