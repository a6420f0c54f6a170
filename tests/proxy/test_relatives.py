"""Writes and callers that may be the same: other keys, other tokens, other tenants."""

import pytest

import lameduck
from lameduck.capabilities.access import Access
from lameduck.core.outcomes import Outcome
from lameduck.core.relatives import family_of
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.proxy.credentials import launch_of
from lameduck.proxy.http.identity import identify
from lameduck.proxy.http.request_ids import RequestIds
from lameduck.runs.admission import Admitted, Objected
from lameduck.runs.proxied import lifetime, proxied_calls
from lameduck.runs.proxied.caller_names import CallerNames, digest
from lameduck.runs.proxied.doubts import ClientKey
from lameduck.runs.proxied.holds import Hold, MayRepeat, UnderWay, WorkedUnseen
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
        lambda it: named(store, "server", API_KEY=it, **SHELL),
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
        ("X-Varnish", "32770", False),
        ("X-Tool-Call-Id", "call_9", False),
    ],
)
def test_what_comes_beside_a_token_may_make_a_relative_but_never_a_stranger(name, value, counts):
    alone, who = (identify({"X-Api-Key": OLD, **more}, {}) for more in ({}, {name: value}))
    assert who.credential == alone.credential and bool(who.beside) is counts


def test_a_header_that_changes_with_each_request_of_a_session_names_nobody():
    def counted(*values):
        ids, methods = RequestIds(), ["notifications/initialized", *["tools/call"] * 9]
        sent = ({"X-Api-Key": OLD, "Mcp-Session-Id": "s", "X-Odd": it} for it in values)
        found = map(ids.drop_from, (identify(it, {}) for it in sent), methods)
        return [bool(who.beside) for who in found][1:]

    assert counted("1", "2", "3") == [False, False]
    assert counted("1", "1", "2", "3") == [True, True, True]
    assert counted("acme", "globex") == [True]
