"""A model that gives up on a refused write does not end the run. One that has a way on does."""

import asyncio
import json
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import agents
import httpx2
import pytest
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver

import lameduck
from lameduck.core.mcp.reader import read_call
from lameduck.http import guarded
from lameduck.runs.agents import refusals
from tests.agents.frameworks import LangChain, OpenAIAgents
from tests.agents.test_conversations import LOOK, REFUND, SEND, enter, parks

DENIED = "403 Resource not accessible by personal access token"


def obeys(body):
    """It calls again when it is told to, and otherwise ends."""
    last = json.dumps((body.get("messages") or body["input"])[-1])
    return [SEND] if "Call the tool again." in last else "Done"


@pytest.fixture
def mail(desk):
    """Safe to repeat, and its service puts errors into results."""

    @lameduck.tool("mail", effect="idempotent")
    def send(text: str) -> str:
        """Send an e-mail."""
        return desk.faults.pop(0) if desk.faults else desk.send(text)

    return send


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (DENIED, "DENIED"),
        ("403 Forbidden", "DENIED"),
        ("You are not authorized to perform this action", "DENIED"),
        ("POST https://git.example/repos/A-1042/issues: " + DENIED, "DENIED"),
        ("402 Payment Required", "QUOTA_EXHAUSTED"),
        ("This tool has been retired.", "TOOL_RETIRED"),
        ('{"ok": false, "error": "token_expired"}', "CREDENTIAL_EXPIRED"),
        ("connect ECONNREFUSED 127.0.0.1:5432", "UNAVAILABLE"),
        ("Could not send A-1042: 401 Unauthorized", "CREDENTIAL_EXPIRED"),
        ("Could not send A-1042: quota exceeded", "QUOTA_EXHAUSTED"),
        ("403 Forbidden: this user lacks the mail.send permission", "DENIED"),
        ("[Errno 13] Permission denied: '/root/.aws/credentials'", None),
        ("Forbidden: only SELECT statements are allowed", None),
        ("Authentication failed: wrong PIN", None),
        ("The recipient's mailbox quota is exceeded", None),
        ("Access to this workspace has been revoked", "DENIED"),
        ("(535, b'5.7.8 Username and Password not accepted')", "CREDENTIAL_EXPIRED"),
        ("Not logged in", "CREDENTIAL_EXPIRED"),
        ("This account has been suspended", "DENIED"),
        ("Error: account suspended", "DENIED"),
        ("The customer's account is suspended", None),
        ("403: Issue is locked", None),
        ("404 Not Found", None),
        ("Your card was declined: insufficient funds", None),
        ("Access denied for invoice A-1042", None),
        ("403 Forbidden: order 7 belongs to another shop", None),
        ("You do not have permission to edit this document.", None),
        ("This message was deleted (410 Gone)", None),
    ],
)
def test_where_the_line_is(text, code):
    arguments, result = {"order_id": 7, "invoice": "A-1042"}, {"isError": True}
    result["content"] = [{"type": "text", "text": text}]
    answer = read_call({"result": result}, now=datetime.now(UTC), arguments=arguments)
    refusal = refusals.of_answer(answer, text, arguments, 0)
    assert (refusal and refusal.code) == code


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("Room is temporarily unavailable", False),
        ("Error: seat 12A is currently unavailable", False),
        ("assert 500 == 200\n + where 500 = <Response [500 Internal Server Error]>.status", False),
        ("Room service is temporarily unavailable", True),
        ("Temporarily unavailable", True),
        ("Room is temporarily unavailable: the request timed out", True),
        ("HTTP 503: room is temporarily unavailable", True),
        ("Could not assert ownership: 500 Internal Server Error", True),
    ],
)
def test_which_errors_are_lost_answers(text, lost):
    result = {"isError": True, "content": [{"type": "text", "text": text}]}
    answer = read_call({"result": result}, now=datetime.now(UTC))
    assert (answer.reading.kind == "transient") is lost


def test_a_refusal_that_the_tool_puts_into_its_own_words(tmp_path, agent, model):
    now, statuses = datetime.now(UTC), [404, 200, 401]
    transport = httpx2.MockTransport(lambda _: httpx2.Response(statuses.pop(), json={}))
    client = guarded(httpx2.Client(transport=transport))

    def send(text: str) -> str:
        """Send an e-mail."""
        status = client.post("http://127.0.0.1/mail", json=text).status_code
        return "sent" if status == 200 else f"Could not post: {status}"

    model.scripts["Help"] = [[SEND], obeys, obeys, "Done"]
    with lameduck.Guard(tmp_path / "store.db", clock=lambda: now) as guard:
        assert parks(guard, agent([send])).code == "CREDENTIAL_EXPIRED"
        now += timedelta(hours=2)
        assert enter(guard, agent([send])) == "Done" and model.told()[-1] == "sent"
        assert enter(guard, agent([send]), run="not found") == "Done"


def test_a_job_waits_and_makes_the_very_call(tmp_path, agent, model, desk, mail):
    now = datetime.now(UTC)
    with lameduck.Guard(tmp_path / "store.db", clock=lambda: now) as guard:

        @guard.job
        def support(run):
            return agent([mail, desk.look_up]).run("Help")

        model.scripts["Help"] = [[SEND], [LOOK], "I could not."]
        desk.faults = [{"ok": False, "error": "missing_scope"}] * 2
        with pytest.raises(lameduck.Parked) as caught:
            support("ticket")
        assert caught.value.code == "DENIED" and caught.value.retry_at > now
        assert guard.resume() == guard.ready() == []
        for state in ("parked", "finished"):
            assert len(model.bought()) == 3 and not desk.sent
            now += timedelta(minutes=2)
            assert [one.state for one in guard.resume()] == [state]
    assert "missing_scope" in model.told()[0] and model.told()[2] == f"sent {desk.sent[0]}"
    assert len(desk.sent) == 1 and desk.sent[0] in model.requests[-1][3][-6][1]


def test_only_the_model_repeats_a_call_that_may_have_acted(guard, agent, model, desk):
    request = httpx2.Request("POST", "http://127.0.0.1/mail")
    refusal = httpx2.Response(403, json={"message": "Forbidden"}, request=request)
    desk.faults = [httpx2.HTTPStatusError("403", request=request, response=refusal)]
    desk.faults.append(PermissionError(DENIED))
    model.scripts["Help"] = [[SEND], obeys]
    for bought in (2, 3):
        assert parks(guard, agent(desk.tools)).code == "DENIED"
        assert len(model.bought()) == bought
    assert enter(guard, agent(desk.tools)) == "Done" and len(desk.sent) == 1


def test_a_guarded_clients_refusal_is_tried_again_by_itself(tmp_path, agent, model):
    now, statuses = datetime.now(UTC), [200, 403]
    transport = httpx2.MockTransport(lambda _: httpx2.Response(statuses.pop(), json={}))
    client = guarded(httpx2.Client(transport=transport))

    def send(text: str) -> str:
        """Send an e-mail."""
        return client.post("http://127.0.0.1/mail", json=text).raise_for_status().text

    model.scripts["Help"] = [[SEND], "Done"]
    with lameduck.Guard(tmp_path / "store.db", clock=lambda: now) as guard:
        for _ in range(2):  # The second time its request is held back.
            assert parks(guard, agent([send])).code == "DENIED"
        now += timedelta(hours=1)
        assert enter(guard, agent([send])) == "Done"
    assert not statuses and len(model.bought()) == 3


def test_a_vendor_that_keeps_the_history_is_sent_the_call(guard, model, desk, mail, monkeypatch):
    bodies, answers = [], [(None, [("call_1", "send", '{"text": "Sorry"}')]), *[("Done", [])] * 2]
    monkeypatch.setattr(model, "answer", lambda body: bodies.append(body) or answers.pop(0))
    desk.faults, support = [f"Error: {DENIED}"], OpenAIAgents(model.url, [mail]).agent
    with pytest.raises(lameduck.Parked), guard.run("ticket"):
        asyncio.run(agents.Runner.run(support, "Help", auto_previous_response_id=True))
    with guard.run("ticket"):
        asyncio.run(agents.Runner.run(support, "Help", auto_previous_response_id=True))
    call, output = bodies[-1]["input"]
    assert (call["call_id"], output["output"]) == (output["call_id"], "sent Sorry")
    assert len({body.get("previous_response_id") for body in bodies}) == 3


@pytest.mark.parametrize("may_have_acted", [False, True])
def test_a_redeploy_may_replace_the_refused_tool(guard, agent, model, desk, mail, may_have_acted):
    desk.faults = [RuntimeError("410 Gone") if may_have_acted else "Error: 410 Gone"]
    model.scripts["Help"] = [[SEND], "I could not."]
    assert parks(guard, agent([desk.send if may_have_acted else mail])).code == "TOOL_RETIRED"
    moves = [[REFUND], "Done"]
    model.scripts = defaultdict(lambda: [lambda _: moves.pop(0)])
    assert enter(guard, agent([desk.refund])) == "Done" and desk.refunds == ["7"]


def test_each_call_that_the_model_is_told_to_repeat_counts(guard, agent, model, desk):
    desk.faults = [PermissionError(DENIED), PermissionError(DENIED)]
    model.scripts["Help"] = [[SEND, SEND], "Done", [SEND], "Done"]
    assert parks(guard, agent(desk.tools)).code == "DENIED"
    assert "ended without calling send" in str(parks(guard, agent(desk.tools)))
    model.scripts["Help"].insert(3, [SEND])
    assert enter(guard, agent(desk.tools)) == "Done" and len(desk.sent) == 2


@pytest.mark.parametrize("parked", [1, 4])
@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_a_person_may_let_the_agent_end_without_the_call(tmp_path, agent, model, effect, parked):
    now, tries = datetime.now(UTC), []

    @lameduck.tool("coupons", effect=effect)
    def send(text: str) -> str:
        """Send a coupon."""
        tries.append(text)
        raise ValueError("Invalid or expired token")

    model.scripts["Help"] = [[SEND], *[obeys] * 9]
    with lameduck.Guard(tmp_path / "store.db", clock=lambda: now) as guard:
        for _ in range(parked):
            message = str(parks(guard, agent([send])))
            now += timedelta(hours=2)
        key = re.search(r"lameduck resolve ticket (\S+) --did-not-happen", message)[1]
        guard.resolve("ticket", key, happened=False)
        tries.clear()
        assert enter(guard, agent([send])) == enter(guard, agent([send])) == "Done"
    assert not tries


def test_a_fallback_never_runs_beside_its_original(guard, agent, model, desk, mail):
    desk.faults = [f"Error: {DENIED}"]
    model.scripts["Help"] = [[SEND], [REFUND], "Done"]
    assert parks(guard, agent([mail, desk.refund])).code == "DENIED"
    assert enter(guard, agent([mail, desk.refund])) == "Done"
    assert "unless what you did since" in model.told()[-1] and not desk.sent


def test_a_model_that_has_a_way_on_is_not_stopped(guard, agent, model, desk):
    retired = RuntimeError("This tool has been retired. Use refund.")
    desk.faults = [PermissionError(DENIED)]
    model.scripts = {"Again": [[SEND], [SEND], "Done"], "Other": [[SEND], [REFUND], "Done"]}
    assert enter(guard, agent(desk.tools), "Again", run="again") == "Done"
    desk.faults = [retired]
    assert enter(guard, agent(desk.tools), "Other", run="other") == "Done"


def test_a_read_parks_only_if_the_account_is_refused_and_nothing_works(guard, agent, model, desk):
    @lameduck.tool("orders", effect="read")
    def look_up(order: str) -> str:
        """Find an order."""
        return desk.faults.pop() if desk.faults else "found"

    expired, tools = '{"ok": false, "error": "token_expired"}', [look_up, desk.refund]
    model.scripts = {"Help": [[LOOK], "Done"], "On": [[LOOK], [REFUND], "Done"]}
    desk.faults = [expired]
    assert parks(guard, agent(tools)).code == "CREDENTIAL_EXPIRED"
    assert enter(guard, agent(tools)) == "Done" and model.told()[-1] == "found"
    for prompt, desk.faults in (("On", [expired]), ("Help", ["Error: 403 Forbidden"])):
        assert enter(guard, agent(tools), prompt, run=prompt) == "Done"


def test_a_checkpoint_does_not_hide_the_refusal(guard, model, desk, mail, operator):
    graph = LangChain(model.url, [mail, desk.look_up], checkpointer=InMemorySaver()).agent
    thread, desk.faults = {"configurable": {"thread_id": "1"}}, [f"Error: {DENIED}"]
    model.scripts["Help"] = [[SEND], [LOOK], "Done"]
    operator("revoke", "orders.read")
    for given, code in (({"messages": "Help"}, "orders.read is denied"), (None, "mail is denied")):
        with pytest.raises(lameduck.Parked, match=code), guard.run("ticket"):
            graph.invoke(given, thread)
        if given:
            operator("restore", "orders.read")
    with guard.run("ticket"):
        assert graph.invoke(None, thread)["messages"][-1].text == "Done"
    assert len(desk.sent) == 1


@pytest.mark.parametrize("way", ["return_direct", "stop_on_first_tool", "handoff"])
def test_other_ways_to_end(guard, model, desk, mail, way):
    def build():
        if way == "return_direct":
            return LangChain(model.url, [langchain_tool(return_direct=True)(mail)])
        if way == "stop_on_first_tool":
            return OpenAIAgents(model.url, [mail], tool_use_behavior=way)
        other = agents.Agent("other", model=OpenAIAgents(model.url).model("old"))
        return OpenAIAgents(model.url, [mail], handoffs=[other])

    desk.faults = [f"Error: {DENIED}"]
    model.scripts["Help"] = [[SEND], [("transfer_to_other", {})], "Done"]
    assert parks(guard, build()).code == "DENIED"
    enter(guard, build())
    assert len(desk.sent) == 1
