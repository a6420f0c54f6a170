"""How a listening proxy learns that a client has given up. The proxies run in this process."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from uuid import uuid4

import pytest

from lameduck.core.mcp import lost_results
from lameduck.proxy import notes, start
from lameduck.proxy.http import visit
from lameduck.wire.upstream import Address
from tests.privacy.test_arguments import jwt
from tests.proxy.harness import code, free_port, until, wait_for_port, words
from tests.proxy.web import Visitor, messages


@pytest.fixture
def with_replicas(shop, site, monkeypatch):
    monkeypatch.setattr(visit, "TOGETHER", 0)  # Every write counts as slow.
    monkeypatch.chdir(shop.folder)

    async def serve(scenario):
        proxy = start.Proxy(
            Address(site.url), "shop", True, [site.url], None, shop.store, False, 3600
        )
        ports = [free_port(), free_port()]
        serving = []
        try:
            for port in ports:
                serving.append(asyncio.create_task(start.on_port(proxy, "127.0.0.1", port, (), ())))
                await asyncio.to_thread(wait_for_port, port)
            await asyncio.to_thread(scenario, *(f"http://127.0.0.1:{port}/mcp" for port in ports))
        finally:
            for task in serving:
                task.cancel()
            await asyncio.wait(serving)

    return lambda scenario: asyncio.run(serve(scenario))


def test_a_cancellation_with_no_session_or_a_hang_up_holds_the_retry(shop, with_replicas):
    def scenario(one, two):
        for sent, cancelled_at in enumerate([one, two], start=1):
            do = {"until": f"go-{sent}"}
            with ThreadPoolExecutor() as pool:
                first = pool.submit(Visitor(one, "legacy").call, "send", do=do)
                until(lambda: len(shop.calls("send")) == sent)  # noqa: B023
                Visitor(cancelled_at, "legacy").notify("notifications/cancelled", requestId=1)
                shop.release(do["until"])
                assert words(first.result()) == "done"  # It may have been another client's id.
            retry = Visitor(one, "legacy")
            retry.ids = iter([7])
            assert code(retry.call("send", do=do)) == "ALREADY_COMPLETED"

        modern, progress = Visitor(one), {"jsonrpc": "2.0", "method": "notifications/progress"}
        do = {"first": [progress], "silent": True, "linger": True}
        with modern.stream(modern.message("tools/call", name="pay", arguments={"do": do})) as call:
            next(messages(call))
        until(lambda: "pay" in words(modern.guard("status")))
        lapses = modern.call("pay", do=do)["_meta"]["lameduck/refusal"]["retry_at"]
        assert datetime.fromisoformat(lapses).timestamp() - time.time() > 23 * 3600

    with_replicas(scenario)


def test_a_silent_client_is_known_in_another_replica_with_a_renewed_token(
    with_replicas, monkeypatch
):
    monkeypatch.setattr(notes, "TOGETHER", 0)
    monkeypatch.setattr(notes, "_LEAST_TIMEOUT", 0)

    def ada(url, number):
        return Visitor(url, "legacy", f"Bearer {jwt(iss='idp', sub='ada', jti=number)}")

    def scenario(one, two):
        ada(two, 1).call("look")
        client = {"name": "gemini-cli-mcp-client"}
        ada(one, 2).ask("initialize", protocolVersion="2025-11-25", clientInfo=client)
        assert [code(ada(two, 2).call("send")) for _ in "12"] == [None, "ALREADY_COMPLETED"]

    with_replicas(scenario)


def test_a_tenant_keeps_its_notes_beside_an_unknown_request_id(with_replicas):
    class Traced(Visitor):
        def stream(self, message):
            self.headers["X-Hop"] = str(uuid4())
            return super().stream(message)

    def client(url, tenant):
        visitor = Traced(url, token="Bearer 8f3a9c0d1e2b4a5f6c7d8e9f0a1b2c3d")
        visitor.headers["X-Shop"] = tenant
        visitor.greet()
        return visitor

    def scenario(one, two):
        client(one, "1").guard("hand_off", notes="Ours")
        resumed = [words(client(two, tenant).guard("resume")) for tenant in "21"]
        assert ["Ours" in text for text in resumed] == [False, True]

    with_replicas(scenario)


def test_a_late_error_that_gives_no_cause_holds_the_write(shop, with_replicas, monkeypatch):
    monkeypatch.setattr(lost_results, "_SHORTEST_TIMEOUT", 1e-6)  # Any call takes that long.
    hidden = {"content": [{"type": "text", "text": "Error executing tool send"}], "isError": True}

    def scenario(one, two):
        codes = [code(Visitor(url).call("send", do={"result": hidden})) for url in (one, two)]
        assert codes == ["OUTCOME_UNKNOWN"] * 2 and len(shop.calls("send")) == 1

    with_replicas(scenario)
