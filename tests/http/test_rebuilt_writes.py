"""A write that is built anew for a retry is the same write, and the next item's is another."""

import asyncio
import gzip
import json
import random
import secrets
import time
import zipfile
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from email.message import EmailMessage
from email.utils import make_msgid
from io import BytesIO
from uuid import UUID, uuid4

import aiohttp
import httpx
import pytest
import requests

import lameduck
from lameduck.core.responses.rebuilt import likeness
from lameduck.core.responses.requests import HttpRequest, Selectors
from lameduck.http import guarded
from tests.http.service import HANG_UP
from tests.http.test_repeats import OK, attempt, guard  # noqa: F401

# ruff: noqa: F811
URL = "https://mail.test/send"


def pdf(text, n):
    return f"%PDF-1.4\n({text})\n/CreationDate (D:2030060309000{n})\n/ID [<a{n}><a{n}>]".encode()


def workbook(text, n):
    with zipfile.ZipFile(packed := BytesIO(), "w") as archive:
        for name, content in ("sheet.xml", text), ("docProps/core.xml", str(n)):
            archive.writestr(zipfile.ZipInfo(name, (2030, 6, 3, 9, n, 0)), content)
    return packed.getvalue()


def mail(text, n, padding=b""):
    message, picture = EmailMessage(), make_msgid(domain="mail.test")
    message["To"], message["Message-ID"] = "ada@example.com", make_msgid(domain="mail.test")
    message["Date"] = f"Mon, 03 Jun 2030 09:00:0{n} +0000"
    message.set_content(f'<img src="cid:{picture[1:-1]}">', subtype="html")
    message.add_related(b"PNG", "image", "png", cid=picture)
    message.add_attachment(pdf(text, n) + padding, "application", "pdf", filename="a.pdf")
    return message.as_bytes()


def gmail(text, n, padding=b""):
    return {"json": {"raw": urlsafe_b64encode(mail(text, n, padding)).decode()}}


def soap(text, n):
    head = f"<wsa:MessageID>urn:uuid:{n}</wsa:MessageID><wsse:Nonce>{n}</wsse:Nonce>"
    return {"data": f"<Envelope><Header>{head}</Header><Body>{text}</Body></Envelope>"}


def event(text, n):
    return json.dumps({"order": text, "timestamp": n, "source": "the nightly job"})


BUILT = {
    "Gmail": gmail,
    "a large mail": lambda text, n: gmail(text, n, padding=bytes(700_000)),
    "SES": lambda text, n: {"data": {"RawMessage.Data": b64encode(mail(text, n))}},
    "Graph": lambda text, n: {"data": b64encode(mail(text, n))},
    "Mailgun": lambda text, n: {"files": {"message": ("message.mime", mail(text, n))}},
    "a mail as text": lambda text, n: {"json": {"raw_message": mail(text, n).decode()}},
    "a workbook": lambda text, n: {"files": {"f": (f"tmpabcdefg{n}.xlsx", workbook(text, n))}},
    "a form's field": lambda text, n: {"files": {"f": text}, "data": {"nonce": n}},
    "a named time": lambda text, n: {"files": {"f": (f"report_20300603_09000{n}.csv", text)}},
    "an invitation": lambda text, n: {"data": f"BEGIN:VEVENT\nUID:{n}\nSUMMARY:{text}\n"},
    "JSON in JSON": lambda text, n: {"json": {"MessageBody": event(text, n)}},
    "JSON in a form": lambda text, n: {"data": {"payload": event(text, n)}},
    "JSON in base64": lambda text, n: {"json": [b64encode(event(text, n).encode()).decode()]},
    "JSON in gzip": lambda text, n: {"data": gzip.compress(event(text, n).encode(), mtime=n)},
    "SOAP": soap,
}


def alike(options):
    built = requests.Request("POST", URL, **options).prepare()
    body = built.body.encode() if isinstance(built.body, str) else built.body
    return likeness(HttpRequest("POST", URL, list(built.headers.items()), body), Selectors())


@pytest.mark.parametrize("what", BUILT)
def test_only_what_was_generated_is_left_out(what):
    first, again, other = (alike(BUILT[what](*it)) for it in [("A-1", 1), ("A-1", 2), ("A-2", 1)])
    assert first == again != other


@pytest.mark.parametrize(
    "build",
    [
        lambda n: {"files": {"f": (f"report-2030-06-0{n}.csv", "empty")}},
        lambda n: {"files": {"f": (f"1000000000{n}.png", "logo")}},
        lambda n: {"files": {"signature": ("a.png", f"PNG {n}")}},
        lambda n: {"json": {"text": f"Please unlock this account today.\nUID: {n}"}},
        lambda n: {"json": ["a"] * 20_000 + [n]},
    ],
)
def test_what_only_looks_generated_makes_another_write(build):
    assert alike(build(1)) != alike(build(2))


NOW = int(time.time())
GENERATED = {
    "a UUID": lambda _: str(uuid4()),
    "a short id": lambda _: f"INV{uuid4().hex[:8].upper()}",
    "a token": lambda _: secrets.token_urlsafe(),
    "seconds": lambda n: NOW + n,
    "an expiry in milliseconds": lambda n: (NOW + 3600) * 1000 + 700 * n,
    "an expiry in ten years": lambda n: NOW + 3653 * 86_400 + n,
    "a date": lambda n: time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(NOW + n)),
    "a sentence": lambda n: f"Order {uuid4()} was placed at 09:00:0{n}, thank you.",
}
PLACES = {
    "json": lambda value: {"json": {"ours": value}},
    "form": lambda value: {"data": {"ours": value}},
    "query": lambda value: {"params": {"ours": value}},
    "upload": lambda value: {"data": {"ours": value}, "files": {"f": b"a"}},
    "base64": lambda value: {"json": [b64encode(event(value, 0).encode()).decode()]},
}


def sent_of(guard, service, build, run="run"):
    """How many of three writes are sent, if the first one's answer is lost."""
    session, before = guarded(requests.Session(), guard), len(service.asked)
    service.answer((504, {}, {}), OK)

    def write():
        for n in range(3):
            with suppress(requests.RequestException):
                session.post(service.url, **build(n))

    attempt(guard, write, run=run)
    return len(service.asked) - before


@pytest.mark.parametrize("what", GENERATED)
def test_an_id_or_a_time_that_is_made_for_a_retry_makes_no_other_write(what, service, guard):
    for name, place in PLACES.items():
        assert sent_of(guard, service, lambda n: place(GENERATED[what](n)), name) == 1  # noqa: B023


@pytest.mark.parametrize(
    "items",
    [
        [str(uuid4()) for _ in range(3)],
        [str(UUID(int=NOW * 1000 << 80 | 0x7 << 76 | 0x8 << 60 | n)) for n in range(3)],
        [1234567890, 1234567891, 1234567892],
        ["4155550100", "4155550101", "4155550102"],
        [5512345678901, 5512345678938, 5512345678975],
        [NOW, NOW + 1800, NOW + 3600],
        [f"2020-06-03T09:00:0{n}" for n in range(3)],
    ],
    ids=["UUIDs", "ordered UUIDs", "numbers", "phones", "orders", "appointments", "history"],
)
def test_the_next_item_goes_though_it_looks_generated(items, service, guard):
    assert sent_of(guard, service, lambda n: {"json": [items[n], str(uuid4())]}) == 3


@pytest.mark.parametrize(("fails", "posts"), [("/orders", 3), ("/receipts", 2)])
def test_a_new_id_hides_no_retry_that_starts_over(fails, posts, service, guard):
    """The second order is refused and may go again, or it worked and may not."""
    client = guarded(httpx.Client(base_url=service.url, verify=False), guard)
    service.answer(*[OK] * (2 if fails == "/orders" else 3), (429, {"Retry-After": "0"}, {}), OK)

    def write():
        for _ in range(3):
            with suppress(httpx.HTTPError):
                client.post("/orders", json={"id": str(uuid4())}).raise_for_status()
                client.get("/receipts").raise_for_status()

    attempt(guard, write)
    assert [one.method for one in service.asked].count("POST") == posts


def test_a_damaged_body_is_still_compared():
    chance = random.Random(7)
    whole = [
        mail("A", 1),
        workbook("A", 1),
        gzip.compress(b"{}"),
        json.dumps(gmail("A", 1)).encode(),
    ]
    for _ in range(60):
        body = bytearray(chance.choice(whole))
        for _ in range(3):
            body[chance.randrange(len(body))] = chance.randrange(256)
        assert alike({"data": bytes(body)}) == alike({"data": bytes(body)})


def test_a_tools_retry_does_not_send_a_mail_twice_and_the_next_mail_goes(service, guard):
    client = guarded(httpx.Client(verify=False), guard)
    service.answer(HANG_UP, OK)

    def send():
        for text, n in ("A-1", 1), ("A-1", 2), ("A-2", 3):
            with suppress(httpx.TransportError):
                sent.append((text, client.post(service.url, **gmail(text, n)).status_code))

    sent = []
    assert (attempt(guard, send), sent, len(service.asked)) == ("done", [("A-2", 200)], 2)


@pytest.mark.parametrize("library", [httpx, aiohttp])
def test_uploads_of_one_length_are_told_apart(library, service, guard):
    async def upload(client, text, n):
        file = BytesIO(pdf(text, n))
        if library is httpx:
            return await client.post(service.url, files={"f": file}, data={"nonce": n})
        return await client.post(service.url, data={"f": file, "nonce": str(n)})

    @lameduck.tool("shop")
    async def write():
        made = httpx.AsyncClient(verify=False) if library is httpx else aiohttp.ClientSession()
        async with guarded(made) as client:
            for text, n in ("A-1", 1), ("A-1", 2), ("A-2", 3):
                with suppress(httpx.HTTPError, aiohttp.ClientError):
                    await upload(client, text, n)

    async def program():
        async with guard.run("r") as run:
            await run.step("a", write)

    service.answer((504, {}, {}), OK)
    asyncio.run(program())
    assert [b"A-2" in asked.body for asked in service.asked] == [False, True]
