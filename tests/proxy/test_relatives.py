"""Writes and callers that may be the same: other keys, other tokens, other tenants."""

from itertools import cycle

import pytest

import lameduck
from lameduck.capabilities import learning
from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.outcomes import Outcome
from lameduck.core.relatives import family_of
from lameduck.core.standing import Standing
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.proxy.credentials import is_editor, launch_of
from lameduck.proxy.http.identity import identify, may_be_of_one_request
from lameduck.runs.admission import Admitted, Objected
from lameduck.runs.proxied import lifetime, proxied_calls, renewals, request_ids
from lameduck.runs.proxied.caller_names import CallerNames, digest
from lameduck.runs.proxied.doubts import ClientKey
from lameduck.runs.proxied.holds import Hold, MayRepeat, UnderWay, WorkedUnseen
from lameduck.store.database import Mode
from lameduck.store.store import Store
from lameduck.wire.upstream import Address, Command
from tests.privacy.test_arguments import jwt

FAMILY = "shop@0123456789ab"
RELATIVE, ANOTHER = f"{FAMILY}.aaaaaaaaaaaa", f"{FAMILY}.bbbbbbbbbbbb"
OLD, NEW = "8f3a9c0d1e2b4a5f6c7d8e9f0a1b2c3d", "1b2c3d8f3a9c0d1e2b4a5f6c7d8e9f0a"
SHELL = {f"SETTING_{number}": "on" for number in range(30)}


class Windows:
    def __init__(self, store, clock):
        self.store, self.clock, self.runs = store, clock, {}

    def send(self, caller, outcome=Outcome.WORKED, key=None, durable=False, n=0):
        """What stopped the write, if anything. With no outcome it stays under way."""
        if caller not in self.runs:
            access = Access(self.store, caller, Clock(self.clock))
            run = lifetime.ProxiedRun(access, "shop", caller, shared=False, observe=False)
            drive(lifetime.enter(self.runs.setdefault(caller, run)))
        run = self.runs[caller]
        asked = proxied_calls.Asked(capability="shop/send", arguments={"n": n}, effect="write")
        asked.client_key = key and ClientKey(key, durable)
        answer = drive(proxied_calls.begin(run, call := proxied_calls.ProxiedCall(run, asked)))
        if not isinstance(answer, Admitted):
            return answer.objection if isinstance(answer, Objected) else answer.verdict.code
        self.finish = lambda outcome: drive(proxied_calls.finish(run, call, outcome))
        return outcome and self.finish(outcome)


@pytest.fixture
def store(tmp_path):
    store = Store(str(tmp_path / "store.db"))
    yield store
    store.close()


@pytest.fixture
def windows(store_url, clock):
    windows = Windows(Store(store_url), clock)
    yield windows
    for run in windows.runs.values():
        drive(lifetime.leave(run, for_good=True))
    windows.store.close()


def test_a_clients_key_tells_writes_apart_as_far_as_it_can_be_trusted(windows, clock):
    send = windows.send
    for outcome in (None, Outcome.LOST, Outcome.UNSEEN, Outcome.WORKED):
        assert send(FAMILY, outcome, key=str(outcome), durable=True) is None
    again = [send(FAMILY, key=key, durable=True) for key in ("None", "lost", "worked unseen")]
    assert list(map(type, again)) == [UnderWay, Hold, WorkedUnseen]

    for n, (first, second) in enumerate([("a", "b"), ("a", None), (None, "b")], start=1):
        send(FAMILY, Outcome.LOST, key=first, n=n)
        assert type(send(FAMILY, key=second, n=n)) is Hold

    send(FAMILY, None, key="a", n=4)
    assert send(FAMILY, key="b", n=4).is_likely_another
    clock.advance("1s")  # Now it may be a retry, whose client never read the first answer.
    assert not send(FAMILY, key="b", n=4).is_likely_another
    windows.finish(Outcome.WORKED)
    assert type(send(FAMILY, key="c", n=4)) is MayRepeat
    assert send(FAMILY, key="d", n=4) is None


def test_relatives_share_holds_and_what_an_operator_sets(windows, store_url, clock):
    send = windows.send
    for n, (first, second) in enumerate(
        [(FAMILY, RELATIVE), (RELATIVE, FAMILY), (RELATIVE, ANOTHER)]
    ):
        send(first, Outcome.LOST, n=n)
        assert type(send(second, n=n)) is MayRepeat
        send(first, Outcome.UNSEEN, n=10 + n)
        assert type(send(second, n=10 + n)) is MayRepeat and send(second, n=10 + n) is None
        send(first, None, n=20 + n)
        assert send(second, n=20 + n).is_likely_another
        windows.finish(Outcome.WORKED)
        assert send(second, n=20 + n) is None

    with lameduck.Operator(store_url, clock=clock) as operator:
        assert operator.revoke("shop/send", caller=RELATIVE).caller == FAMILY
        assert {send(one, n=30) for one in (FAMILY, RELATIVE, ANOTHER)} == {"DENIED"}
        assert send("shop@ba9876543210") is None
        assert [len(operator.runs(caller=it).items) for it in (FAMILY, ANOTHER)] == [3, 1]
        operator.restore("shop/send", caller=ANOTHER)
        for n, (name, caller) in enumerate([("shop/send", RELATIVE), ("shop/*", None)], start=31):
            operator.quota(name, 2, per="1d", caller=caller)
            sent = [send(one, n=n) for one in (ANOTHER, FAMILY, RELATIVE)]
            assert sent == [None, None, "QUOTA_EXHAUSTED"]
            operator.quota(name, None, caller=caller)
        assert not operator.verify().problems


def named(store, *words, headers=None, account=None, **variables):
    target = Command(words) if headers is None else Address(words[0], headers)
    launch = launch_of("shop", words, target, variables, account)
    return "shop@" + drive(CallerNames(store, "shop", launch).in_folder("/work"))[0]


def how_related(one, other):
    if one == other:
        return "the same"
    return "relatives" if family_of(one) == family_of(other) else "strangers"


def token(**claims):
    return jwt(**{"iss": "idp", "sub": "ada", **claims})


def test_a_window_is_named_by_the_credentials_that_concern_its_server(store, tmp_path):
    (script := tmp_path / "run.py").write_text("os.environ['OPENAI_API_KEY']")
    ways = [
        lambda it: named(store, "crm", f"--access-token={it}"),
        lambda it: named(store, f"https://crm/mcp?api_key={it}", headers={}),
        lambda it: named(store, "https://crm/mcp", headers={"Authorization": f"Bearer {it}"}),
        lambda it: named(store, "npx", "@x/server-gitlab", GITLAB_TOKEN=it, **SHELL),
        lambda it: named(store, "docker", "run", "-e", "GH_TOKEN", "image", GH_TOKEN=it, **SHELL),
        lambda it: named(store, "python", str(script), OPENAI_API_KEY=it, **SHELL),
    ]
    for way in ways:
        ada = way(token())
        assert how_related(way(OLD), way(NEW)) == "relatives"
        assert how_related(ada, way(token(jti=2, org_role="admin"))) == "the same"
        assert {how_related(ada, way(it)) for it in (token(sub="bob"), token(org_id="x"))} == {
            "strangers"
        }

    for unnamed in ("crm --key {}", "crm {}", "https://crm/s/{}/mcp"):
        both = [named(store, *unnamed.format(it).split()) for it in (OLD, NEW)]
        assert how_related(*both) == "relatives"

    for command, variable, others, expected in [
        ("mcp-atlassian", "JIRA_API_TOKEN", SHELL, "relatives"),
        ("tools", "GITHUB_TOKEN", {}, "relatives"),
        ("server-slack", "API_KEY", {"SLACK_BOT_TOKEN": OLD, **SHELL}, "relatives"),
        ("tools", "VSCODE_GIT_IPC_AUTH_TOKEN", {}, "the same"),
        ("tools", "GITHUB_TOKEN", SHELL, "the same"),
        ("tools", "AWS_SESSION_TOKEN", SHELL, "the same"),
        ("tools", "INVOCATION_ID", {}, "the same"),
        ("server-slack", "OTHER_TOKEN", {"SLACK_BOT_TOKEN": OLD}, "the same"),
        ("server-slack", "SLACK_TEAM_ID", {"SLACK_BOT_TOKEN": OLD}, "relatives"),
    ]:
        both = [named(store, command, **{variable: it}, **others) for it in (OLD, NEW)]
        assert how_related(*both) == expected, variable
    assert len({named(store, "crm", account="ada", CRM_TOKEN=it) for it in (OLD, NEW)}) == 1


def test_what_was_set_for_a_name_of_format_1_binds_all_whom_that_name_covered(store, tmp_path):
    words, key = ["https://crm/mcp", "Authorization: Bearer ${TOKEN}"], {"X-Api-Key": OLD}
    in_folder = "shop@" + digest(ascii(words), "/work")[:12]
    on_port = "shop@" + digest(ascii(words), identify(key, {}).former)[:24]
    with lameduck.Operator(tmp_path / "store.db") as operator:
        for caller in (in_folder, on_port):
            operator.revoke("shop/send", caller=caller, new=True)
    both = [named(store, *words, headers={"Authorization": token(sub=it)}) for it in "ab"]
    assert both[0] == in_folder and how_related(*both) == "relatives"

    names = CallerNames(store, "shop", launch_of("shop", words, Address(words[0]), {}))
    drive(names.listen())
    tenants = [identify({**key, "X-Company-Id": it}, {}) for it in "ab"]
    both = [
        "shop@" + drive(names.of(it.credential, it.credential, it.former, "")) for it in tenants
    ]
    assert family_of(both[0]) == on_port and how_related(*both) == "relatives"


@pytest.mark.parametrize(
    ("name", "value", "counts"),
    [
        ("X-Shop", "acme", True),
        ("Cookie", "AWSALB=1; session=acme", True),
        ("Cookie", "AWSALB=1; _ga=2; XSRF-TOKEN=3; lb_route=4", False),
        ("Cookie", "aws-waf-token=1; TiPMix=2; ai_session=3; __vdpl=4", False),
        ("X-OpenAI-Session", "v1/9", False),
        ("Max-Forwards", "10", False),
        ("X-Varnish", "32770", False),
        ("X-Tool-Call-Id", "call_9", False),
    ],
)
def test_what_comes_beside_a_token_may_make_a_relative_but_never_a_stranger(name, value, counts):
    alone, who = (identify({"X-Api-Key": OLD, **more}, {}) for more in ({}, {name: value}))
    assert who.credential == alone.credential and bool(who.beside) is counts


def test_a_value_that_never_comes_again_names_nobody(store_url, monkeypatch):
    monkeypatch.setattr(request_ids, "_SLOT_DIGITS", 2)
    monkeypatch.setattr(request_ids, "_SIDE_BY_SIDE", 10**9)
    store = Store(store_url)
    replicas = cycle([request_ids.RequestIds(store), request_ids.RequestIds(store)])

    def counts(kin, value, kind="call"):
        return not drive(next(replicas).among(kin, [("x-odd", str(value))], kind))

    assert counts("ids", 0, "greeting") and not counts("ids", 1, "other")
    assert not any(counts("ids", 2, kind) for kind in ("stream", "call", "call"))
    assert [counts("script", f"{OLD}{n}") for n in range(10)] == [True] * 8 + [False] * 2
    assert not any(counts("ids", n) for n in range(3, 300))
    rows = store.transact(Mode.READ, lambda tx: tx.value("SELECT count(*) FROM caller_aliases"))
    assert rows <= 16**2 + 2

    tenants = [f"{OLD}{n}" for n in range(5)]
    for tenant in tenants:  # All start at once, so that their values look like ids.
        counts("tenants", tenant, "greeting")
    assert all(counts("tenants", tenant) for tenant in tenants * 2)
    assert counts("tenants", NEW) and all(counts("numbers", n) for n in range(20))
    store.close()


def test_only_a_sign_ins_latest_cookies_are_kept(store_url, monkeypatch):
    monkeypatch.setattr(renewals, "_KEPT_COOKIES", 4)
    known = renewals.Renewals(store := Store(store_url), "shop")
    for n in range(20):
        drive(known.replace_cookie(f"sid={n}", f"sid={n + 1}"))
    firsts = [drive(known.cookie_line(f"sid={n}")) for n in (1, 18, 20)]
    assert firsts[0] is None and firsts[1] == firsts[2] is not None
    assert (
        store.transact(Mode.READ, lambda tx: tx.value("SELECT count(*) FROM caller_aliases")) == 6
    )
    store.close()


def test_what_may_sign_a_user_in_is_never_taken_for_an_id():
    def may_be_id(name, value):
        (pair,) = identify({"X-Api-Key": OLD, name: value}, {}).beside
        return may_be_of_one_request(*pair)

    assert may_be_id("X-Hop", NEW) and may_be_id("Cookie", f"edge={NEW}")
    assert not (may_be_id("X-Shop", "acme") or may_be_id("X-Pin", "4711"))
    for cookie in ("_gitlab_session", "tenant", "password", ".AspNetCore.Cookies"):
        assert not may_be_id("Cookie", f"{cookie}={NEW}")


def test_a_short_secret_in_a_variable_is_keyed_whatever_its_header_is_called():
    def is_keyed(header):
        target = Address("https://crm/mcp", {"X-Code": "4711"})
        return launch_of("shop", [target.url, header], target, {}).is_guessable

    assert is_keyed("X-Code: ${CODE}") and not is_keyed("X-Code: 4711")


def test_an_editor_keeps_its_name_whatever_its_environment(store):
    def in_editor(*words, **variables):
        names = CallerNames(store, "shop", launch_of("shop", words, Command(words), variables))
        return "shop@" + drive(names.in_editor(drive(names.in_folder("/work"))[0]))

    first = named(store, "crm", CRM_TOKEN=OLD)
    assert in_editor("crm", CRM_TOKEN=OLD) == in_editor("crm", CRM_TOKEN=NEW) == first
    assert how_related(in_editor("crm", OLD), in_editor("crm", NEW)) == "relatives"
    assert in_editor("crm", CRM_TOKEN=token()) != in_editor("crm", CRM_TOKEN=token(sub="bob"))

    def greeting(name):
        return {"params": {"clientInfo": {"name": name}}}

    assert all(is_editor(greeting(it), {}) for it in ("claude-code", "Visual Studio Code", "Zed"))
    assert not (is_editor(greeting("mcp"), {}) or is_editor({}, {}))
    assert not is_editor(greeting("claude-code"), {"CLAUDE_CODE_ENTRYPOINT": "sdk-py"})


@pytest.mark.parametrize("has_others", [False, True])
def test_a_token_takes_over_from_an_expired_one_if_there_was_no_other(store, has_others):
    first = named(store, "crm", CRM_TOKEN=OLD)
    if has_others:
        named(store, "crm", CRM_TOKEN=OLD[::-1])
    expired = Standing(granted=False, loss=Code.CREDENTIAL_EXPIRED, source="answer")
    store.transact(Mode.WRITE, lambda tx: learning.record(tx, first, "shop/*", expired, tx.now()))
    assert (named(store, "crm", CRM_TOKEN=NEW) == first) is not has_others


def test_a_new_key_of_a_listening_proxy_renames_only_callers_with_no_credential(store):
    def names_with(key):
        launch = launch_of("shop", ["crm"], Command(["crm"]), {"CRM_KEY": key})
        drive((names := CallerNames(store, "shop", launch)).listen())
        return [drive(names.of(it, it, it, "")) for it in ("ada", "")]

    assert list(map(str.__eq__, names_with(OLD), names_with(NEW))) == [True, False]
