import base64
import itertools
import json
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from joserfc import jws
from joserfc.jwk import OctKey, OKPKey, RSAKey, import_key

import lameduck
from lameduck.api.notices import issuers
from lameduck.capabilities import imposing
from lameduck.errors import SettingsError
from lameduck.notices import Authority, Receiver, Rejected
from lameduck.store import receipts
from lameduck.store.database import Mode
from lameduck.store.store import Store

CAEP = "https://schemas.openid.net/secevent/caep/event-type/"
RSA, ED = RSAKey.generate_key(2048), OKPKey.generate_key("Ed25519")
USER = {"format": "email", "email": "user@example.com"}
REVOKED = {f"{CAEP}session-revoked": {}}


class Site:
    """A store, a receiver, and the two issuers that it trusts."""

    def __init__(self, folder, store, idp_keys="idp.jwks"):
        self.store, self.runs = store, itertools.count()
        self.security = Authority.create("security", folder / "security.key")
        public = {"keys": [key.as_dict(private=False) for key in (RSA, ED)]}
        (folder / "idp.jwks").write_text(json.dumps(public), encoding="utf-16")
        (folder / "lameduck.toml").write_text(f"""
            [notices]
            audience = "agents"
            [[notices.issuers]]
            issuer = "security"
            keys = "security.jwks"
            capabilities = ["crm", "git/*"]
            [[notices.issuers]]
            issuer = "https://idp.example.com/"
            keys = "{idp_keys}"
            capabilities = ["crm", "mail"]
            callers = {{ "user@example.com" = "default" }}
            scopes = {{ crm = ["contacts:write"] }}
        """)
        self.receive = Receiver(store, settings=folder / "lameduck.toml").receive

    def sign(self, action, capability="crm", audience="agents", **details):
        return self.security.sign(action, capability, audience=audience, **details)

    def verdict(self, capability="crm", caller="default", calls=1, **choices):
        with lameduck.Guard(self.store, caller=caller) as guard:
            try:
                with guard.run(f"run {next(self.runs)}", {capability: calls}, **choices) as run:
                    return run.check().downgrade[capability]
            except lameduck.Parked as parked:
                return parked.code

    def transact(self, body, *args):
        return Store(self.store).transact(Mode.WRITE, body, *args)

    def receipts(self):
        stored = self.transact(receipts.page, "capability:crm")
        kind = "capability_downgrade_notification_signature"
        return [json.loads(one.body)["facts"] for one in stored if one.kind == kind]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path, tmp_path / "store.db")


def event(events, key=RSA, header=(), **claims):
    """A Security Event Token as an identity provider sends it."""
    claims = {
        "iss": "https://idp.example.com/",
        "aud": ["other", "agents"],
        "iat": int(time.time()),
        "jti": uuid.uuid4().hex,
        "sub_id": USER,
        "events": events,
    } | claims
    header = {"typ": "secevent+jwt", "alg": "RS256", **dict(header)}
    payload = json.dumps({name: value for name, value in claims.items() if value is not None})
    return jws.serialize_compact(header, payload, key, [header["alg"]])


def test_a_coming_loss_is_a_deadline_with_a_receipt_that_anyone_can_check(tmp_path, store_url):
    site = Site(tmp_path, store_url)
    notice = site.sign("revoke", at=datetime.now(UTC) + timedelta(hours=1))
    assert site.receive(notice)
    assert site.verdict(duration="30m") == "NOTIFICATION_RECEIVED"
    assert site.verdict(duration="70m") == "HANDOFF_REQUIRED"
    assert not site.receive(notice)
    (receipt,) = site.receipts()
    assert receipt["notice"] == notice
    assert jws.deserialize_compact(notice, import_key(receipt["jwk"]), ["Ed25519"]).payload


@pytest.mark.parametrize(
    ("action", "details", "code"),
    [
        ("revoke", {}, "DENIED"),
        ("retire", {"at": datetime(2020, 1, 1, tzinfo=UTC)}, "TOOL_RETIRED"),
        ("limit", {"calls": 100, "per": "1h"}, "QUOTA_EXHAUSTED"),
    ],
)
def test_a_notice_binds_only_whom_it_names_until_it_is_lifted(site, action, details, code):
    site.receive(site.sign(action, "git/push", caller="nightly", **details))
    assert site.verdict("git/push", "nightly", 500) == code
    assert site.verdict("git/push") == site.verdict("git/log", "nightly") == "NO_MONITORING"
    site.receive(site.sign("restore", "git/push", caller="nightly"))
    assert site.verdict("git/push", "nightly", 500) == "NO_MONITORING"


def test_a_probe_that_sees_nothing_does_not_lift_a_notice(site):
    site.receive(site.sign("revoke"))
    guard = lameduck.Guard(site.store)
    guard.watch("crm", lambda: True)
    with pytest.raises(lameduck.Parked, match="DENIED"), guard.run("run", {"crm": 1}):
        pass


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(
    ("actions", "expected"),
    [("retire restore revoke", "DENIED"), ("revoke retire restore", "NO_MONITORING")],
)
def test_the_latest_notice_stands_in_any_order_of_arrival(site, order, actions, expected):
    notices = [site.sign(action) for action in actions.split()]
    for index in order * 2:
        site.receive(notices[index])
    assert (site.verdict(), len(site.receipts())) == (expected, 3)


def test_a_replay_does_not_bring_back_what_an_operator_lifted(site):
    notice = site.sign("revoke")
    site.receive(notice)
    site.transact(imposing.restore, "crm", None, time.time_ns() // 1000)
    assert not site.receive(notice)
    assert site.verdict() == "NO_MONITORING"


def test_a_bad_notice_changes_nothing(site, tmp_path):
    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()

    head, body, signature = site.sign("revoke").split(".")
    other_body = site.sign("retire").split(".")[1]
    forger = Authority.create("security", tmp_path / "forged.key")
    stranger = Authority.create("stranger", tmp_path / "stranger.key")
    shared = OctKey.import_key(RSA.as_dict(private=False)["n"])
    bad = {
        "invalid_key": [
            forger.sign("revoke", "crm", audience="agents"),
            f"{head}.{other_body}.{signature}",
            f"{head}.{body}.",
            f"{encoded({'typ': 'secevent+jwt', 'alg': 'none'})}.{body}.",
            event(REVOKED, shared, {"alg": "HS256"}),
            event(REVOKED, iss="security"),
        ],
        "invalid_issuer": [stranger.sign("revoke", "crm", audience="agents")],
        "invalid_audience": [site.sign("revoke", audience="agent"), event(REVOKED, aud=None)],
        "access_denied": [
            site.security.sign("revoke", "crm", "mail", audience="agents"),
            site.sign("revoke", "*"),
        ],
        "invalid_request": [
            *("", "é", "a.b.c", "x" * 100_000, f"{head}.{encoded([])}.", f"{encoded([])}.{body}."),
            event(REVOKED, header={"typ": "JWT"}),
            event(REVOKED, exp=4_000_000_000),
            event(REVOKED, sub="user"),
            event(REVOKED, jti=None),
            event(REVOKED, iat=None),
            event(REVOKED, iat=time.time() + 3600),
            event(REVOKED, sub_id=None),
            event(REVOKED, sub_id={"format": "opaque", "id": "*"}),
            event({}),
            event({f"{CAEP}session-revoked": []}),
        ],
    }
    for err, notices in bad.items():
        for notice in notices:
            with pytest.raises(Rejected) as caught:
                site.receive(notice)
            assert caught.value.err == err, notice
    assert (site.verdict(), site.receipts()) == ("NO_MONITORING", [])


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
@pytest.mark.parametrize(
    "notice",
    [
        lambda: event({f"{CAEP}session-revoked": {"event_timestamp": time.time_ns() // 10**6}}),
        lambda: event(REVOKED, ED, {"alg": "EdDSA", "typ": "application/secevent+jwt"}),
        lambda: event({f"{CAEP}session-revoked": {"subject": {"user": USER}}}, sub_id=None),
        lambda: event(REVOKED, sub_id={"format": "iss_sub", "iss": "x", "sub": "default"}),
        lambda: event(REVOKED, sub_id={"format": "aliases", "identifiers": [{"id": "7"}, USER]}),
        lambda: event(
            REVOKED, sub_id={"format": "complex", "user": USER, "tenant": {"id": "firm"}}
        ),
        lambda: event(
            {f"{CAEP}credential-change": {"credential_type": "x509", "change_type": "revoke"}}
        ),
    ],
)
def test_an_identity_providers_revocation_stops_that_caller_alone(site, notice):
    assert site.receive(notice())
    assert site.verdict() == site.verdict("mail") == "CREDENTIAL_EXPIRED"
    assert site.verdict(caller="firm") == site.verdict("other") == "NO_MONITORING"


def test_only_a_later_session_lifts_a_revoked_one(site):
    now = int(time.time())
    site.receive(event(REVOKED, iat=now - 5))
    site.receive(event({f"{CAEP}session-established": {}}, iat=now - 5))
    site.receive(event({f"{CAEP}credential-change": {"change_type": "create"}}))
    assert site.verdict() == "CREDENTIAL_EXPIRED"
    site.receive(event({f"{CAEP}session-established": {}}))
    assert site.verdict() == "NO_MONITORING"


@pytest.mark.parametrize("part", ["session", "device"])
def test_one_ended_session_does_not_block_its_user(site, part):
    subject = {"format": "complex", "user": USER, part: {"format": "opaque", "id": "laptop"}}
    site.receive(event(REVOKED, sub_id=subject))
    assert (site.verdict(), site.verdict(caller="laptop")) == (
        "NO_MONITORING",
        "CREDENTIAL_EXPIRED",
    )


def test_a_user_is_blocked_when_the_last_known_certificate_is_revoked(site):
    changes = [("create", "1"), ("create", "2"), ("revoke", "1"), ("revoke", "2")]
    verdicts = []
    for number, (change, serial) in enumerate(changes):
        details = {"credential_type": "x509", "change_type": change, "x509_serial": serial}
        site.receive(event({f"{CAEP}credential-change": details}, iat=time.time() - 9 + number))
        verdicts.append(site.verdict())
    assert verdicts == ["NO_MONITORING"] * 3 + ["CREDENTIAL_EXPIRED"]


def test_narrowed_scopes_stop_only_what_needs_them(site):
    site.receive(event({f"{CAEP}token-claims-change": {"claims": {"scope": "contacts:read mail"}}}))
    assert (site.verdict("crm"), site.verdict("mail")) == ("DENIED", "NO_MONITORING")


@pytest.mark.parametrize(
    "events",
    [
        {"https://schemas.openid.net/secevent/ssf/event-type/verification": {"state": "x"}},
        {f"{CAEP}token-claims-change": {"claims": {"name": "New"}}},
        {f"{CAEP}credential-change": {"credential_type": "password", "change_type": "update"}},
    ],
)
def test_an_event_that_is_no_loss_is_accepted_and_changes_nothing(site, events):
    assert not site.receive(event(events))
    assert site.verdict() == "NO_MONITORING"


def test_keys_at_a_url_are_cached_and_may_change(tmp_path, service, monkeypatch):
    site = Site(tmp_path, tmp_path / "store.db", service.url)
    published = [(200, {}, {"keys": [{"kty": "new"}, k.as_dict(private=False)]}) for k in (RSA, ED)]
    service.answer(*published, (500, {}, {}))
    rotated = event(REVOKED, ED, {"alg": "Ed25519"})
    site.receive(event(REVOKED))
    with pytest.raises(Rejected):
        site.receive(rotated)
    assert len(service.asked) == 1
    monkeypatch.setattr(issuers, "KEYS_REST", -1)
    assert site.receive(rotated)
    with pytest.raises(OSError, match="not a JWKS"):
        site.receive(event(REVOKED))


def test_mistakes_in_setting_up_are_named(site, tmp_path):
    with pytest.raises(FileExistsError, match="never overwritten"):
        Authority.create("security", tmp_path / "security.key")
    with pytest.raises(ValueError, match="not an authority's private key"):
        Authority(tmp_path / "security.jwks")
    with pytest.raises(ValueError, match="both calls and per"):
        site.sign("limit", calls=5)
    with pytest.raises(ValueError, match="no time zone"):
        site.sign("revoke", at=datetime.fromisoformat("2030-01-01"))
    (tmp_path / "security.jwks").unlink()
    with pytest.raises(SettingsError, match=r"security\.jwks"):
        Receiver(site.store, settings=tmp_path / "lameduck.toml")
