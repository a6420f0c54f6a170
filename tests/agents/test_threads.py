"""One run may serve many threads, and one thread may hold the messages of many runs."""

import asyncio
from contextlib import suppress

import agents
import openai
import pytest
from langgraph.checkpoint.memory import InMemorySaver

import lameduck
from tests.agents.endpoint import TOO_LONG
from tests.agents.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.agents.test_conversations import REFUND, SEND


class Checkpointer:
    def __init__(self, url, tools):
        self.graph = LangChain(url, tools, checkpointer=InMemorySaver()).agent

    def ask(self, user, prompt):
        state = self.graph.invoke({"messages": prompt}, {"configurable": {"thread_id": user}})
        return state["messages"][-1].text

    def prompts(self, user):
        state = self.graph.get_state({"configurable": {"thread_id": user}})
        return [one.text for one in state.values["messages"] if one.type == "human"]


class Sessions:
    def __init__(self, url, tools):
        self.agent = OpenAIAgents(url, tools).agent
        self.sessions = {user: agents.SQLiteSession(user) for user in ("ada", "bob")}

    def ask(self, user, prompt):
        running = agents.Runner.run(self.agent, prompt, session=self.sessions[user])
        return asyncio.run(running).final_output

    def prompts(self, user):
        items = asyncio.run(self.sessions[user].get_items())
        return [one["content"] for one in items if one.get("role") == "user"]


@pytest.fixture(params=[Checkpointer, Sessions])
def chat(request, model, desk):
    model.scripts = {"Yes": [[SEND], "Sent {n}"]}
    model.scripts["Refund"] = [[SEND], [REFUND], "Refunded {n}"]
    return request.param(model.url, desk.tools)


def test_each_thread_of_a_run_keeps_its_conversation(guard, chat, desk):
    with guard.run("nightly"):
        answers = {user: chat.ask(user, "Yes") for user in ("ada", "bob")}
    with guard.run("nightly"):
        assert {user: chat.ask(user, "Yes") for user in ("bob", "ada")} == answers
    assert len(desk.sent) == 2 and chat.prompts("bob") == ["Yes"]


def test_an_old_message_leaves_the_later_ones(guard, chat, model, desk):
    def deliver(message):
        with guard.run(message):
            return chat.ask("ada", message)

    granted = []
    guard.watch("refund", lambda: bool(granted), max_age=0)
    with pytest.raises(lameduck.Parked):
        deliver("Refund")
    later = deliver("Yes")
    granted.append(True)
    answer = deliver("Refund")
    assert [text for role, text in model.requests[-1][3] if role == "user"] == ["Refund"]
    prompts = chat.prompts("ada")
    assert "Yes" in prompts and answer.startswith("Refunded")
    assert (deliver("Yes"), deliver("Refund")) == (later, answer)
    assert chat.prompts("ada") == prompts and (len(desk.sent), desk.refunds) == (2, ["7"])


def test_a_chat_in_one_run_may_say_the_same_again(guard, model, desk):
    chat, model.scripts = Sessions(model.url, desk.tools), {"Hi": ["Hi"], "Yes": [[SEND], "Sent"]}
    for message in ("Hi", "Yes", "Yes"):
        with guard.run("chat"):
            chat.ask("ada", message)
    assert len(desk.sent) == 2


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_chat_in_one_run_goes_on_after_an_error(guard, chat, model, desk, is_caught):
    def say(message):
        with suppress(openai.BadRequestError), guard.run("chat") as run:
            try:
                chat.ask("ada", message)
            except openai.BadRequestError:
                model.errors.clear()
                if not is_caught:
                    raise
                run.step("apology", lameduck.tool("mail")(lambda: None))

    model.scripts["Hi"] = ["Hello"]
    say("Hi")
    say("Yes")
    model.errors["old"] = TOO_LONG
    say("Long")
    say("Yes")
    assert len(desk.sent) == 2


@pytest.mark.parametrize("window", [4, 5])
def test_a_chat_with_a_short_memory_may_say_the_same_again(guard, model, desk, window):
    chat, model.scripts = Sessions(model.url, desk.tools), {"Hi": ["Hi"], "Yes": [[SEND], "{n}"]}
    chat.sessions["ada"].session_settings = agents.SessionSettings(limit=window)
    for message in ("Hi", "Yes", "Yes"):
        with guard.run("chat"):
            chat.ask("ada", message)
    assert len(desk.sent) == 2


def test_a_second_agents_replay_does_not_make_a_chat_one(guard, model, desk):
    chat, sorter = Sessions(model.url, desk.tools), OpenAIAgents(model.url)
    model.scripts = {"Hi": ["Hi"], "Yes": [[SEND], "Sent"], "Sort Hi": ["1"], "Sort Yes": ["2"]}
    for message in ("Hi", "Yes", "Yes"):
        with guard.run("chat"):
            sorter.run(f"Sort {message}")
            chat.ask("ada", message)
    assert len(desk.sent) == 2


def test_a_replay_keeps_no_later_message_out(guard, chat, desk):
    for run, messages in [("1", ["Yes"]), ("2", ["Refund"]), ("1", ["Yes", "Yes"])]:
        with guard.run(run):
            for message in messages:
                chat.ask("ada", message)
    assert chat.prompts("ada") == ["Yes", "Refund", "Yes"] and len(desk.sent) == 3


def test_a_history_of_the_programs_own_may_have_grown(guard, model, desk):
    async def deliver(message):
        async with guard.run(message):
            history[:] = (await agent.run(message, message_history=history)).all_messages()

    async def work():
        await deliver("Hi")
        with pytest.raises(lameduck.Parked):
            await deliver("Refund")
        await deliver("Well?")
        granted.append(True)
        await deliver("Refund")

    agent, history, granted = PydanticAI(model.url, desk.tools).agent, [], []
    guard.watch("refund", lambda: bool(granted), max_age=0)
    model.scripts = {"Hi": ["Hello"], "Well?": ["Soon"], "Refund": [[SEND], [REFUND], "Done"]}
    asyncio.run(work())
    assert (len(desk.sent), desk.refunds) == (1, ["7"])
