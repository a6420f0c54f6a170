"""A loopback HTTP service that answers as it is told and remembers what it was asked."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG_UP = object()


class Asked(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Service(ThreadingHTTPServer):
    """`answers` are given in turn, and the last one from then on.

    Each is `(status, headers, body)`, `HANG_UP`, or a function from the request to one of those.
    A body is JSON, bytes, or an iterator of bytes to stream.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer((200, {}, {}))
        self.asked = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, *answers):
        self.answers = list(answers)

    def handle_error(self, request, client_address):
        pass


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = Asked(self.command, self.path, dict(self.headers), body)
        self.server.asked.append(asked)
        answers = self.server.answers
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer(asked) if callable(answer) else answer
        if answer is HANG_UP:
            self.close_connection = True
            return
        status, headers, content = answer
        if isinstance(content, dict | list):
            content = json.dumps(content).encode()
        whole = isinstance(content, bytes)
        framing = {"Content-Length": len(content)} if whole else {"Transfer-Encoding": "chunked"}
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **framing, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if whole:
            self.wfile.write(content)
        else:
            for part in content:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            self.wfile.write(b"0\r\n\r\n")

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
