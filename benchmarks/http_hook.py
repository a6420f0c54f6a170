"""What reading a response and guarding a client cost, against one request over loopback."""

import http.client
import json
import socket
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from multiprocessing import Process
from pathlib import Path
from statistics import median
from threading import Thread

import httpx
import requests

import lameduck
from lameduck.http import guarded, read_response

ROUNDS, CALLS = 25, 60
ORDINARY = [
    ("Date", "Fri, 01 Jan 2027 00:00:00 GMT"),
    ("Content-Type", "application/json"),
    ("Server", "benchmark"),
    ("Cache-Control", "no-store"),
    ("Vary", "Accept-Encoding"),
    ("X-Request-Id", "0123456789abcdef"),
    ("Strict-Transport-Security", "max-age=31536000"),
]
QUOTA = [
    ("X-RateLimit-Limit", "5000"),
    ("X-RateLimit-Remaining", "4990"),
    ("X-RateLimit-Reset", "3000"),
]


def records(count: int) -> bytes:
    return json.dumps([{"id": n, "name": "x" * 80} for n in range(count)]).encode()


RESPONSES = {
    "ordinary": (ORDINARY, records(10)),
    "with-quota": (ORDINARY + QUOTA, records(10)),
    "1-MB": (ORDINARY, records(10_000)),
}


def serve(listener: socket.socket) -> None:
    """Answers are made beforehand, so that a request is as fast as it can be."""
    answers = {}
    for name, (headers, body) in RESPONSES.items():
        head = "".join(f"{key}: {value}\r\n" for key, value in headers)
        head = f"HTTP/1.1 200 OK\r\n{head}Content-Length: {len(body)}\r\n\r\n"
        answers[f"/{name}".encode()] = head.encode() + body

    def answer(connection: socket.socket) -> None:
        while request := connection.recv(65536):
            connection.sendall(answers[request.split()[1]])

    while True:
        Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()


def measure(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Median microseconds a call, taking turns so that a busy machine slows all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            for _ in range(CALLS):
                start = time.perf_counter()
                call()
                samples[name].append((time.perf_counter() - start) * 1e6)
    return {name: median(times) for name, times in samples.items()}


def compare(name: str, port: int, guard: lameduck.Guard) -> None:
    (headers, body), now = RESPONSES[name], datetime.now(UTC)
    url, bare = f"http://127.0.0.1:{port}/{name}", http.client.HTTPConnection("127.0.0.1", port)
    calls: dict[str, Callable[[], object]] = {
        "read": lambda: read_response(200, headers, body, now=now),
        "http.client": lambda: (bare.request("GET", f"/{name}"), bare.getresponse().read()),
    }
    for library, make in (("httpx", httpx.Client), ("requests", requests.Session)):
        plain, watched = make(), guarded(make(), guard)
        if library == "requests":
            plain.trust_env = watched.trust_env = False
        for method in ("GET", "POST"):
            calls[f"{library} {method}"] = lambda c=plain, m=method: c.request(m, url)
            calls[f"{library} {method}+"] = lambda c=watched, m=method: c.request(m, url)
    took = measure(calls)
    print(f"\n{name}: read_response takes {took['read']:.1f} us")
    for client in (key for key in took if key != "read" and "+" not in key):
        line = f"  {client:14}{took[client]:7.0f} us; reading is {took['read'] / took[client]:5.1%}"
        if whole := took.get(f"{client}+"):
            line += (
                f"; the guard adds {whole - took[client]:4.0f} us, {whole / took[client] - 1:.1%}"
            )
        print(line)


def main() -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory() as folder,
    ):
        server = Process(target=serve, args=(listener,), daemon=True)
        server.start()
        with lameduck.Guard(Path(folder, "store.db")) as guard:
            for name in RESPONSES:
                compare(name, listener.getsockname()[1], guard)
        server.terminate()
