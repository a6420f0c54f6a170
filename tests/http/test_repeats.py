"""Nothing beneath a step sends its write twice, and a write that took effect is never refused."""

import asyncio
import gzip
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event, Thread

import anthropic
import httpx
import httpx2
import openai
import pytest
import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3 import PoolManager, Retry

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


class OAuthSession(requests.Session):
    _client = "As in requests_oauthlib, this is no HTTP client."


def urllib3_retry(url, guard):
    session = guarded(OAuthSession(), guard)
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


class Renewing(httpx.Auth):
    def auth_flow(self, request):
        for token in ("old", "renewed"):
            request.headers["Authorization"] = f"Bearer {token}"
            if (yield request).is_success:
                return


def httpx_auth_handler(url, guard):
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


def with_urllib3(request, body):
    retry = Retry(1, status_forcelist=[429, 502], allowed_methods=None, raise_on_status=False)
    with PoolManager(retries=retry) as pool:
        headers = dict(request.headers)
        return pool.request(request.method, str(request.url), body=body, headers=headers)


def adapter_with_its_own_client(url, guard):
    class Own(BaseAdapter):
        def send(self, request, **_):
            return HTTPAdapter().build_response(request, with_urllib3(request, request.body))

    session = guarded(requests.Session(), guard)
    session.mount(url, Own())
    return lambda headers: session.post(url, headers=headers).raise_for_status()


def transport_with_its_own_client(url, guard):
    class Own(httpx.BaseTransport):
        def handle_request(self, request):
            answer = with_urllib3(request, request.read())
            return httpx.Response(answer.status, content=answer.data)

    client = guarded(httpx.Client(transport=Own()), guard)
    return lambda headers: client.post(url, headers=headers).raise_for_status()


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
    "adapter with its own client": adapter_with_its_own_client,
    "transport with its own client": transport_with_its_own_client,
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


@pytest.mark.parametrize("name", [one for one in RESENDERS if "own client" in one])
def test_a_refusal_of_a_second_try_does_not_speak_for_the_first(name, service, guard):
    send = RESENDERS[name](service.url, guard)
    for first, then in ((502, "OUTCOME_UNKNOWN"), (429, "raised")):
        service.answer((first, {}, {}), (422, {}, {}))
        ends = [attempt(guard, lambda: send(KEYED), run=str(first)) for _ in range(2)]
        assert ends == ["raised", then]


def test_an_adapter_may_send_a_batch_in_parts(service, guard):
    class InParts(BaseAdapter):
        def send(self, request, **_):
            del request.headers["Content-Length"]
            answers = [with_urllib3(request, part) for part in request.body.split()]
            return HTTPAdapter().build_response(request, answers[-1])

    session = guarded(requests.Session(), guard)
    session.mount(service.url, InParts())
    assert attempt(guard, lambda: session.post(service.url, data=b"ada bob")) == "done"
    assert [one.body for one in service.asked] == [b"ada", b"bob"]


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


@pytest.mark.parametrize("name", ["openai", "httpx auth", "own loop"])
def test_a_write_is_not_sent_again_when_the_page_that_it_redirects_to_fails(name, service, guard):
    send = RESENDERS[name](service.url, guard)
    made = (303, {"Location": "/orders/1"}, b"")
    if name == "httpx auth":
        client = guarded(httpx.Client(auth=Renewing(), follow_redirects=True, verify=False), guard)
        send = lambda _: client.post(service.url, files={"a": b"a"}).raise_for_status()  # noqa: E731
    for number, fault in enumerate([(502, SOON, {}), (429, SOON, {}), (401, {}, {})], start=1):
        service.answer(made, fault, made, OK)
        ends = [attempt(guard, lambda: send({}), run=str(number)) for _ in range(2)]
        assert ends == ["raised", "OUTCOME_UNKNOWN"]
        assert [asked.method for asked in service.asked].count("POST") == number


@pytest.mark.parametrize("follows", [False, True])
def test_a_redirect_that_is_not_followed_is_no_reason_to_write_again(follows, service, guard):
    client = guarded(httpx.Client(follow_redirects=follows, verify=False), guard)
    made = (303, {"Location": "orders/a b"}, b"")
    service.answer(lambda asked: made if asked.method == "POST" else OK)

    def write():
        with suppress(httpx.HTTPStatusError):
            client.post(service.url).raise_for_status()
        client.post(service.url)

    assert attempt(guard, write) == ("done" if follows else "raised")
    assert [asked.method for asked in service.asked].count("POST") == 1 + follows


REBUILT = {
    "the time": lambda n: {"json": {"to": "ada", "at": f"2030-06-03T09:00:0{n}.12345{n}+00:00"}},
    "a signature": lambda n: {"data": {"to": "ada", "timestamp": 10**n, "signature": f"a{n}"}},
    "a count": lambda n: {"json": {"to": "ada", "retryCount": n}},
    "a key": lambda n: {"json": {"idempotency_key": f"key-{n}", "to": "ada"}},
    "an RPC's id": lambda n: {"json": {"jsonrpc": "2.0", "method": "pay", "id": n}},
    "gzip": lambda n: {"content": gzip.compress(b"ada", mtime=n)},
}


@pytest.mark.parametrize("what", REBUILT)
def test_a_lost_write_that_is_built_anew_is_still_the_same(what, service, guard):
    client = guarded(httpx.Client(verify=False), guard)
    service.answer((504, {}, {}), OK)

    def write():
        client.post(service.url, **REBUILT[what](1))
        client.post(service.url, json={"jsonrpc": "2.0", "params": {"id": 1}, "id": 1})
        client.post(service.url, **REBUILT[what](2))

    assert (attempt(guard, write), len(service.asked)) == ("raised", 2)


def test_a_retry_of_the_whole_tool_does_not_make_its_earlier_write_again(service, guard):
    client = guarded(httpx.Client(base_url=service.url, verify=False), guard)
    service.answer(OK, OK, (429, SOON, {}), OK)

    def write():
        for path in ("/login", "/orders", "/receipts"):
            client.post(path, json={}).raise_for_status()

    def retried():
        with suppress(httpx.HTTPError):
            return write()
        return write()

    assert [attempt(guard, retried) for _ in range(2)] == ["raised", "OUTCOME_UNKNOWN"]
    assert [one.path for one in service.asked] == ["/login", "/orders", "/receipts", "/login"]


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize("how", ["a timeout", "a cancellation", "polling"])
def test_a_write_that_a_step_stopped_waiting_for_is_not_sent_again(how, has_ended, service, guard):
    client, arrived, go_on = guarded(httpx.Client(verify=False), guard), Event(), Event()
    service.answer(lambda _: (arrived.set(), go_on.wait(60)) and OK, OK)

    def write():
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(client.post, service.url)
            arrived.wait(60)
            with suppress(TimeoutError):
                first.cancel() if how == "a cancellation" else first.result(0)
            if has_ended:
                go_on.set()
                first.result(60) if how == "polling" else first.exception(60)
            try:
                client.post(service.url)
            finally:
                go_on.set()

    is_meant = has_ended and how == "polling"
    ended = attempt(guard, write)
    assert (ended == "done", len(service.asked)) == (is_meant, 1 + is_meant)


def test_a_worker_that_is_looked_in_on_may_mean_the_same_write_twice(service, guard):
    client, arrived, go_on = guarded(httpx.Client(verify=False), guard), Event(), Event()
    service.answer(lambda _: (arrived.set(), go_on.wait(60)) and OK)

    def write():
        with ThreadPoolExecutor(1) as pool:
            ticks = pool.submit(lambda: [client.post(service.url) for _ in range(3)])
            arrived.wait(60)
            with suppress(TimeoutError):
                ticks.result(0)
            go_on.set()
            ticks.result()

    assert (attempt(guard, write), len(service.asked)) == ("done", 3)


@pytest.mark.parametrize("second", ["handed over before", "handed over after", "above the waiter"])
def test_only_work_that_can_know_of_a_timeout_is_taken_for_a_retry(second, service, guard):
    client, arrived, go_on = guarded(httpx.Client(verify=False), guard), Event(), Event()
    service.answer(lambda _: (arrived.set(), go_on.wait(60)) and OK, OK)
    looked_in = Event()

    def look_in(pool):
        first = pool.submit(client.post, service.url)
        arrived.wait(60)
        with suppress(TimeoutError):
            first.result(0)

    def post(pool):
        pool.submit(look_in, pool).result() if second == "above the waiter" else looked_in.wait(60)
        try:
            client.post(service.url)
        finally:
            go_on.set()

    def write():
        with ThreadPoolExecutor(3) as pool:
            if second == "handed over after":
                look_in(pool)
            posted = pool.submit(post, pool)
            if second == "handed over before":
                look_in(pool)
            looked_in.set()
            posted.result()

    is_meant = second == "handed over before"
    ended = attempt(guard, write)
    assert (ended == "done", len(service.asked)) == (is_meant, 1 + is_meant)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_task_that_its_retry_has_overtaken_does_not_write_too(has_ended, service, guard):
    client, arrived, go_on = guarded(httpx.Client(verify=False), guard), Event(), Event()
    service.answer(OK, lambda _: (arrived.set(), go_on.wait(60)) and OK, OK)
    is_overtaken = Event()

    def write():
        client.get(service.url)
        with ThreadPoolExecutor(2) as pool:
            slow = pool.submit(lambda: is_overtaken.wait(60) and client.post(service.url))
            with suppress(TimeoutError):
                slow.result(0)
            retry = pool.submit(client.post, service.url)
            arrived.wait(60)
            if has_ended:
                go_on.set()
                retry.result()
            is_overtaken.set()
            slow.exception(60)
            go_on.set()

    attempt(guard, write)
    assert [one.method for one in service.asked] == ["GET", "POST"]


def test_the_same_write_may_be_meant_twice_whatever_ordinary_error_came_between(service, guard):
    client = guarded(httpx.Client(base_url=service.url, verify=False), guard)
    service.answer(OK, (422, {}, {}), OK, (503, {}, {}), OK, OK, (429, SOON, {}), OK)
    asked = ["POST /tick", "POST /x", "POST /tick", "GET /x", "GET /x", *["POST /tick"] * 3]
    assert attempt(guard, lambda: [client.request(*one.split()) for one in asked]) == "done"


@pytest.mark.parametrize(
    ("first", "happened"),
    [
        ((307, {"Location": "/orders/"}, b""), False),
        ((307, {"Location": "/orders/1"}, b""), True),
        ("a token", False),
        ("a token, unguarded", False),
    ],
)
def test_a_move_or_a_request_for_a_token_is_no_effect(service, guard, first, happened):
    session = guarded(requests.Session(), guard)
    service.answer(OK if isinstance(first, str) else first, (422, {}, {}))

    def write():
        if isinstance(first, str):
            grant = {"grant_type": "client_credentials"}
            (session if first == "a token" else requests).post(f"{service.url}/oauth/token", grant)
        session.post(f"{service.url}/orders").raise_for_status()

    assert attempt(guard, write) == "raised"
    assert (attempt(guard, write) == "OUTCOME_UNKNOWN") is happened


def test_tenants_who_share_a_client_are_each_held_to_their_own_rules(service, tmp_path):
    store, client = tmp_path / "store.db", httpx.Client(verify=False)
    with lameduck.Guard(store, caller="ada") as ada, lameduck.Guard(store, caller="bob") as bob:
        for tenant in (ada, bob):
            guarded(client, tenant, "crm")
        with lameduck.Operator(store) as operator:
            operator.revoke("crm", caller="ada", new=True)
        post = partial(client.post, service.url)
        ends = [attempt(ada, post, run="ada's"), attempt(bob, post, run="bob's")]
    assert (ends, len(service.asked)) == (["DENIED", "done"], 1)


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
