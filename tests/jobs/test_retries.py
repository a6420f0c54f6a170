"""A passing fault is tried again, and only where no effect can repeat."""

import io
import urllib.error

import httpx
import openai
import pytest
import requests

import lameduck
from tests.jobs.conftest import both_drivers, parked

REQUEST = httpx.Request("GET", "http://127.0.0.1/")


def answered(status, **headers):
    response = httpx.Response(status, headers=headers, request=REQUEST)
    return httpx.HTTPStatusError(str(status), request=REQUEST, response=response)


def by_requests(status):
    response = requests.Response()
    response.status_code = status
    return requests.HTTPError(response=response)


def refused(cause):
    refusal = lameduck.NothingHappened()
    refusal.__cause__ = cause
    return refusal


def job_that_meets(agent, errors, effect, **options):
    keys = []

    @lameduck.tool("desk", effect=effect)
    def call():
        keys.append(lameduck.current_step().idempotency_key)
        if errors:
            raise errors.pop(0)
        return "answer"

    @agent.job(**options)
    async def work(run):
        return await run.step("call", call)

    return work, keys


PASSING = [
    TimeoutError(),
    ConnectionResetError(),
    httpx.ReadTimeout("slow"),
    httpx.ConnectError("no route"),
    httpx.RemoteProtocolError("hung up"),
    requests.ConnectionError(),
    requests.Timeout(),
    openai.APITimeoutError(REQUEST),
    urllib.error.URLError(ConnectionRefusedError()),
    urllib.error.HTTPError("http://127.0.0.1/", 502, "Bad Gateway", {}, io.BytesIO()),
    answered(503),
    answered(429),
    by_requests(500),
]


@pytest.mark.parametrize("error", PASSING, ids=repr)
def test_a_passing_fault_is_tried_again(agent, error):
    work, keys = job_that_meets(agent, [error, error], "idempotent")
    assert work("run") == "answer"
    assert keys == keys[:1] * 3


@pytest.mark.parametrize(
    ("effect", "error", "calls"),
    [
        ("read", TimeoutError(), 2),
        ("write", refused(ConnectionRefusedError()), 2),
        ("write", TimeoutError(), 1),
        ("write", answered(503), 1),
        ("write", lameduck.NothingHappened("bad address"), 1),
        ("read", answered(404), 1),
        ("read", KeyError("timeout"), 1),
    ],
    ids=repr,
)
@both_drivers
def test_nothing_else_is(agent, effect, error, calls):
    work, keys = job_that_meets(agent, [error], effect)
    if calls == 1:
        with pytest.raises(type(error)):
            work("run")
    else:
        work("run")
    assert len(keys) == calls


def test_past_max_wait_the_run_parks_with_a_time_and_goes_on_then(stored):
    errors, began = [answered(503)] * 100, stored.clock()
    work, keys = job_that_meets(stored, errors, "idempotent", needs={"desk": 1}, max_wait="20s")
    stop = parked(work, "run")
    assert (stop.code, type(stop.__cause__)) == ("UNAVAILABLE", httpx.HTTPStatusError)
    assert (stored.clock() - began).total_seconds() == 20 and 5 < len(keys) < 12
    errors.clear()
    assert (stored.states(), stored.guard.ready()) == ({}, [])
    assert not stored.guard.wait_ready("run", 0)
    stored.clock.set(stop.retry_at)
    assert stored.guard.ready() == ["run"]
    assert stored.states() == {"run": "finished"}


def test_a_stated_time_to_retry_is_kept(agent):
    began = agent.clock()
    errors = [answered(503, **{"retry-after": seconds}) for seconds in ("40", "600")]
    work, keys = job_that_meets(agent, errors, "read")
    stop = parked(work, "run")
    assert len(keys) == 2 and 640 <= (stop.retry_at - began).total_seconds() < 645


def test_a_long_outage_asks_for_a_person_and_is_still_tried(agent):
    errors = [TimeoutError()] * 1000
    work, _ = job_that_meets(agent, errors, "read", max_wait=0)
    parked(work, "run")
    for _ in range(12):
        assert agent.states(after="1h") == {"run": "parked"}
    assert [alert.kind for alert in agent.alerts] == ["job"]
    errors.clear()
    assert agent.states(after="1h") == {"run": "finished"}


def test_retries_can_be_turned_off(agent):
    work, keys = job_that_meets(agent, [TimeoutError()], "read", retries=False)
    with pytest.raises(TimeoutError):
        work("run")
    assert len(keys) == 1


def test_retries_spend_no_more_of_the_plan_than_one_call(drill, agent):
    send = lameduck.tool("desk")(lambda number: number)

    @agent.job(needs={"desk": 3})
    async def work(run):
        for number in range(3):
            await run.step(str(number), send, number)
            if number == 0:
                drill.revoke("desk")

    drill.outage("desk", "10s")
    assert parked(work, "run").handoff.left == {"desk": 2}


@pytest.mark.parametrize(("lands", "took", "calls"), [(5, 7, 1), (1000, 302, 2)])
def test_a_job_that_is_called_again_asks_about_a_lost_write_until_it_cannot_land(
    agent, lands, took, calls
):
    began, sent = agent.clock(), []

    def seconds():
        return (agent.clock() - began).total_seconds()

    @lameduck.tool("desk", verify=lambda: seconds() > lands)
    def call():
        sent.append(seconds())
        if len(sent) == 1:
            raise TimeoutError

    @agent.job(retries=False, max_wait="5m")
    async def work(run):
        await run.step("call", call)

    with pytest.raises(TimeoutError):
        work("run")
    work("run")
    assert (seconds(), len(sent)) == (took, calls)
