import base64
import json
import random
from types import SimpleNamespace

import pytest

import lameduck
from lameduck.core.masks import masked
from lameduck.core.secrets import texts
from lameduck.store.values import arguments, codec
from tests.privacy import ways

FIRST, SECOND = "Zq01MadeUpValue9", "Zq02MadeUpValue9"


def jwt(**claims):
    parts = ({"alg": "RS256"}, claims, "signature")
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.glob("store.db*") if file.is_file())


@pytest.fixture
def guard(tmp_path):
    with lameduck.Guard(tmp_path / "store.db") as guard:
        yield guard


def test_no_way_reaches_the_store_and_only_a_renewal_replays(guard, tmp_path):
    calls, outcomes = [], {}
    call = lameduck.tool("shop")(lambda **given: calls.append(given))

    @lameduck.tool("shop")
    def refuse(**given):
        raise lameduck.NothingHappened(f"refused {given}")

    with guard.run("run") as run:
        for name, way in (ways.RENEWABLE | ways.COMPARED).items():
            run.step(name, call, **way(FIRST))
            run.step(name, call, **way(FIRST))
            with pytest.raises(lameduck.NothingHappened):
                run.step(f"{name} refused", refuse, **way(FIRST))
            try:
                outcomes[name] = run.step(name, call, **way(SECOND)) or "replayed"
            except lameduck.Refused as refusal:
                outcomes[name] = f"credentials={list(way(SECOND))}" in refusal.message
            assert FIRST.encode() not in stored(tmp_path), name
    assert outcomes == dict.fromkeys(ways.RENEWABLE, "replayed") | dict.fromkeys(
        ways.COMPARED, True
    )
    assert len(calls) == len(outcomes)


@pytest.mark.parametrize("name", ["token", "key"])
def test_declaring_a_credential_lets_the_refused_run_go_on(guard, name):
    def charge(cents, **_):
        return cents

    with guard.run("run") as run:
        run.step(
            "pay",
            lameduck.tool("pay")(charge),
            5,
            **{name: f"{FIRST}" if name == "token" else f"sk-{FIRST}"},
        )
        declared = lameduck.tool("pay", credentials=[name])(charge)
        renewed = {name: SECOND if name == "token" else f"sk-{SECOND}"}
        with pytest.raises(lameduck.Refused, match="credentials="):
            run.step("pay", lameduck.tool("pay")(charge), 5, **renewed)
        assert run.step("pay", declared, 5, **renewed) == 5
        with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
            run.step("pay", declared, 6, **renewed)


def test_declared_arguments_are_not_stored_and_only_secrets_are_compared(guard, tmp_path):
    rotate = lameduck.tool("vault", credentials="who", secrets="api_key")(lambda who, api_key: 1)
    with guard.run("run") as run:
        assert run.step("a", rotate, FIRST, "one") == run.step("a", rotate, SECOND, "one")
        with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
            run.step("a", rotate, FIRST, "two")
    assert FIRST.encode() not in stored(tmp_path)
    with pytest.raises(ValueError, match="parameters, not 'tokn'"):
        lameduck.tool("vault", credentials=["tokn"])(lambda token: 1)


def test_a_jwt_is_renewed_only_if_it_says_the_same_of_the_same_subject(guard):
    call = lameduck.tool("shop")(lambda token: 1)
    with guard.run("run") as run:
        for number in range(2):
            assert run.step("a", call, jwt(iss="idp", sub="ada", exp=number, jti=number)) == 1
        with pytest.raises(lameduck.Refused, match="STEP_MISMATCH"):
            run.step("a", call, jwt(iss="idp", sub="bob", exp=1, jti=1))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"use_auth": True}, {"use_auth": False}),
        ({"argv": ["auth", "login"]}, {"argv": ["auth", "logout"]}),
        ({"content": "api_key = load(1)"}, {"content": "api_key = load(2)"}),
        ({"url": "https://host/x?key=12345678"}, {"url": "https://host/x?key=12345679"}),
        ({"fields": ["api_key", "e_mail"]}, {"fields": ["api_key", "user_id"]}),
    ],
)
def test_a_false_alarm_neither_merges_calls_nor_loses_what_an_undo_needs(one, other):
    written = arguments.write(one, keep=one)
    assert not arguments.same(written.digest("salt"), arguments.write(other).digest("salt"))
    assert codec.load(written.body) == one


def test_one_argument_may_say_that_another_is_a_secret():
    assert FIRST.encode() not in arguments.write({"name": "API_KEY", "value": FIRST}).body
    assert FIRST.encode() not in arguments.write({"selector": "#password", "text": FIRST}).body
    assert FIRST.encode() in arguments.write({"name": "REGION", "value": FIRST}).body


def test_what_an_undo_needs_is_stored_encrypted(guard, tmp_path):
    write = lameduck.tool("files", undo=lambda _, text: None)(lambda text: None)
    with guard.run("run") as run:
        run.step("a", write, f"password={FIRST}")
    assert b'"box"' in stored(tmp_path) and FIRST.encode() not in stored(tmp_path)


def test_saved_state_is_whole_in_the_run_and_masked_in_its_handoff(guard):
    state = {name: way(FIRST) for name, way in ways.AS_JSON.items()}

    @lameduck.tool("shop")
    def denied():
        raise lameduck.Lost("DENIED")

    with pytest.raises(lameduck.Parked), guard.run("run") as run:
        run.save("cart", state)
        assert run.saved["cart"] == state
        run.step("a", denied)
    assert FIRST not in json.dumps(guard.handoff("run").state)


@pytest.mark.parametrize(
    "text",
    [
        "Meet at https://example.com:8443?to=ada@example.com",
        "docker run -p 80:80 -u 1000:1000 app",
        "journalctl -u nginx -p err; mysql -u root -p shop2; psql -U ada -p 5432",
        'echo done | sudo tee /etc/passwd.note; echo "$PASS" | sudo -S ls; echo y | sudo -s',
        'errors["password"] = "Too short"; set token budget',
        "The password is in the drawer, and the key, token and cookie too.",
        "sorted(rows, key=len); max_tokens=5; PRIMARY_KEY=id",
    ],
)
def test_ordinary_text_is_left_as_it_is(text):
    assert masked(text) == text


HASH, RECORD = "9fceb02d0ae598e95dc970b74767f19372d61af8", "5e3c7a90-1b2d-4f6a-8c9e-0d1f2a3b4c5d"


@pytest.mark.parametrize(
    "given",
    [
        *({"key": key} for key in (f"avatars/{FIRST}.png", "PLATFORM-12345", f"user:{HASH}")),
        *(
            {"key": key}
            for key in (HASH, RECORD, "01ARZ3NDEKTSV4RRFFQ69G5FAV", "Q3Report2026Final")
        ),
        {"name": "Reset password", "text": "Follow the link."},
        {"Bucket": "files", "Key": FIRST},
        {"cache_key": FIRST, "idempotency_key": FIRST, "order_id": FIRST, "page_token": FIRST},
        {"session_id": RECORD, "checkout_session_id": f"cs_test_{FIRST}", "sid": f"SM{HASH[:32]}"},
        {"headers": {"X-Request-Id": HASH, "If-Match": HASH, "Stripe-Account": f"acct_{FIRST}"}},
        {"argv": ["git", "cherry-pick", HASH, "--no-ff", HASH], "number": "4242424242424241"},
        {"thinking": "Hm.", "signature": FIRST, "login": "ada", "host": "ada@db:5432"},
        {"user": {"last_login": "2027-01-02T10:11:12Z", "last_sign_in": "10:30"}},
        {"tracking_code": "1Z999AA10123456784", "imei_number": "356938035643809"},
    ],
)
def test_what_settles_an_unknown_write_stays_readable(given):
    assert not arguments.write(given).found and masked(given) == given


def test_masking_keeps_a_values_shape_and_hides_a_secret_amid_any_text():
    chance, pieces = random.Random(13), ["a", "é", "key", "=", ":", "//", "{", "-p", "\n", " "]
    for way in list(ways.AS_JSON.values()) * 5:
        noise = "".join(chance.choices(pieces, k=20))
        shown = masked({"noise": noise, **way(FIRST)})
        assert list(shown) == ["noise", *way(FIRST)] and FIRST not in json.dumps(shown)
        assert FIRST not in masked(f"{noise}\n. token={FIRST} {noise}")


@pytest.mark.parametrize("piece", ["token=", "token={", 'password="', "password=[", "cookie: "])
def test_a_value_is_read_once_however_many_names_it_holds(piece, monkeypatch):
    """Each name inside a value could start another pass to the end of the text."""
    read = []
    for name in ("_VALUE_AFTER", "_REST_OF_LINE"):

        def match(text, start, pattern=getattr(texts, name)):  # noqa: B008
            found = pattern.match(text, start)
            read.append(len(found[0]))
            return found

        monkeypatch.setattr(texts, name, SimpleNamespace(match=match))
    assert texts.spans(piece * 200)
    assert sum(read) <= len(piece) * 200
