import base64
from urllib.parse import parse_qs

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

import lameduck
from lameduck.api.ready_probes import from_settings
from lameduck.api.settings import find_settings
from lameduck.errors import SettingsError
from lameduck.http import introspection_probe, jwt_probe, url_probe
from tests.http.service import HANG_UP

write = lameduck.tool("crm")(lambda: "written")


def token(**claims):
    return jwt.encode({"alg": "HS256"}, claims, OctKey.generate_key())


def outcome(tmp_path, clock, probe, **choices):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        guard.watch("crm", probe)
        try:
            with guard.run("plan", {"crm": 1}, **choices) as run:
                return run.step("first", write)
        except lameduck.Parked as parked:
            return parked.code


@pytest.mark.parametrize(
    ("renews", "duration", "expected"),
    [(False, "70m", "HANDOFF_REQUIRED"), (False, "50m", "written"), (True, "70m", "written")],
)
def test_an_expiry_is_a_deadline_unless_the_token_renews(
    tmp_path, clock, renews, duration, expected
):
    probe = jwt_probe(token(exp=int(clock.after("60m").timestamp())), renews=renews)
    assert outcome(tmp_path, clock, probe, duration=duration) == expected


@pytest.mark.parametrize(
    ("claims", "granted"),
    [
        ({"scope": "a b"}, True),
        ({"scp": ["b"]}, True),
        ({}, True),
        ({"scope": "a"}, False),
        ({"scope": ""}, False),
    ],
)
def test_a_scope_is_lost_only_if_the_claims_say_so(claims, granted):
    assert (
        jwt_probe(lambda: f"Bearer {token(**claims)}\n", renews=True, scopes={"b"})().granted
        is granted
    )


@pytest.mark.parametrize("text", ["opaque-secret", "a.b.c", "", "e30.W10.", "é.é.é"])
def test_an_opaque_token_is_not_taken_for_a_healthy_one(text):
    with pytest.raises(ValueError, match="not a JWT"):
        jwt_probe(text, renews=False)()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ((200, {}, {"active": True}), "written"),
        ((200, {}, {"active": True, "scope": "read"}), "DENIED"),
        ((200, {}, {"active": True, "exp": 1}), "CREDENTIAL_EXPIRED"),
        ((200, {}, {"active": False}), "CREDENTIAL_EXPIRED"),
        ((200, {}, {"active": "false"}), "NO_MONITORING"),
        ((401, {}, {}), "NO_MONITORING"),
    ],
)
def test_introspection(service, tmp_path, clock, answer, expected):
    service.answer(answer)
    probe = introspection_probe(
        service.url, "a+b", renews=False, scopes=["write"], client=("id", "s:")
    )
    assert outcome(tmp_path, clock, probe) == expected
    assert parse_qs(service.asked[0].body)[b"token"] == [b"a+b"]
    assert base64.b64decode(service.asked[0].headers["Authorization"][6:]) == b"id:s%3A"


def test_a_url_probe_reads_its_answer(service):
    probe = url_probe(service.url, headers=lambda: {"X-Key": "k"})
    service.answer((200, {"RateLimit": "a;r=7;t=9", "Sunset": "2099-01-01"}, {}), (403, {}, {}))
    healthy = probe()
    assert (healthy.remaining, healthy.deadline.year, probe().lost) == (7, 2099, "DENIED")
    assert service.asked[0].headers["X-Key"] == "k"


@pytest.mark.parametrize(
    "answer", [(500, {}, {}), (404, {}, {}), (302, {"Location": "/"}, {}), HANG_UP]
)
def test_a_url_probe_that_cannot_tell_fails_and_follows_no_redirect(service, answer):
    service.answer(answer)
    with pytest.raises(ConnectionError):
        url_probe(service.url)()
    assert len(service.asked) == 1


def test_a_bad_header_is_not_quoted(service):
    with pytest.raises(ConnectionError, match="malformed") as caught:
        url_probe(service.url, headers={"Authorization": "secret\nX: y"})()
    assert "secret" not in str(caught.value)


def test_mistakes_are_named_when_the_probe_is_made():
    with pytest.raises(ValueError, match="https://"):
        url_probe("file:///data")
    with pytest.raises(ValueError, match="loopback only"):
        introspection_probe("http://idp.invalid", "token", renews=True)
    with pytest.raises(TypeError, match="set of scopes"):
        jwt_probe("token", renews=True, scopes="write")


def test_probes_come_from_settings_and_secrets_from_the_environment(service, tmp_path, monkeypatch):
    url = service.url
    (tmp_path / "lameduck.toml").write_text(f"""
        probes = [
          {{capability = "a", kind = "jwt", token = "${{TOKEN}}", renews = true, scopes = ["x"]}},
          {{capability = "b", kind = "url", url = "{url}", headers.X-Key = "${{TOKEN}}"}},
          {{capability = "c", kind = "introspection", url = "{url}", token = "t", renews = true}},
        ]""")
    entries = find_settings(tmp_path / "lameduck.toml").probes
    monkeypatch.delenv("TOKEN", raising=False)
    with pytest.raises(SettingsError, match="TOKEN}, which is not set"):
        from_settings(entries[0])
    monkeypatch.setenv("TOKEN", secret := token(scope="y"))
    service.answer((200, {}, {"active": False}))
    assert [from_settings(entry)().lost for entry in entries] == [
        "DENIED",
        None,
        "CREDENTIAL_EXPIRED",
    ]
    assert service.asked[0].headers["X-Key"] == secret
