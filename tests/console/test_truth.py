"""A page shows only what it knows to be true, and agrees with the commands."""

import html
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

import lameduck
import lameduck.web
from lameduck.operator.signatures import verify_handoff
from tests.cli.shell import create
from tests.console.served import links, text
from tests.console.test_pages import pay

KILLED_IN_AN_UNDO = """
import os, sys, lameduck
book = lameduck.tool("seats", undo=lambda seat: os._exit(9))(lambda seat: seat)
@lameduck.tool("card")
def pay():
    raise lameduck.Lost("DENIED")
with lameduck.Guard(sys.argv[1]).run("trip") as run, run.together():
    run.step("seat", book, "4A")
    run.step("pay", pay)
"""
KILLED_ONCE_PARKED = """
import os, sys, threading, lameduck
sent = threading.Event()
slow = lameduck.tool("crm.write")(lambda: (sent.set(), threading.Event().wait()))
with lameduck.Guard(sys.argv[1]).run("trip") as run:
    threading.Thread(target=run.step, args=("slow", slow)).start()
    sent.wait()
    lameduck.Operator(sys.argv[1]).revoke("crm.write")
    try:
        run.step("next", slow)
    finally:
        os._exit(9)
"""


@pytest.mark.parametrize(
    ("program", "key"),
    [(KILLED_ONCE_PARKED, "slow"), (KILLED_IN_AN_UNDO, "undo/seat")],
    ids=["write", "undo"],
)
def test_the_exported_handoff_of_a_killed_process_has_its_unknown_write(console, program, key):
    assert subprocess.run([sys.executable, "-c", program, console.store]).returncode == 9
    said = text(console.get("run", id="trip"))
    assert "Its process died" in said
    assert not re.search("Proceed|Handoff Written", said)
    if "Park it" in said:
        console.post("handoff", id="trip")
    exported = console.get("handoff", id="trip").json()
    assert [step["key"] for step in exported["unknown"]] == [key]
    assert exported == console.json("handoff", "trip")
    assert ("4A" in text(console.get("step", run="trip", key=key))) == (key == "undo/seat")


def test_a_failed_run_shows_its_error_and_no_verdict_to_proceed(console):
    with suppress(KeyError), console.guard().run("order", needs={"crm.write": 2}) as run:
        run.step("ada", create, "ada")
        raise KeyError("customer")
    said = text(console.get("run", id="order"))
    assert "It raised KeyError: 'customer'" in said
    assert "Proceed" not in said


def test_an_export_masks_what_the_page_masks_and_long_numbers_are_decimal(local):
    local.operator.revoke("llm", new=True)
    with suppress(lameduck.Parked), local.guard().run("order") as run:
        run.save("cart", {"note": "Bearer abc.def.123456789", "id": 10**22})
        run.step("ada", create, 10**22)
        run.need({"llm": 1})
    signed = local.get("handoff", id="order")
    for answer in (signed, local.get("handoff?id=order&as=markdown"), local.get("run?id=order")):
        assert ("abc.def" in answer.text, str(10**22) in answer.text) == (False, True)
    assert verify_handoff(signed.content, "saved").ok
    assert "not announced" not in text(local.get("run?id=order"))


def test_a_change_in_a_masked_part_is_not_called_harmless(local):
    for key in ("public", "internal"):
        local.list_tools(pay(f"https://api.example/v1?key={key}"))
    [to] = {one for one in links(local.get("")) if one.startswith("change?")}
    said = text(local.get(to))
    assert "Behaviour-changing" in said
    assert not re.search("Harmless|are the same|internal", said)
    local.list_tools(pay("cents", "As in pay(token=None)."))
    assert "pay(token=None)" in text(local.get(""))


def test_a_tool_that_is_no_longer_listed_stays_lost(console):
    console.list_tools(pay("cents"))
    console.list_tools()
    assert "restore?name=shop/pay" not in links(console.get("capability", name="shop/pay"))
    assert "A tool was withdrawn" in text(console.post("restore", name="shop/pay"))


def test_a_preview_says_which_runs_cannot_finish_and_doubts_the_year(console):
    for name, calls in (("short", 2), ("long", 100_000)):
        with suppress(KeyError), console.guard().run(name, needs={"crm.write": calls}):
            raise KeyError
    said = text(console.get("preview", name="crm.write", deadline="+1h"))
    assert re.findall(r"(short|long) Failed It raised an error Could not", said) == ["long"]
    planned = console.json("retire", "crm.write", "--deadline", "+1h", "--dry-run")
    assert (planned["parking"], planned["warnings"]) == (["long"], [])
    assert not console.operator.standings("crm.write")
    for year, warning in ((2017, "has passed"), (2207, "ten years away")):
        deadline = f"{year}-06-30T12:00Z"
        assert warning in text(console.get("preview", name="crm.write", deadline=deadline))


def test_runs_are_searched_and_filtered_alike_on_the_page_and_by_the_command(console):
    for name in ("order-1504", "order-15_4", "Zoë-ÉTÉ", "100%!"):
        console.finish(name, [])
    console.finish("order-9", [], guard=console.guard(caller="nightly"))
    console.park("order-7")
    for query, found in [
        ({"search": "1504"}, ["order-1504"]),
        ({"search": "ORDER-1504"}, ["order-1504"]),
        ({"search": "5_4"}, ["order-15_4"]),
        ({"search": "%!"}, ["100%!"]),
        ({"search": "zoË-été"}, ["Zoë-ÉTÉ"]),
        ({"search": "order", "caller": "nightly"}, ["order-9"]),
        ({"search": "order", "state": "parked"}, ["order-7"]),
        ({"reason": "QUOTA_EXHAUSTED"}, ["order-7"]),
        ({"reason": "DENIED"}, []),
    ]:
        assert re.findall('<tr data-key="(.*?)"', console.get("runs", **query).text) == found
        words = [part if name == "search" else f"--{name}={part}" for name, part in query.items()]
        assert list(console.states(*words)) == found
    assert console.get("find", name="ORDER-1504").url.params["id"] == "order-1504"
    assert console.get("find", name="order").url.params["search"] == "order"
    assert "reason must be one of" in console.error("runs", "--reason", "tired")


def test_each_count_leads_to_its_drafts(local):
    def listed(name):
        counts = re.findall(r'<dd><a href="\./(.*?)">(\d+)<', local.get("contract", name=name).text)
        pages = [(local.get(to.replace("&amp;", "&")), int(count)) for to, count in counts]
        assert [page.text.count("<tr data-key") for page, _ in pages] == [n for _, n in pages]
        return len(pages)

    drafts = [local.contract().open("ada", {"note": note}) for note in "abc"]
    local.contract(2, {"type": "object", "required": ["body", "title"]})
    local.operator.migrate("enquiry@1", "enquiry@2", fields={"body": "note"}, draft=drafts[0].id)
    local.operator.revoke("enquiry@1")
    assert (listed("enquiry@1"), listed("enquiry@2")) == (1, 2)
    assert "drafts?name=enquiry@2" in links(local.get("contract", name="enquiry@1"))


def test_the_overview_counts_all_unknown_writes_and_marks_what_can_go_on(console):
    guard = console.guard()
    for number in range(12):
        with suppress(TimeoutError):
            console.finish(f"lost-{number}", ["timeout"], guard=guard)
    console.operator.revoke("crm.write")
    with suppress(lameduck.Parked):
        console.finish("waiting", guard=guard)
    said = text(console.get(""))
    assert "12 Unknown outcomes" in said
    assert ("crm.write is denied" in said, "Can go on" in said) == (True, False)
    console.operator.restore("crm.write")
    assert "waiting Parked Access denied Can go on" in text(console.get(""))


def test_a_job_says_when_it_goes_on(console):
    @console.guard().job(needs={"crm.write": 1})
    def sync(run):
        run.step("ada", create, "ada")

    console.operator.revoke("crm.write", new=True)
    with pytest.raises(lameduck.Parked):
        sync("monday")
    for page in (console.get("jobs"), console.get("run", id="monday")):
        assert "When crm.write allows it" in text(page)


def test_drafts_that_came_before_the_cutoff_are_drawn_before_it(local):
    local.contract().open("ada", {"note": "x"})
    local.operator.retire("enquiry@1", deadline=datetime.now(UTC) + timedelta(hours=2))
    page = local.get("contract", name="enquiry@1").text
    cutoff = re.search(r'<line class="cutoff" x1="([\d.]+)%', page)[1]
    assert float(re.search(r'class="level" d=".*?L([\d.]+) ', page)[1]) <= float(cutoff)


def test_a_retired_route_shows_its_callers_and_the_brownouts_that_were_previewed(console):
    life = console.enter_context(lameduck.Lifecycle(console.store))
    name = "GET /v1/items"
    preview = console.get("preview", other=name, new="on", deadline="+30d", brownouts="three")
    console.post(html.unescape(re.search(r'action="\./(retire.*?)"', preview.text)[1]))
    shown = re.findall("Brownout (.*?UTC)", text(preview))
    app = Starlette(routes=[Route("/v1/items", PlainTextResponse("[]"), methods=["GET"])])
    lameduck.web.mount(app, life, owner=lambda request: request.headers["user"])
    with TestClient(app) as client:
        for user in ("ada", "ada", "bob"):
            client.get("/v1/items", headers={"user": user})
    life.close()
    page = console.get("capability", name=name)
    assert len(shown) == 3 and all(start in text(page) for start in shown)
    assert "2 callers" in text(page) and " ada 2 0 " in text(page)
    assert re.search('<path class="opened" d="M', page.text)
