"""What stands behind the entry points. Each service counts the calls that reach it."""

import socket
import threading
from contextlib import contextmanager

import httpx

import lameduck
from tests.http.service import HANG_UP, Service
from tests.proxy.harness import Shop, tool
from tests.proxy.web import Site

WORKS = "works"
NO_CONNECTION = "no connection"
PROVIDER_REFUSES = "a provider's refusal"
RATE_LIMIT = "a rate limit"
INVALID_ARGUMENTS = "invalid arguments"
NO_ANSWER = "no answer"
KILLED = "a killed server"
HTTP_5XX = "HTTP 5xx"
ERROR = "an error"
PARTLY_DONE = "a batch that was partly done"
OVERLOADED = "HTTP 529"
RPC_ERROR = "a JSON-RPC error"
SAYS_LOST = "an error that says the answer was lost"
SAYS_UNSENT = "an error that says there was no connection"
SAYS_DENIED = "an error that says access is denied"
SAYS_EXPIRED = "an unmarked error that says the token expired"
PASSES_ON = "an error with the output of tests"

MOST_CELLS = 100


@contextmanager
def refusing_connections(server):
    """The port stays bound meanwhile, so that no other program can get it."""
    server.shutdown()
    server.socket.close()
    server.socket = socket.socket()
    server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.socket.bind(server.server_address)
    try:
        yield
    finally:
        server.socket.listen()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()


def _answer(status, body, headers=None):
    return status, {"Connection": "close", **(headers or {})}, body


_NO_SCOPE = {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
HTTP_ANSWERS = {
    WORKS: _answer(200, {"id": 1}),
    PROVIDER_REFUSES: _answer(403, {"code": "DENIED"}, _NO_SCOPE),
    RATE_LIMIT: _answer(429, {}, {"Retry-After": "1800"}),
    NO_ANSWER: HANG_UP,
    HTTP_5XX: _answer(500, {}),
    OVERLOADED: _answer(529, {"error": {"type": "overloaded_error"}}),
    PARTLY_DONE: _answer(400, {"created": 2, "errors": ["The third has no name."]}),
    ERROR: _answer(200, {"created": "half of it"}),  # The tool finds no id, and raises.
}


class HttpService:
    kinds = (NO_CONNECTION, *HTTP_ANSWERS)

    def __init__(self, stack):
        self.server = Service()
        self.server.answer(HTTP_ANSWERS[WORKS])
        self.url = f"{self.server.url}/contacts"
        self.client = stack.enter_context(httpx.Client(trust_env=False, verify=False))
        stack.callback(self.server.server_close)
        stack.callback(self.server.shutdown)

    def received(self):
        return len(self.server.asked)

    @contextmanager
    def answering(self, kind):
        if kind == NO_CONNECTION:
            with refusing_connections(self.server):
                yield
            return
        self.server.answer(HTTP_ANSWERS[kind])
        try:
            yield
        finally:
            self.server.answer(HTTP_ANSWERS[WORKS])

    def create(self, client):
        """A tool that leaves the reading of answers to its guarded client."""
        response = client.post(self.url, json={})
        response.raise_for_status()
        return response.json()["id"]

    def create_unguarded(self):
        """A tool that says for itself when it was refused."""
        try:
            return self.create(self.client)
        except httpx.ConnectError as error:
            raise lameduck.NothingHappened from error
        except httpx.HTTPStatusError as error:
            if error.response.status_code == 529:
                raise lameduck.NothingHappened from error
            if error.response.status_code == 403:
                raise lameduck.Lost("DENIED") from error
            if error.response.status_code == 429:
                raise lameduck.Lost("RATE_LIMITED", retry_after="30m") from error
            raise


MCP_ANSWERS = {
    WORKS: {},
    PROVIDER_REFUSES: {
        "result": {
            "content": [{"type": "text", "text": "DENIED: An operator revoked it."}],
            "isError": True,
            "_meta": {"lameduck/refusal": {"code": "DENIED"}},
        }
    },
    RATE_LIMIT: {
        "error": {"code": -32023, "message": "Rate limited", "data": {"retryAfterMs": 1_800_000}}
    },
    INVALID_ARGUMENTS: {"fail": "Input validation error: 'many' is not of type 'integer'"},
    NO_ANSWER: {"silent": True},
    KILLED: {"exit": 9},
    HTTP_5XX: {"http": (500, {})},
    ERROR: {"fail": "The contact was created, and the welcome mail bounced."},
    RPC_ERROR: {"error": {"code": -32603, "message": "The welcome mail bounced."}},
    SAYS_LOST: {"fail": "Error adding the contact: socket hang up"},
    SAYS_UNSENT: {"fail": "Error adding the contact: getaddrinfo ENOTFOUND crm.test"},
    SAYS_DENIED: {"fail": "Error adding the contact: 403 Forbidden"},
    SAYS_EXPIRED: {
        "result": {"content": [{"type": "text", "text": '{"ok":false,"error":"token_expired"}'}]}
    },
    PASSES_ON: {"fail": "Command failed: pytest\nE   ReadTimeout, and then 401 Unauthorized"},
}


class McpService:
    """A scripted server with one tool for each cell, as a command and at a URL."""

    def __init__(self, stack, folder):
        self.shop = Shop(folder)
        amount = {"amount": {"type": "integer"}}
        self.shop.change(tools=[tool(f"create{n}", amount) for n in range(MOST_CELLS)])
        self.site = Site(self.shop)
        stack.callback(self.site.server_close)
        stack.callback(self.site.shutdown)
        stack.callback(self.shop.close)

    def received(self):
        return len(self.shop.received("tools/call"))

    @contextmanager
    def answering(self, kind, name):
        if kind == NO_CONNECTION:
            with refusing_connections(self.site):
                yield
            return
        self.shop.change(calls={name: MCP_ANSWERS[kind]})
        try:
            yield
        finally:
            self.shop.change(calls={})
