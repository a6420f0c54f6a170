"""responses.jsonl is model-labelled: composed from each case's source, not captured live."""

import json
import random
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from lameduck.core.responses import standing_of
from lameduck.core.responses.events import EventWatch
from lameduck.http import Kind, Rule, read_response

NOW = datetime(2027, 1, 1, tzinfo=UTC)
LINES = Path(__file__).with_name("responses.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]


def read(status, headers=(), body="", **options):
    text = body if isinstance(body, str) else json.dumps(body)
    return read_response(status, headers, text.encode(), now=NOW, **options)


def later(seconds):
    return NOW + timedelta(seconds=seconds)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_documented_response_is_read_as_labelled(case):
    now = datetime.fromisoformat(case["now"])
    reading = read_response(case["status"], case["headers"], case["body"].encode(), now=now)
    for name, expected in case["expect"].items():
        if name.endswith("_at"):
            expected = datetime.fromisoformat(expected)
        assert getattr(reading, name) == expected, name
    as_bytes = [(name.upper().encode(), value.encode()) for name, value in case["headers"]]
    assert read_response(case["status"], as_bytes, case["body"].encode(), now=now) == reading


def error(**fields):
    return {"error": fields}


def google(reason):
    return error(errors=[{"reason": reason}], message="No.")


def slack(code):
    return {"ok": False, "error": code}


def graphql(data=None, **fields):
    return {"data": data, "errors": [{"message": "No.", **fields}]}


TOO_LARGE = error(code="rate_limit_exceeded", message="Request too large for the model")


@pytest.mark.parametrize(
    ("status", "body", "kind", "scope"),
    [
        (401, "", "credential_expired", "url"),
        (402, "", "quota_exhausted", "url"),
        (403, "Over quota? Expired? Deprecated?", "denied", "url"),
        (408, "", "transient", "url"),
        (410, "", "retired", "url"),
        (429, {"message": "quota"}, "rate_limited", "url"),
        (507, "", "quota_exhausted", "url"),
        (509, "", "rate_limited", "url"),
        (529, error(type="overloaded_error"), "transient", "url"),
        (304, "", "ok", "url"),
        (404, error(code="NOT_FOUND", message="It is no longer available"), "caller_error", "url"),
        (404, error(message="The model `a` has been deprecated"), "retired", "operation"),
        (410, {"kind": "Status", "status": "Failure", "reason": "Gone"}, "caller_error", "url"),
        (200, {"errors": [{"type": "RATE_LIMITED"}]}, "rate_limited", "operation"),
        (422, {"errors": [{"code": "token_expired"}]}, "caller_error", "url"),
        (429, error(type="insufficient_quota", code="new"), "quota_exhausted", "service"),
        (400, error(code="billing_hard_limit_reached"), "quota_exhausted", "service"),
        (429, TOO_LARGE, "caller_error", "url"),
        (402, error(type="billing_error"), "quota_exhausted", "service"),
        (401, error(type="authentication_error"), "credential_expired", "service"),
        (403, error(type="permission_error"), "denied", "url"),
        (403, google("dailyLimitExceeded"), "quota_exhausted", "service"),
        (403, google("rateLimitExceeded"), "rate_limited", "operation"),
        (403, google("insufficientFilePermissions"), "denied", "url"),
        (410, google("fullSyncRequired"), "caller_error", "url"),
        (200, slack("message_limit_exceeded"), "quota_exhausted", "operation"),
        (200, slack("token_expired"), "credential_expired", "service"),
        (200, slack("token_revoked"), "credential_expired", "service"),
        (200, slack("method_deprecated"), "retired", "operation"),
        (200, slack("fatal_error"), "transient", "url"),
        (200, graphql({"a": None}, type="INSUFFICIENT_SCOPES"), "denied", "operation"),
        (200, graphql(type="NOT_FOUND"), "caller_error", "url"),
        (200, graphql({"a": 1, "b": None}, type="FORBIDDEN"), "ok", "url"),
        (200, error(code="insufficient_quota"), "ok", "url"),
        (200, {"ok": True, "messages": [slack("token_revoked")]}, "ok", "url"),
        (200, {"job": 7, "errors": [{"message": "x", "type": "RATE_LIMITED"}]}, "ok", "url"),
        (400, "<Error><Code>Throttling</Code></Error>", "rate_limited", "operation"),
        (503, "<Error><Code>SlowDown</Code></Error>", "rate_limited", "operation"),
        (403, "<Error><Code>AccessDenied</Code></Error>", "denied", "url"),
        (400, {"__type": "ExpiredTokenException"}, "credential_expired", "service"),
        (400, {"__type": "a#AccessDeniedException"}, "denied", "url"),
        (410, error(code="SyncStateNotFound"), "caller_error", "url"),
        (401, [{"errorCode": "INVALID_SESSION_ID"}], "credential_expired", "service"),
        (403, {"reason": "Forbidden", "message": "cannot list resourcequotas"}, "denied", "url"),
        (429, error(type="insufficient_quota", message="\ud83d"), "quota_exhausted", "service"),
    ],
)
def test_an_error_has_a_kind_and_a_reach(status, body, kind, scope):
    reading = read(status, body=body)
    assert (reading.kind, reading.scope) == (kind, scope)


@pytest.mark.parametrize(
    "text",
    [
        "Wed, 30 Jun 2027 00:00:00 GMT",
        "Wednesday, 30-Jun-27 00:00:00 GMT",
        "Wed Jun 30 00:00:00 2027",
        "Mon, 30 Jun 2027 00:00:00 UTC",
        "2027-06-30T02:00:00+02:00",
        "2027-06-30t00:00:00.000z",
        "2027-06-30",
        '"2027-06-30"',
        "@1814313600",
    ],
)
def test_every_form_of_a_date_is_understood(text):
    reading = read(200, {"Sunset": text, "Deprecation": text})
    assert reading.sunset_at == reading.deprecated_at == datetime(2027, 6, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "reset",
    ["90", "90.0", "1m30s", "90000ms", "1798761690", "1798761690000", "2027-01-01T00:01:30Z"],
)
def test_every_form_of_a_reset_is_understood(reset):
    reading = read(429, {"X-Rate-Limit-Remaining": "0", "X-Rate-Limit-Reset": reset})
    assert reading.retry_at == reading.reset_at == later(90)


@pytest.mark.parametrize(
    "headers",
    [
        {"RateLimit": "limit=100, remaining=5, reset=30", "RateLimit-Policy": "100;w=60"},
        {"RateLimit": "a;r=5;t=30, b;r=9", "RateLimit-Policy": "b;q=10;w=1, a;q=100;w=60"},
        {"RateLimit-Limit": "100, 100;w=60", "RateLimit-Remaining": "5", "RateLimit-Reset": "30"},
    ],
)
def test_each_ratelimit_syntax_gives_the_same_bucket(headers):
    reading = read(200, headers)
    assert (reading.remaining, reading.limit, reading.reset_at) == (5, 100, later(30))
    assert reading.buckets[0].window == 60


def test_a_policy_alone_gives_the_limit():
    assert read(200, {"RateLimit-Policy": '"hour";q=100;w=3600'}).limit == 100


def test_an_apps_usage_is_not_taken_for_the_organisations():
    usage = "per-app-api-usage=1/5(appName=a), api-usage=25/5000"
    assert read(200, {"Sforce-Limit-Info": usage}).remaining == 4975


@pytest.mark.parametrize("value", ["", "soon", "-1", "nan", "inf", "1e999", "9" * 400, "@", "٣"])
def test_a_malformed_header_is_ignored(value):
    names = ["Retry-After", "retry-after-ms", "Sunset", "Deprecation", "RateLimit-Remaining"]
    assert read(429, dict.fromkeys([*names, "RateLimit"], value)) == read(429)


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ({"retry_after": 6.5}, 6.5),
        (error(message="Please try again in 1m20s."), 80),
        (error(message="Please try again in 250ms."), 0.25),
        (error(message="Please retry after 7 seconds."), 7),
    ],
)
def test_a_hint_in_the_body_comes_before_the_reset(body, seconds):
    empty = {"RateLimit-Remaining": "0", "RateLimit-Reset": "600"}
    assert read(429, empty, body).retry_at == later(seconds)


def test_a_wait_of_many_hours_is_an_exhausted_quota():
    reading = read(429, {"Retry-After": "86400"})
    assert (reading.kind, reading.retry_at) == ("quota_exhausted", later(86400))


def test_a_time_is_read_on_the_servers_clock():
    slow = {"Date": "Thu, 31 Dec 2026 23:50:00 GMT", "Retry-After": "Thu, 31 Dec 2026 23:50:30 GMT"}
    assert read(429, slow).retry_at == later(30)


def test_any_accepted_github_scope_is_enough():
    headers = {"X-Accepted-OAuth-Scopes": "admin:org, repo", "X-OAuth-Scopes": "repo"}
    assert read(404, headers).kind == "caller_error"


def test_a_secondary_limit_is_not_a_denial_for_naming_permissions():
    headers = {"X-Accepted-GitHub-Permissions": "issues=write"}
    assert read(403, headers, {"message": "A secondary rate limit"}).kind == "rate_limited"


def test_the_successor_is_reported():
    link = '</p>; rel="deprecation"; title="a, <b>", </v2>; rel="alternate successor-version"'
    assert read(200, {"Deprecation": "true", "Link": link}).successor == "/v2"


@pytest.mark.parametrize(
    ("status", "body", "refused"),
    [
        (429, "", True),
        (403, "", True),
        (422, "", True),
        (200, slack("channel_not_found"), True),
        (200, "", False),
        (409, "", False),
        (408, "", False),
        (500, "", False),
        (507, "", False),
        (200, slack("fatal_error"), False),
        (200, graphql(), False),
    ],
)
def test_only_a_refusal_shows_that_nothing_happened(status, body, refused):
    assert read(status, body=body).refused is refused


def test_a_users_rule_comes_first():
    rule = Rule("quota_exhausted", "service", statuses=[429], codes=["PLAN_*"], wait=5)
    reading = read(429, body={"code": "PLAN_LIMIT"}, rules=[rule])
    assert reading.kind is Kind.QUOTA_EXHAUSTED
    assert (reading.scope, reading.retry_at) == ("service", later(5))


def test_mistakes_of_the_caller_are_named():
    with pytest.raises(TypeError, match=r"write \['PLAN'\]"):
        Rule("denied", codes="PLAN")
    with pytest.raises(ValueError, match="at least one"):
        Rule("denied")
    with pytest.raises(ValueError, match="time zone"):
        read_response(200, [], b"", now=NOW.replace(tzinfo=None))


def test_a_plan_is_held_to_the_lowest_rate_and_never_to_tokens():
    headers = {
        "RateLimit-Policy": "burst;q=10;w=1, hour;q=100;w=3600",
        "RateLimit": "burst;r=9;t=1, hour;r=99;t=3000",
        "x-ratelimit-remaining-tokens": "3",
    }
    standing = standing_of(read(200, headers), NOW)
    assert (standing.remaining, standing.limit, standing.per) == (99, 100, 3600)


def test_a_spent_budget_does_not_come_back_with_another_buckets_reset():
    headers = {"x-ratelimit-remaining-requests": "499", "x-ratelimit-reset-requests": "120ms"}
    standing = standing_of(read(429, headers, error(type="insufficient_quota")), NOW)
    assert (standing.lost, standing.retry_at, standing.resets_at) == ("QUOTA_EXHAUSTED", None, None)


def test_a_sunset_that_has_passed_on_a_working_service_is_no_deadline():
    standing = standing_of(read(200, {"Sunset": "2020-01-01"}), NOW)
    assert (standing.deprecated, standing.deadline) == (True, None)


SCRAPS = [*'"\\,;=:@?()<>[]{}-. \0\ud83dé%', "9" * 30, "0", "null", "1e999", "9999-12-31", "-23:59"]


def mangled(text, chance):
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(SCRAPS) + text[at + chance.randrange(4) :]
    return text


def test_no_mangled_response_raises():
    chance = random.Random(4)
    headers = [header for case in CASES for header in case["headers"]]
    for _ in range(10_000):
        case = chance.choice(CASES)
        sent = [(name, mangled(value, chance)) for name, value in chance.sample(headers, 4)]
        body = mangled(case["body"], chance).encode(errors="surrogatepass")
        reading = read_response(case["status"], sent + case["headers"], body, now=NOW)
        passing = reading.kind in ("ok", "transient", "caller_error")
        assert standing_of(reading, NOW).granted is passing


def test_an_error_event_is_found_however_its_stream_is_cut():
    chance = random.Random(5)
    for _ in range(500):
        end, words = chance.choice(["\n", "\r\n"]), chance.choices(["a", "error", "x" * 99], k=3)
        texts = [f'data: {{"text": "{word}"}}' for word in words[: chance.randrange(4)]]
        stream = (end * 2).join([*texts, f'event: error{end}data: {{"a": 1}}', ""]).encode()
        cuts = [0, *sorted(chance.sample(range(len(stream)), 9)), len(stream)]
        watch = EventWatch()
        found = [
            event for start, stop in pairwise(cuts) if (event := watch.feed(stream[start:stop]))
        ]
        assert found == [(b'{"a": 1}', not texts)]


@pytest.mark.parametrize("unit", ["[", '{"error":', "<Code>", '"', "<", "a=", "1", " ", ',299 - "'])
def test_a_huge_repetitive_response_is_read_without_a_stall(unit):
    names = {name for case in CASES for name, _ in case["headers"]}
    headers = [(name, unit * (4000 // len(unit))) for name in names] * 40
    started = time.process_time()
    for size in (20_000, 5_000_000):
        assert read(500, headers, unit * size).kind == "transient"
    assert time.process_time() - started < 5  # backtracking would take minutes
