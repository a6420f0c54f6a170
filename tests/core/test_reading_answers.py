"""What a tool's answer reads as."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from lameduck.core.mcp.answers import plainly_worked
from lameduck.core.mcp.reader import read_call
from lameduck.http import Rule
from lameduck.mcp import read_answer

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def says(text):
    plain = text.startswith("plain ")
    content = [{"type": "text", "text": text.removeprefix("plain ")}]
    return {"result": {"content": content, "isError": not plain}}


def label(reading):
    if reading.kind == "transient":
        return "unreachable" if reading.refused else "lost"
    return str(reading.kind)


def cases():
    found = {}
    for line in Path(__file__).with_name("tool_errors.txt").read_text("utf-8").splitlines():
        if line.startswith("[") and line[1:-1].isidentifier():
            texts = found[line[1:-1]] = []
        elif line and not line.startswith("# "):
            texts.append(line.replace("\\n", "\n"))
    return found


CASES = cases()


@pytest.mark.parametrize("expected", CASES)
def test_what_errors_read_as(expected):
    read = {text: label(read_answer(says(text), now=NOW)) for text in CASES[expected]}
    assert not [f"{got}: {text}" for text, got in read.items() if got != expected]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"code": -32001, "message": "It went wrong"}, "lost"),
        ({"code": -32000, "message": "It went wrong"}, "lost"),
        ({"code": -32000, "message": "Invalid params: no title"}, "caller_error"),
        ({"code": -32001, "message": "Unauthorized"}, "credential_expired"),
        ({"code": -32603, "message": "It went wrong"}, "caller_error"),
        ({"code": -32603, "message": "Internal error", "data": {"status": 429}}, "rate_limited"),
        ({"code": -32603, "message": "Internal error", "data": "socket hang up"}, "lost"),
        ({"code": 401, "message": "No"}, "credential_expired"),
        ({"code": -32023, "message": "No"}, "rate_limited"),
    ],
)
def test_what_protocol_errors_read_as(error, expected):
    assert label(read_answer({"error": error}, now=NOW)) == expected


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Retry after 45 seconds.", 45),
        ("Please try again in 1m30s.", 90),
        ("Try again in 250ms", 0.25),
        ("Try again in 2 minutes and 5 seconds", 125),
        ("Wait a minute.", 60),
        ("Retry-After: 12", 12),
        ('{"retry_after": 1.5}', 1.5),
        ('{"retryAfterMs": 2000}', 2),
        ("[rate reset in 42m10s]", 2530),
        ("Resets at: 2027-01-01T00:10:00.000Z", 600),
        ("Resets at Fri Jan 01 2027 01:00:20 GMT+0100", 20),
        (f"X-RateLimit-Reset: {int(NOW.timestamp()) + 300}", 300),
        ("Retry after 2026-01-01T00:00:00Z", 0),
        ("Only 100 requests are allowed in 60 seconds.", None),
    ],
)
def test_the_time_to_try_again_is_read(words, seconds):
    retry_at = read_answer(says(f"Rate limit exceeded. {words}"), now=NOW).retry_at
    assert retry_at == (None if seconds is None else NOW + timedelta(seconds=seconds))


def test_a_users_rule_comes_first():
    rules = [Rule("quota_exhausted", "service", phrases=["out of * beans"], wait=600)]
    reading = read_answer(says("Timed out: out of magic beans"), now=NOW, rules=rules)
    assert (reading.kind, reading.scope, reading.refused) == ("quota_exhausted", "service", True)
    assert reading.retry_at == NOW + timedelta(minutes=10)


@pytest.mark.parametrize(
    "text",
    [
        "The page was created, but sharing it failed: 403 Forbidden",
        "Sent 3 of 5 messages. Then: rate limit exceeded",
    ],
)
def test_a_refusal_after_part_of_the_work_does_not_show_that_nothing_happened(text):
    reading = read_answer(says(text), now=NOW)
    assert reading.kind in ("denied", "rate_limited") and not reading.refused


@pytest.mark.parametrize(
    ("text", "arguments", "alone"),
    [
        ("Access denied: /etc/shadow", {"path": "/etc/shadow"}, True),
        ("permission denied for table orders", {"sql": "select * from orders"}, True),
        ("No permission to post in 'general'", {"to": {"channel": "general"}}, True),
        ("403 Forbidden for url: https://x.test/issue/AB-1", {"key": "AB-1"}, True),
        ("401 Unauthorized for url: https://x.test/issue/AB-1", {"key": "AB-1"}, False),
        ("401 Unauthorized for url: https://x.test/a", {"url": "https://x.test/a"}, True),
        ("failed to create issue: 401 Unauthorized", {"method": "create", "id": 401}, False),
        ("Request failed with status code 403", {"url": "https://x.test/a"}, True),
        ("Unauthorized: Invalid token", {"url": "https://x.test/a"}, False),
        ("EACCES: permission denied, open '/srv/b/n.md'", {"path": "../a/../b/n.md"}, True),
        ("EACCES: permission denied, open '/home/u/notes'", {"path": "~/notes"}, True),
        ("Access denied - path outside allowed directories: /srv", {"path": ".."}, True),
        ("401 Unauthorized", {"path": "../notes"}, False),
        ("Error: Unauthorized", {"title": "Error", "tags": ["a", "b"]}, False),
    ],
)
def test_an_error_that_quotes_an_argument_is_about_its_call_alone(text, arguments, alone):
    assert read_call(says(text), now=NOW, arguments=arguments).alone is alone


def test_an_argument_that_comes_back_is_content():
    def read(text, title):
        return label(read_call(says(text), now=NOW, arguments={"title": title}).reading)

    assert read("plain Error: socket hang up", "Error: socket hang up") == "ok"
    assert (
        read("Cannot add Fix the socket hang up here", "Fix the socket hang up") == "caller_error"
    )
    assert read("Cannot add it: socket hang up", "socket hang up") == "lost"


@pytest.mark.parametrize(
    "code",
    ["let timeout = 9;", "res.status(502)", 'say("a\\n")\n  raise Timeout', "f('invalid token')"],
)
def test_code_that_an_error_quotes_last_is_content(code):
    answer = read_call(says(f"Nothing to edit:\n{code}"), now=NOW, arguments={"old": [code]})
    assert label(answer.reading) == "caller_error"


def test_what_a_tool_that_runs_things_prints_is_content():
    def read(text, name):
        return label(read_call(says(text), now=NOW, tool={"name": name}).reading)

    printed = "Checking the site\nlogin: ok\nupload: connection reset by peer"
    assert (read(printed, "run_command"), read(printed, "upload")) == ("caller_error", "lost")
    assert read("mkdir: Permission denied", "bash") == "caller_error"
    assert read("plain Error: access denied", "pods_logs") == "ok"
    assert read("socket hang up", "run_command") == "lost"


def test_no_wrapping_turns_a_lost_answer_into_a_refusal():
    chance = random.Random(13)
    before = ["", "Error: ", "Error calling tool 'add': ", "MCP error -32603: ", "Failed to add: "]
    after = [
        "",
        ".",
        "\nPlease check your API key and permissions.",
        "\n    at run (/a/b.js:401:3)",
    ]
    for text in CASES["lost"]:
        for _ in range(4):
            wrapped = chance.choice(before) + text.removeprefix("plain ") + chance.choice(after)
            wrapped = chance.choice([wrapped, json.dumps({"error": wrapped})])
            assert not read_answer(says(wrapped), now=NOW).refused, wrapped


def test_any_shape_is_read_and_the_quick_check_agrees():
    chance = random.Random(14)
    keys = [
        "result",
        "error",
        "content",
        "text",
        "isError",
        "code",
        "message",
        "data",
        "_meta",
        "lameduck/refusal",
    ]
    leaves = [None, True, 0, -32023, 10**400, float("nan"), "", "\ud800", "Error: 429", '{"error":']

    def value(depth):
        if depth == 0 or chance.random() < 0.2:
            return chance.choice(leaves)
        if chance.random() < 0.3:
            return [value(depth - 1) for _ in range(chance.randrange(3))]
        return {key: value(depth - 1) for key in chance.sample(keys, 4)}

    for _ in range(1500):
        answer = {chance.choice(keys[:2]): value(4)}
        reading = read_answer(answer, now=NOW)
        assert reading.kind == "ok" or not plainly_worked(answer)


def test_only_the_ends_of_a_huge_error_are_read():
    filler = "x " * 2_000_000
    assert label(read_answer(says(f"{filler} socket hang up"), now=NOW)) == "lost"
    assert label(read_answer(says(f"{filler} rate limit {filler}"), now=NOW)) == "caller_error"
    assert plainly_worked(says(f'plain {{"rows": "{filler}", "error": "timeout"}}'))


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="as a dict, not str"):
        read_answer("{}", now=NOW)
    with pytest.raises(ValueError, match="time zone"):
        read_answer({}, now=NOW.replace(tzinfo=None))
