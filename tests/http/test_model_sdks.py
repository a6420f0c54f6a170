"""The real OpenAI and Anthropic SDKs, with their own retries on, against a loopback service."""

import asyncio
import json
import pickle
import subprocess
import sys

import anthropic
import openai
import pytest

import lameduck
from lameduck.http import guarded

MESSAGES = [{"role": "user", "content": "Hello"}]
SPENT = {
    openai: (429, {}, {"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}),
    anthropic: (
        429,
        {"x-should-retry": "true"},
        {
            "error": {
                "type": "rate_limit_error",
                "details": {"error_code": "enforced_spend_limit_reached"},
            }
        },
    ),
}
BRIEFLY = {"retry-after-ms": "1"}


@pytest.fixture
def guard(tmp_path):
    with lameduck.Guard(tmp_path / "store.db") as guard:
        yield guard


@pytest.fixture(params=[openai, anthropic], ids=lambda sdk: sdk.__name__)
def sdk(request):
    return request.param


def asker(sdk, service, guard, prefix=""):
    name = "OpenAI" if sdk is openai else "Anthropic"
    client = guarded(getattr(sdk, prefix + name)(base_url=service.url, api_key="key"), guard)
    create = client.chat.completions.create if sdk is openai else client.messages.create
    return lambda **options: create(model="m", max_tokens=9, messages=MESSAGES, **options)


@pytest.mark.parametrize("stream", [False, True])
def test_a_spent_budget_costs_one_request_outside_a_run(sdk, service, guard, stream):
    service.answer(SPENT[sdk])
    ask = asker(sdk, service, guard)
    with pytest.raises(sdk.RateLimitError) as first:
        ask(stream=stream)
    assert first.value.response.json() == SPENT[sdk][2]
    with pytest.raises(lameduck.Refused, match="QUOTA_EXHAUSTED") as second:
        ask()
    assert len(service.asked) == 1
    assert pickle.loads(pickle.dumps(second.value)).retry_at == second.value.retry_at


def test_a_spent_budget_costs_one_request_and_parks_an_async_run(sdk, service, guard):
    service.answer(SPENT[sdk])

    async def main():
        async with guard.run("essay", {"llm": 3}) as run:
            await run.step("draft", lameduck.tool("llm")(asker(sdk, service, guard, "Async")))

    with pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED"):
        asyncio.run(main())
    assert len(service.asked) == 1


def test_the_sdk_still_retries_what_passes(sdk, service, guard):
    service.answer((429, BRIEFLY, {}), (529, BRIEFLY, {}), (200, {}, {"id": "answer"}))
    ask = asker(sdk, service, guard)
    with guard.run("essay") as run:
        assert run.step("draft", lameduck.tool("llm")(lambda: ask().id)) == "answer"
        assert run.check().action == "proceed"


def test_a_refusal_of_the_sdks_retry_does_not_clear_its_first_try(sdk, service, guard):
    service.answer((500, BRIEFLY, {}), SPENT[sdk])
    ask = asker(sdk, service, guard)
    draft = lameduck.tool("llm")(lambda: ask(extra_headers={"Idempotency-Key": "1"}))
    with pytest.raises(sdk.RateLimitError), guard.run("essay") as run:
        run.step("draft", draft)
    with pytest.raises(lameduck.Parked, match="OUTCOME_UNKNOWN"), guard.run("essay") as run:
        run.step("draft", draft)


def test_a_completion_streams(service, guard):
    events = [b'data: {"id": "%d"}\n\n' % number for number in range(3)] + [b"data: [DONE]\n\n"]
    service.answer((200, {"Content-Type": "text/event-stream"}, iter(events)))
    assert [chunk.id for chunk in asker(openai, service, guard)(stream=True)] == ["0", "1", "2"]


@pytest.mark.parametrize("prefix", ["", "Async"])
def test_an_error_as_a_streams_first_event_parks_the_run(sdk, service, guard, prefix):
    event = (
        b"event: error\n" * (sdk is anthropic)
        + b"data: %s\n\n" % json.dumps(SPENT[sdk][2]).encode()
    )
    service.answer((200, {"Content-Type": "text/event-stream"}, event))
    ask = asker(sdk, service, guard, prefix)

    async def read_async():
        return [part async for part in await ask(stream=True)]

    async def main():
        read = read_async if prefix else lambda: list(ask(stream=True))
        async with guard.run("essay") as run:
            await run.step("draft", lameduck.tool("llm")(read))

    with pytest.raises(lameduck.Parked, match="QUOTA_EXHAUSTED"):
        asyncio.run(main())
    assert len(service.asked) == 1


AGENT = """
import sys, lameduck, openai
from datetime import UTC, datetime

guard = lameduck.Guard(sys.argv[1], clock=lambda: datetime(2030, 1, 1, tzinfo=UTC))
client = lameduck.http.guarded(openai.OpenAI(base_url=sys.argv[2], api_key="key"))

@lameduck.tool("llm")
def ask():
    return client.responses.create(model="m", input="Hello").id

try:
    with guard.run("essay", needs={"llm": 3}) as run:
        run.step("draft", ask)
except lameduck.Parked as parked:
    print(parked.code)
"""


def test_a_spent_budget_is_remembered_by_the_next_process(service, tmp_path):
    service.answer(SPENT[openai])
    command = [sys.executable, "-c", AGENT, tmp_path / "store.db", service.url]
    for _ in range(2):
        assert subprocess.check_output(command, text=True).strip() == "QUOTA_EXHAUSTED"
    assert len(service.asked) == 1
