"""The tools on Starlette and FastAPI."""

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.testclient import TestClient

import lameduck
import lameduck.web
from lameduck import Operator
from lameduck.core.responses import read_response
from tests.lifecycle.enquiry import NOTE


@pytest.fixture(params=[Starlette, FastAPI])
def client(request, quick):
    async def owner(request):
        return request.headers.get("x-user")

    app = request.param()
    lameduck.web.mount(app, quick.life, owner=owner, prefix="api/", origins=["https://app.test"])
    with TestClient(app, "http://site.test/api/", headers={"x-user": "ada"}) as made:
        yield made


def problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code and response.json()["detail"]
    return response.status_code, response.json()["code"]


def test_answers_announce_the_retirement_in_headers_that_a_guard_reads(client, quick):
    made = client.post("tools/draft_request_v1", json=NOTE)
    assert "sunset" not in made.headers
    window = quick.retire(cutoff=quick.clock.after("1h"))
    resumed = client.post("tools/resume_request_v1", json={"draft_id": made.json()["id"]})
    assert resumed.json()["payload"] == NOTE
    assert resumed.headers["deprecation"] == f"@{int(window.cutoff.timestamp())}"
    assert resumed.headers["link"] == '<draft_request_v2>; rel="successor-version"'
    headers = resumed.headers.multi_items()
    reading = read_response(200, headers, resumed.content, now=quick.clock())
    assert (reading.deprecated_at, reading.sunset_at) == (window.cutoff, window.deadline)
    assert "draft_request_v1" in [tool["name"] for tool in client.get("tools").json()["tools"]]


def test_each_refusal_is_a_problem_with_a_fitting_status(client, quick):
    def call(tool, draft):
        return problem(client.post(f"tools/{tool}", json={"draft_id": draft}))

    done, lost, left = (quick.open() for _ in range(3))
    quick.v1.complete("ada", done)
    quick.script = [lameduck.NothingHappened(), TimeoutError()]
    assert call("complete_request_v1", lost) == (503, "NOTHING_HAPPENED")
    assert call("complete_request_v1", lost) == (500, "OUTCOME_UNKNOWN")
    assert call("complete_request_v1", done) == (409, "ALREADY_COMPLETED")
    assert call("complete_request_v2", left) == (409, "CONTRACT_MISMATCH")
    assert call("resume_request_v1", "other") == call("nothing", left) == (404, "NOT_FOUND")
    assert call("draft_request_v2", left) == (422, "INVALID_V2_INPUT")
    quick.retire("0s")
    assert call("draft_request_v1", left) == (410, "DEPRECATED_USE_V2")
    assert call("resume_request_v1", left) == (410, "EXPIRED_EXPORT_AVAILABLE")


def test_the_idempotency_key_is_honoured_quoted_or_bare(client):
    first, second = (
        client.post("tools/draft_request_v1", json=NOTE, headers={"Idempotency-Key": key}).json()
        for key in ("k", '"k"')
    )
    assert first == second and first["status"] == "open"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"x-user": ""}, 401),
        ({"origin": "http://other.test"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://sub.site.test", "sec-fetch-site": "same-site"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"lameduck-contract": "stale"}, 409),
        ({"origin": "http://site.test"}, 200),
        ({"origin": "https://public.test", "sec-fetch-site": "same-origin"}, 200),
        ({"origin": "https://app.test", "sec-fetch-site": "cross-site"}, 200),
    ],
)
def test_only_the_signed_in_user_on_the_sites_own_pages_is_served(client, quick, headers, status):
    assert client.post("tools/draft_request_v1", json=NOTE, headers=headers).status_code == status
    assert bool(quick.counts()) == (status == 200)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"\xff\xff", 400),
        (b"[" * 100_000, 400),
        (b" " * 9 * 2**20, 413),
        (b"null", 422),
        (rb'{"note": "\ud83d"}', 422),
        (b'\xef\xbb\xbf{"note": "saved with a BOM"}\r\n', 200),
    ],
    ids=range(7),
)
def test_a_bad_body_gets_a_clear_answer(client, body, status):
    headers = {"content-type": "application/json; charset=utf-8"}
    assert (
        client.post("tools/draft_request_v1", content=body, headers=headers).status_code == status
    )


def test_a_quota_answers_429_except_to_the_calls_that_were_leased(client, quick):
    asked = {"action": "lease", "needs": {"draft_request_v1": 1}, "seconds": 30}
    lease = {"Lameduck-Lease": client.post("tools/lameduck_lease", json=asked).json()["id"]}
    with Operator(quick.store, clock=quick.clock) as operator:
        operator.quota("enquiry@1", 1, per="1h")
    assert client.post("tools/draft_request_v1", json=NOTE).status_code == 429
    assert client.post("tools/draft_request_v1", json=NOTE, headers=lease).status_code == 200
    refused = client.post("tools/draft_request_v1", json=NOTE, headers=lease)
    assert problem(refused) == (429, "QUOTA_EXHAUSTED")
    assert 3600 <= int(refused.headers["retry-after"]) <= 3700 and refused.json()["retry_at"]
    assert "lameduck_lease" not in client.get("tools").text
    for wrong in ({}, [], asked | {"seconds": -1}, asked | {"needs": 3}, {"action": "release"}):
        assert problem(client.post("tools/lameduck_lease", json=wrong)) == (400, "INVALID_REQUEST")
