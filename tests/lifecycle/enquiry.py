"""The enquiry behind either driver, with handlers that a test can script."""

import asyncio
import inspect
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from click.testing import CliRunner

import lameduck
from examples.enquiry.service import Note, TitleAndBody
from lameduck.cli import main

NOTE = {"note": "Need a whiteboard and a projector"}
REQUEST = {"title": "Workshop", "body": "Need six chairs"}


class Awaiting:
    """Makes an async object look blocking."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        if inspect.iscoroutinefunction(found):
            return lambda *args, **kwargs: asyncio.run(found(*args, **kwargs))
        return found


@contextmanager
def lifecycle(store, clock, driver="sync"):
    """One that looks blocking, as do its contracts, whichever driver runs it."""
    if driver == "sync":
        with lameduck.Lifecycle(store, clock=clock) as life:
            yield life
        return
    with lameduck.AsyncLifecycle(store, clock=clock) as inner:
        life = Awaiting(inner)
        life.contract = lambda *args, **kwargs: Awaiting(inner.contract(*args, **kwargs))
        yield life


class Enquiry:
    def __init__(self, store, clock, driver="sync", lifetime=None):
        self.store, self.clock, self.handled, self.script = store, clock, [], []
        wrap = Awaiting if driver == "async" else lambda same: same
        kind = lameduck.AsyncLifecycle if driver == "async" else lameduck.Lifecycle
        self.life = wrap(kind(store, clock=clock))
        more = {"complete": self.handle, "noun": "request", "lifetime": lifetime}
        self.v1 = wrap(self.life.contract("enquiry", 1, Note, **more))
        self.v2 = wrap(self.life.contract("enquiry", 2, TitleAndBody, **more))

    def handle(self, draft):
        self.handled.append(draft)
        step = self.script.pop(0) if self.script else {"request": len(self.handled)}
        if isinstance(step, BaseException):
            raise step
        return step() if callable(step) else step

    def open(self, **more):
        return self.v1.open("ada", NOTE, **more).id

    def retire(self, window="2h", **more):
        deadline = self.clock.after(window)
        return self.life.retire("enquiry@1", deadline=deadline, successor="enquiry@2", **more)

    def counts(self, name="enquiry@1"):
        """Those that are not zero."""
        counts = self.life.status(name).counts
        return {n: getattr(counts, n) for n in counts.__struct_fields__ if getattr(counts, n)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.life.close()


@contextmanager
def refusal(code):
    with pytest.raises(lameduck.Refused) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def lameduck_command(store, *words, exits=0):
    result = CliRunner().invoke(main, words, env={"LAMEDUCK_STORE": store}, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


@contextmanager
def serving(app):
    """An ASGI application on loopback, in a thread. Gives its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
