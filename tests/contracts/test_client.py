"""A run's steps call a server's tools through the official SDK."""

import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import timedelta

import fastmcp
import pytest
from mcp import Client, MCPError

import lameduck
from lameduck import Guard, Parked, Refused
from lameduck.lock.lock_file import write_lock
from lameduck.mcp import GuardedClient, ToolError
from tests.contracts import server
from tests.contracts.definitions import INTEGER, READ, STRING, record, tool
from tests.contracts.test_git_history import release
from tests.support import ROOT

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def paying(unit, **fields):
    return tool(record(["amount"], amount=INTEGER, unit={**STRING, "default": unit}), **fields)


CENTS, DOLLARS = paying("cents"), paying("dollars")
REFUND, BALANCE = tool(name="refund"), tool(name="balance", annotations=READ)


def error(text, **meta):
    return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": meta}


@pytest.fixture
def guard(store_url, clock):
    with Guard(store_url, clock=clock) as guard:
        yield guard


@pytest.fixture
def connect(guard, state):
    state.serve(CENTS, REFUND, BALANCE, page=2)

    @asynccontextmanager
    async def connect(mode="auto", **options):
        async with Client(server.build(state), mode=mode) as client:
            try:
                async with GuardedClient(guard, client, name="bank", **options) as bank:
                    yield bank
                return
            except Exception as error:
                raised = error  # The SDK's task group would wrap it.
        raise raised

    return connect


async def pay(guard, bank, run_id="order", key="pay", **arguments):
    async with guard.run(run_id) as run:
        return await run.step(key, bank.tool("pay"), amount=500, **arguments)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_step_calls_once_and_replays_the_sdks_own_result(guard, connect, state, mode):
    results = []
    for _ in range(2):
        async with connect(mode) as bank:
            results.append(await pay(guard, bank))
    assert results[0] == results[1]
    assert results[1].content[0].text == "call 1"
    assert [call["arguments"] for call in state.calls] == [{"amount": 500}]


async def test_a_changed_default_parks_the_call_that_relies_on_it(guard, connect, state, clock):
    async with connect() as bank:
        with pytest.raises(Parked) as parked:
            async with guard.run("order", needs={"bank/pay": 2}) as run:
                await run.step("first", bank.tool("pay"), amount=500)
                state.serve(DOLLARS)
                clock.advance("1s")
                await run.step("second", bank.tool("pay"), amount=500)
        assert parked.value.code == "CONTRACT_CHANGED"
        assert 'defaulted to "cents" and now defaults to "dollars"' in parked.value.handoff.reason
        assert (parked.value.handoff.left, len(state.calls)) == ({"bank/pay": 1}, 1)
        await pay(guard, bank, key="second", unit="cents")
        with pytest.raises(Parked):
            await pay(guard, bank, key="third")
        bank.accept("pay")
        await pay(guard, bank, key="third")
    assert [call["arguments"].get("unit") for call in state.calls] == [None, "cents", None]


async def test_a_resumed_run_keeps_the_definition_that_it_began_with(guard, connect, state):
    async with connect() as bank:
        await pay(guard, bank, key="first")
    state.serve(DOLLARS)
    async with connect() as bank:
        await pay(guard, bank, key="first")
        with pytest.raises(Parked, match="CONTRACT_CHANGED"):
            await pay(guard, bank, key="second")
        await pay(guard, bank, "another order")
        bank.accept("pay")
        await pay(guard, bank, key="second")
    async with connect() as bank:
        await pay(guard, bank, key="third")
    assert len(state.calls) == 4


async def test_a_lock_file_says_what_the_program_was_written_for(guard, connect, state, tmp_path):
    write_lock(tmp_path / "x.lock", {"bank": {"pay": CENTS}})
    state.serve(DOLLARS)
    async with connect(lock=tmp_path / "x.lock") as bank:
        with pytest.raises(Parked, match="CONTRACT_CHANGED"):
            await pay(guard, bank)
    write_lock(tmp_path / "x.lock", {"bank": {"pay": DOLLARS}})
    async with connect(lock=tmp_path / "x.lock") as bank:
        await pay(guard, bank)
    assert len(state.calls) == 1


async def test_a_need_that_is_not_listed_parks_before_the_first_effect(guard, connect, state):
    async def order(bank):
        async with guard.run("order", needs={"bank/pay": 1, "bank/refund": 1}) as run:
            await run.step("pay", bank.tool("pay"), amount=1)
            await run.step("refund", bank.tool("refund"))

    state.serve(CENTS)
    async with connect() as bank:
        with pytest.raises(Parked, match="TOOL_WITHDRAWN: bank/refund"):
            await order(bank)
        assert state.calls == []
        await pay(guard, bank, "needs no refund")
        state.serve(CENTS, REFUND)
        await order(bank)
    assert len(state.calls) == 3


async def test_an_undo_of_any_name_sends_its_groups_lease(guard, connect, state):
    lease = {"id": "promised", "calls": {"pay": 1, "refund": 1}, "seconds": 600}
    lessor = tool(name="lease") | {"_meta": {"lameduck/leases": True}}
    given = {"content": [], "_meta": {"lameduck/lease": lease}}
    state.serve(CENTS, REFUND, lessor, results={"lease": given})
    async with connect() as bank:

        @lameduck.tool("bank/refund")
        async def give_back(result, amount):
            await bank.tool("refund")(amount=amount)

        with pytest.raises(KeyError):
            async with guard.run("order") as run, run.together():
                await run.step("pay", bank.tool("pay", undo=give_back), amount=5)
                raise KeyError("out of stock")
    sent = {call["name"]: call["_meta"].get("lameduck/lease") for call in state.calls}
    assert sent == {"lease": None, "pay": "promised", "refund": "promised"}


async def test_a_group_is_undone_through_the_server(guard, connect, state, clock):
    async with connect() as bank:

        async def refund(result, amount):
            await bank.tool("refund")(amount=amount)

        with pytest.raises(Parked, match="CONTRACT_CHANGED"):
            async with guard.run("order") as run, run.together():
                await run.step("first", bank.tool("pay", undo=refund), amount=5)
                state.serve(DOLLARS, REFUND)
                clock.advance("1s")
                await run.step("second", bank.tool("pay", undo=refund), amount=6)
    assert [(c["name"], c["arguments"]["amount"]) for c in state.calls] == [
        ("pay", 5),
        ("refund", 5),
    ]


async def test_a_deadline_in_the_listing_stops_a_plan_that_does_not_fit(
    guard, connect, state, clock
):
    standing = {"deadline": (clock() + timedelta(minutes=2)).isoformat(), "successor": "pay_v2"}
    state.serve({**CENTS, "_meta": {"lameduck/standing": standing}})
    async with connect() as bank:
        with pytest.raises(Parked, match="HANDOFF_REQUIRED") as parked:
            async with guard.run("big", needs={"bank/pay": 100}):
                pytest.fail("The run started.")
        assert parked.value.successor == "pay_v2"
        await pay(guard, bank, "small")
        state.serve(CENTS)
        async with guard.run("big", needs={"bank/pay": 100}) as run:
            assert run.state == "running"


@pytest.mark.parametrize(
    ("annotations", "calls"), [(READ, 2), ({"idempotentHint": True}, 2), ({}, 1)]
)
async def test_after_an_error_only_what_is_safe_is_repeated(
    guard, connect, state, annotations, calls
):
    state.serve(paying("cents", annotations=annotations), results={"pay": error("disk full")})
    async with connect() as bank:
        with pytest.raises(ToolError, match="disk full") as raised:
            await pay(guard, bank)
        assert raised.value.result.is_error
        with pytest.raises(ToolError if calls == 2 else Parked):
            await pay(guard, bank)
    assert len(state.calls) == calls
    assert len({call["_meta"]["lameduck/idempotency-key"] for call in state.calls}) == 1


async def test_an_error_can_be_a_result_for_a_model_to_read(guard, connect, state):
    state.serve(CENTS, results={"pay": error("no such account")})
    async with connect(raise_on_error=False) as bank:
        assert (await pay(guard, bank)).is_error


async def test_arguments_that_the_server_turned_away_can_be_corrected(guard, connect, state):
    state.serve(CENTS, results={"pay": {"error": {"code": -32602, "message": "Invalid params"}}})
    async with connect() as bank:
        with pytest.raises(MCPError):
            await pay(guard, bank, unit=1)
        with pytest.raises(MCPError):
            await pay(guard, bank, unit="cents")
        with pytest.raises(Parked, match="OUTCOME_UNKNOWN"):
            await pay(guard, bank, unit="cents")
    assert len(state.calls) == 2


async def test_a_tool_that_vanishes_between_the_listing_and_the_call(guard, connect, state):
    async with connect() as bank:
        with pytest.raises(Parked, match="TOOL_WITHDRAWN") as parked:
            async with guard.run("order", needs={"bank/pay": 1}) as run:
                state.serve(REFUND, results={"pay": error("Unknown tool: pay")})
                await run.step("pay", bank.tool("pay"), amount=1)
    assert (len(state.calls), parked.value.handoff.unknown) == (1, [])


async def test_the_servers_digest_is_echoed_and_its_refusal_is_judged(guard, connect, state):
    def signed(definition, contract):
        return {**definition, "_meta": {"lameduck/contract": contract}}

    stale = {"pay": error("stale", **{"lameduck/refusal": {"code": "CONTRACT_CHANGED"}})}
    state.serve(signed(CENTS, "one"))
    async with connect() as bank:
        with pytest.raises(Parked, match='now defaults to "dollars"') as parked:
            async with guard.run("order", needs={"bank/pay": 1}) as run:
                state.serve(signed(DOLLARS, "two"), results=stale)
                await run.step("pay", bank.tool("pay"), amount=1)
        assert parked.value.handoff.unknown == []
        state.serve(signed(DOLLARS, "two"))
        await pay(guard, bank, unit="cents")
    assert [call["_meta"]["lameduck/contract"] for call in state.calls] == ["one", "two"]


@pytest.mark.parametrize(
    ("code", "raised", "calls"),
    [
        ("DENIED", "DENIED", 1),
        ("DEPRECATED_USE_V2", "DEPRECATED", 1),
        ("NOT_FOUND", "NOT_FOUND", 5),
    ],
)
async def test_a_refusal_is_remembered_if_it_is_a_loss(guard, connect, state, code, raised, calls):
    state.serve(CENTS, results={"pay": error("no", **{"lameduck/refusal": {"code": code}})})
    async with connect() as bank:
        for _ in range(5):
            with pytest.raises(Refused) as refused:
                await pay(guard, bank)
            assert refused.value.code == raised
    assert len(state.calls) == calls


async def test_a_standing_on_a_result_is_learned(guard, connect, state):
    last = {"content": [], "_meta": {"lameduck/standing": {"remaining": 0}}}
    state.serve(CENTS, results={"pay": last})
    async with connect() as bank:
        await pay(guard, bank)
        with pytest.raises(Parked, match="QUOTA_EXHAUSTED"):
            await pay(guard, bank, key="second")


async def test_a_short_rate_limit_is_waited_out(guard, connect, state, clock):
    limit = {"error": {"code": -32023, "message": "Slow down", "data": {"retryAfterMs": 5000}}}
    state.serve(CENTS, results={"pay": limit}, once=True)
    began = clock()
    async with connect() as bank:
        assert (await pay(guard, bank)).content[0].text == "call 2"
    assert clock() - began == timedelta(seconds=5)


async def test_two_servers_share_a_guard(guard, connect, tmp_path):
    other = server.State(tmp_path / "other.json")
    other.serve(REFUND)
    async with (
        connect() as bank,
        Client(server.build(other)) as client,
        GuardedClient(guard, client, name="shop") as shop,
        guard.run("both", needs={"bank/pay": 1, "shop/refund": 1}) as run,
    ):
        await run.step("refund", shop.tool("refund"))
        assert (await run.step("pay", bank.tool("pay"), amount=1)).content


async def test_a_transferred_run_keeps_its_definitions(guard, connect, state, tmp_path):
    async with connect() as bank:
        state.serve(DOLLARS)
        with pytest.raises(Parked, match="CONTRACT_CHANGED"):
            await pay(guard, bank)
    guard.transfer("order", tmp_path / "there.db")
    there = Guard(tmp_path / "there.db")
    async with Client(server.build(state)) as c, GuardedClient(there, c, name="bank") as bank:
        with pytest.raises(Parked, match="CONTRACT_CHANGED"):
            await pay(there, bank)


async def test_a_server_that_stops_listing_stops_writes_but_not_reads(guard, connect, state):
    async with connect() as bank:
        state.path.write_text("{}")
        async with guard.run("look") as run:
            await run.step("balance", bank.tool("balance"))
        with pytest.raises(Parked, match="NO_MONITORING"):
            await pay(guard, bank)
    assert [call["name"] for call in state.calls] == ["balance"]


async def test_fastmcps_client_works_too(guard):
    app = fastmcp.FastMCP()

    @app.tool(name="pay")
    def add_fee(amount: int) -> int:
        return amount + 1

    async with fastmcp.Client(app) as client, GuardedClient(guard, client, name="bank") as bank:
        assert (await pay(guard, bank)).structured_content == {"result": 501}


OLD_SDK = """
import asyncio, site, sys
from mcp import ClientSession, StdioServerParameters, stdio_client
for folder in sys.argv[3:]:
    site.addsitedir(folder)
from lameduck import Guard, Parked
from lameduck.mcp import GuardedClient

async def main(command):
    guard = Guard("store.db")
    async with (
        stdio_client(StdioServerParameters(command=command)) as streams,
        ClientSession(*streams) as session,
    ):
        await session.initialize()
        async with GuardedClient(guard, session, name="git") as git:
            for name, arguments in ("git_init", {}), ("git_add", {"files": ["a"]}):
                try:
                    async with guard.run("work") as run:
                        key = f"{name} by {sys.argv.index(command)}"
                        result = await run.step(key, git.tool(name), repo_path=".", **arguments)
                    print(name, type(result).__module__, result.isError)
                except Parked as parked:
                    print(name, parked.code)

for command in sys.argv[1:3]:
    asyncio.run(main(command))
"""


def test_a_session_of_sdk_1_meets_a_new_release_of_a_real_server(tmp_path):
    old, new = release("2025.7.1"), release("2026.10.19")
    (tmp_path / "a").write_text("a")
    libraries = [ROOT / "src", *(path for path in sys.path if path.endswith("site-packages"))]
    command = [old.with_name("python"), "-c", OLD_SDK, old, new, *libraries]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "git_init mcp.types False",
        "git_add mcp.types False",
        "git_init TOOL_WITHDRAWN",
        "git_add mcp.types False",
    ], done.stderr
