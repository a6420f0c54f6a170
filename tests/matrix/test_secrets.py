"""No entry point that records arguments stores a credential, or takes one card for another.

Temporal stores no arguments at all, which tests/engines/test_temporal_codec.py shows.
"""

import asyncio
import json

import pytest

import lameduck
from tests.matrix.entries.base import OK, answer_of
from tests.matrix.entries.draft import Note
from tests.privacy.ways import AS_JSON
from tests.proxy.harness import code

SECRET = "Zq01MadeUpValue9"


def sync_step(entry, arguments):
    with entry.guard.run(entry.tool) as run:
        run.step("a", lameduck.tool(entry.capability)(lambda **_: None), **arguments)


def async_step(entry, arguments):
    async def work():
        async with entry.guard.run(entry.tool) as run:
            await run.step("a", lameduck.tool(entry.capability)(lambda **_: None), **arguments)

    asyncio.run(work())


def mcp_client(entry, arguments):
    async def work():
        async with entry.guard.run(entry.tool) as run:
            await run.step("a", entry.client.tool(entry.tool), amount=1, **arguments)

    entry.portal.call(work)


def proxy(entry, arguments):
    """Only a write whose answer is lost has its arguments kept and compared."""
    lost = {"error": {"code": -32001, "message": "Request timed out"}}
    entry.service.shop.change(calls={entry.tool: lost})
    before = entry.received()
    answer = code(entry.client.call(entry.tool, amount=1, **arguments))
    return answer if entry.received() == before else None


CALLS = {
    "sync step": sync_step,
    "async step": async_step,
    "MCP client": mcp_client,
    "stdio proxy": proxy,
    "listening proxy": proxy,
}


def attempt(name, entry, **arguments):
    try:
        return CALLS[name](entry, arguments) or OK
    except lameduck.Refused as refusal:
        return answer_of(refusal)


@pytest.mark.parametrize("name", CALLS)
def test_no_credential_is_stored_and_another_token_gets_no_old_result(name, entry):
    given = {f"way{number}": way(SECRET) for number, way in enumerate(AS_JSON.values())}
    assert attempt(name, entry, token="tok_ada", note="plain", **given) == OK
    refusal = "OUTCOME_UNKNOWN" if "proxy" in name else "STEP_MISMATCH"
    assert attempt(name, entry, token="tok_bob", note="plain", **given) == refusal
    steps = [
        one for run in entry.operator.runs().items for one in entry.operator.steps(run.id).items
    ]
    assert '"plain"' in json.dumps([step.arguments for step in steps])
    files = [file for file in entry.folder.glob("store.db*") if file.is_file()]
    assert files and not any(SECRET.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize("name", ["sync step", "async step", "MCP client"])
def test_a_short_secret_is_compared_only_with_the_same_key(name, entry, monkeypatch):
    assert attempt(name, entry, pin="4711") == attempt(name, entry, pin="4711") == OK
    monkeypatch.setenv("LAMEDUCK_KEY", "ab" * 32)
    assert attempt(name, entry, pin="4711") == "RESULT_UNAVAILABLE"


@pytest.mark.parametrize("name", ["sync step"])
def test_a_job_is_resumed_with_a_key_that_is_not_readable_in_the_store(name, entry):
    got = []

    @entry.guard.job
    def work(run, key):
        got.append(key)
        assert len(got) > 1

    with pytest.raises(AssertionError):
        work(entry.tool, SECRET)
    entry.guard.resume(entry.tool)
    held = b"".join(file.read_bytes() for file in entry.folder.glob("store.db*") if file.is_file())
    assert got == [SECRET] * 2 and SECRET.encode() not in held


@pytest.mark.parametrize("name", ["draft"])
def test_a_drafts_request_is_compared_only_with_the_same_key(name, entry, monkeypatch):
    def open_with(note):
        return entry.contract.open("ada", {"note": note}, key=note[:3]).id

    weak, strong = "password=hunter2", f"session_id={SECRET}"
    assert (open_with(weak), open_with(strong)) == (open_with(weak), open_with(strong))
    with pytest.raises(lameduck.Refused, match="other arguments"):
        open_with("password=hunter3")
    monkeypatch.setenv("LAMEDUCK_KEY", "ab" * 32)
    with pytest.raises(lameduck.StoreError, match=r"cannot be compared.*Copy signing\.key"):
        open_with(weak)
    held = b"".join(file.read_bytes() for file in entry.folder.glob("store.db*") if file.is_file())
    assert SECRET.encode() not in held


@pytest.mark.parametrize("name", ["sync step", "async step", "agent", "draft"])
def test_a_secret_in_a_result_is_not_readable_in_the_store_and_is_replayed(name, entry):
    grant = {"access_token": f"{SECRET}-returned"}
    entry.service.server.answer((200, {"Connection": "close"}, {"id": grant}))
    with entry.same_call() as call:
        tries = [entry.observe(call) for _ in range(2)]
    assert [one[:2] for one in tries] == [(OK, 1), (OK, 0)]
    held = b"".join(file.read_bytes() for file in entry.folder.glob("store.db*") if file.is_file())
    assert b'"box"' in held and SECRET.encode() not in held


@pytest.mark.parametrize("name", ["draft"])
def test_a_secret_in_a_draft_is_not_readable_in_the_store(name, entry, monkeypatch):
    note, life, got = f"password={SECRET}", entry.life, []
    later = life.contract(entry.tool, 2, Note, complete=lambda draft: got.append(draft.value.note))
    draft = entry.contract.open("ada", {"note": note})
    assert entry.contract.update("ada", draft.id, {"note": note}).revision == draft.revision
    life.migrate(entry.capability, f"{entry.tool}@2", fields={"note": "note"})
    with monkeypatch.context() as other_host:
        other_host.setenv("LAMEDUCK_KEY", "ab" * 32)
        assert entry.operator.draft(draft.id).payload == {"note": "password=[masked]"}
        assert not entry.operator.verify().problems
        with pytest.raises(lameduck.StoreError, match=r"Copy signing\.key"):
            later.complete("ada", draft.id)
    assert later.resume("ada", draft.id).originals[0].payload == {"note": note}
    later.complete("ada", draft.id)
    held = b"".join(file.read_bytes() for file in entry.folder.glob("store.db*") if file.is_file())
    assert got == [note] and SECRET.encode() not in held
