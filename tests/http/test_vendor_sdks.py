"""One table of answers, put to each vendor's real SDK."""

import asyncio
import json
import pickle
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from types import SimpleNamespace

import aiohttp
import anthropic
import github
import httpx
import openai
import pytest
import requests
import slack_sdk
import stripe
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

import lameduck
from lameduck.http import guarded
from tests.http import vendors
from tests.http.service import HANG_UP
from tests.http.vendors import GOOGLE, OK, SDKS, SLACK, STRIPE, WAIT

CODES = {
    "dead": "CREDENTIAL_EXPIRED",
    "scope": "DENIED",
    "limit": "RATE_LIMITED",
    "spent": "QUOTA_EXHAUSTED",
}
OF_ONE_RECORD = [(name, "scope") for name in ("boto-json", "boto-xml", "github")]
"""These vendors say the same whether a permission is missing for one record or for all."""
CASES = [(name, case) for name, sdk in SDKS.items() for case in CODES if case in sdk.answers]
NOT_DONE = "INTERRUPTED"
"""The code of a run whose step raised, and is known to have had no effect."""
each_sdk = pytest.mark.parametrize("name", SDKS)
one_context = cache(ssl.create_default_context)


@pytest.fixture(autouse=True)
def _offline_and_quick(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0)
    no_sleep = SimpleNamespace(sleep=lambda _: None, time=time.time)
    monkeypatch.setattr("botocore.endpoint.time", no_sleep)
    monkeypatch.setattr("googleapiclient.http.time", no_sleep)
    monkeypatch.setattr(ssl, "create_default_context", lambda *_, **__: one_context())


@pytest.fixture
def guard(tmp_path):
    with lameduck.Guard(tmp_path / "store.db", policy=lameduck.Policy(retries=False)) as guard:
        yield guard


def step(guard, call, run="order", **options):
    """Make the call in a step. Returns the code that its run stopped with."""

    @lameduck.tool("vendor", **options)
    def act():
        call()

    with suppress(Exception), guard.run(run) as running:
        running.step("act", act)
        return "DONE"
    return guard.handoff(run).code


def raised_by(call):
    with pytest.raises(Exception) as caught:
        call()
    return caught.value


def connect(name, service, guard, **options):
    return SDKS[name].connect(service.url, partial(guarded, guard=guard, **options))


def unguarded(name, service):
    return SDKS[name].connect(service.url, lambda client: client)


@pytest.mark.parametrize(("name", "case"), CASES)
def test_a_refused_write_is_not_done_and_is_not_sent_again(name, case, service, guard):
    service.answer(SDKS[name].answers[case])
    call, code = connect(name, service, guard), CODES[case]
    if (name, case) in OF_ONE_RECORD:
        code = NOT_DONE
    elif (name, case) == ("github", "limit"):
        code = "QUOTA_EXHAUSTED"  # Its headers count the calls that are left, and there are none.
    assert (step(guard, call), step(guard, call, "later"), len(service.asked)) == (code, code, 1)


@pytest.mark.parametrize(("name", "case"), CASES)
def test_a_request_that_is_held_back_fails_as_the_real_one_did(name, case, service, guard):
    service.answer(SDKS[name].answers[case])
    call = connect(name, service, guard)
    real, held = raised_by(call), raised_by(call)
    assert isinstance(real, SDKS[name].error) and len(service.asked) == 1
    assert isinstance(held, type(real)) and isinstance(held, lameduck.Refused)
    assert held.code == CODES[case] == pickle.loads(pickle.dumps(held)).code
    assert str(held).startswith(CODES[case]) and repr(held)
    if case == "limit":
        assert WAIT - 60 < (held.retry_at - datetime.now(UTC)).total_seconds() <= WAIT

    if (name, case) not in OF_ONE_RECORD:  # Another process knows the loss, and not the answer.
        elsewhere = raised_by(connect(name, service, guard))
        assert isinstance(elsewhere, SDKS[name].error) and elsewhere.code == CODES[case]
        assert isinstance(elsewhere, type(real)) or "boto" in name


@each_sdk
@pytest.mark.parametrize("case", ["lost", "5xx"])
def test_a_write_is_sent_again_only_with_a_key(name, case, service, guard):
    service.answer(SDKS[name].answers.get(case, HANG_UP), OK)
    code = step(guard, connect(name, service, guard))
    assert (code, len(service.asked)) == (
        ("DONE", 2) if SDKS[name].keyed else ("OUTCOME_UNKNOWN", 1)
    )
    assert len({asked.headers.get("Idempotency-Key") for asked in service.asked}) == 1


@pytest.mark.parametrize("name", [name for name in SDKS if name not in ("aiohttp", "boto-xml")])
def test_outside_a_step_the_sdk_retries_as_before(name, service, guard):
    service.answer(SDKS[name].answers["5xx"], OK)
    connect(name, service, guard)()
    assert len(service.asked) == 2


@each_sdk
def test_a_callers_error_is_not_done_and_holds_nothing_back(name, service, guard):
    service.answer(SDKS[name].answers["mistake"])
    call = connect(name, service, guard)
    assert [step(guard, call, f"order-{number}") for number in range(4)] == [NOT_DONE] * 4
    assert len(service.asked) == 4


@each_sdk
def test_a_write_that_got_no_connection_is_not_unknown(name, guard):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = SimpleNamespace(url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert step(guard, connect(name, nobody, guard)) == NOT_DONE


@pytest.mark.parametrize("name", ["stripe", "slack", "boto-json", "github", "google", "genai"])
def test_a_refusal_after_a_write_that_worked_leaves_the_step_unknown(name, service, guard):
    service.answer(OK, SDKS[name].answers["dead"])
    call = connect(name, service, guard)
    assert step(guard, lambda: (call(), call())) == "OUTCOME_UNKNOWN"


UNGUARDED = {
    **{name: SDKS[name] for name in SDKS if name not in ("aiohttp", "stripe-session")},
    "httpx": SDKS["aiohttp"]._replace(
        connect=lambda url, _: lambda: httpx.post(url).raise_for_status()
    ),
    "requests": SDKS["aiohttp"]._replace(
        connect=lambda url, _: lambda: requests.post(url).raise_for_status()
    ),
}
for sdk in (openai.OpenAI, anthropic.Anthropic):
    UNGUARDED[sdk.__name__] = SDKS["aiohttp"]._replace(
        connect=lambda url, _, sdk=sdk: partial(
            sdk(base_url=url, api_key="dummy", max_retries=0).post, "/", cast_to=object
        )
    )


@pytest.mark.parametrize("name", UNGUARDED)
def test_an_unguarded_exception_teaches_the_loss_and_proves_nothing(name, service, guard):
    sdk = UNGUARDED[name]
    service.answer(sdk.answers["mistake"])
    call = sdk.connect(service.url, lambda client: client)
    assert step(guard, call, "mistaken") == "OUTCOME_UNKNOWN"
    service.answer(sdk.answers["dead"])
    assert step(guard, call, "first") == "OUTCOME_UNKNOWN"
    assert step(guard, call, "second") == "CREDENTIAL_EXPIRED"
    assert len(service.asked) == 2


def test_an_unguarded_refusal_of_one_operation_stops_others_only_if_repeated(service, guard):
    service.answer(SLACK["scope"], SLACK["scope"], OK, SLACK["scope"])
    call = unguarded("slack", service)
    codes = [step(guard, call, f"order-{number}", effect="read") for number in range(7)]
    assert codes == [NOT_DONE, NOT_DONE, "DONE", *[NOT_DONE] * 3, "DENIED"]


def test_an_unguarded_models_limit_is_that_models_alone(service, guard):
    service.answer(vendors.google_error(429, "RESOURCE_EXHAUSTED", "", "RequestsPerDay"), OK)
    client = vendors.genai_client(service.url)
    client._api_client._retry = lambda send, *args: send(*args)
    call = partial(client.models.generate_content, model="gemini", contents="Hello")
    assert [step(guard, call, run, effect="read") for run in "ab"] == [NOT_DONE, "DONE"]
    with pytest.raises(lameduck.Parked), guard.run("c", needs={"model/gemini": 1}):
        pass


def test_a_guarded_refusal_does_not_vouch_for_an_unguarded_one(service, guard):
    service.answer(SLACK["mistake"], OK, SLACK["mistake"])
    seen, unseen = connect("slack", service, guard), unguarded("slack", service)
    assert step(guard, lambda: (raised_by(seen), unseen(), unseen())) == "OUTCOME_UNKNOWN"


def test_aws_resends_a_read_and_a_write_with_a_client_token(service, guard):
    client = guarded(vendors.aws_client("dynamodb", service.url), guard)
    item = {"TableName": "orders", "Key": {"id": {"S": "1"}}}
    service.answer(HANG_UP, OK, HANG_UP, OK)

    def both():
        client.get_item(**item)
        client.transact_write_items(TransactItems=[{"Delete": item}])

    assert (step(guard, both), len(service.asked)) == ("DONE", 4)


def test_aws_keeps_one_operations_loss_from_another_at_the_same_url(service, guard):
    client = guarded(vendors.aws_client("sns", service.url), guard)
    service.answer(SDKS["boto-xml"].answers["spent"], (200, {}, b"<Response/>"))
    held = [raised_by(partial(client.create_topic, Name="orders")) for _ in range(2)][-1]
    assert held.response["Error"]["Code"] == "ServiceQuotaExceededException"
    client.delete_topic(TopicArn="orders")
    assert len(service.asked) == 2


def test_an_aws_resource_is_guarded_and_a_new_signature_is_the_same_credential(service, guard):
    table = guarded(vendors.AWS.resource("dynamodb", endpoint_url=service.url), guard).Table("t")
    service.answer(SDKS["boto-json"].answers["dead"])
    errors = [raised_by(partial(table.put_item, Item={"id": key})) for key in "12"]
    assert isinstance(errors[1], lameduck.Refused) and len(service.asked) == 1


def test_stripe_does_not_resend_a_delete_which_has_no_key(service, guard):
    service.answer(HANG_UP, OK)
    client = guarded(vendors.stripe_client(service.url), guard)
    assert step(guard, lambda: client.v1.customers.delete("cus_1")) == "OUTCOME_UNKNOWN"
    assert len(service.asked) == 1


def test_stripes_global_client_is_guarded_through_its_module(service, guard, monkeypatch):
    for name, value in [
        ("api_key", "sk"),
        ("api_base", service.url),
        ("default_http_client", None),
    ]:
        monkeypatch.setattr(stripe, name, value)
    service.answer(STRIPE["dead"])
    assert step(guard, guarded(stripe, guard).Customer.create) == "CREDENTIAL_EXPIRED"


def test_stripe_on_a_guarded_session_raises_its_own_refusal(service, guard):
    service.answer(STRIPE["dead"])
    http = stripe.RequestsClient(session=guarded(requests.Session(), guard, "stripe"))
    call = vendors.stripe_sync(service.url, lambda client: client, http_client=http)
    assert {type(raised_by(call)) for _ in range(2)} == {stripe.AuthenticationError}
    assert (step(guard, call), len(service.asked)) == ("CREDENTIAL_EXPIRED", 1)


def test_slacks_reads_before_a_refused_write_leave_it_not_done(service, guard):
    service.answer(OK, SLACK["dead"])
    client = guarded(slack_sdk.WebClient("xoxb-dummy", f"{service.url}/"), guard)

    def reply():
        client.conversations_history(channel="C1")
        client.chat_postMessage(channel="C1", text="Hello")

    assert step(guard, reply) == "CREDENTIAL_EXPIRED"


def test_github_still_outlasts_a_short_limit_and_can_be_pickled(service, guard):
    limited = (403, {"Retry-After": "0"}, {"message": "You have exceeded a secondary rate limit"})
    service.answer(limited, OK)
    repository = guarded(vendors.github_client(service.url), guard).withLazy(True).get_repo("a/b")
    assert step(guard, lambda: repository.create_issue("Broken")) == "DONE"
    assert isinstance(pickle.loads(pickle.dumps(repository)), github.Repository.Repository)


@pytest.mark.parametrize(
    ("renewal", "then", "code"),
    [
        ((200, {}, {"access_token": "new"}), OK, "DONE"),
        ((200, {}, {"access_token": "new"}), GOOGLE["spent"], "QUOTA_EXHAUSTED"),
        ((400, {}, {"error": "invalid_grant"}), OK, "CREDENTIAL_EXPIRED"),
    ],
)
def test_google_renews_a_token_and_that_is_no_write(renewal, then, code, service, guard):
    expired = vendors.google_error(401, "UNAUTHENTICATED", "Invalid Credentials", "authError")
    service.answer(expired, renewal, then)
    renewing = dict.fromkeys(["refresh_token", "client_id", "client_secret"], "dummy")
    mail = guarded(vendors.google_service(service.url, token_uri=service.url, **renewing), guard)
    assert step(guard, mail.messages().send(body={}).execute) == code


def test_google_writes_after_the_service_closed_an_idle_connection(service, guard):
    mail = guarded(vendors.google_service(service.url), guard)
    mail.messages().send(body={}).execute()
    [connection] = mail._http.http.connections.values()
    connection.sock.shutdown(socket.SHUT_RD)
    assert (step(guard, mail.messages().send(body={}).execute), len(service.asked)) == ("DONE", 2)


@pytest.fixture
def _client_certificate(tmp_path, monkeypatch):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=shop")
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now).sign(key, None)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "cert").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    paths = {"cert_path": str(tmp_path / "cert"), "key_path": str(tmp_path / "key")}
    (tmp_path / "config").write_text(json.dumps({"cert_configs": {"workload": paths}}))
    monkeypatch.setenv("GOOGLE_API_CERTIFICATE_CONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "true")


@pytest.mark.usefixtures("_client_certificate")
@pytest.mark.parametrize("way", [vendors.genai_sync, vendors.genai_async])
def test_genai_is_guarded_when_it_has_a_client_certificate(way, service, guard):
    call = way(service.url, lambda it: guarded(it, guard), vendors.genai_with_a_certificate)
    service.answer((503, {}, {}), OK)
    assert (step(guard, call, "lost"), len(service.asked)) == ("OUTCOME_UNKNOWN", 1)
    service.answer(GOOGLE["dead"])
    assert step(guard, call) == "CREDENTIAL_EXPIRED"
    assert guard.handoff("order").unknown == []


def test_genais_code_still_compares_with_numbers(service, guard):
    service.answer(GOOGLE["limit"])
    call = connect("genai", service, guard)
    held = [raised_by(call) for _ in range(2)][-1]
    assert held.code == 429 and held.code >= 400 and held.code in {429}
    assert (held.code, held.status) == ("RATE_LIMITED", "RESOURCE_EXHAUSTED")


def with_aiohttp(guard, use):
    async def call():
        async with guarded(aiohttp.ClientSession(), guard) as session:
            return await use(session)

    return lambda: asyncio.run(call())


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("size", [1, 100_000])
def test_aiohttp_passes_every_byte_on(status, size, service, guard):
    parts = [b'{"errors": "', b"x" * size, b"x" * size, b'"}']
    service.answer(lambda _: (status, {}, iter(parts)))
    read = []

    async def use(session):
        async with session.post(service.url, middlewares=()) as response:
            read.extend([part async for part in response.content.iter_chunked(1000)])

    assert step(guard, with_aiohttp(guard, use)) == "DONE"
    assert b"".join(read) == b"".join(parts)


@pytest.mark.parametrize(
    "answer",
    [
        lambda _: (200, {}, iter([b'{"ok": false, ', b'"error": "token_revoked"}'])),
        (
            200,
            {"Content-Type": "text/event-stream"},
            b'data: {"error": {"code": "invalid_api_key"}}\n\n',
        ),
    ],
)
def test_aiohttp_finds_a_refusal_inside_a_success(answer, service, guard):
    service.answer(answer)

    async def use(session):
        async with session.post(service.url) as response:
            if b"error" in b"".join([line async for line in response.content]):
                raise ValueError("It was refused.")

    assert step(guard, with_aiohttp(guard, use)) == "CREDENTIAL_EXPIRED"


def test_aiohttp_keeps_a_fallback_that_goes_by_the_status(service, guard):
    service.answer(lambda asked: GOOGLE["scope"] if asked.path == "/new" else OK)

    async def use(session):
        async with session.post(f"{service.url}/new") as response:
            assert (response.status, await response.json()) == GOOGLE["scope"][::2]
        await session.post(f"{service.url}/old")

    async def twice():
        @lameduck.tool("vendor")
        async def act():
            await use(session)

        async with guarded(aiohttp.ClientSession(), guard) as session:
            for number in range(2):
                async with guard.run(f"order-{number}") as run:
                    await run.step("act", act)

    asyncio.run(twice())
    assert [asked.path for asked in service.asked] == ["/new", "/old", "/old"]


def test_an_unguarded_read_that_aws_throttles_is_tried_again(service, tmp_path, clock):
    service.answer(vendors.aws_error(400, "ThrottlingException", "Rate exceeded"), OK)
    once = vendors.Config(retries={"total_max_attempts": 1})
    client = vendors.AWS.client("sqs", endpoint_url=service.url, config=once)
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        assert (step(guard, client.list_queues, effect="read"), len(service.asked)) == ("DONE", 2)


def test_aiohttp_does_not_resend_a_write_whose_body_broke_off(service, guard):
    def cut_short():
        yield b"x" * 4000
        raise ConnectionResetError

    service.answer((200, {}, cut_short()), OK)

    async def use(session):
        with suppress(aiohttp.ClientError):
            return await (await session.post(service.url)).read()
        return await session.post(service.url)

    assert (step(guard, with_aiohttp(guard, use)), len(service.asked)) == ("OUTCOME_UNKNOWN", 1)


@pytest.mark.parametrize(
    "error",
    [
        requests.HTTPError("by hand"),
        stripe.AuthenticationError("No API key provided."),
        vendors.ClientError({"Error": {"Code": "Throttling"}}, "Publish"),
        vendors.SlackApiError("by hand", {"ok": False}),
        github.GithubException(500, None, {"retry-after": 5}),
        vendors.genai_errors.ClientError(400, {}, httpx.Response(400)),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_that_was_made_by_hand_comes_out_as_it_is(error, guard):
    @lameduck.tool("vendor")
    def fail():
        raise error

    def attempt():
        with guard.run("order") as run:
            run.step("fail", fail)

    assert raised_by(attempt) is error
    assert guard.handoff("order").code == "OUTCOME_UNKNOWN"


def test_no_sdk_is_imported_until_it_is_used():
    names = ["stripe", "slack_sdk", "botocore", "github", "google", "googleapiclient", "aiohttp"]
    program = f"import sys, lameduck.http; sys.exit(any(n in sys.modules for n in {names}))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
