import asyncio
import gzip
import json
import os
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import timedelta
from functools import partial

import httpx
import httpx2
import pytest
import requests
from urllib3 import Retry

import lameduck
from lameduck.capabilities import imposing
from lameduck.http import Rule, guarded
from lameduck.store.database import Mode
from lameduck.store.store import Store
from tests.http.service import HANG_UP

OK = (200, {}, {"id": 1})
SPENT = (429, {}, {"error": {"type": "insufficient_quota"}})
FORBIDDEN = (403, {}, {"message": "Not yours"})
RETIRED = (404, {}, {"error": {"code": "model_not_found", "message": "It has been deprecated"}})
FAILED = (httpx.HTTPStatusError, httpx2.HTTPStatusError, requests.HTTPError)


@pytest.fixture
def guard(tmp_path, clock):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        yield guard


@pytest.fixture(params=["httpx", "httpx2", "requests", "async httpx", "async httpx2"])
def connect(request, guard, service):
    """Makes guarded clients of one library, each as a blocking `send(method, path)`."""
    library = httpx2 if "2" in request.param else httpx
    closers = []
    with asyncio.Runner() as runner:

        def connect(capability=None, guard=guard, **options):
            if request.param == "requests":
                client, wait = requests.Session(), lambda value: value
            elif "async" in request.param:
                client = library.AsyncClient(verify=False)
                wait = lambda call: runner.run(call, context=copy_context())  # noqa: E731
            else:
                client, wait = library.Client(verify=False), lambda value: value
            assert guarded(client, guard, capability, **options) is client
            closers.append(
                lambda: wait(client.aclose() if "async" in request.param else client.close())
            )
            return lambda method, path="/", **kw: wait(
                client.request(method, service.url + path, **kw)
            )

        yield connect
        for close in closers:
            close()


def refused(send, *args, **options):
    with pytest.raises(lameduck.Refused) as caught:
        send(*args, **options)
    return caught.value


def test_a_lasting_loss_stops_later_requests_also_after_a_restart(
    connect, service, tmp_path, clock
):
    service.answer(SPENT)
    assert connect()("POST").json() == SPENT[2]
    restarted = connect(guard=lameduck.Guard(tmp_path / "store.db", clock=clock))
    assert refused(restarted, "GET", "/elsewhere").code == "QUOTA_EXHAUSTED"
    assert len(service.asked) == 1


def test_an_occasional_call_is_let_through_and_a_success_lifts_the_loss(connect, service, clock):
    send = connect()
    service.answer(SPENT, SPENT, OK)
    send("POST")
    clock.advance("31s")
    assert send("POST").status_code == 429
    clock.advance("31s")
    clock.set(refused(send, "POST").retry_at)
    assert [send("POST").status_code for _ in range(3)] == [200] * 3


def test_another_caller_or_credential_is_not_held_back(connect, service, tmp_path):
    send, old = connect(), {"Authorization": "Bearer old-secret"}
    service.answer((401, {"WWW-Authenticate": 'Bearer error="invalid_token"'}, b""), OK)
    send("GET", headers=old)
    assert refused(send, "GET", headers=old).code == "CREDENTIAL_EXPIRED"
    other = connect(guard=lameduck.Guard(tmp_path / "store.db", caller="other"))
    assert other("GET", headers=old).status_code == 200
    assert send("GET", headers={"Authorization": "Bearer renewed"}).status_code == 200


def test_no_secret_in_a_request_is_stored(connect, service, tmp_path):
    service.answer((200, {"Sunset": "2099-01-01"}, {"ok": False, "error": "missing_scope"}))
    path = "/bot123456:SECRETinPath/send?key=SECRETinQuery"
    connect()("POST", path, headers={"Authorization": "Bearer SECRETinHeader"})
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*") if file.is_file())
    assert b"missing_scope" in stored
    assert b"SECRET" not in stored


def test_one_page_or_record_does_not_shut_off_the_host(connect, service):
    send = connect()
    service.answer((404, {}, b""), (404, {}, b""), FORBIDDEN, OK)
    assert [send("GET", "/missing").status_code for _ in range(2)] == [404, 404]
    send("GET", "/records?id=1")
    assert refused(send, "GET", "/records?id=1").code == "DENIED"
    assert send("GET", "/records?id=2").status_code == 200
    send("PUT", "/permissions")
    assert send("GET", "/records?id=1").status_code == 200


def test_a_retired_model_does_not_shut_off_its_successor(connect, service):
    send = connect()
    service.answer(RETIRED, OK)
    send("POST", "/chat", json={"model": "old", "input": "a"})
    assert (
        refused(send, "POST", "/chat", json={"model": "old", "input": "b"}).code == "TOOL_RETIRED"
    )
    assert send("POST", "/chat", json={"model": "new"}).status_code == 200


def test_a_passing_limit_is_waited_out_or_says_how_long(connect, service, clock):
    send, start = connect(), clock()
    service.answer((429, {"Retry-After": "20"}, b""), OK, (429, {"Retry-After": "600"}, b""))
    send("GET")
    assert send("GET").status_code == 200
    assert clock() - start == timedelta(seconds=20)
    send("GET")
    refusal = refused(send, "GET")
    assert (refusal.code, refusal.retry_at) == ("RATE_LIMITED", clock.after("10m"))


@pytest.mark.parametrize("packed", [False, True])
def test_a_refusal_inside_a_200_is_seen(connect, service, packed):
    body = json.dumps({"ok": False, "error": "token_revoked"}).encode()
    headers = {"Content-Encoding": "gzip"} if packed else {}
    service.answer((200, headers, iter([gzip.compress(body) if packed else body])))
    send = connect()
    assert send("POST").content == body
    assert refused(send, "POST").code == "CREDENTIAL_EXPIRED"


def test_malformed_headers_fail_nothing(connect, service):
    service.answer((200, {"Sunset": "é", "RateLimit": '"', "X-RateLimit-Limit": "9" * 16}, {}))
    response = connect()("GET")
    assert (response.json(), response.elapsed > timedelta(0)) == ({}, True)


def test_a_declared_limit_and_a_users_rule_apply(connect, service, guard, clock):
    guard.limit("crm", 2, per="1m")
    send, start = connect("crm", rules=[Rule("retired", "service", statuses=[418])]), clock()
    service.answer(OK, OK, (418, {}, b""))
    for _ in range(3):
        send("GET")
    assert clock() - start == timedelta(minutes=1)
    assert refused(send, "GET", "/other").code == "TOOL_RETIRED"


def test_a_sunset_seen_outside_a_run_stops_a_plan_but_no_single_request(
    connect, service, guard, clock
):
    send = connect("crm")
    service.answer((200, {"Sunset": clock.after("30s").isoformat()}, {}))
    send("GET")
    with pytest.raises(lameduck.Parked, match="HANDOFF_REQUIRED"), guard.run("r", {"crm": 5}):
        pass
    assert send("GET").status_code == 200


def one_step(guard, function, key="step", run="run"):
    with guard.run(run) as entered:
        return entered.step(key, lameduck.tool("crm")(function))


def test_a_quota_that_falls_stops_the_plan_at_the_next_step(connect, service, guard):
    def quota(limit):
        fields = {"RateLimit-Policy": f"h;q={limit};w=3600", "RateLimit": f"h;r={limit - 9};t=3000"}
        return 200, fields, {}

    send = connect(guard=None)
    service.answer(quota(1000), quota(1000), quota(100))
    call = lameduck.tool("crm")(lambda: send("POST").status_code)
    with pytest.raises(lameduck.Parked) as parked, guard.run("plan", {"crm": 500}) as run:
        for number in range(500):
            run.step(str(number), call)
    assert (parked.value.code, len(service.asked)) == ("QUOTA_EXHAUSTED", 3)


@pytest.mark.parametrize("capability", [None, "crm", "vendor"])
def test_a_refused_step_parks_and_runs_again_later(connect, service, guard, clock, capability):
    send = connect(capability)
    service.answer(OK, SPENT, OK)

    def write():
        send("GET")
        send("POST").raise_for_status()
        return "done"

    for _ in range(2):
        with pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED"):
            one_step(guard, write)
    assert len(service.asked) == 2
    clock.advance("5m")
    assert one_step(guard, write) == one_step(guard, write, "next") == "done"


@pytest.mark.parametrize("earlier", [OK, (500, {}, b""), HANG_UP])
def test_a_refusal_after_a_possible_effect_leaves_the_step_unknown(
    connect, service, guard, earlier
):
    send = connect()
    service.answer(earlier, FORBIDDEN)

    def write():
        with suppress(OSError, httpx.TransportError, httpx2.TransportError):
            send("POST", "/first")
        send("POST", "/second").raise_for_status()

    with pytest.raises(FAILED):
        one_step(guard, write)
    with pytest.raises(lameduck.Parked, match="OUTCOME_UNKNOWN"):
        one_step(guard, write)


@pytest.mark.parametrize(
    "then",
    [partial(json.loads, "{"), partial(os.stat, "no such file"), partial(zlib.decompress, b"?")],
)
def test_a_handled_refusal_says_nothing_of_a_later_failure(connect, service, guard, then):
    send = connect()
    service.answer(FORBIDDEN)

    def write():
        with suppress(*FAILED):
            send("POST").raise_for_status()
        then()

    with pytest.raises((ValueError, OSError, zlib.error)):
        one_step(guard, write)
    with pytest.raises(lameduck.Parked, match="OUTCOME_UNKNOWN"):
        one_step(guard, write)


def test_a_tools_own_error_for_a_refusal_parks_the_run(connect, service, guard):
    send = connect()
    service.answer((200, {}, {"ok": False, "error": "missing_scope", "needed": "chat:write"}))
    with pytest.raises(lameduck.Parked, match=r"DENIED.*chat:write"):
        one_step(guard, lambda: send("POST").json()["ts"])


def test_a_refusal_that_the_tool_rewords_still_parks_the_run(connect, service, guard):
    send = connect()
    service.answer(SPENT)

    def write():
        try:
            send("POST").raise_for_status()
        except FAILED:
            raise RuntimeError("The CRM said no") from None

    with pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED"):
        one_step(guard, write)


def test_one_forbidden_record_fails_its_step_and_no_other(connect, service, guard):
    send = connect()
    service.answer(FORBIDDEN, OK)

    @lameduck.tool("crm")
    def write(number):
        send("POST", f"/{number}").raise_for_status()

    with guard.run("batch") as run:
        with pytest.raises(FAILED):
            run.step("1", write, 1)
        run.step("2", write, 2)
        run.step("1", write, 1)
    assert [asked.path for asked in service.asked] == ["/1", "/2", "/1"]


def test_a_rate_limited_step_waits_and_goes_again(connect, service, guard, clock):
    send, start = connect(), clock()
    service.answer((429, {"Retry-After": "30"}, b""), OK)
    one_step(guard, lambda: send("POST").raise_for_status() and None)
    assert (clock() - start, len(service.asked)) == (timedelta(seconds=30), 2)


def test_a_tools_own_retries_cost_one_request(connect, service, guard):
    send = connect()
    service.answer(SPENT)

    def stubborn():
        while True:
            send("POST")

    with pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED"):
        one_step(guard, stubborn)
    assert len(service.asked) == 1


def test_a_tool_with_a_fallback_is_not_stopped(connect, service, guard):
    send = connect()
    service.answer(RETIRED, OK)

    def ask():
        return [send("POST", json={"model": name}).status_code for name in ("old", "new")]

    assert one_step(guard, ask) == one_step(guard, ask, "next") == [404, 200]
    assert len(service.asked) == 3


def test_a_tool_that_ignores_what_was_held_back_is_stopped(connect, service, guard):
    send = connect()
    service.answer(RETIRED)
    send("POST", json={"model": "old", "input": "a"})

    def careless():
        send("POST", json={"model": "old", "input": "b"})

    def stubborn():
        while True:
            careless()

    for tool in (careless, stubborn):
        with pytest.raises(lameduck.Parked, match="TOOL_RETIRED"):
            one_step(guard, tool, run=tool.__name__)
    assert len(service.asked) == 1


def test_a_keyed_retry_beneath_requests_counts_as_a_possible_effect(service, guard):
    session = guarded(requests.Session(), guard)
    session.headers["Idempotency-Key"] = "1"
    retry = Retry(1, status_forcelist=[500], allowed_methods=None)
    session.get_adapter(service.url).max_retries = retry
    service.answer((500, {}, b""), FORBIDDEN)
    for expected in (requests.HTTPError, lameduck.Parked):
        with pytest.raises(expected):
            one_step(guard, lambda: session.post(service.url).raise_for_status())
    assert len(service.asked) == 2


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
@pytest.mark.parametrize(
    ("status", "kind"),
    [(200, "application/json"), (200, "text/event-stream"), (503, "text/event-stream")],
)
def test_a_stream_reaches_its_reader_as_it_comes(service, guard, library, status, kind):
    read = threading.Event()

    def parts():
        yield b"first"
        yield b"second" if read.wait(10) else b"too late"

    service.answer((status, {"Content-Type": kind}, parts()))
    with streamed(library, guard, service.url) as chunks:
        assert next(chunks) == b"first"
        read.set()
        assert list(chunks) == [b"second"]


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
@pytest.mark.parametrize("padding", [0, 200_000])
def test_a_streamed_error_is_left_whole(service, guard, library, padding):
    body = gzip.compress(json.dumps(SPENT[2]).encode() + b" " * padding, 0)
    service.answer((429, {"Content-Encoding": "gzip"}, body))
    with streamed(library, guard, service.url) as chunks:
        assert b"".join(chunks) == body
    if not padding:
        assert refused(streamed(library, guard, service.url).__enter__).code == "QUOTA_EXHAUSTED"


@contextmanager
def streamed(library, guard, url):
    if library is requests:
        with guarded(requests.Session(), guard) as session:
            yield session.get(url, stream=True).raw.stream(decode_content=False)
    else:
        with (
            guarded(library.Client(verify=False), guard) as client,
            client.stream("GET", url) as response,
        ):
            yield response.iter_raw()


def test_a_mock_transport_and_the_users_hooks_still_work(guard):
    client = httpx.Client(
        transport=httpx.MockTransport(lambda _: httpx.Response(429, json=SPENT[2])),
        event_hooks={"response": [httpx.Response.raise_for_status]},
    )
    guarded(guarded(client), guard)
    with pytest.raises(httpx.HTTPStatusError):
        client.get("https://service.invalid")
    assert refused(client.get, "https://service.invalid").code == "QUOTA_EXHAUSTED"


def test_requests_that_meet_one_limit_together_do_not_lengthen_the_wait(service, guard, clock):
    together, start = threading.Barrier(16), clock()

    def limited(_):
        together.wait(30)
        return 429, {}, b""

    service.answer(limited)
    with guarded(httpx.Client(verify=False), guard) as client, ThreadPoolExecutor(16) as pool:
        list(pool.map(client.get, [service.url] * 16))
        service.answer(OK)
        assert client.get(service.url).status_code == 200
    assert clock() - start == timedelta(seconds=2)


def test_an_operators_word_binds_a_client_outside_a_run(connect, service, tmp_path):
    send, store = connect("crm"), Store(tmp_path / "store.db")
    service.answer(OK, SPENT, OK)
    send("POST")
    store.transact(Mode.WRITE, imposing.revoke, "crm", None, "audit", 0)
    assert refused(send, "POST").code == "DENIED"
    for status in (429, 200):
        store.transact(Mode.WRITE, imposing.restore, "crm", None, 0)
        assert send("POST").status_code == status


def test_a_loss_is_shared_through_either_store(service, store_url, clock):
    service.answer(SPENT, OK)
    first, second = (
        guarded(requests.Session(), lameduck.Guard(store_url, clock=clock)) for _ in range(2)
    )
    first.post(service.url)
    clock.set(refused(second.post, service.url).retry_at)
    assert second.post(service.url).status_code == first.post(service.url).status_code == 200


def test_what_cannot_be_guarded_is_named(guard):
    with pytest.raises(TypeError, match="str cannot be guarded"):
        guarded("https://service.invalid", guard)
    with pytest.raises(TypeError, match="capability="):
        guarded(requests.Session(), "crm")


def write_in_a_run(guard, call):
    with guard.run("batch") as run:
        return run.step("row", lameduck.tool("crm")(call))


def test_a_write_that_never_connected_is_made_on_resume(connect, service, guard):
    send, url = connect(), service.url

    def add():
        return send("POST").status_code

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        service.url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(lameduck.Parked, match="UNAVAILABLE"):
            write_in_a_run(guard, add)
    service.url = url
    service.answer(OK)
    assert write_in_a_run(guard, add) == 200


def test_a_transport_of_ones_own_may_have_sent_it_and_the_traceback_says_so(guard):
    def fail(request):
        raise httpx.ConnectError("on the second try")

    client = guarded(httpx.Client(transport=httpx.MockTransport(fail)), guard)

    def add():
        client.post("http://127.0.0.1/")

    with pytest.raises(httpx.ConnectError, match="Step 'row' of run 'batch' may or may not"):
        write_in_a_run(guard, add)
    with pytest.raises(lameduck.Parked, match="OUTCOME_UNKNOWN"):
        write_in_a_run(guard, add)


def test_a_run_that_waits_for_a_credential_says_how_to_end_the_hold(connect, service, guard):
    send = connect()
    service.answer((401, {"WWW-Authenticate": 'Bearer error="invalid_token"'}, b""))

    def add():
        send("POST").raise_for_status()

    with pytest.raises(lameduck.Parked, match=r"held until 20.*`lameduck restore crm`"):
        write_in_a_run(guard, add)
