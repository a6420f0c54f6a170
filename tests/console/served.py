"""A console on a loopback port, over a store that the test fills."""

import html
import re
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
import uvicorn

import lameduck
from lameduck import Operator
from lameduck.core.contracts import digest
from lameduck.runs.proxied import listings
from lameduck.store.database import Mode
from lameduck.web.console import Console
from tests.cli.shell import Shell


@dataclass
class Note:
    note: str


def submit(draft):
    if draft.payload["note"] == "timeout":
        raise TimeoutError
    return "filed"


@contextmanager
def listening(app):
    bound = socket.create_server(("127.0.0.1", 0))
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    thread = threading.Thread(target=server.run, args=([bound],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"
    finally:
        server.should_exit = server.force_exit = True
        thread.join()


def text(answer):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", answer.text)).split())


def links(answer):
    return [html.unescape(to) for to in re.findall(r'href="\./([^"#]*)', answer.text)]


class Served(Shell):
    def __init__(self, store):
        super().__init__(store)
        self.operator = self.enter_context(Operator(store, create=True))
        console = Console(self.operator)
        self.origin = self.enter_context(listening(console.app))
        self.token, self.url = console.token, f"{self.origin}/?token={console.token}"
        self.http = self.enter_context(
            httpx.Client(follow_redirects=True, trust_env=False, verify=False, timeout=60)
        )
        self.root = str(self.http.get(self.url).url)

    def get(self, page, /, **query):
        return self.http.get(self.root + page, params=query or None)

    def post(self, page, /, **form):
        return self.http.post(self.root + page, data=form, headers={"Origin": self.origin})

    def open(self, page, path=""):
        page.goto(self.url)
        if path:
            page.goto(self.root + path)

    def crawl(self, most_of_a_kind=6):
        """Each page that links lead to."""
        waiting, seen, kinds = [""], set(), []
        while waiting:
            if (to := waiting.pop(0)) not in seen and kinds.count(
                urlsplit(to).path
            ) < most_of_a_kind:
                seen.add(to)
                kinds.append(urlsplit(to).path)
                answer = self.get(to)
                waiting += links(answer)
                yield to, answer

    def contract(self, version=1, shape=Note, clock=None):
        life = self.enter_context(lameduck.Lifecycle(self.store, clock=clock))
        return life.contract("enquiry", version, shape, complete=submit, lifetime="1h")

    def lose_a_completion(self):
        contract = self.contract()
        draft = contract.open("ada", {"note": "timeout"})
        with suppress(TimeoutError, lameduck.Refused):
            contract.complete("ada", draft.id)
        return draft.id

    def list_tools(self, *tools):
        """What a proxy records when the server `shop` lists these."""
        access, named = self.guard()._access, {tool["name"]: tool for tool in tools}
        contracts = {f"shop/{name}": digest(tool) for name, tool in named.items()}
        listed = (access, "shop", contracts, {}, named)
        access.store.transact(Mode.WRITE, listings.learn, *listed)
