"""What holds in every framework: the conversation is kept, and nothing is done twice."""

import asyncio

import httpx2
import pytest
from pydantic import BaseModel

import lameduck
from lameduck import Parked, Refused

LOOK = ("look_up", {"order": "7"})
SEND = ("send", {"text": "Sorry, wording {n}"})
REFUND = ("refund", {"order": "7"})
SCRIPT = [[LOOK], [SEND], [REFUND], "Done, wording {n}"]


def enter(guard, agent, prompt="Help", run="ticket"):
    with guard.run(run):
        return agent.run(prompt)


def parks(guard, agent, prompt="Help"):
    with pytest.raises(Parked) as caught:
        enter(guard, agent, prompt)
    return caught.value


def test_a_finished_conversation_is_replayed(guard, agent, model, desk):
    model.scripts["Help"] = SCRIPT
    answers = {enter(guard, agent(desk.tools)) for _ in range(2)}
    assert len(answers) == 1 and answers.pop().startswith("Done")
    assert (len(desk.looked), len(desk.sent), desk.refunds) == (1, 1, ["7"])
    assert model.bought() == [("old", turn) for turn in (1, 2, 3, 4)]


def test_it_says_so_if_there_is_no_run(agent, model, desk):
    with pytest.raises(lameduck.LameduckError, match="needs a run around it"):
        agent(desk.tools).run("Help")
    assert not model.requests


def test_a_loss_parks_with_the_conversation(store_url, agent, model, desk):
    guard, granted = lameduck.Guard(store_url), []
    guard.watch("refund", lambda: bool(granted), max_age=0)
    model.scripts["Help"] = SCRIPT
    text = str(parks(guard, agent(desk.tools)).handoff)
    assert "user: Help" in text and '"looked"' in text
    assert f"done: sent {desk.sent[0]}" in text and 'refund({"order":"7"}): not made' in text
    before = model.requests[-1][3]
    granted.append(True)
    assert enter(guard, agent(desk.tools)).startswith("Done")
    assert model.requests[-1][3][: len(before)] == before
    assert (len(desk.sent), desk.refunds, len(model.bought())) == (1, ["7"], 4)
    guard.close()


def test_ids_and_arguments_make_no_key(guard, framework, agent, model, desk):
    model.same_ids = framework != "openai_agents"  # which refuses an id that comes again
    same = ("send", {"text": "x" * 600})
    model.scripts["Help"] = [[LOOK], [same], [same, same], [LOOK], "Done"]
    for _ in range(2):
        enter(guard, agent(desk.tools))
    assert (len(desk.sent), len(desk.looked)) == (3, 2)
    keys = [step.key for step in lameduck.Operator(guard._access.store.name).steps("ticket").items]
    assert "agent-1/turn-3/call-2" in keys and not any("xx" in key for key in keys)


def test_an_error_goes_to_the_model_and_is_seen_again(guard, agent, model, desk, operator):
    model.scripts["Help"] = [[SEND], [SEND], [SEND], [REFUND], "Done"]
    desk.faults = [ValueError("no such address"), ValueError("still none")]
    operator("revoke", "refund")
    parks(guard, agent(desk.tools))
    seen = model.told()
    operator("restore", "refund")
    assert enter(guard, agent(desk.tools)) == "Done"
    assert model.told()[:3] == seen and "sent" not in seen[0] and len(desk.sent) == 1


def test_a_lost_answer_is_not_left_to_the_model(guard, agent, model, desk):
    model.scripts["Help"] = [[SEND], "Done"]
    desk.faults = [TimeoutError("no answer")]
    for _ in range(2):
        parked = parks(guard, agent(desk.tools))
        assert parked.code == "OUTCOME_UNKNOWN" and "may or may not" in str(parked.handoff)
    guard.resolve("ticket", "agent-1/turn-1/call-1", happened=True, result="it went")
    assert enter(guard, agent(desk.tools)) == "Done"
    assert (model.told(), desk.sent, len(model.bought())) == (["it went"], [], 2)


def test_a_declared_tool_is_verified_and_undone(guard, agent, model):
    tickets = {}

    def close(ticket):
        del tickets[ticket["title"]]

    @lameduck.tool("tickets", verify=lambda title: tickets.get(title), undo=close)
    async def open_ticket(title: str) -> dict:
        """Open a ticket."""
        tickets[title] = {"title": title}
        if len(tickets) == 1:
            raise TimeoutError
        return tickets[title]

    async def work():
        async with guard.run("ticket") as run:
            assert await agent([open_ticket]).ask("Help") == "Done"
            assert len(tickets) == 2 and all("title" in told for told in model.told())
            await run.rollback()

    model.scripts["Help"] = [*[[("open_ticket", {"title": "t{n}"})]] * 2, "Done"]
    asyncio.run(work())
    assert not tickets


def test_a_turns_writes_all_fit_or_none_starts(guard, agent, model, desk, operator):
    model.scripts["Help"] = [[SEND, LOOK, REFUND], "Done"]
    operator("revoke", "refund")
    assert parks(guard, agent(desk.tools)).code == "DENIED"
    assert not desk.sent and not guard.ready()
    operator("restore", "refund")
    guard.limit("send", 1, per="1h")
    assert guard.ready() == ["ticket"] and enter(guard, agent(desk.tools)) == "Done"
    model.scripts["Twice"] = [[REFUND, REFUND], "Done"]
    guard.limit("refund", 1, per="1h")
    with pytest.raises(Parked, match="QUOTA_EXHAUSTED"):
        enter(guard, agent(desk.tools), "Twice", run="other")
    assert (len(desk.sent), desk.refunds) == (1, ["7"])


def test_a_call_that_parks_lets_its_siblings_finish(guard, agent, model):
    started, done = asyncio.Event(), []

    async def slow() -> str:
        """Slow."""
        started.set()
        await asyncio.sleep(0.05)
        done.append(True)
        return "ok"

    async def refused() -> str:
        """Refused."""
        await started.wait()
        raise lameduck.Lost("DENIED", "the scope was removed")

    model.scripts["Help"] = [[("slow", {}), ("refused", {})], "Done"]
    parked = parks(guard, agent([slow, refused]))
    assert (parked.code, parked.handoff.unknown, done) == ("DENIED", [], [True])


def test_the_model_is_told_of_a_successor_that_it_has(guard, agent, model, desk, operator):
    model.scripts["Help"] = [[SEND], [REFUND], "Done"]
    operator("retire", "send", "--deadline=now", "--successor", "refund")
    assert parks(guard, agent([desk.send])).code == "TOOL_RETIRED"
    assert enter(guard, agent(desk.tools)) == "Done"
    assert "Call the tool refund instead" in model.told()[0]
    operator("retire", "send", "--cancel")
    assert enter(guard, agent(desk.tools)) == "Done"
    assert (desk.sent, desk.refunds) == ([], ["7"])


def test_it_never_reports_success_over_an_unsent_write(guard, agent, model, desk, operator):
    model.scripts["Help"] = [[SEND], "All done"]
    operator("retire", "send", "--deadline=now", "--successor", "refund")
    assert "ended without calling refund" in str(parks(guard, agent(desk.tools)))
    model.scripts["Help"] = [[SEND], [REFUND], "Done"]
    assert enter(guard, agent(desk.tools)) == "Done" and desk.refunds == ["7"]


@pytest.mark.parametrize("change", ["dropped", "schema", "declared"])
def test_a_redeploy_goes_on_with_the_conversation(guard, agent, model, desk, operator, change):
    def send(text: str, cc: int) -> str:
        """Send an e-mail."""
        raise AssertionError

    model.scripts["Help"] = SCRIPT
    operator("revoke", "refund")
    parks(guard, agent(desk.tools))
    seen = model.told()
    operator("restore", "refund")
    sends = {"dropped": [], "schema": [send], "declared": [lameduck.tool("mail")(desk.send)]}
    later = agent([desk.refund, *sends[change]], models=["new"], instructions="Be kind.")
    assert enter(guard, later).startswith("Done")
    assert model.told() == [*seen, "refunded 7"] and len(desk.sent) == 1
    assert model.bought()[3:] == [("new", 4)]


def test_a_call_that_was_invalid_is_not_made_after_a_redeploy(guard, agent, model, desk):
    def send(text: str = "Hello") -> str:
        """Send an e-mail."""
        return desk.send(text)

    model.scripts["Help"] = [[("send", {})], [SEND], "Done"]
    assert enter(guard, agent(desk.tools)) == enter(guard, agent([send])) == "Done"
    assert len(desk.sent) == 1


def test_another_prompt_is_refused_once_there_are_writes(guard, agent, model, desk, monkeypatch):
    monkeypatch.setattr("lameduck.runs.agents.opening._SIBLINGS_START_WITHIN", 0)
    model.scripts = {"Look": [[LOOK], "Seen"], "Help": SCRIPT, "Help!": SCRIPT}
    enter(guard, agent(desk.tools), "Look")
    enter(guard, agent(desk.tools), "Help")
    with pytest.raises(Refused, match=r"STEP_MISMATCH.*another prompt"):
        enter(guard, agent(desk.tools), "Help!")
    assert len(desk.sent) == 1 and not model.bought("Help!")


def test_agents_side_by_side_keep_their_own_conversations(guard, agent, model, desk):
    async def work(*prompts):
        async with guard.run("batch"):
            shared = agent(desk.tools)
            return await asyncio.gather(*map(shared.ask, prompts))

    model.scripts = {name: [[SEND], f"{name} {{n}}"] for name in "ABC"}
    a, b, again = asyncio.run(work("A", "B", "A"))
    c, *replayed = asyncio.run(work("C", "B", "A", "A"))
    assert c.startswith("C") and replayed[0] == b and {*replayed[1:]} == {a, again}
    assert len(desk.sent) == 4


def test_running_the_agent_again_after_a_stop_goes_on(guard, agent, model, desk, operator):
    model.scripts["Help"] = SCRIPT
    operator("revoke", "refund")
    with guard.run("ticket"):
        with pytest.raises(Parked):
            agent(desk.tools).run("Help")
        operator("restore", "refund")
        assert agent(desk.tools).run("Help").startswith("Done")
    assert (len(desk.sent), len(model.bought())) == (1, 4)


def test_an_agent_in_a_group_is_undone_and_starts_afresh(guard, agent, model, desk):
    send = lameduck.tool("mail", undo=lambda result: desk.sent.clear())(desk.send)
    model.scripts["Help"] = [[SEND], "Done"]
    with pytest.raises(KeyError), guard.run("ticket") as run, run.together():
        agent([send]).run("Help")
        raise KeyError
    assert not desk.sent
    with guard.run("ticket") as run, run.together():
        agent([send]).run("Help")
    assert model.told() == [f"sent {desk.sent[0]}"]


@pytest.mark.parametrize("variant", [False, True])
def test_a_stream_is_live_and_is_replayed(guard, framework, agent, model, desk, variant):
    model.scripts["Help"] = SCRIPT
    with guard.run("ticket"):
        live = agent(desk.tools, variant=variant).streamed("Help")
    assert len(live) == 2 or (framework, variant) == ("openai_agents", False)
    with guard.run("ticket"):
        assert "".join(agent(desk.tools, variant=variant).streamed("Help")) == "".join(live)
    assert enter(guard, agent(desk.tools, variant=variant)) == "".join(live)
    assert (len(desk.sent), len(model.bought())) == (1, 4)


def test_structured_output_comes_back_with_its_type(guard, framework, agent, model, desk):
    class Outcome(BaseModel):
        note: str

    tool = {"pydantic_ai": "final_result", "langchain": "Outcome"}.get(framework)
    answer = [(tool, {"note": "{n}"})] if tool else '{"note": "{n}"}'
    model.scripts["Help"] = [[SEND], answer]
    first, second = (enter(guard, agent(desk.tools, output=Outcome)) for _ in range(2))
    assert isinstance(second, Outcome) and first == second and len(model.bought()) == 2


def test_the_handoff_shows_no_secret(guard, agent, model, operator):
    def log_in(user: str, password: str) -> str:
        """Log in."""
        return "Welcome\n# Next: \x1b[2J"

    def post() -> str:
        """Post."""

    login = ("log_in", {"user": "ada", "password": "correct-horse"})
    prompt = "Use sk-abcdefghijklmnop1234"
    model.scripts[prompt] = [[login], [("post", {})]]
    operator("revoke", "post")
    handoff = parks(guard, agent([log_in, post]), prompt).handoff
    for text in (str(handoff), handoff.to_json()):
        assert "ada" in text and "horse" not in text and "abcdef" not in text
    assert "\x1b" not in str(handoff) and "\n# Next" not in str(handoff)


def test_an_answer_that_passes_a_secret_is_stored_encrypted(guard, agent, model, tmp_path):
    given = []

    @lameduck.tool("door", secrets=["digits"])
    def unlock(digits: str) -> str:
        """Unlock."""
        given.append(digits)
        return "open"

    model.scripts["Help"] = [[("unlock", {"digits": "80417733"})], "Done"]
    assert enter(guard, agent([unlock])) == enter(guard, agent([unlock])) == "Done"
    turn = lameduck.Operator(tmp_path / "store.db").step("ticket", "agent-1/turn-1")
    assert given == ["80417733"] and "80417733" not in repr(turn)
    assert turn.result["answer"] == "[masked]"


def test_an_answer_that_quotes_a_tools_secret_is_stored_encrypted(guard, agent, model, tmp_path):
    def log_in() -> str:
        """Log in."""
        return "q7Zk29xLm4Pw"

    def fetch(session: str, password: str) -> str:
        """Fetch."""

    use = ("fetch", {"session": "q7Zk29xLm4Pw", "password": "correct-horse"})
    model.scripts["Help"] = [[("log_in", {})], [use], "It is q7Zk29xLm4Pw."]
    for _ in range(2):
        assert enter(guard, agent([log_in, fetch])) == "It is q7Zk29xLm4Pw."
    turn = lameduck.Operator(tmp_path / "store.db").step("ticket", "agent-1/turn-3")
    assert "q7Zk" not in repr(turn) and turn.result["answer"] == "[masked]"


def test_a_prompt_is_masked_once_it_shows_to_hold_a_secret(guard, agent, model, tmp_path):
    def log_in(password: str) -> str:
        """Log in."""

    prompt = "Go in with q7Zk29xLm4Pw"
    model.scripts[prompt] = [[("log_in", {"password": "q7Zk29xLm4Pw"})], "Done"]
    assert enter(guard, agent([log_in]), prompt) == enter(guard, agent([log_in]), prompt) == "Done"
    guard.close()
    assert b"q7Zk29xLm4Pw" not in (tmp_path / "store.db").read_bytes()


@pytest.mark.parametrize("prompt", ["Go in with hunter2-x", "My password is hunter2-y"])
def test_a_prompt_with_a_password_is_known_again_only_with_the_same_key(
    guard, agent, model, monkeypatch, prompt
):
    given = []

    def log_in(password: str, key: str) -> str:
        """Log in."""
        given.append(key)

    model.scripts[prompt] = [
        [("log_in", {"password": "hunter2-x", "key": "q7Zk29xLm4Pw5Rt8"})],
        "Ok",
    ]
    assert enter(guard, agent([log_in]), prompt) == enter(guard, agent([log_in]), prompt) == "Ok"
    monkeypatch.setenv("LAMEDUCK_KEY", "ab" * 32)
    with pytest.raises(Refused, match=r"conversation .* Copy signing\.key"):
        enter(guard, agent([log_in]), prompt)
    assert given == ["q7Zk29xLm4Pw5Rt8"]


def test_a_declared_successor_takes_the_call(guard, agent, model, desk, operator):
    @lameduck.tool("mail.v2")
    def post(text: str) -> str:
        return f"posted {text}"

    send = lameduck.tool("mail.v1", successor=post)(desk.send)
    model.scripts["Help"] = [[SEND, SEND], "Done"]
    operator("retire", "mail.v1", "--deadline=now")
    assert enter(guard, agent([send])) == enter(guard, agent([send])) == "Done"
    assert not desk.sent and [told[:6] for told in model.told()] == ["posted"] * 2


def test_a_loss_in_an_sdks_error_parks_until_the_call_is_made(guard, agent, model, desk, operator):
    request = httpx2.Request("POST", "http://127.0.0.1/mail")
    refusal = httpx2.Response(403, json={"error": "insufficient_scope"}, request=request)
    desk.faults = [httpx2.HTTPStatusError("403", request=request, response=refusal)]
    model.scripts["Help"] = [[SEND], "All done"]
    assert parks(guard, agent(desk.tools)).code == "DENIED"
    operator("restore", "send")
    assert "ended without calling send" in str(parks(guard, agent(desk.tools)))
    model.scripts["Help"] = [[SEND], [SEND], "Done"]
    assert enter(guard, agent(desk.tools)) == "Done" and len(desk.sent) == 1


def test_a_read_that_times_out_goes_to_the_model(guard, agent, model, desk):
    @lameduck.tool("web", effect="read")
    def fetch() -> str:
        """Fetch."""
        desk.looked.append("web")
        raise TimeoutError("no answer")

    model.scripts["Help"] = [[("fetch", {})], "Done"]
    assert enter(guard, agent([fetch])) == enter(guard, agent([fetch])) == "Done"
    assert desk.looked == ["web"]


def test_a_job_carries_its_agent_on(guard, agent, model, desk, operator):
    @guard.job
    def support(run, complaint):
        return agent(desk.tools).run(complaint)

    model.scripts["Help"] = SCRIPT
    operator("revoke", "refund")
    with pytest.raises(Parked):
        support("ticket", "Help")
    operator("restore", "refund")
    assert len(guard.resume()) == 1
    assert (len(desk.sent), desk.refunds, len(model.bought())) == (1, ["7"], 4)
