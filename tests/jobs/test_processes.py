"""`lameduck resume`, as real processes against a real HTTP service."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lameduck import Operator
from tests.faults.conftest import assert_intact
from tests.jobs.test_alerts import cli
from tests.support import ROOT

EMAILS = [f"{name}@example.com" for name in "abcdefgh"]
START = f"from tests.jobs.crm import *; nightly('june', {EMAILS})"
WATCH = ("-m", "lameduck", "resume", "tests.jobs.crm:guard", "--watch", "--every", "50ms", "--json")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        email = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["email"]
        status, headers = self.server.answer(self.path, email, self.headers["Idempotency-Key"])
        self.send_response(status)
        for name, value in {**headers, "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_): ...


class Crm(ThreadingHTTPServer):
    """It knows an idempotency key again. ``script`` has what happens to an address's next calls."""

    def __init__(self, folder, store):
        super().__init__(("127.0.0.1", 0), Handler)
        self.created, self.script, self.hanging = {}, {}, queue.Queue()
        self.retired, self.refusal, self.clock = False, None, folder / "clock"
        self.clock.touch()
        self.env = os.environ | {"CRM": f"http://127.0.0.1:{self.server_port}"}
        self.env |= {"CLOCK": str(self.clock), "LAMEDUCK_STORE": store}
        self.stack = ExitStack()

    def handle_error(self, *_):
        """A killed client takes no answer."""

    def answer(self, path, email, key):
        event = (self.script.get(email) or [None]).pop(0)
        if event == "retire":
            self.retired = True
        elif isinstance(event, tuple):
            self.refusal = event
        if self.retired and path.startswith("/v1"):
            return 410, {}
        if self.refusal:
            return self.refusal
        if event == 429:
            return 429, {"Retry-After-Ms": "50"}
        self.created.setdefault(key, (path[1:3], email))
        if event == "hang":
            self.hanging.put(go_on := threading.Event())
            go_on.wait(30)
        return (503 if event == 503 else 200), {}

    def later(self, seconds):
        self.refusal = None
        os.truncate(self.clock, self.clock.stat().st_size + seconds)

    def start(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, *words], cwd=ROOT, env=self.env, **pipes)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


@pytest.fixture
def crm(tmp_path, store_url):
    with Crm(tmp_path, store_url) as server, server.stack:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    assert_intact(store_url)


def said(watcher):
    line = json.loads(watcher.stdout.readline() or watcher.stderr.read())
    return (line["reason"] or line["state"]).partition(":")[0]


def test_a_job_gets_through_everything_to_each_effect_exactly_once(crm, store_url):
    a, b, c, d, e, f, g, _ = EMAILS
    denied = (403, {"WWW-Authenticate": 'Bearer error="insufficient_scope"'})
    spent = (429, {"Retry-After": "86400"})
    crm.script = {a: [429], b: [503], c: ["retire"], d: ["hang"], e: [denied], f: [spent]}
    crm.script[g] = ["hang"]

    first = crm.start("-c", START)
    go_on = crm.hanging.get(timeout=60)
    first.kill()
    go_on.set()
    watcher = crm.start(*WATCH)
    assert said(watcher) == "DENIED"
    crm.later(3600)
    assert said(watcher) == "QUOTA_EXHAUSTED"
    crm.later(86400)

    go_on = crm.hanging.get(timeout=60)
    watcher.send_signal(signal.SIGTERM)
    while "Stopping" not in watcher.stderr.readline():
        assert watcher.poll() is None
    go_on.set()
    assert (said(watcher), watcher.wait(30)) == ("INTERRUPTED", 0)
    with Operator(store_url) as operator:
        assert operator.run("june").counts["done"] == 7

    last = crm.start("-m", "lameduck", "resume", "tests.jobs.crm:guard")
    assert (last.stdout.read(), last.wait()) == ("nightly june: finished.\n", 0)
    versions = ["v1"] * 2 + ["v2"] * 6
    assert list(crm.created.values()) == list(zip(versions, EMAILS, strict=True))


@pytest.mark.parametrize(
    ("app", "said"),
    [
        ("nowhere:guard", "There is no module 'nowhere'"),
        ("json:guard", "no lameduck.Guard named 'guard'"),
        (":guard", "as in app:guard"),
    ],
)
def test_an_application_that_is_not_there_is_named(app, said, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    ran = cli("resume", app)
    assert (ran.exit_code, said in ran.stderr) == (2, True)
