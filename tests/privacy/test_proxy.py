"""Whose work a proxied call is, and what stays of it."""

from pathlib import Path

import pytest

import lameduck
from lameduck.effects.blocking import drive
from lameduck.proxy.credentials import launch_of
from lameduck.proxy.http.identity import identify
from lameduck.runs.proxied.caller_names import CallerNames, digest, stored
from lameduck.wire.upstream import Command
from tests.privacy import ways
from tests.privacy.test_arguments import FIRST, SECOND, jwt
from tests.privacy.test_digests import LONG, basic
from tests.proxy.conftest import *  # noqa: F403
from tests.proxy.harness import code, words
from tests.proxy.web import Visitor

LOST = {"do": {"http": [502, {}]}}
HELD = "OUTCOME_UNKNOWN"


def sending(url, headers):
    visitor = Visitor(url)
    visitor.headers |= headers
    return visitor


def bearer(subject, number):
    return f"Bearer {jwt(iss='idp', sub=subject, jti=number)}"


@pytest.mark.parametrize(
    "name",
    ["x-functions-key", "Cf-Access-Jwt-Assertion", "X-Forwarded-User", "MCP-Api-Key", "X-Who"],
)
def test_any_header_may_tell_callers_apart(name):
    assert identify({name: "ada"}, {}).credential != identify({name: "bob"}, {}).credential


@pytest.mark.parametrize(
    "name",
    ["traceparent", "X-Request-Id", "X-Amzn-Trace-Id", "X-Forwarded-For", "X-CSRF-Token", "DPoP"],
)
@pytest.mark.parametrize("signed_in", [{}, {"Authorization": "Bearer ada"}])
def test_a_header_of_one_request_does_not(name, signed_in):
    assert identify({**signed_in, name: "1"}, {}).credential == identify(signed_in, {}).former


def test_an_operator_names_the_header_that_counts(shop, site):
    url = shop.listen("--caller-header", "X-Seat", site.url)
    sending(url, {"X-Seat": "1", "Authorization": "a"}).guard("hand_off", notes="Seat one's")
    assert "one's" not in words(sending(url, {"X-Seat": "2", "Authorization": "a"}).guard("resume"))
    assert "one's" in words(sending(url, {"X-Seat": "1", "Authorization": "b"}).guard("resume"))


def test_doubt_holds_a_write_and_shares_nothing(shop, site):
    url = shop.listen(site.url)
    first, second = (sending(url, {"X-Odd": number}) for number in "12")
    first.guard("hand_off", notes="Ada's notes")
    assert "Ada's" not in words(second.guard("resume"))
    assert code(first.call("send", **LOST)) == code(second.call("send", **LOST)) == HELD
    for token in (FIRST, SECOND):
        assert code(first.call("send", token=token, **LOST)) == HELD
    assert len(shop.calls("send")) == 2
    for card in (FIRST, SECOND):
        first.call("send", card_token=card, **LOST)
    assert len(shop.calls("send")) == 4


def test_callers_whom_format_1_took_for_one_keep_its_holds(shop, site):
    url = shop.listen(site.url)
    assert code(Visitor(url, token=LONG).call("send", **LOST)) == HELD
    ada = sending(url, {"Authorization": LONG, "X-Forwarded-User": "ada"})
    assert code(ada.call("send", **LOST)) == HELD
    assert len(shop.calls("send")) == 1


def test_a_renewed_jwt_keeps_its_holds_and_revocation_in_every_replica(shop, site):
    store_url = str(shop.folder / "shared.db")
    one, two = (shop.listen("--store", store_url, site.url) for _ in "12")
    Visitor(one, token=bearer("ada", 1)).guard("hand_off", notes="Ada's notes")
    for number, url in enumerate([one, two, one]):
        assert code(Visitor(url, token=bearer("ada", number)).call("send", **LOST)) == HELD
    assert len(shop.calls("send")) == 1
    with lameduck.Operator(store_url) as operator:
        [caller] = {run.caller for run in operator.runs().items}
        operator.revoke("shop/send", caller=caller)
    assert code(Visitor(two, token=bearer("ada", 7)).call("send")) == "DENIED"
    assert words(Visitor(two, token=bearer("bob", 1)).call("send")) == "done"

    shop.change(tokens={bearer("ada", 8): {"http": [401, {"WWW-Authenticate": "Bearer"}]}})
    rejected = Visitor(one, token=bearer("ada", 8))
    response = rejected.attempt("lameduck_shop", action="resume")
    assert response.status_code == 401 and "Ada's" not in response.text


def test_a_short_secret_is_keyed_and_another_key_escapes_no_hold_or_revocation(shop, site):
    store_url = str(shop.folder / "shared.db")
    one = shop.listen("--store", store_url, site.url)
    shop.env["LAMEDUCK_KEY"] = "ab" * 32
    two = shop.listen("--store", store_url, site.url)
    for url, pin in [(one, 1111), (two, 1111), (one, 2222)]:
        assert code(Visitor(url).call("send", pin=pin, **LOST)) == HELD
    assert len(shop.calls("send")) == 2
    for url, user in [(one, "ada"), (two, "ada"), (two, "bob")]:
        assert code(Visitor(url, token=basic(f"{user}:hunter2")).call("send", **LOST)) == HELD
    assert len(shop.calls("send")) == 4
    with lameduck.Operator(store_url) as operator:
        runs = sorted(operator.runs().items, key=lambda run: run.started)
        assert len({run.caller for run in runs}) == 4  # Ada has a name under each key.
        operator.revoke("shop/send", caller=runs[1].caller)
        assert code(Visitor(one, token=basic("ada:hunter2")).call("send")) == "DENIED"
        refused = Visitor(two, token=basic("ada:hunter2")).attempt("send")
        assert refused.status_code == 403 and "LAMEDUCK_KEY" in refused.text
        assert words(Visitor(two, token=basic("bob:hunter2")).call("send")) == "done"
        operator.restore("shop/send", caller=runs[1].caller)
    assert words(Visitor(two, token=basic("ada:hunter2")).call("send")) == "done"


def test_a_password_in_the_servers_command_lets_no_other_key_escape_a_hold(shop, site):
    target = ["--header", "X-Password: hunter2", site.url]
    for key in ("ab", "cd"):
        shop.env["LAMEDUCK_KEY"] = key * 32
        assert code(shop.proxy(target=target).call("send", **LOST)) == HELD
    assert len(shop.calls("send")) == 1 and len({run["caller"] for run in shop.runs()}) == 2


def test_a_name_that_covers_a_password_is_keyed_unless_the_store_knows_it_already(tmp_path):
    def names(password):
        server = ["db-server", f"postgresql://ada:{password}@db/shop"]
        who = identify({"Authorization": basic(f"ada:{password}")}, {})
        made = CallerNames(
            guard._access.store, "shop", launch_of("shop", server, Command(server), {})
        )
        drive(made.listen())
        listening = made.of(stored(who.credential, who.keyless), who.credential, who.former, "")
        old = [digest(ascii(server), "/")[:12], digest(ascii(server), who.credential)[:24]]
        return old, [drive(made.in_folder("/"))[0], drive(listening)]

    with lameduck.Guard(tmp_path / "store.db") as guard:
        old, new = names("hunter2")
        assert not {*old} & {*new} and not {*names("hunter3")[1]} & {*new}
    with lameduck.Guard(tmp_path / "old.db") as guard:
        with lameduck.Operator(tmp_path / "old.db") as operator:
            for name in old:
                operator.revoke("shop/send", caller=f"shop@{name}", new=True)
        assert names("hunter2") == (old, old)


def test_a_token_that_continues_a_session_is_the_same_caller(shop, site):
    url = shop.listen(site.url)
    visitor = Visitor(url, "legacy", "Bearer old")
    visitor.greet()
    assert code(visitor.call("send", **LOST)) == HELD
    visitor.headers["Authorization"] = "Bearer new"
    assert code(visitor.call("send", **LOST)) == HELD
    later = Visitor(shop.listen(site.url), token="Bearer new")
    assert code(later.call("send", **LOST)) == HELD
    assert len(shop.calls("send")) == 1


def test_arguments_stay_only_while_the_outcome_is_unknown(shop, site, store_url):
    visitor = Visitor(shop.listen("--store", store_url, site.url))
    keeping = Visitor(shop.listen("--store", store_url, "--keep-arguments", site.url), token="t")
    visitor.call("send", text=SECOND * 30)
    visitor.call("send", text=SECOND, **LOST)
    keeping.call("send", text="kept", **{name: way(FIRST) for name, way in ways.AS_JSON.items()})
    with lameduck.Operator(store_url) as operator:

        def steps():
            found = [one for run in operator.runs().items for one in operator.steps(run.id).items]
            return sorted(found, key=lambda step: step.started)

        worked, lost, kept = steps()
        assert (worked.arguments, lost.arguments["text"]) == (None, SECOND)
        assert kept.arguments["text"] == "kept" and not operator.verify().problems
        operator.resolve(lost.run, lost.key, happened=True)
        assert steps()[1].arguments is None and not operator.verify().problems
    if "://" not in store_url:
        files = b"".join(
            f.read_bytes()
            for f in Path(store_url).parent.glob(f"{Path(store_url).name}*")
            if f.is_file()
        )
        assert b"kept" in files and b"MadeUpValue" not in files
