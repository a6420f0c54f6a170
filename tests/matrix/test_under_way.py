"""What an operator sets also binds the calls that a client makes inside a step."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from mcp import Client
from mcp.server import MCPServer

import lameduck
from lameduck.http import guarded
from lameduck.mcp import GuardedClient
from lameduck.store.transactions.batches import Attempts
from tests.contracts import server
from tests.contracts.definitions import tool

pytestmark = pytest.mark.anyio
NAME, SECOND = "shop/create", timedelta(seconds=1)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def guard(tmp_path, clock):
    with lameduck.Guard(tmp_path / "store.db", clock=clock) as guard:
        yield guard


@pytest.fixture
def operator(guard, tmp_path, clock):
    with lameduck.Operator(tmp_path / "store.db", clock=clock) as operator:
        yield operator


def http(step, client, ruled):
    @asynccontextmanager
    async def connect(guard, folder):
        sent = []
        transport = httpx.MockTransport(lambda it: sent.append(it) or httpx.Response(200))
        async with guarded(httpx.AsyncClient(transport=transport), guard, client) as session:
            call = lambda: session.post("https://shop.test/orders")  # noqa: E731
            yield SimpleNamespace(step=step, ruled=ruled, call=call, sent=lambda: len(sent))

    return connect


@asynccontextmanager
async def in_a_pool(guard, folder):
    """Its threads are not given the step's context."""
    sent, loop = [], asyncio.get_running_loop()
    transport = httpx.MockTransport(lambda it: sent.append(it) or httpx.Response(200))
    with guarded(httpx.Client(transport=transport), guard) as client:
        call = lambda: loop.run_in_executor(None, client.post, "https://shop.test")  # noqa: E731
        yield SimpleNamespace(step=NAME, ruled=NAME, call=call, sent=lambda: len(sent))


def mcp(step):
    @asynccontextmanager
    async def connect(guard, folder):
        state = server.State(folder / "tools.json")
        state.serve(tool(name="create"))
        async with Client(server.build(state)) as sdk, GuardedClient(guard, sdk, name="shop") as it:
            yield SimpleNamespace(
                step=step, ruled=NAME, call=it.tool("create"), sent=lambda: len(state.calls)
            )

    return connect


OWN = {"HTTP": http(NAME, NAME, NAME), "unnamed HTTP": http(NAME, None, NAME), "MCP": mcp(NAME)}
OTHER = {
    "HTTP in another step": http("outer", NAME, NAME),
    "a host": http("outer", None, "shop.test"),
    "MCP in another step": mcp("outer"),
}
WAYS = OWN | OTHER | {"HTTP in a pool": in_a_pool}


@pytest.fixture
def connect(guard, tmp_path):
    return lambda name: WAYS[name](guard, tmp_path)


async def ends(guard, way, *actions, run="r", needs=None, **declared):
    """Of a step that makes a call for each None."""

    @lameduck.tool(way.step, **declared)
    async def work():
        for action in actions:
            await way.call() if action is None else action()

    try:
        async with guard.run(run, needs) as entered:
            await entered.step("work", work)
    except lameduck.Refused as refused:
        return refused.code
    return "done"


def rules(operator, name, now):
    return {
        "DENIED": lambda: operator.revoke(name, new=True),
        "TOOL_RETIRED": lambda: operator.retire(name, deadline=now, new=True),
        "a cutoff": lambda: operator.retire(name, cutoff=now, deadline=now + SECOND, new=True),
    }


@pytest.mark.parametrize("rule", ["DENIED", "TOOL_RETIRED", "a cutoff"])
@pytest.mark.parametrize("name", WAYS)
async def test_only_its_capabilitys_end_stops_a_step_under_way(
    connect, name, rule, guard, operator, clock
):
    def impose():
        clock.advance("1ms")
        rules(operator, way.ruled, clock())[rule]()

    async with connect(name) as way:
        end = await ends(guard, way, None, impose, None, None)
    seen = (end, way.sent(), operator.steps("r").items[0].state)
    assert seen == ((rule, 1, "unknown") if rule.isupper() else ("done", 3, "done"))


@pytest.mark.parametrize("name", ["HTTP", "a host", "HTTP in a pool"])
async def test_a_step_that_sent_nothing_parks_and_goes_on_later(
    connect, name, guard, operator, clock
):
    async with connect(name) as way:
        late = (lambda: operator.revoke(way.ruled, new=True), lambda: clock.advance("1s"))
        assert (await ends(guard, way, *late, None), way.sent()) == ("DENIED", 0)
        assert (operator.steps("r").items[0].state, guard.ready()) == ("not_done", [])
        operator.restore(way.ruled)
        assert (await ends(guard, way, None), way.sent()) == ("done", 1)


@pytest.mark.parametrize("name", OTHER)
async def test_a_cutoff_and_a_quota_of_another_capability_bind_each_call(
    connect, name, guard, operator, clock
):
    async with connect(name) as way:
        operator.quota(way.ruled, 2, per="1h", new=True)
        assert await ends(guard, way, None, None, None) == "QUOTA_EXHAUSTED"
        operator.quota(way.ruled, None)
        rules(operator, way.ruled, clock())["a cutoff"]()
        assert (await ends(guard, way, None, run="new"), way.sent()) == ("DEPRECATED", 2)


@pytest.mark.parametrize(
    ("name", "next_step"), [("HTTP", "QUOTA_EXHAUSTED"), ("unnamed HTTP", "done")]
)
async def test_no_quota_cuts_its_step_in_half(connect, name, next_step, guard, operator):
    """A client that names the capability makes a call with each request. Else the step is one."""
    operator.quota(NAME, 3, per="1h", new=True)
    async with connect(name) as way:
        assert (await ends(guard, way, *[None] * 5), way.sent()) == ("done", 5)
        assert await ends(guard, way, None, run="next") == next_step


@pytest.mark.parametrize("name", OTHER)
async def test_calls_inside_other_steps_meet_the_runs_needs(connect, name, guard, operator):
    async with connect(name) as way:
        operator.quota(way.ruled, 2, per="1h", new=True)

        @lameduck.tool(way.step)
        async def work():
            await way.call()

        async with guard.run("r", {way.ruled: 2}) as run:
            await run.step("a", work)
            await run.step("b", work)
    assert way.sent() == 2


async def test_a_steps_further_requests_take_nothing_that_is_reserved(connect, guard, operator):
    operator.quota(NAME, 2, per="1h", new=True)
    async with connect("HTTP") as way, guard.run("r", {NAME: 2}) as run:

        @lameduck.tool(NAME)
        async def twice():
            await asyncio.gather(way.call(), way.call())

        await run.step("a", twice)
        await run.step("b", twice)
    assert way.sent() == 4


@pytest.mark.parametrize(
    ("effect", "per", "deadline", "waited"),
    [
        ("read", "10s", "1h", 20),
        ("write", "1s", "1h", 2),
        ("write", "10s", "1h", 0),
        ("read", "80s", "150s", 80),
    ],
)
async def test_a_limit_paces_a_step_where_that_is_safe(
    connect, guard, operator, clock, effect, per, deadline, waited
):
    guard.limit(NAME, 2, per=per)
    operator.retire(NAME, deadline=clock.after(deadline), new=True)
    began = clock()
    async with connect("HTTP") as way:
        assert await ends(guard, way, *[None] * 5, effect=effect) == "done"
    assert clock() - began == waited * SECOND


async def test_a_groups_further_requests_are_not_paced(connect, guard, clock):
    guard.limit(NAME, 2, per="1s")
    began = clock()
    async with connect("HTTP") as way, guard.run("r") as run, run.together():

        @lameduck.tool(NAME, undo=lambda result: None)
        async def book():
            for _ in range(5):
                await way.call()

        await run.step("a", book)
    assert (way.sent(), clock()) == (5, began)


@pytest.mark.parametrize(("path", "status"), [("token", 200), ("a", 307), ("a", 401)])
def test_a_token_a_redirect_or_a_refused_try_is_no_further_call(guard, operator, path, status):
    operator.quota(NAME, 2, per="1h", new=True)
    transport = httpx.MockTransport(lambda it: httpx.Response(status if it.content else 200))
    client = guarded(httpx.Client(transport=transport), guard, NAME)

    @lameduck.tool(NAME)
    def create():
        client.post(f"https://shop.test/{path}", data={"grant_type": "client_credentials"})
        return client.post("https://shop.test/orders").status_code

    with guard.run("r") as run:
        assert [run.step(key, create) for key in "ab"] == [200, 200]


@pytest.mark.parametrize("name", ["HTTP", "a host", "MCP in another step"])
async def test_a_step_waits_once_for_a_store_that_is_down(
    connect, name, guard, operator, clock, monkeypatch
):
    def time_out(*_):
        clock.advance("3s")
        raise lameduck.StoreError("It is down.")

    def go_down():
        monkeypatch.setattr(Attempts, "_attempt", time_out)

    def revoke():
        operator.revoke(way.ruled, new=True)

    async with connect(name) as way:
        operator.quota(way.ruled, 100, per="1h", new=True)
        began = clock()
        assert await ends(guard, way, None, go_down, None, None, monkeypatch.undo) == "done"
        assert (way.sent(), clock() - began) == (3, 3 * SECOND)
        clock.advance("1ms")
        assert await ends(guard, way, None, revoke, None, run="next") == "DENIED"


@pytest.mark.parametrize(("took", "state"), [("1ms", "failed"), ("5s", "unknown")])
async def test_an_mcp_error_with_no_cause_is_lost_if_it_was_slow(
    guard, operator, clock, took, state
):
    bank = MCPServer("bank", log_level="CRITICAL")

    @bank.tool()
    def pay() -> str:
        clock.advance(took)
        raise ValueError("The SDK hides this.")

    async with Client(bank) as sdk, GuardedClient(guard, sdk, name="b", raise_on_error=False) as it:
        with suppress(lameduck.Refused):
            async with guard.run("r") as run:
                await run.step("a", it.tool("pay"))
    assert operator.steps("r").items[0].state == state


async def test_a_task_that_outlives_its_step_is_held_to_the_quota(connect, guard, operator):
    operator.quota(NAME, 1, per="1h", new=True)
    over, tasks = asyncio.Event(), []

    async def later():
        await over.wait()
        await way.call()

    async with connect("HTTP") as way:
        await ends(guard, way, lambda: tasks.append(asyncio.create_task(later())))
        over.set()
        with pytest.raises(lameduck.Refused, match="QUOTA_EXHAUSTED"):
            await tasks[0]


@pytest.mark.parametrize("name", OWN)
async def test_verify_is_still_asked_after_a_revocation(connect, name, guard, operator):
    async def verify():
        await way.call()
        return True

    async with connect(name) as way:
        with suppress(ZeroDivisionError):
            await ends(guard, way, lambda: 1 / 0)
        operator.revoke(NAME)
        assert await ends(guard, way, None, verify=verify) == "done"


async def test_a_late_mcp_step_is_not_sent(connect, guard, operator, clock, monkeypatch):
    judge = GuardedClient._judge

    async def slowly(*args):
        operator.revoke(NAME)
        clock.advance("1s")
        return await judge(*args)

    monkeypatch.setattr(GuardedClient, "_judge", slowly)
    async with connect("MCP") as way:
        with pytest.raises(lameduck.Parked, match="DENIED"):
            async with guard.run("r") as run:
                await run.step("a", way.call)
    assert (way.sent(), operator.steps("r").items[0].state) == (0, "not_done")
