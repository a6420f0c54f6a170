"""Agents that use other agents, as tools or by handing over."""

import agents
import pytest

import lameduck
from lameduck.openai_agents import guarded
from tests.agents.frameworks import OpenAIAgents
from tests.agents.test_conversations import REFUND, SEND, enter, parks


def delegating_to(framework, inner):
    async def in_pydantic_ai(input: str) -> str:
        """Ask billing."""
        return (await inner.run(input)).output

    def in_langchain(input: str) -> str:
        """Ask billing."""
        return inner.invoke({"messages": input})["messages"][-1].text

    if framework == "openai_agents":
        return inner.as_tool("in_openai_agents", "Ask billing.")
    return in_langchain if framework == "langchain" else in_pydantic_ai


def test_a_sub_agent_parks_and_goes_on(guard, framework, agent, model, desk, operator):
    def team():
        return agent([delegating_to(framework, agent(desk.tools).agent)])

    ask = (f"in_{framework}", {"input": "Refund"})
    model.scripts = {"Help": [[ask], [ask], "Done"], "Refund": [[SEND], [REFUND], "Refunded {n}"]}
    operator("revoke", "refund")
    parked = parks(guard, team())
    assert parked.code == "DENIED" and "inside step agent-1/turn-1/call-1" in str(parked.handoff)
    operator("restore", "refund")
    assert guard.ready() == ["ticket"]
    assert enter(guard, team()) == enter(guard, team()) == "Done"
    assert (len(desk.sent), len(desk.refunds), len(model.bought())) == (2, 2, 9)


def test_a_tool_that_also_acts_itself_is_not_entered_again(guard, agent, model, desk, operator):
    async def escalate() -> str:
        """Escalate."""
        desk.send("Escalated")
        return await agent(desk.tools).ask("Refund")

    model.scripts = {"Help": [[("escalate", {})], "Done"], "Refund": [[REFUND], "Refunded"]}
    operator("revoke", "refund")
    parks(guard, agent([escalate]))
    operator("restore", "refund")
    assert parks(guard, agent([escalate])).code == "OUTCOME_UNKNOWN"
    assert desk.sent == ["Escalated"]


@pytest.mark.parametrize("way", ["agent", "handoff", "as_tool"])
def test_one_line_guards_the_agents_that_it_leads_to(guard, model, desk, operator, way):
    class Team(OpenAIAgents):
        def build(self, tools, models):
            tools = [*map(agents.function_tool, tools)]
            billing = agents.Agent("billing", model=models[0], tools=tools)
            others = {
                "agent": {"handoffs": [billing]},
                "handoff": {"handoffs": [agents.handoff(billing)]},
                "as_tool": {"tools": [billing.as_tool("transfer_to_billing", "Billing.")]},
            }
            return guarded(agents.Agent("triage", model=models[0], **others[way]))

    work = [[SEND], [REFUND], "Done"]
    over = [("transfer_to_billing", {"input": "Refund"} if way == "as_tool" else {})]
    model.scripts = {"Help": [over, *work[-1 if way == "as_tool" else 0 :]], "Refund": work}
    operator("revoke", "refund")
    parks(guard, Team(model.url, desk.tools))
    operator("restore", "refund")
    assert enter(guard, Team(model.url, desk.tools)) == "Done"
    assert (len(desk.sent), len(desk.refunds)) == (1, 1)
    assert len(model.bought()) == len({(prompt, turn) for _, prompt, turn, _ in model.requests})


def test_an_agent_in_a_step_goes_on_when_the_step_is_repeated(guard, agent, model, desk):
    tries = []

    @lameduck.tool("tickets", effect="idempotent")
    def handle():
        tries.append(agent(desk.tools).run("Help"))
        if len(tries) == 1:
            raise KeyError
        return tries[-1]

    model.scripts["Help"] = [[SEND], "Done {n}"]
    with guard.run("batch") as run:
        with pytest.raises(KeyError):
            run.step("first", handle)
        assert run.step("first", handle) == tries[0] != run.step("second", handle)
    assert len(desk.sent) == 2
