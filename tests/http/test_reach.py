"""A loss reaches as far as its evidence, and what is held back fails as the service would."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import anthropic
import httpx
import openai
import pytest
import requests

import lameduck
from lameduck.http import guarded

OK = (200, {}, {"id": "1"})
RETIRED = (404, {}, {"error": {"code": "model_not_found", "message": "It has been deprecated"}})
NO_SCOPE = (200, {}, {"ok": False, "error": "missing_scope"})
EVENTS = {"Content-Type": "text/event-stream"}
MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def guard(tmp_path, clock):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        yield guard


@pytest.fixture
def operator(tmp_path, clock, guard):
    return lameduck.Operator(tmp_path / "store.db", clock=clock)


@pytest.fixture(params=["httpx", "requests"])
def client(request, guard):
    made = httpx.Client(verify=False) if request.param == "httpx" else requests.Session()
    with guarded(made, guard):
        yield made


@pytest.fixture
def job(guard, client, service):
    """Makes one request in a step of a new run, and says how that ended."""
    runs = iter(range(1000))

    @lameduck.tool("api")
    def call(method, path, body):
        client.request(method, service.url + path, json=body).raise_for_status()

    def job(method="POST", path="/", body=None, needs=1, calls=1):
        try:
            with guard.run(f"run-{next(runs)}", {"api": needs}, per_step="1s") as run:
                for number in range(calls):
                    run.step(str(number), call, method, path, body)
        except lameduck.Parked as parked:
            return parked.code
        except (httpx.HTTPStatusError, requests.HTTPError) as error:
            return error.response.status_code
        return "done"

    return job


def prompt(model, text="Hello"):
    return {"model": model, "input": text}


def test_each_model_is_a_capability_of_its_own(job, service, operator, clock):
    service.answer(RETIRED, OK)
    ends = [job(body=prompt(model)) for model in ("old", "old", "new")]
    assert (ends, len(service.asked)) == (["TOOL_RETIRED", "TOOL_RETIRED", "done"], 2)
    operator.restore("model/old")
    operator.retire("model/new", deadline=clock.after("1m"))
    clock.advance("2m")
    assert [job(body=prompt(model)) for model in ("old", "new")] == ["done", "TOOL_RETIRED"]


def test_one_endpoints_refusal_stops_no_other(job, service, operator):
    service.answer(NO_SCOPE, OK)
    ends = [job(path=path) for path in ("/chat.post", "/chat.post", "/files.add")]
    assert (ends, len(service.asked)) == (["DENIED", "DENIED", "done"], 2)
    operator.restore("api")
    assert job(path="/chat.post") == "done"


def test_one_oversized_request_stops_no_other(job, service):
    too_dear = {"error": {"message": "This request requires more credits, or fewer max_tokens."}}
    service.answer(*[(402, {}, too_dear)] * 4, OK)
    assert [job(body=prompt("m", str(n))) for n in range(5)] == [402] * 4 + ["done"]


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (404, "model: m-1", "TOOL_RETIRED"),
        (402, "Insufficient credits", "QUOTA_EXHAUSTED"),
        (403, "Key limit exceeded (total limit)", "QUOTA_EXHAUSTED"),
        (401, "Who are you?", "CREDENTIAL_EXPIRED"),
    ],
)
def test_three_refusals_of_an_unknown_vendor_are_a_loss(job, service, status, message, code):
    refusal = (status, {}, {"error": {"type": "not_found_error", "message": message}})
    service.answer(refusal, refusal, OK, refusal)
    ends = [job(body=prompt("m-1", f"task {n}")) for n in range(7)]
    assert ends == [status, status, "done", status, status, code, code]
    assert len(service.asked) == 6


@pytest.mark.parametrize("status", [403, 404, 410])
def test_refusals_about_records_are_no_loss(job, service, status):
    service.answer(lambda asked: (status, {}, {"message": f"No record {asked.path[-4:]} for you"}))
    assert [job(path=f"/records/{n}") for n in range(1000, 1005)] == [status] * 5


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, {"error": {"type": "invalid_request_error", "message": "Invalid API Key provided"}}),
        (
            400,
            {"code": "Client specified an invalid argument", "error": "Incorrect API key provided"},
        ),
    ],
)
def test_a_bad_key_without_a_code_is_known_at_once(job, service, status, body):
    service.answer((status, {}, body))
    assert [job(path="/a"), job(path="/b")] == ["CREDENTIAL_EXPIRED"] * 2
    assert len(service.asked) == 1


def test_one_exports_sunset_retires_nothing_else(job, service, clock):
    service.answer((200, {"Sunset": clock.after("5s").isoformat()}, {}), OK)
    assert [job("GET", "/exports/latest"), job("GET", "/orders", needs=50)] == ["done"] * 2


def test_a_sunset_of_many_records_is_their_apis(job, service, clock):
    service.answer((200, {"Sunset": clock.after("10m").isoformat()}, {}))
    ends = [job("GET", f"/v1/contacts/{n}", needs=5000) for n in range(4)]
    assert ends == ["done"] * 3 + ["HANDOFF_REQUIRED"]


@pytest.mark.parametrize(
    "answer",
    [
        (429, {"Retry-After": "86400"}, {}),
        (429, {}, {"error": {"type": "usage_limit_reached", "resets_in_seconds": 86400}}),
        (200, {"RateLimit": "limit=9, remaining=0, reset=86400"}, {}),
        (200, {"Sunset": "tonight"}, {}),
    ],
)
def test_what_was_only_observed_is_tested_within_the_hour(job, service, clock, answer):
    status, headers, body = answer
    headers = {"Sunset": clock.after("2h").isoformat()} if "Sunset" in headers else headers
    service.answer((status, headers, body), OK)
    job()
    clock.advance("59m")
    assert job(needs=9000) in ("QUOTA_EXHAUSTED", "HANDOFF_REQUIRED")
    assert len(service.asked) == 1
    clock.advance("1m")
    assert job(needs=9000, calls=3) == "done"


def test_a_stated_reset_is_still_the_time_to_retry(client, service, clock):
    service.answer((429, {}, {"error": {"resets_at": int(clock.after("5h").timestamp())}}))
    client.post(service.url)
    with pytest.raises(lameduck.Refused, match="QUOTA_EXHAUSTED") as held:
        client.post(service.url)
    assert held.value.retry_at == clock.after("5h")


def test_requests_wait_for_the_one_that_tests_a_loss(client, service, clock):
    arrived = threading.Event()

    def slowly(_):
        arrived.wait(0.1)
        return OK

    service.answer((429, {"Retry-After": "40000"}, {}), slowly, OK)
    client.post(service.url)
    clock.advance("1d")
    with ThreadPoolExecutor(4) as pool:
        assert [r.status_code for r in pool.map(client.post, [service.url] * 4)] == [200] * 4


def counts(prefix, limit, remaining, reset, suffix=""):
    fields = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"{prefix}-{name}{suffix}": value for name, value in fields.items()}


@pytest.mark.parametrize(
    "headers",
    [
        counts("X-Beta-RateLimit", 100, 0, 3000),
        counts("X-RateLimit", 0, 0, 3000),
        {**counts("X-RateLimit", 30, 0, 3000), "X-RateLimit-Resource": "search"},
    ],
)
def test_a_count_that_does_not_bind_the_work_stops_none(job, service, headers):
    service.answer((200, headers, {}))
    assert job(needs=3, calls=3) == "done"


def test_a_count_that_can_be_overdrawn_is_not_believed_again(job, service, clock):
    service.answer((200, counts("X-RateLimit", 100, 0, 86400), {}))
    assert job(needs=3, calls=3) == "QUOTA_EXHAUSTED"
    clock.advance("1h")
    assert job(needs=3, calls=3) == "done"


def test_one_models_empty_count_stops_only_that_model(job, service):
    service.answer((200, counts("x-ratelimit", 50, 0, "5h", "-requests"), {}), OK)
    ends = [job(body=prompt(model)) for model in ("a", "a", "b")]
    assert (ends, len(service.asked)) == (["done", "QUOTA_EXHAUSTED", "done"], 2)


def test_a_count_that_refills_over_a_day_is_no_count_per_minute(job, service):
    service.answer((200, counts("x-ratelimit", 14400, 14399, "6s", "-requests"), {}))
    assert [job(), job(needs=14000), job(needs=25000)] == ["done", "done", "QUOTA_EXHAUSTED"]


@pytest.mark.parametrize(("needs", "end", "sent"), [(10, "done", 10), (11, "QUOTA_EXHAUSTED", 3)])
def test_a_quota_in_tokens_gates_a_plan_once_their_use_is_known(job, service, needs, end, sent):
    def answer(_):
        left = 10_000 - 1000 * len(service.asked)
        return 200, counts("x-ratelimit", 10_000, left, 40_000, "-tokens"), {}

    service.answer(answer)
    assert (job(body=prompt("m"), needs=needs, calls=needs), len(service.asked)) == (end, sent)


def jwt(**claims):
    body = base64.urlsafe_b64encode(json.dumps({"iss": "idp", **claims}).encode()).decode()
    return {"Authorization": f"Bearer eyJhbGciOiJSUzI1NiJ9.{body.rstrip('=')}.c2ln"}


def signed(key, signature):
    value = f"AWS4-HMAC-SHA256 Credential={key}/20300101/eu/s3/aws4_request, Signature={signature}"
    return {"Authorization": value}


@pytest.mark.parametrize(
    ("first", "renewed", "other"),
    [
        (jwt(sub="a", jti=1), jwt(sub="a", jti=2), jwt(sub="b", jti=1)),
        (jwt(sub="a", jti=1), jwt(sub="a", jti=2), jwt(sub="a", scope="more")),
        (signed("AKIAONE", 1), signed("AKIAONE", 2), signed("AKIATWO", 1)),
    ],
)
def test_a_renewed_token_escapes_no_hold(client, service, first, renewed, other):
    service.answer(NO_SCOPE, OK)
    client.post(service.url, headers=first)
    with pytest.raises(lameduck.Refused, match="DENIED"):
        client.post(service.url, headers=renewed)
    assert client.post(service.url, headers=other).json() == OK[2]


def test_a_renewed_token_ends_an_expiry(client, service):
    service.answer((401, {"WWW-Authenticate": 'Bearer error="invalid_token"'}, {}), OK)
    ends = [client.get(service.url, headers=jwt(sub="a", jti=n)).status_code for n in (1, 2)]
    assert ends == [401, 200]


def test_an_answered_challenge_is_no_loss(client, service):
    challenge = (401, {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'}, {})
    service.answer(lambda asked: OK if "Authorization" in asked.headers else challenge)
    digest = httpx.DigestAuth if isinstance(client, httpx.Client) else requests.auth.HTTPDigestAuth
    ends = [client.get(service.url, auth=digest("u", "p")).status_code for _ in range(4)]
    assert ends == [200] * 4


def test_a_held_request_raises_its_librarys_error(client, service):
    service.answer(RETIRED)
    client.post(service.url, json=prompt("old"))
    with pytest.raises((httpx.HTTPStatusError, requests.HTTPError)) as held:
        client.post(service.url, json=prompt("old"))
    assert isinstance(held.value, lameduck.Refused)
    assert (held.value.response.status_code, held.value.response.json()) == (404, RETIRED[2])


@pytest.mark.parametrize("sdk", [openai, anthropic])
def test_a_fallback_on_the_sdks_error_goes_on_working(sdk, service, guard):
    made = (openai.OpenAI if sdk is openai else anthropic.Anthropic)(
        base_url=service.url, api_key="k"
    )
    client = guarded(made, guard)
    create = client.chat.completions.create if sdk is openai else client.messages.create
    service.answer(RETIRED, OK)

    @lameduck.tool("llm")
    def ask():
        try:
            return create(model="old", max_tokens=9, messages=MESSAGES).id
        except sdk.NotFoundError:
            return create(model="new", max_tokens=9, messages=MESSAGES).id

    with guard.run("essay") as run:
        assert [run.step(key, ask) for key in "abc"] == ["1"] * 3
    assert [json.loads(asked.body)["model"] for asked in service.asked] == ["old"] + ["new"] * 3


@pytest.mark.parametrize(
    ("use", "end"),
    [
        (lambda response: "sent", "DENIED"),
        (lambda response: response.json(), "DENIED"),
        (lambda response: response.text, "DENIED"),
        (lambda response: "sent" if response.json()["ok"] else "sent by mail", "sent by mail"),
    ],
)
def test_a_denial_inside_a_200_is_no_success_unless_handled(client, service, guard, use, end):
    service.answer(NO_SCOPE)
    post = lameduck.tool("chat")(lambda: use(client.post(service.url)))
    try:
        with guard.run("run") as run:
            ended = run.step("post", post)
    except lameduck.Parked as parked:
        ended = parked.code
    assert ended == end


THROTTLED = b'event: error\ndata: {"type": "error", "error": {"type": "rate_limit_error"}}\n\n'
TEXT = b'event: content_block_delta\ndata: {"text": "an error"}\n\n'


@pytest.mark.parametrize(("before", "sent"), [(b"event: ping\ndata: {}\n\n", 2), (TEXT * 3, 1)])
def test_an_error_event_is_a_refusal_if_it_comes_first(client, service, guard, clock, before, sent):
    whole, start = before + THROTTLED, clock()
    parts = (whole[at : at + 7] for at in range(0, len(whole), 7))
    service.answer((200, EVENTS, parts), (200, EVENTS, TEXT))

    @lameduck.tool("llm")
    def ask():
        streaming = {"stream": True} if isinstance(client, requests.Session) else {}
        if "event: error" in client.post(service.url, **streaming).text:
            raise RuntimeError("The stream broke off")

    try:
        with guard.run("run") as run:
            run.step("ask", ask)
    except RuntimeError:
        assert guard.handoff("run").code == "OUTCOME_UNKNOWN"
    assert (len(service.asked), clock() - start) == (sent, timedelta(seconds=sent - 1))
