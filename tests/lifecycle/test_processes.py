"""Races and crashes, across real processes and on both stores."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from mcp import Client, StdioServerParameters

import lameduck
from examples.enquiry.service import Note
from lameduck.drafts import editing
from tests.lifecycle.enquiry import NOTE, REQUEST, Enquiry, lameduck_command, refusal
from tests.support import ROOT


@pytest.fixture
def here(store_url):
    """This process, on the store's own clock."""
    with Enquiry(store_url, None) as made:
        yield made


def soon():
    return datetime.now(UTC) + timedelta(hours=2)


@contextmanager
def crowd(*arguments):
    command = [sys.executable, "-m", "tests.lifecycle.crowd", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, map(json.loads, process.stdout)
        finally:
            process.kill()


def test_32_racing_completions_run_the_handler_once(here, desk):
    with crowd("complete", here.store, desk.path, here.open()) as (process, said):
        answers = sorted(said, key=str)
        assert process.wait() == 0
    assert answers == [["ALREADY_COMPLETED", {"request": 1}]] * 31 + [["OK", {"request": 1}]]
    assert desk.submitted() == [{"version": 1, **NOTE}]
    assert here.counts() == {"opened": 1, "completed": 1}


def test_no_draft_is_admitted_once_retire_has_returned(here, desk):
    with crowd("flood", here.store, desk.path) as (process, said), ThreadPoolExecutor() as pool:
        made = [next(said) for _ in range(40)]
        rest = pool.submit(list, said)
        here.life.retire("enquiry@1", deadline=soon())
        on_return = here.counts()["opened"]
        made += rest.result()
        assert process.wait() == 0
    assert here.counts() == {"opened": on_return, "open": on_return, "rejected": 4}
    assert len(set(made)) == on_return


def test_on_postgres_retire_waits_for_an_admission_that_has_not_committed(
    postgres_url, monkeypatch
):
    admitted, go_on, write = threading.Event(), threading.Event(), editing._open

    def held_up(*arguments):
        admitted.set()
        go_on.wait()
        return write(*arguments)

    monkeypatch.setattr(editing, "_open", held_up)
    with Enquiry(postgres_url, None) as enquiry, ThreadPoolExecutor() as pool:
        pool.submit(enquiry.open)
        admitted.wait()
        retiring = pool.submit(enquiry.life.retire, "enquiry@1", deadline=soon())
        early = wait([retiring], 0.3).done
        go_on.set()
        assert (early, retiring.result().open_drafts) == (set(), 1)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_during_completion_leaves_the_draft_unknown(here, desk, when):
    draft, sent = here.open(), when == "after"
    with crowd("hang", here.store, desk.path, draft, when) as (process, said):
        assert next(said) == "hanging"
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(here.v1.complete, "ada", draft)
            assert not wait([waiting], 0.05).done
            process.kill()
            with refusal("OUTCOME_UNKNOWN"):
                waiting.result()
    lameduck_command(here.store, "retire", "enquiry@1", "--deadline", "+1h")
    assert draft in lameduck_command(here.store, "reconcile", "enquiry@1", exits=1).output
    assert f"resolve {draft} complete" in lameduck_command(here.store, "status").output
    answer = "--happened" if sent else "--did-not-happen"
    lameduck_command(here.store, "resolve", draft, "complete", answer)
    with lameduck.Lifecycle(here.store) as life:
        v1 = life.contract("enquiry", 1, Note, complete=desk.submit_note, noun="request")
        if not sent:
            v1.complete("ada", draft)
        with refusal("ALREADY_COMPLETED"):
            v1.complete("ada", draft)
    assert (len(desk.submitted()), here.handled) == (1, [])
    lameduck_command(here.store, "reconcile", "enquiry@1")
    lameduck_command(here.store, "verify")


def test_an_old_and_a_new_release_serve_side_by_side(store_url, desk):
    def release(number):
        arguments = [
            "-m",
            "examples.enquiry.server",
            "--store",
            store_url,
            "--desk",
            str(desk.path),
        ]
        arguments += ["--release", str(number)]
        return Client(
            StdioServerParameters(
                command=sys.executable, args=arguments, cwd=ROOT, env=dict(os.environ)
            )
        )

    async def call(client, tool, **arguments):
        result = await client.call_tool(tool, arguments)
        return result.structured_content or result.meta["lameduck/refusal"]

    async def main():
        async with release(1) as old, release(2) as new:
            made = [(await call(each, "draft_request_v1", **NOTE))["id"] for each in (old, new)]
            retire = ("retire", "enquiry@1", "--deadline", "+2h", "--successor", "enquiry@2")
            lameduck_command(store_url, *retire)
            for each in (old, new):
                assert (await call(each, "draft_request_v1", **NOTE))["code"] == "DEPRECATED_USE_V2"
            assert (await call(old, "draft_request_v2", **REQUEST))["code"] == "NOT_SERVED"
            newer = (await call(new, "draft_request_v2", **REQUEST))["id"]
            wrong = await call(old, "complete_request_v1", draft_id=newer)
            assert wrong == {"code": "CONTRACT_MISMATCH", "successor": "complete_request_v2"}
            for draft, first, second in ((made[0], new, old), (made[1], old, new)):
                result = (await call(first, "complete_request_v1", draft_id=draft))["result"]
                again = await call(second, "complete_request_v1", draft_id=draft)
                assert again == {"code": "ALREADY_COMPLETED", "result": result}

    asyncio.run(main())
    assert desk.submitted() == [{"version": 1, **NOTE}] * 2
