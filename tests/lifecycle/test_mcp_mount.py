"""The same tools on the official SDK's server and on FastMCP, through real clients."""

import asyncio
import threading
from dataclasses import make_dataclass
from datetime import timedelta

import fastmcp
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

import lameduck
import lameduck.mcp
from examples.enquiry.service import start
from lameduck import Operator
from tests.lifecycle.enquiry import NOTE, REQUEST, serving

FINISHING = ["resume_request_v1", "update_request_v1", "complete_request_v1"]


class Served:
    def __init__(self, kind, life, era="auto"):
        self.server, self.era = kind("desk"), era

        @self.server.tool()
        def draft_letter_v1() -> str:
            return "the application's own"

        lameduck.mcp.mount(self.server, life)

    def client(self):
        return Client(getattr(self.server, "_mcp_server", self.server), mode=self.era)

    def ask(self, method, *arguments, **more):
        async def once():
            async with self.client() as client:
                return await getattr(client, method)(*arguments, **more)

        return asyncio.run(once())

    def tools(self):
        return {tool.name: tool for tool in self.ask("list_tools").tools}

    def call(self, tool, arguments, **meta):
        meta = {f"lameduck/{name.replace('_', '-')}": value for name, value in meta.items()}
        return self.ask("call_tool", tool, arguments, meta=meta)

    def open(self, **meta):
        return {"draft_id": self.call("draft_request_v1", NOTE, **meta).structured_content["id"]}


@pytest.fixture(params=[MCPServer, fastmcp.FastMCP])
def kind(request):
    return request.param


@pytest.fixture
def served(kind, quick):
    return Served(kind, quick.life)


def code(result):
    assert result.is_error and result.structured_content is None
    return result.meta["lameduck/refusal"]["code"]


@pytest.mark.parametrize("era", ["legacy", "auto"])
def test_discovery_leads_to_the_successor_while_the_finishing_tools_stay(kind, quick, era):
    served, cutoff = Served(kind, quick.life, era), quick.clock.after("1h")
    draft = served.open()
    window = quick.retire(cutoff=cutoff)
    tools = served.tools()
    assert tools["draft_request_v1"].input_schema["required"] == ["note"]
    new, old = (tools[n].meta["lameduck/standing"] for n in ("draft_request_v1", FINISHING[2]))
    assert new["deadline"] == cutoff.strftime("%Y-%m-%dT%H:%M:%SZ")
    assert old["deadline"] == window.deadline.strftime("%Y-%m-%dT%H:%M:%SZ")
    assert old["successor"] == "draft_request_v2" and "cutoff" not in old
    quick.clock.advance("1h")
    assert sorted(name for name in served.tools() if "request_v1" in name) == sorted(FINISHING)
    quick.clock.set(cutoff - timedelta(minutes=5))  # Which reopens nothing.
    refused = served.call("draft_request_v1", NOTE)
    assert code(refused) == "DEPRECATED_USE_V2" and "draft_request_v2" in refused.content[0].text
    done = served.call("complete_request_v1", draft)
    assert done.structured_content["result"] == {"request": 1}
    assert done.meta["lameduck/standing"] == old
    assert "own" in served.call("draft_letter_v1", {}).content[0].text
    assert served.call("draft_request_v9", {}).is_error


def test_a_closed_tool_that_is_kept_listed_says_so_first(served, quick):
    quick.retire()
    quick.life.advertise("enquiry@1", True)
    description = served.tools()["draft_request_v1"].description
    assert description.startswith("enquiry@1 is closed") and "draft_request_v2" in description


def test_the_callers_digest_is_checked_inside_the_call(served, quick):
    digests = {
        name: tool.meta and tool.meta.get("lameduck/contract")
        for name, tool in served.tools().items()
    }
    stale = served.call("draft_request_v2", REQUEST, contract=digests["draft_request_v1"])
    assert code(stale) == "CONTRACT_CHANGED" and quick.counts("enquiry@2") == {}
    wider = make_dataclass("Wider", [("note", str), ("seats", int, 2)])
    quick.life.contract("enquiry", 1, wider, complete=print, noun="request")
    assert served.tools()["draft_request_v1"].meta["lameduck/contract"] not in digests.values()
    assert served.open(contract=digests["draft_request_v1"])


def test_a_steps_idempotency_key_gets_the_first_answer_again(served, quick):
    draft = served.open(idempotency_key="a")
    assert served.open(idempotency_key="a") == draft
    first, second = (served.call("complete_request_v1", draft, idempotency_key="b") for _ in "12")
    assert first.structured_content == second.structured_content and len(quick.handled) == 1
    late = served.call("complete_request_v1", draft)
    assert code(late) == "ALREADY_COMPLETED" and '{"request": 1}' in late.content[0].text
    assert code(served.call("draft_request_v1", NOTE, idempotency_key=7)) == "INVALID_REQUEST"


def test_the_owner_is_never_an_argument(served, quick):
    theirs = {"draft_id": quick.open()}
    assert code(served.call("resume_request_v1", theirs)) == "NOT_FOUND"
    assert code(served.call("resume_request_v1", theirs | {"owner": "ada"})) == "INVALID_V1_INPUT"
    assert code(served.call("resume_request_v1", {"draft_id": 1})) == "INVALID_V1_INPUT"


def test_a_handlers_error_says_whether_anything_happened_and_no_more(served, quick, caplog):
    draft = served.open()
    quick.script = [lameduck.NothingHappened("the desk is shut"), KeyError("internal detail")]
    shut, broken = (served.call("complete_request_v1", draft) for _ in "12")
    assert code(shut) == "NOTHING_HAPPENED" and "the desk is shut" in shut.content[0].text
    assert code(broken) == "OUTCOME_UNKNOWN" and "internal" not in broken.content[0].text
    assert "internal detail" in caplog.text


def test_a_client_that_cancels_does_not_cut_the_completion_short(served, quick):
    draft, entered, release = served.open(), threading.Event(), threading.Event()
    quick.script = [lambda: (entered.set(), release.wait(), "sent")[2]]

    async def main():
        async with served.client() as client:
            call = asyncio.create_task(client.call_tool("complete_request_v1", draft))
            await asyncio.to_thread(entered.wait)
            call.cancel()
            await asyncio.wait([call])
            release.set()
            return await client.call_tool("complete_request_v1", draft)

    assert asyncio.run(main()).meta["lameduck/refusal"]["result"] == "sent"


def test_a_model_is_led_through_the_review_of_a_migrated_draft(served, quick):
    draft = served.open()
    quick.life.migrate("enquiry@1", "enquiry@2", fields={"body": "note"})
    assert "complete_request_v2" in served.call("complete_request_v1", draft).content[0].text
    assert "confirm_request_v2" in served.call("complete_request_v2", draft).content[0].text
    served.call("confirm_request_v2", draft | {"payload": REQUEST})
    assert not served.call("complete_request_v2", draft).is_error


def test_old_tools_still_answer_after_their_code_is_deleted(kind, served, quick, desk):
    done, left = served.open(), served.open()
    served.call("complete_request_v1", done)
    quick.retire("0s")
    with start(quick.store, desk, 3, quick.clock) as life:
        later = Served(kind, life)
        assert not [name for name in later.tools() if name.endswith("request_v1")]
        assert code(later.call("draft_request_v1", NOTE)) == "DEPRECATED_USE_V2"
        assert code(later.call("complete_request_v1", done)) == "ALREADY_COMPLETED"
        assert "export_request" in later.call("complete_request_v1", left).content[0].text
        assert later.call("export_request", left).structured_content["payload"] == NOTE


def test_a_leased_tool_stays_listed_and_answers_past_the_cutoff(served, quick):
    assert served.tools()["lameduck_lease"].meta["lameduck/leases"] is True
    asked = {"action": "lease", "needs": {"desk_draft_request_v1": 1, "other": 1}, "seconds": 30}
    lease = served.call("lameduck_lease", asked).meta["lameduck/lease"]
    assert lease["calls"] == {"desk_draft_request_v1": 1}
    quick.retire()
    assert code(served.call("lameduck_lease", asked)) == "DEPRECATED_USE_V2"
    assert code(served.call("lameduck_lease", asked | {"needs": {"x": 1}})) == "LEASE_NOT_OFFERED"
    assert "draft_request_v1" in served.tools()
    assert served.open(lease=lease["id"])
    assert "draft_request_v1" not in served.tools()
    assert not served.call("lameduck_lease", {"action": "release", "lease": lease["id"]}).is_error


def test_the_standing_shows_the_callers_quota_and_revocation(served, quick):
    with Operator(quick.store, clock=quick.clock) as operator:
        operator.quota("enquiry@1", 3, per="1h")
    before = served.tools()
    standing = served.call("draft_request_v1", NOTE).meta["lameduck/standing"]
    assert (standing["remaining"], standing["limit"], standing["per"]) == (2, 3, 3600)
    assert served.tools() == before
    assert before["draft_request_v1"].meta["lameduck/standing"]["limit"] == 3
    quick.life.revoke("enquiry@1", caller="local")
    assert served.tools()["resume_request_v1"].meta["lameduck/standing"]["granted"] is False


def test_a_guarded_group_is_whole_although_the_contract_ends_in_the_middle(served, quick, tmp_path):
    async def main(guard):
        async with (
            served.client() as sdk,
            lameduck.mcp.GuardedClient(guard, sdk, name="desk") as desk,
        ):
            needs = {"desk/draft_request_v1": 1, "desk/complete_request_v1": 1}
            async with guard.run("enquire", needs) as run, run.together():
                made = await run.step("draft", desk.tool("draft_request_v1"), **NOTE)
                quick.retire("0s")
                quick.clock.advance("2s")
                draft = made.structured_content["id"]
                await run.step("send", desk.tool("complete_request_v1"), draft_id=draft)

    with lameduck.Guard(tmp_path / "agent.db", clock=quick.clock) as guard:
        asyncio.run(main(guard))
    assert len(quick.handled) == 1 and quick.life.reconcile("enquiry@1")


@pytest.mark.parametrize("notice", ["1h", None, "before connecting"])
def test_a_tool_that_leaves_the_list_at_its_cutoff_is_not_called_withdrawn(
    served, quick, tmp_path, notice
):
    def retire(cutoff):
        deadline = quick.clock.after("9h")
        quick.life.retire("enquiry@1", cutoff=cutoff, deadline=deadline, successor="enquiry@2")

    async def main(guard):
        if notice:
            retire(quick.clock.after(notice) if notice == "1h" else None)
        async with served.client() as sdk, lameduck.mcp.GuardedClient(guard, sdk, name="desk"):
            if not notice:
                retire(None)
            quick.clock.advance("2h")
            with pytest.raises(lameduck.Parked) as parked:
                async with guard.run("enquire", {"desk/draft_request_v1": 1}):
                    pass
            return parked.value

    with lameduck.Guard(tmp_path / "agent.db", clock=quick.clock) as guard:
        parked = asyncio.run(main(guard))
    assert (parked.code, parked.successor) == ("DEPRECATED", "draft_request_v2")
    assert "TOOL_WITHDRAWN" not in {finding.code for finding in parked.handoff.findings}


class Tokens(fastmcp.server.auth.TokenVerifier):
    async def verify_token(self, token):
        subject, client = token.split("-")
        return AccessToken(token=token, client_id=client, subject=subject, scopes=[])


def over_http(url, token, tool, arguments):
    async def once():
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
        ):
            return await client.call_tool(tool, arguments)

    return asyncio.run(once())


def app_of(server, life):
    lameduck.mcp.mount(server, life)
    return server.streamable_http_app() if isinstance(server, MCPServer) else server.http_app()


def test_over_http_a_draft_belongs_to_the_tokens_subject(kind, quick):
    if kind is MCPServer:
        settings = AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None)
        server = MCPServer("desk", token_verifier=Tokens(), auth=settings)
    else:
        server = kind("desk", auth=Tokens())
    with serving(app_of(server, quick.life)) as url:
        made = over_http(url, "ada-laptop", "draft_request_v1", NOTE).structured_content
        draft = {"draft_id": made["id"]}
        assert code(over_http(url, "bob-laptop", "resume_request_v1", draft)) == "NOT_FOUND"
        assert not over_http(url, "ada-phone", "resume_request_v1", draft).is_error


def test_over_http_callers_without_a_token_do_not_share_one_owner(kind, quick):
    with serving(app_of(kind("desk"), quick.life)) as url:
        assert code(over_http(url, None, "draft_request_v1", NOTE)) == "DENIED"


def test_mounting_on_anything_else_says_what_it_takes(quick):
    with pytest.raises(TypeError, match="MCPServer"):
        lameduck.mcp.mount(object(), quick.life)
    with pytest.raises(TypeError, match="Lifecycle"):
        lameduck.mcp.mount(MCPServer("desk"), quick.v1)
