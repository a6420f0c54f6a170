"""A server's tools are retried, undone and succeeded as a program's own are."""

from datetime import timedelta

import pytest
from mcp import Client, MCPError

import lameduck
from lameduck.capabilities import tools
from lameduck.mcp import GuardedClient, ToolError
from tests.contracts import server
from tests.contracts.definitions import tool
from tests.contracts.test_client import BALANCE, CENTS, REFUND, error

pytestmark = pytest.mark.anyio

NO_CONNECTION = error("Error: connect ECONNREFUSED 127.0.0.1:5432")
UNAVAILABLE = error("UNAVAILABLE: try later", **{"lameduck/refusal": {"code": "UNAVAILABLE"}})
DENIED = error("DENIED: no", **{"lameduck/refusal": {"code": "DENIED"}})
TIMED_OUT = error("Request failed with status code 504")
SHIP = tool(name="ship")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def guard(tmp_path, clock):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        yield guard


@pytest.fixture
def enter(guard, state):
    """Runs ``work(run, bank)``, and gives what it raised."""

    async def enter(work, **options):
        async with Client(server.build(state)) as client:  # noqa: SIM117
            async with GuardedClient(guard, client, name="bank") as bank:
                try:
                    async with guard.run("order", **options) as run:
                        await work(run, bank)
                except Exception as raised:
                    return raised

    return enter


def called(state):
    return [call["name"] for call in state.calls]


def step_of(name):
    return lambda run, bank: run.step("it", bank.tool(name), amount=5)


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("pay", NO_CONNECTION),
        ("pay", UNAVAILABLE),
        ("pay", {"error": {"code": -32603, "message": "connect ECONNREFUSED 127.0.0.1:5432"}}),
        ("balance", TIMED_OUT),
    ],
)
async def test_a_passing_error_is_tried_again_where_nothing_can_repeat(enter, state, name, answer):
    state.serve(CENTS, BALANCE, results={name: answer}, once=True)
    assert await enter(step_of(name)) is None
    assert called(state) == [name, name]


@pytest.mark.parametrize("answer", [TIMED_OUT, {"error": {"code": -32001, "message": "Timed out"}}])
async def test_a_write_whose_answer_was_lost_is_sent_once(enter, state, answer):
    state.serve(CENTS, results={"pay": answer}, once=True)
    assert isinstance(await enter(step_of("pay")), ToolError | MCPError)
    assert (await enter(step_of("pay"))).code == "OUTCOME_UNKNOWN"
    assert called(state) == ["pay"]


@pytest.mark.parametrize("text", ["Error retrieving issue AB-7: 429", "GET /rest/7: 403 Forbidden"])
async def test_a_write_whose_later_request_was_refused_is_sent_once(enter, state, text):
    state.serve(tool(name="create_issue"), results={"create_issue": error(text)}, once=True)
    assert isinstance(await enter(step_of("create_issue")), ToolError)
    assert (await enter(step_of("create_issue"))).code == "OUTCOME_UNKNOWN"
    assert called(state) == ["create_issue"]


async def test_a_file_that_holds_an_error_is_read(enter, state):
    held = {**NO_CONNECTION, "isError": False}
    state.serve({**BALANCE, "name": "read_file"}, results={"read_file": held})
    assert await enter(step_of("read_file")) is None
    assert called(state) == ["read_file"]


async def test_an_outage_parks_the_run_unless_retries_are_off(enter, state):
    state.serve(CENTS, results={"pay": NO_CONNECTION})
    assert isinstance(await enter(step_of("pay"), retries=False), ToolError)
    assert called(state) == ["pay"]
    parked = await enter(step_of("pay"), max_wait="1s")
    assert (type(parked), parked.code) == (lameduck.Parked, "UNAVAILABLE")


def paying_and_shipping(arguments):
    async def work(run, bank):
        pay = bank.tool("pay", undo=bank.undo("refund", arguments))
        async with run.together():
            await run.step("pay", pay, amount=5)
            await run.step("ship", bank.tool("ship"))

    return work


async def test_an_undo_gets_the_result_and_the_arguments_that_it_names(enter, state):
    state.serve(CENTS, REFUND, SHIP, results={"ship": DENIED})
    work = paying_and_shipping(lambda paid, amount: {"of": paid.content[0].text, "sum": amount})
    assert (await enter(work)).code == "DENIED"
    assert called(state) == ["pay", "ship", "refund"]
    assert state.calls[-1]["arguments"] == {"of": "call 1", "sum": 5}


@pytest.mark.parametrize("arguments", [lambda paid: {}, lambda paid: {"id": paid.no_such_field}])
async def test_an_undo_that_is_refused_or_never_sent_is_not_unknown(enter, guard, state, arguments):
    state.serve(CENTS, REFUND, SHIP, results={"ship": DENIED, "refund": DENIED})
    assert isinstance(await enter(paying_and_shipping(arguments)), lameduck.Parked)
    assert not guard.handoff("order").unknown


async def test_an_undos_arguments_come_from_a_function(enter, state):
    state.serve(CENTS, REFUND)
    raised = await enter(paying_and_shipping({"amount": 5}))
    assert isinstance(raised, TypeError) and "plain function" in str(raised)


async def test_a_group_counts_the_undo_of_a_step_that_is_not_its_first(enter, guard, state):
    state.serve(CENTS, SHIP)

    async def work(run, bank):
        pay = bank.tool("pay", undo=bank.undo("refund", lambda paid: {}))
        async with run.together({"bank/ship": 1, "bank/pay": 1}):
            await run.step("ship", bank.tool("ship"))
            await run.step("pay", pay, amount=5)

    guard.watch("bank/refund", lambda: False)
    assert isinstance(await enter(work), lameduck.Parked)
    assert called(state) == []


async def test_a_group_moves_to_the_successors_of_all_its_tools(enter, state, clock):
    ending = {"lameduck/standing": {"deadline": (clock() + timedelta(seconds=9)).isoformat()}}
    old = [{**one, "_meta": ending} for one in (CENTS, SHIP)]
    state.serve(*old, {**CENTS, "name": "pay2"}, {**SHIP, "name": "ship2"})

    async def work(run, bank):
        pay = bank.tool("pay", successor=bank.tool("pay2"))
        ship = bank.tool("ship", successor=bank.tool("ship2"))
        async with run.together({"bank/pay": 1, "bank/ship": 1}):
            await run.step("pay", pay, amount=5)
            await run.step("ship", ship)
        assert tools.find("bank/pay", "pay") is None  # Another account's rollback must not use it.

    assert await enter(work) is None
    assert called(state) == ["pay2", "ship2"]
    assert tools.declared("bank/pay") == []


async def test_no_run_moves_to_a_successor_that_the_server_does_not_list(enter, state):
    async def work(run, bank):
        await run.step("pay", bank.tool("pay", successor=bank.tool("pay2")), amount=5)

    state.serve(SHIP)
    assert (await enter(work)).code == "TOOL_WITHDRAWN"
    state.serve(SHIP, CENTS)
    assert await enter(work) is None
    assert called(state) == ["pay"]
