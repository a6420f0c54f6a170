"""A write that has waited, for a connection or for a retry, obeys what was said meanwhile."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import aiohttp
import httpx
import httpx2
import pytest
import requests
import stripe
from requests.adapters import HTTPAdapter
from urllib3 import Retry

import lameduck
from lameduck.http import guarded
from lameduck.runs.http.request import GuardedRequest
from tests.http.test_repeats import KEYED, OK, attempt
from tests.http.test_vendor_sdks import _offline_and_quick  # noqa: F401
from tests.http.vendors import stripe_client

WRITES = 3


@pytest.fixture
def guard(tmp_path, clock):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        yield guard


@pytest.fixture
def operator(guard, tmp_path, clock):
    with lameduck.Operator(tmp_path / "store.db", clock=clock) as operator:
        yield operator


@pytest.fixture
def admitted(monkeypatch):
    """Is released once for each request that has been admitted."""
    count, admit = threading.Semaphore(0), GuardedRequest.admit

    def counting(*args):
        yield from admit(*args)
        count.release()

    monkeypatch.setattr(GuardedRequest, "admit", counting)
    return count


def on_httpx(library):
    @asynccontextmanager
    async def connect(url, guard):
        limits = library.Limits(max_connections=1)
        async with guarded(library.AsyncClient(limits=limits, verify=False), guard, "shop") as it:
            yield lambda: it.post(url), library.HTTPStatusError

    return connect


@asynccontextmanager
async def on_aiohttp(url, guard):
    connector = aiohttp.TCPConnector(limit=1)
    async with guarded(aiohttp.ClientSession(connector=connector), guard, "shop") as session:
        yield lambda: session.post(url), aiohttp.ClientResponseError


def in_threads(make, error):
    @asynccontextmanager
    async def connect(url, guard):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WRITES))
        with guarded(make(), guard, "shop") as client:
            yield lambda: asyncio.to_thread(client.post, url), error

    return connect


def blocking_session():
    session = requests.Session()
    session.mount("http://", HTTPAdapter(pool_maxsize=1, pool_block=True))
    return session


def one_connection(kind):
    return kind(limits=httpx.Limits(max_connections=1), verify=False)


def on_stripe(library):
    @asynccontextmanager
    async def connect(url, guard):
        if library is aiohttp:
            http = stripe.AIOHTTPClient(connector=aiohttp.TCPConnector(limit=1))
        else:
            http = stripe.HTTPXClient()
            http._client_async = one_connection(httpx.AsyncClient)
        client = guarded(stripe_client(url, http_client=http), guard, "shop")
        yield lambda: client.v1.refunds.create_async({"charge": "ch_1"}), stripe.PermissionError
        await http.close_async()

    return connect


POOLS = {
    "httpx": on_httpx(httpx),
    "httpx2": on_httpx(httpx2),
    "aiohttp": on_aiohttp,
    "sync httpx": in_threads(lambda: one_connection(httpx.Client), httpx.HTTPStatusError),
    "requests": in_threads(blocking_session, requests.HTTPError),
    "Stripe on httpx": on_stripe(httpx),
    "Stripe on aiohttp": on_stripe(aiohttp),
}


@pytest.mark.parametrize(("name", "in_steps"), [*((it, True) for it in POOLS), ("httpx", False)])
def test_writes_that_wait_for_a_connection_are_not_sent_after_a_revocation(
    name, in_steps, service, guard, operator, clock, admitted
):
    def revoke_once_all_wait(_):
        assert all(admitted.acquire(timeout=30) for _ in range(WRITES))
        operator.revoke("shop")
        clock.advance("1s")
        return OK

    async def program():
        async with POOLS[name](service.url, guard) as (post, native):

            @lameduck.tool("shop")
            async def write():
                try:
                    await post()
                except lameduck.Refused as refused:
                    errors.append((refused.code, isinstance(refused, native)))
                    raise

            if not in_steps:
                await asyncio.gather(*(write() for _ in range(WRITES)), return_exceptions=True)
                return
            with pytest.raises(lameduck.Parked, match="DENIED"):
                async with guard.run("r") as run:
                    steps = (run.step(f"w{n}", write) for n in range(WRITES))
                    await asyncio.gather(*steps, return_exceptions=True)

    errors = []
    service.answer(revoke_once_all_wait, OK)
    asyncio.run(program())
    assert (len(service.asked), errors) == (1, [("DENIED", True)] * 2)
    if in_steps:
        states = sorted(step.state for step in operator.steps("r").items)
        assert states == ["done", "not_done", "not_done"]


@pytest.mark.parametrize("name", ["httpx", "aiohttp"])
def test_a_write_that_is_given_up_in_the_queue_is_not_done(name, service, guard, operator):
    arrived, over = threading.Event(), threading.Event()

    async def program():
        async with POOLS[name](service.url, guard) as (post, _):

            @lameduck.tool("shop")
            async def write():
                async with asyncio.timeout(None) as limit:
                    await asyncio.sleep(0)
                    limit.reschedule(asyncio.get_running_loop().time() + 0.05)
                    await post()

            busy = asyncio.ensure_future(post())
            await asyncio.to_thread(arrived.wait, 30)
            with pytest.raises(TimeoutError):
                async with guard.run("r", retries=False) as run:
                    await run.step("w", write)
            over.set()
            await busy

    service.answer(lambda _: arrived.set() or (over.wait(30) and OK))
    asyncio.run(program())
    assert (len(service.asked), operator.steps("r").items[0].state) == (1, "not_done")


@pytest.mark.parametrize(("status", "state"), [(429, "not_done"), (502, "unknown")])
def test_urllib3s_retry_is_not_sent_after_a_revocation(
    status, state, service, guard, operator, clock
):
    session = guarded(requests.Session(), guard)
    retry = Retry(1, status_forcelist=[status], allowed_methods=None)
    session.mount("http://", HTTPAdapter(max_retries=retry))

    def revoke(_):
        operator.revoke("shop")
        clock.advance("1s")
        return status, {}, {}

    service.answer(revoke, OK)
    attempt(guard, lambda: session.post(service.url, headers=KEYED))
    assert (len(service.asked), operator.steps("run").items[0].state) == (1, state)
