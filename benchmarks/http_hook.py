"""What reading a response and guarding a client cost, against one request over loopback."""

import asyncio
import http.client
import json
import re
import socket
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from multiprocessing import Process
from pathlib import Path
from statistics import median
from threading import Thread
from typing import Any

import aiohttp
import boto3
import github
import httpx
import requests
import slack_sdk
import stripe
from google import genai
from google.oauth2.credentials import Credentials
from googleapiclient.discovery import build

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
FOR_SDKS = (ORDINARY, b'{"ok": true, "id": "1"}')


def serve(listener: socket.socket) -> None:
    """Answers are made beforehand, so that a request is as fast as it can be."""
    answers = {}
    for name, (headers, body) in {**RESPONSES, "": FOR_SDKS}.items():
        head = "".join(f"{key}: {value}\r\n" for key, value in headers)
        head = f"HTTP/1.1 200 OK\r\n{head}Content-Length: {len(body)}\r\n\r\n"
        answers[f"/{name}".encode()] = head.encode() + body

    def answer(connection: socket.socket) -> None:
        while request := connection.recv(65536):
            head, _, body = request.partition(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            if length and len(body) < int(length[1]):
                connection.recv(int(length[1]) - len(body), socket.MSG_WAITALL)
            connection.sendall(answers.get(head.split()[1], answers[b"/"]))
        connection.close()

    while True:
        Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()


def measure(
    calls: dict[str, Callable[[], object]],
    rounds: int = ROUNDS,
    timer: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Median microseconds a call, taking turns so that a busy machine slows all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            for _ in range(CALLS):
                start = timer()
                call()
                samples[name].append((timer() - start) * 1e6)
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
    for client in (key for key in took if key != "read" and "+" not in key):
        bare_cost, whole = took[client], took.get(f"{client}+")
        reading = f"{took['read']:.1f} ({took['read'] / bare_cost:.1%})"
        added = f"{whole - bare_cost:.0f} ({whole / bare_cost - 1:.1%})" if whole else ""
        print(f"| {name} | {client} | {bare_cost:,.0f} | {reading} | {added} |", flush=True)


def sdk_writes(
    url: str, wrap: Callable[[Any], Any], loop: asyncio.AbstractEventLoop, session: Any
) -> dict[str, Callable[[], object]]:
    """One write with each SDK. All have dummy credentials, and reach nothing but ``url``."""
    stripe.enable_telemetry = False
    payments = wrap(stripe.StripeClient("sk_test_dummy", base_addresses={"api": url}))
    slack = wrap(slack_sdk.WebClient("xoxb-dummy", f"{url}/"))
    aws = boto3.Session("AKIADUMMY", "dummy", region_name="us-east-1")
    queues = wrap(aws.client("sqs", endpoint_url=url))
    pauses = {"seconds_between_requests": None, "seconds_between_writes": None}
    hub = wrap(github.Github(base_url=url, auth=github.Auth.Token("dummy"), lazy=True, **pauses))
    local = {"client_options": {"api_endpoint": url}, "static_discovery": True}
    lists = wrap(build("tasks", "v1", credentials=Credentials("dummy"), **local)).tasklists()
    gemini = wrap(genai.Client(api_key="dummy", vertexai=False, http_options={"base_url": url}))
    wrap(session)

    async def post() -> object:
        return await (await session.post(url, json={"text": "Hello"})).read()

    return {
        "Stripe": lambda: payments.v1.refunds.create({"charge": "ch_1"}),
        "slack_sdk": lambda: slack.chat_postMessage(channel="C1", text="Hello"),
        "boto3": lambda: queues.purge_queue(QueueUrl=f"{url}/1/orders"),
        "PyGithub": lambda: hub.get_repo("acme/shop").create_issue("Hello"),
        "Google API": lambda: lists.insert(body={"title": "Hello"}).execute(),
        "GenAI": lambda: gemini.models.generate_content(model="gemini", contents="Hello"),
        "aiohttp": lambda: loop.run_until_complete(post()),
    }


def compare_sdks(port: int, guard: lameduck.Guard) -> None:
    url, loop = f"http://127.0.0.1:{port}", asyncio.new_event_loop()
    sessions = [aiohttp.ClientSession(loop=loop) for _ in range(2)]
    plain = sdk_writes(url, lambda client: client, loop, sessions[0])
    watched = sdk_writes(url, lambda client: guarded(client, guard), loop, sessions[1])
    print("\n| A write, median µs of CPU time | Alone | The guard adds |\n|---|---|---|")
    for name in plain:
        calls = {"plain": plain[name], "guarded": watched[name]}
        bare, whole = measure(calls, rounds=5, timer=time.process_time).values()
        print(f"| {name} | {bare:,.0f} | {whole - bare:.0f} ({whole / bare - 1:.1%}) |", flush=True)
    for session in sessions:
        loop.run_until_complete(session.close())


def main() -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory() as folder,
    ):
        server = Process(target=serve, args=(listener,), daemon=True)
        server.start()
        with lameduck.Guard(Path(folder, "store.db")) as guard:
            print("| Response | Median µs | Alone | `read_response` | The guard adds |")
            print("|---" * 5 + "|")
            for name in RESPONSES:
                compare(name, listener.getsockname()[1], guard)
            compare_sdks(listener.getsockname()[1], guard)
        server.terminate()
