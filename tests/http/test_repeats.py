"""Nothing beneath a step sends its write twice, and a write that took effect is never refused."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Thread

import anthropic
import httpx
import httpx2
import openai
import pytest
import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3 import Retry

import lameduck
from lameduck.http import guarded
from tests.http.service import HANG_UP

OK = (200, {}, {"id": "1"})
SOON = {"retry-after-ms": "1"}
KEYED = {"Idempotency-Key": "order-7"}


def cut_short(_):
    def parts():
        yield b'{"id":'
        raise ConnectionResetError

    return 200, {}, parts()


def sdk_retry(sdk):
    def connect(url, guard):
        client = guarded(sdk(base_url=url, api_key="key", max_retries=1), guard)
        client._sleep_for_retry = lambda **_: None
        return lambda headers: client.post("/", cast_to=object, options={"headers": headers})

    return connect


def urllib3_retry(url, guard):
    session = guarded(requests.Session(), guard)
    session.get_adapter(url).max_retries = Retry(
        1, status_forcelist=[429, 502], allowed_methods=None
    )
    return lambda headers: session.post(url, headers=headers).raise_for_status()


def requests_auth_handler(url, guard):
    def again(response, **options):
        return response if response.ok else response.connection.send(response.request, **options)

    session = guarded(requests.Session(), guard)
    session.hooks["response"].append(again)
    return lambda headers: session.post(url, headers=headers).raise_for_status()


def httpx_auth_handler(url, guard):
    class Renewing(httpx.Auth):
        def auth_flow(self, request):
            for token in ("old", "renewed"):
                request.headers["Authorization"] = f"Bearer {token}"
                if (yield request).is_success:
                    return

    client = guarded(httpx.Client(auth=Renewing(), verify=False), guard)
    return lambda headers: client.post(url, headers=headers).raise_for_status()


def retrying_transport(url, guard):
    class Retrying(httpx2.HTTPTransport):
        def handle_request(self, request):
            with suppress(httpx2.TransportError):
                if (response := super().handle_request(request)).is_success:
                    return response
                response.close()
            return super().handle_request(request)

    client = guarded(httpx2.Client(transport=Retrying(verify=False)), guard)
    return lambda headers: client.post(url, headers=headers).raise_for_status()


def retrying_async_transport(url, guard):
    class Retrying(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            with suppress(httpx.TransportError):
                if (response := await super().handle_async_request(request)).is_success:
                    return response
                await response.aclose()
            return await super().handle_async_request(request)

    async def send(headers):
        async with guarded(httpx.AsyncClient(transport=Retrying(verify=False)), guard) as client:
            (await client.post(url, headers=headers)).raise_for_status()

    return lambda headers: asyncio.run(send(headers))


def own_loop(url, guard):
    session = guarded(requests.Session(), guard)

    def send(headers):
        files = {"file": b"Each try has another boundary."}
        with suppress(requests.RequestException):
            return session.post(url, headers=headers, files=files).raise_for_status()
        return session.post(url, headers=headers, files=files).raise_for_status()

    return send


def until_it_works(send):
    with suppress(requests.RequestException):
        if (response := send()).ok and response.content:
            return response
    return send()


def retrying_adapter(url, guard):
    class Retrying(HTTPAdapter):
        def send(self, request, **options):
            return until_it_works(partial(super().send, request, **options))

    session = guarded(requests.Session(), guard)
    session.mount(url, Retrying())
    return lambda headers: session.post(url, headers=headers).raise_for_status()


def wrapping_adapter(url, guard):
    class Wrapping(BaseAdapter):
        inner = HTTPAdapter(max_retries=Retry(1, status_forcelist=[502], allowed_methods=None))

        def send(self, request, **options):
            return until_it_works(partial(self.inner.send, request.copy(), **options))

    session = guarded(requests.Session(), guard)
    session.mount(url, Wrapping())
    return lambda headers: session.post(url, headers=headers).raise_for_status()


def loop_in_a_pool(url, guard):
    send, pool = own_loop(url, guard), ThreadPoolExecutor(1)
    pool.submit(int).result()
    return lambda headers: pool.submit(send, headers).result()


def sdk_in_a_thread(url, guard):
    send = sdk_retry(openai.OpenAI)(url, guard)

    def in_a_thread(headers):
        ended = Future()

        def work():
            try:
                ended.set_result(send(headers))
            except Exception as error:
                ended.set_exception(error)

        Thread(target=work).start()
        return ended.result()

    return in_a_thread


RESENDERS = {
    "adapter": retrying_adapter,
    "wrapping adapter": wrapping_adapter,
    "pool": loop_in_a_pool,
    "thread": sdk_in_a_thread,
    "openai": sdk_retry(openai.OpenAI),
    "anthropic": sdk_retry(anthropic.Anthropic),
    "urllib3": urllib3_retry,
    "requests auth": requests_auth_handler,
    "httpx auth": httpx_auth_handler,
    "transport": retrying_transport,
    "async transport": retrying_async_transport,
    "own loop": own_loop,
}


@pytest.fixture
def guard(tmp_path, clock):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        yield guard


def attempt(guard, function, effect="write", run="run"):
    """How one entry into a run of one step ends."""
    try:
        with guard.run(run) as entered:
            entered.step("step", lameduck.tool("shop", effect=effect)(lambda: function() and None))
    except lameduck.Parked as parked:
        return parked.code
    except Exception:
        return "raised"
    return "done"


@pytest.mark.parametrize("name", RESENDERS)
def test_a_write_whose_answer_was_lost_is_sent_once(name, service, guard):
    send = RESENDERS[name](service.url, guard)
    for number, lost in enumerate([(502, SOON, b"Bad Gateway"), HANG_UP, cut_short]):
        service.answer(lost, OK)
        ends = [attempt(guard, lambda: send({}), run=str(number)) for _ in range(2)]
        assert (ends, len(service.asked)) == (["raised", "OUTCOME_UNKNOWN"], number + 1)


@pytest.mark.parametrize("name", RESENDERS)
def test_a_retry_that_can_repeat_nothing_is_left_alone(name, service, guard):
    send = RESENDERS[name](service.url, guard)
    safe = [(502, KEYED, "write"), (502, {}, "idempotent"), (502, {}, "read"), (429, {}, "write")]
    for number, (status, headers, effect) in enumerate(safe, start=1):
        service.answer((status, SOON, {}), OK)
        assert attempt(guard, lambda: send(headers), effect, run=str(number)) == "done"  # noqa: B023
        assert len(service.asked) == 2 * number


def test_a_new_key_for_each_try_is_no_key_and_another_write_is_no_repeat(service, guard):
    client = guarded(httpx.Client(verify=False), guard)
    service.answer((500, {}, {}), OK)

    def write():
        client.post(service.url, json=1, headers={"Idempotency-Key": "a"})
        with pytest.raises(httpx.HTTPStatusError, match="OUTCOME_UNKNOWN") as held:
            client.post(service.url, json=1, headers={"Idempotency-Key": "b"})
        assert held.value.response.status_code == 500
        for _ in range(2):
            client.post(service.url, json=2)

    assert attempt(guard, write) == "done"
    assert [asked.body for asked in service.asked] == [b"1", b"2", b"2"]


def test_a_write_from_a_thread_that_the_tool_started_counts(service, guard):
    session = guarded(requests.Session(), guard)
    service.answer(OK, (429, {"Retry-After": "5"}, {}), OK)

    def write():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(session.post, f"{service.url}/orders").result()
        session.post(f"{service.url}/receipts").raise_for_status()

    assert [attempt(guard, write) for _ in range(2)] == ["raised", "OUTCOME_UNKNOWN"]
    assert len(service.asked) == 2


def denied(data, *path):
    error = {"message": "No.", "extensions": {"code": "FORBIDDEN"}, "path": list(path)}
    return {"data": data, "errors": [error]}


@pytest.mark.parametrize(
    ("answers", "happened"),
    [
        ([(200, {}, denied({"a": None, "b": None}, "a", "customer", "email"))], True),
        ([(200, {}, denied(None, "b"))], True),
        ([(200, {}, denied({"a": None, "b": None}, "b"))], True),
        ([(403, {}, denied({"a": {"id": 1}, "b": None}, "b"))], True),
        ([(200, {}, denied(None, "a"))], False),
        ([(200, {}, denied(None))], False),
        ([(303, {"Location": "/orders/1"}, b""), (403, {}, {})], True),
        ([(429, {}, {"total": 9, "updated": 4, "failures": [{"status": 429}]})], True),
        ([(400, {}, {"error": "partial write: field type conflict dropped=1"})], True),
        ([(422, {}, {"results": [{"id": 1}, {"error": "taken"}]})], True),
        ([(400, {}, [{"success": True}, {"success": False}])], True),
        ([(400, {}, {"success": False, "created": 0, "errors": [{"id": "e1"}]})], False),
    ],
)
def test_an_error_after_an_effect_is_no_refusal(service, guard, answers, happened):
    session = guarded(requests.Session(), guard)
    service.answer(*answers)

    def write():
        session.post(service.url, json={"query": "mutation M($x: Int) { a: make {id} b {id} }"})
        raise RuntimeError("The shop said no")

    assert attempt(guard, write) == "raised"
    assert (attempt(guard, write) == "OUTCOME_UNKNOWN") is happened
