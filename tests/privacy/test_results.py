"""A secret in a result or in saved state is never in the store in the clear, and still replays."""

import base64
import json
import random
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, SecretStr

import lameduck
from lameduck.core.secrets.known import KnownSecrets
from lameduck.store.values import codec, results
from tests.privacy.ways import AS_JSON

SECRET = "Zq01MadeUpValue9"
OTHER_KEY = "ab" * 32


@dataclass
class Grant:
    user: str
    access_token: str


class Account(BaseModel):
    user: str
    held: SecretStr


RESULTS = {
    "record": Grant("ada", SECRET),
    "secret type": SecretStr(SECRET),
    "secret type in a model": Account(user="ada", held=SECRET),
    "a response's bytes": json.dumps({"user": "Zoë", "token": SECRET}, ensure_ascii=False).encode(),
    "Temporal payload": b'\n\x16\n\x08encoding\x12\njson/plain\x12\x9c\x01{"jwt":"%b"}'
    % SECRET.encode(),
    "tuple": (200, {"Set-Cookie": f"sid={SECRET}"}),
    "odd keys": {1: "one", "$": "two", "password": SECRET},
    "quoted again": {"token": SECRET, "next": f"/inbox/{SECRET}", SECRET: [SECRET.encode()]},
    "large": [{"n": n} for n in range(5000)] + [{"api_key": SECRET}],
}


def in_files(folder):
    """Also in base64, at any of its three alignments."""
    held = b"".join(file.read_bytes() for file in folder.glob("store.db*") if file.is_file())
    forms = [base64.b64encode(b"x" * n + SECRET.encode())[4:-4] for n in range(3)]
    assert held
    return any(form in held for form in (SECRET.encode(), *forms))


@pytest.fixture
def guard(tmp_path):
    with lameduck.Guard(str(tmp_path / "store.db")) as guard:
        yield guard


def test_no_form_of_result_or_saved_state_leaves_its_secret_readable(guard, tmp_path):
    made = []
    fetch = lameduck.tool("crm")(lambda number: made.append(number) or [*RESULTS.values()][number])
    for number, value in enumerate(RESULTS.values()):
        for _ in range(2):
            with guard.run(f"run-{number}") as run:
                assert run.step("a", fetch, number) == value
        with guard.run(f"saved-{number}") as run:
            run.save("state", value)
        with guard.run(f"saved-{number}") as run:
            assert run.saved["state"] == value
    assert made == list(range(len(RESULTS))) and not in_files(tmp_path)


def test_what_is_found_in_an_argument_is_found_in_a_result():
    for name, way in AS_JSON.items():
        stored = results.write(way(SECRET))
        assert SECRET.encode() not in stored and codec.load(stored) == way(SECRET), name


@pytest.mark.parametrize("tool", ["login", "sign_in", "get_token"])
def test_a_token_with_no_shape_is_known_by_its_tool_and_wherever_it_goes_next(
    guard, tmp_path, tool
):
    def log_in():
        return SECRET

    def fail(session):
        raise lameduck.NothingHappened(f"{session} is not known")

    log_in.__name__, undone = tool, []
    post = lameduck.tool("crm", undo=lambda _, session: undone.append(session))(
        lambda session: f"/posts/{session}"
    )
    with guard.run("r") as run:
        run.step("first", lameduck.tool("crm")(log_in))
    with pytest.raises(KeyboardInterrupt), guard.run("r") as run:
        session = run.step("first", lameduck.tool("crm")(log_in))
        run.save("where", [session])
        with pytest.raises(lameduck.NothingHappened):
            run.step("fail", lameduck.tool("crm")(fail), session)
        with run.together():
            assert run.step("post", post, session) == f"/posts/{SECRET}"
            raise KeyboardInterrupt
    guard.run("r").rollback(post)
    assert undone == [SECRET] and not in_files(tmp_path)


def test_each_of_many_secrets_is_known_again(guard, tmp_path):
    users = [{"password": f"{SECRET}-{number:03}"} for number in range(300)]
    with guard.run("r") as run:
        listed = run.step("list", lameduck.tool("crm")(lambda: users))
        given = [user["password"] for user in listed]
        assert run.step("send", lameduck.tool("mail")(lambda texts: texts), given) == given
        run.step("one", lameduck.tool("mail")(lambda text: None), given[150])
        letters = [f"Hello,\n{one} lets you in." for one in given]
        run.step("letters", lameduck.tool("mail")(lambda texts: "".join(texts)), letters)
        run.step("link", lameduck.tool("mail")(lambda text: text), f"/enter/{given[99]}/now")
    assert not in_files(tmp_path)


def test_a_result_that_only_echoes_an_argument_is_encrypted_too(guard, tmp_path):
    create = lameduck.tool("crm")(lambda password: f"Tell them {password}")
    for _ in range(2):
        with guard.run("r") as run:
            assert run.step("a", create, SECRET) == f"Tell them {SECRET}"
    assert not in_files(tmp_path)


@pytest.mark.parametrize(
    "value",
    [
        {"id": 7, "url": "https://crm.example/7", "key": "CRM-7", "next_page_token": "a1b2c3d4e5"},
        {"password": None, "auth": {}, "token": " the", "first_token": 0.2, "has_password": True},
        random.Random(1).randbytes(200_000),
        b"plain text",
        "ok",
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_ordinary_result_needs_no_key(value):
    assert results.write(value, KnownSecrets(), "a", "create") == codec.dump(value)


@pytest.mark.parametrize(
    ("tool", "value", "is_secret"),
    [
        ("login", ("ada", SECRET), True),
        ("crm_sign_in", {"session_id": SECRET}, True),
        ("reset_password", SECRET, True),
        ("get", {"Type": "SecureString", "Value": SECRET}, True),
        ("reset_password", {"status": "sent", "to": "ada@example.com"}, False),
        ("send_password_reset", {"sent": 1, "requestId": "req_3Nq8xYz12abc"}, False),
        ("get_password_policy", {"shortest": 12}, False),
        ("refresh_token", {"status": "renewed"}, False),
        ("refresh_token", {"status": "renewed", "new": SECRET}, True),
        ("getDbCredentials", ("ada", "sunshine"), True),
        ("get", "To reset your password: click the link.", False),
        ("get", "def f(password: str):\n  token = get_token(user)\n  password = input()", False),
        ("get", {"token": "ETHEREUM", "cookie": "chocolate chip 12"}, False),
        ("get", "user: ada\npassword: sunshine\nhost: db", True),
        ("get", {"password": "correct horse battery staple"}, True),
        ("authorize_payment", "pi_3Nq8xYz12abc", False),
        ("login_page", "https://crm.example/login", False),
        ("get", {"password": {"type": "string"}, "password_changed_at": "2030-06-03"}, False),
    ],
)
def test_a_tools_name_tells_only_of_what_could_be_its_secret(tool, value, is_secret):
    assert results.write(value, None, "a", tool).startswith(codec.ENCRYPTED) is is_secret


def test_a_host_with_another_key_is_told_what_to_do_and_repeats_nothing(store_url, monkeypatch):
    charged = []

    @lameduck.tool("pay")
    def charge(card):
        charged.append(card)
        return {"id": card, "client_secret": SECRET}

    def pay():
        with guard.run("r") as run:
            try:
                paid = run.step("visa", charge, "visa")
            except Exception:
                paid = run.step("amex", charge, "amex")
            run.save("paid", paid)
            return paid

    with lameduck.Guard(store_url) as guard, lameduck.Operator(store_url) as operator:
        paid = pay()
        with monkeypatch.context() as other_host:
            other_host.setenv("LAMEDUCK_KEY", OTHER_KEY)
            with pytest.raises(lameduck.Parked, match=r"'visa' happened.*Copy signing\.key") as got:
                pay()
            assert got.value.code == "RESULT_UNAVAILABLE"
            masked = {"id": "visa", "client_secret": "[masked]"}
            assert got.value.handoff.state == {"paid": masked}
            assert operator.step("r", "visa").result == masked
            assert not operator.verify().problems
        assert pay() == paid

        monkeypatch.setenv("LAMEDUCK_KEY", OTHER_KEY)  # The first key is gone for good.
        with pytest.raises(lameduck.Refused, match="'paid' cannot be read"), guard.run("r") as run:
            run.saved["paid"]
        guard.resolve("r", "visa", happened=True, result={"id": "visa"})
        assert pay() == {"id": "visa"} and not operator.verify().problems
    assert charged == ["visa"]


def test_a_saved_token_of_a_lost_capability_is_stale_and_another_is_not(guard):
    cart = lameduck.tool("shop")(lambda: {"cart_token": SECRET})
    with pytest.raises(lameduck.Parked) as parked, guard.run("r") as run:
        run.save("cart", run.step("open", cart))
        run.save("mail", {"password": "another-one-1"})
        guard.watch("shop", lambda: False)
        run.step("again", cart)
    assert parked.value.handoff.stale_state == ["cart"]


def test_a_key_that_is_no_key_is_named(guard, monkeypatch):
    monkeypatch.setenv("LAMEDUCK_KEY", "hunter2")
    with pytest.raises(lameduck.StoreError, match="LAMEDUCK_KEY must be 64"), guard.run("r"):
        pass
