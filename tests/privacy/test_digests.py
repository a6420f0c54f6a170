"""No stored digest confirms a guess of a short secret, and a long one needs no key."""

import random
import string
from base64 import b64encode
from uuid import UUID

import pytest

import lameduck
from lameduck.capabilities import widening
from lameduck.core.secrets.declared import UNDECLARED
from lameduck.core.secrets.shapes import is_guessable
from lameduck.mcp.client_answers import subjects_of
from lameduck.runs.http.target import HttpRequest, Target
from lameduck.store.values import arguments
from tests.privacy.test_arguments import FIRST, guard, jwt  # noqa: F401

LONG = "Zq01MadeUpValue9xK4mP7"


def basic(pair):
    return f"Basic {b64encode(pair.encode()).decode()}"


SHORT = {
    "pin": {"pin": 4711},
    "card": {"card": {"number": "4242 4242 4242 4242", "cvc": "737"}},
    "password": {"password": "Summer-2026-in-Lisbon!"},
    "phrase": {"passphrase": "correct horse battery staple"},
    "in a command": {"command": "mysql -u ada -phunter2 shop"},
    "pair": {"login": ("ada", "hunter2")},
}


@pytest.fixture
def other_key(monkeypatch):
    return lambda: monkeypatch.setenv("LAMEDUCK_KEY", "ab" * 32)


def under_both_keys(monkeypatch, make):
    """What the key changes, the store alone cannot work out."""
    own = make()
    with monkeypatch.context() as other_host:
        other_host.setenv("LAMEDUCK_KEY", "ab" * 32)
        return own, make()


@pytest.mark.parametrize("effect", ["write", "idempotent", "read"])
@pytest.mark.parametrize("kind", SHORT)
def test_another_key_neither_replays_nor_repeats(guard, other_key, kind, effect):  # noqa: F811
    calls, given = [], SHORT[kind]

    def call(**_):
        calls.append(1)

    with guard.run("run") as run:
        for _ in range(2):
            run.step("a", lameduck.tool("shop", effect=effect)(call), **given)
        other_key()
        with pytest.raises(lameduck.Refused, match=r"Copy signing\.key.*credentials=") as refused:
            run.step("a", lameduck.tool("shop", effect=effect)(call), **given)
        assert (refused.value.code, len(calls)) == ("RESULT_UNAVAILABLE", 1)
        run.step("a", lameduck.tool("shop", effect=effect, credentials=given)(call), **given)
    assert len(calls) == (2 if effect == "read" else 1)


@pytest.mark.parametrize("effect", ["write", "read"])
def test_another_key_makes_a_step_that_did_not_happen(guard, other_key, effect):  # noqa: F811
    tries = []

    @lameduck.tool("shop", effect=effect)
    def pay(pin):
        tries.append(pin)
        if len(tries) == 1:
            raise lameduck.NothingHappened

    with pytest.raises(lameduck.NothingHappened), guard.run("run") as run:
        run.step("a", pay, 4711)
    other_key()
    with guard.run("run") as run:
        run.step("a", pay, 4711)
    assert tries == [4711] * 2


@pytest.mark.parametrize(
    "given",
    [
        {"token": LONG},
        {"key": LONG},
        {"password": None, "token": ""},
        {"token": jwt(sub="ada")},
        {"auth": ("ada", LONG)},
        {"headers": {"Authorization": basic(f"{LONG}:"), "Cookie": f"theme=dark; sid={LONG}"}},
        {"content": "api_key = load(path)"},
    ],
)
@pytest.mark.parametrize("reads", [False, True])
def test_a_long_random_secret_needs_no_key(monkeypatch, given, reads):
    written = arguments.write(given)
    own, other = under_both_keys(monkeypatch, lambda: written.digest("salt", reads=reads))
    assert written.found and own == other


def test_nearly_all_tokens_are_known_for_random_and_no_password_is():
    chance = random.Random(13)
    tokens = [
        token
        for _ in range(200)
        for token in (
            "".join(chance.choices(string.ascii_letters + string.digits, k=32)),
            b64encode(chance.randbytes(32)).decode(),
            chance.randbytes(16).hex(),
            str(UUID(bytes=chance.randbytes(16))),
        )
    ]
    assert sum(map(is_guessable, tokens)) <= 2
    weak = ["Password1Password1Password1", "1234567890123456789012", "correcthorsebatterystaple"]
    assert all(map(is_guessable, [*weak, basic("ada.lovelace@example.com:hunter2")]))


def test_a_known_password_under_a_plain_name_is_keyed_too(guard, other_key):  # noqa: F811
    calls = []
    call = lameduck.tool("shop")(lambda **given: calls.append(given))
    with guard.run("run") as run:
        run.step("a", call, password="hunter2-hunter2")
        run.step("b", call, text="hunter2-hunter2")
        run.step("c", call, text="other")
        run.save("keep", 1)
    with guard.run("run") as run:  # This entry has not met the password.
        run.step("b", call, text="hunter2-hunter2")
    other_key()
    with guard.run("run") as run:
        run.step("c", call, text="other")
        with pytest.raises(lameduck.Refused, match=r"Copy signing\.key"):
            run.step("b", call, text="hunter2-hunter2")
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("given", "digest"),
    [
        ({"key": FIRST}, "997d47250956269ced15aab8bc514128"),
        ({"login": ("ada", "hunter2"), "data": b"x"}, "165ce9468b5a381f7ba1c14faf5fddac"),
        ({"pin": "4711"}, "9b436398960107d6e7afae9af0ef554b.pin=e841fc8b1820ed1870c754f2f8c7cd30"),
        (
            {"key": FIRST, "password": "hunter2"},
            "da1c7cb4be909b72be261c8fe59425ec.password=07cb3359a989cca018ee0e8b47fe93ba",
        ),
        (
            {"headers": {"Authorization": "Bearer renewed.1", "X-Hub-Signature": FIRST}},
            "436324664a3172ee20f7c6c740ff9aea.",
        ),
    ],
)
def test_a_digest_by_fewer_rules_and_no_key_still_matches(given, digest):
    assert arguments.is_same_call(digest, "salt", given, UNDECLARED, reads=False)
    assert not arguments.is_same_call(digest, "salt", given | {"n": 1}, UNDECLARED, reads=False)


@pytest.mark.parametrize(("secret", "is_keyed"), [("hunter2", True), (LONG, False)])
def test_a_streak_of_refusals_gives_no_password_away(monkeypatch, secret, is_keyed):
    def stored():
        headers, body = [("Authorization", basic(f"ada:{secret}"))], f"password={secret}".encode()
        sent = Target(
            "me", "shop", "POST", lambda: HttpRequest("POST", "https://h/", headers, body)
        )
        called = subjects_of("shop", "log_in", {}, {"password": secret})
        return [*widening._as_stored(sent.subjects).keys, widening._as_stored(called).call]

    own, other = under_both_keys(monkeypatch, stored)
    assert [one != two for one, two in zip(own, other, strict=True)] == [is_keyed] * 4
