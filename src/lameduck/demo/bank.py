"""The demo's service, as a process of its own. It knows nothing of Lameduck, and keeps a record.

It listens on loopback, prints its port, and ends when its standard input is closed.
"""

import json
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from typing import Any

Answer = tuple[HTTPStatus, Any]


class Bank:
    def __init__(
        self, pace: float = 0, sunset_in: float | None = None, credits: int | None = None
    ) -> None:
        """v1 ends ``sunset_in`` seconds after it is first used. ``credits`` more are permitted."""
        self.pace, self.sunset_in, self.credits = pace, sunset_in, credits
        self.sunset: float | None = None
        self.record: list[dict[str, Any]] = []

    def serve(self, method: str, version: str, operation: str, body: Any) -> Answer:
        now, sunset = time.time(), None
        if version == "v1" and self.sunset_in is not None:
            sunset = self.sunset = self.sunset or now + self.sunset_in
        allowed = operation != "credit" or self.credits != 0
        if method == "GET":
            ends = sunset and datetime.fromtimestamp(sunset, UTC).isoformat()
            return HTTPStatus.OK, {"allowed": allowed, "sunset": ends}
        if sunset and now >= sunset:
            return HTTPStatus.GONE, None
        if not allowed:
            return HTTPStatus.FORBIDDEN, None
        if operation == "credit" and self.credits:
            self.credits -= 1
        time.sleep(self.pace if version == "v1" else 0)
        self.record.append({"operation": operation, **body})
        return HTTPStatus.OK, body


class Handler(BaseHTTPRequestHandler):
    bank = Bank()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        _, version, operation = self.path.split("/")
        if version != "admin":
            status, answer = self.bank.serve(self.command, version, operation, body)
        else:
            if operation == "open":
                Handler.bank = Bank(**body)
            elif operation == "permit":
                self.bank.credits = None
            status, answer = HTTPStatus.OK, self.bank.record
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_: object) -> None: ...


class BankError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"{status} {HTTPStatus(status).phrase}")
        self.status = status


def request(port: int, method: str, path: str, **body: object) -> Any:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, json.dumps(body))
        response = connection.getresponse()
        if response.status != HTTPStatus.OK:
            raise BankError(response.status)
        return json.load(response)


if __name__ == "__main__":
    server = TCPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()
