"""Everyday arguments that are neither plain data nor named for what they hold."""

import gc
import gzip
import io
import urllib.request
import uuid
import zipfile
from email.mime.text import MIMEText

import httpx
import pytest
import requests

import lameduck
from lameduck.store.values import traits

SECRET = "Zq81f0c4a97be2Xy9"


@lameduck.tool("shop")
def act(given):
    return "done"


def enter(store, given):
    with lameduck.Guard(store) as guard, guard.run("run") as run:
        return run.step("step", act, given)


def test_a_mail_to_someone_else_is_not_replayed(tmp_path):
    def mail(to, day):
        message = MIMEText(f"Report of day {day}")
        message["To"], message["Subject"] = to, f"Day {day}"
        return message

    store = tmp_path / "store.db"
    enter(store, mail("ada@example.com, bob@example.com", 1))
    assert enter(store, mail("Bob <bob@example.com>, ada@example.com", 2)) == "done"
    with pytest.raises(lameduck.Refused, match="recipients"):
        enter(store, mail("eve@example.com", 1))


def zipped(name, day):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("bill.txt", (2027, 1, day, 0, 0, 0)), name)
    return buffer


URL = "http://127.0.0.1/bills"
PARCELS = {
    "bytes": lambda name, _: io.BytesIO(name.encode()),
    "binary": lambda name, _: io.BytesIO(b"\x89PNG" + name.encode()),
    "text": lambda name, _: io.StringIO(name),
    "view": lambda name, _: memoryview(name.encode()),
    "zip": zipped,
    "gzip": lambda name, day: io.BytesIO(gzip.compress(name.encode(), mtime=day)),
    "pdf": lambda name, day: io.BytesIO(f"%PDF-1.7 {name} /CreationDate (D:20270{day})".encode()),
    "httpx": lambda name, day: httpx.Request(
        "POST", URL, json={"payer": name}, headers={"Authorization": f"Bearer {SECRET}{day}"}
    ),
    "requests": lambda name, day: requests.Request(
        "POST", URL, json={"payer": name, "api_key": f"{SECRET}{day}"}
    ),
    "form": lambda name, _: requests.Request("POST", f"{URL}/{name}", files={"a": "b"}).prepare(),
    "urllib": lambda name, day: urllib.request.Request(
        f"{URL}?api_key={SECRET}{day}", f"payer={name}".encode()
    ),
}


@pytest.mark.parametrize("make", PARCELS.values(), ids=PARCELS)
def test_a_buffer_or_a_request_is_told_by_what_it_holds(tmp_path, make):
    store = tmp_path / "store.db"
    assert enter(store, make("ada", 1)) == enter(store, make("ada", 2)) == "done"
    with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
        enter(store, make("bob", 1))


@pytest.mark.parametrize("start", [b"\x89PNG", b"%PDF"])
def test_only_a_digest_of_a_binary_buffer_is_kept_and_searched_for_secrets(start):
    assert len(traits.of(io.BytesIO(start + b"\xff" * 10_000))["content"]) == 32


def test_a_buffer_that_a_step_filled_may_be_empty_on_resume(tmp_path):
    fill = lameduck.tool("shop")(lambda buffer: buffer.write(b"ada"))
    for _ in range(2):
        with lameduck.Guard(tmp_path / "store.db") as guard, guard.run("run") as run:
            run.step("download", fill, buffer := io.BytesIO())
            assert run.step("upload", act, buffer) == "done"


def test_a_buffer_that_both_steps_and_their_program_fill_is_not_compared(tmp_path):
    note = lameduck.tool("shop")(lambda report: report.write("sent"))
    for _ in range(2):
        with lameduck.Guard(tmp_path / "store.db") as guard, guard.run("run") as run:
            report = io.StringIO()
            for name in ("ada", "bob"):
                run.step(name, note, report)
                report.write(f" to {name}\n")


def test_a_buffer_can_be_closed_once_its_view_has_been_through_a_step(tmp_path):
    gc.disable()
    try:
        with io.BytesIO(b"ada") as buffer:
            enter(tmp_path / "store.db", buffer.getbuffer())
    finally:
        gc.enable()


def test_a_file_that_is_read_is_told_by_its_path_unless_that_is_drawn(tmp_path):
    def send(store, name):
        (tmp_path / name).touch()
        with (tmp_path / name).open("rb") as file:
            return enter(tmp_path / store, file)

    assert send("a.db", f"{uuid.uuid4()}.pdf") == send("a.db", f"{uuid.uuid4()}.pdf")
    assert send("b.db", "ada.pdf") == send("b.db", "ada.pdf")
    with pytest.raises(lameduck.Refused, match="path"):
        send("b.db", "bob.pdf")


@pytest.mark.parametrize(
    "given",
    [
        f"sqlcmd -S db,1433 -U sa -P '{SECRET}'",
        f'ConvertTo-SecureString "{SECRET}" -AsPlainText',
        f"gh secret set DB --body {SECRET}",
        {"kind": "Secret", "stringData": {"db": SECRET}},
        [*["padding"] * 500, {"kind": "Secret", "data": {"db": SECRET}}],
    ],
    ids=range(5),
)
def test_a_secret_that_only_its_place_marks_is_not_stored(tmp_path, given):
    assert enter(tmp_path / "store.db", given) == enter(tmp_path / "store.db", given)
    files = (path for path in tmp_path.glob("store.db*") if path.is_file())
    assert SECRET.encode() not in b"".join(path.read_bytes() for path in files)
