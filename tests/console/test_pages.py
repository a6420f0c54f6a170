import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import lameduck
from lameduck.operator.signatures import verify_handoff
from lameduck.testing import ManualClock
from tests.cli.shell import create
from tests.console.served import links, text

PAGES = {"", "runs", "run", "step", "receipts", "handoff", "retire", "revoke", "restore"}
PAGES |= {"capabilities", "capability", "change", "contracts", "contract", "versions"}
PAGES |= {"drafts", "draft", "jobs", "report", "cancel"}


def pay(unit, description="Pays."):
    schema = {"type": "object", "properties": {"unit": {"type": "string", "default": unit}}}
    return {"name": "pay", "description": description, "inputSchema": schema}


def test_every_link_of_the_demo_leads_to_a_page(day):
    found = {to: answer.status_code for to, answer in day.crawl(20)}
    assert set(found.values()) == {200}, found
    assert {to.partition("?")[0] for to in found} == PAGES


def test_every_link_of_an_empty_store_leads_to_a_page(console):
    assert {answer.status_code for _, answer in console.crawl()} == {200}


def test_the_front_page_puts_unknown_outcomes_stopped_runs_and_deadlines_first(day):
    front = day.get("")
    sections = re.findall(r'<section id="(\w+)"', front.text)
    assert sections[:4] == ["unknown", "reviews", "alerts", "stopped"]
    assert sections[4:] == ["deadlines", "lost", "retirements", "changes"]
    said = text(front)
    assert "2 Unknown outcomes 4 Stopped runs 2 Deadlines" in said
    assert said.index("search.v1") < said.index("enquiry@1")
    assert "enquiry@1 Not yet" in said
    assert "survey@1 Yes" in said


def test_many_old_losses_do_not_crowd_a_near_deadline_out(local):
    for number in range(12):
        local.operator.revoke(f"old.{number}", new=True)
    local.operator.retire("soon", deadline=datetime.now(UTC) + timedelta(hours=1), new=True)
    said = text(local.get(""))
    assert "1 Deadlines within" in said
    assert said.index("soon") < said.index("old.0")
    assert (said.count("old."), text(local.get("", all=1)).count("old.")) == (8, 12)


def test_a_runs_page_draws_its_steps_before_the_deadline(day):
    page = day.get("run", id="enrich-leads")
    bars = [float(x) for x in re.findall(r'class="bar done" x="([\d.]+)%', page.text)]
    (deadline,) = set(re.findall(r'class="deadline" x1="([\d.]+)%', page.text))
    assert len(bars) == 8
    assert [*bars, float(deadline)] == sorted({*bars, float(deadline)})
    for part in ("Hand off HANDOFF_REQUIRED", "so it does not fit", "16 × crm.write", "Verified."):  # noqa: RUF001
        assert part in text(page)
    assert verify_handoff(day.get("handoff", id="enrich-leads").content, "saved").ok


def test_a_retirements_page_gives_the_apis_counts_and_answer(day):
    page, counts = day.get("contract", name="enquiry@1"), day.operator.contract("enquiry@1").counts
    for name in ("open", "completed", "expired", "resumed", "rejected"):
        assert f"{name.title()} {getattr(counts, name)} " in text(page)
    assert f"Keep its handler {counts.open} open drafts" in text(page)
    marks = dict(re.findall(r'<line class="(cutoff|now|deadline)" x1="([\d.]+)%', page.text))
    assert float(marks["cutoff"]) < float(marks["now"]) < float(marks["deadline"])
    assert "Yes, its handler can be deleted" in text(day.get("contract", name="survey@1"))


def test_a_resumed_run_no_longer_shows_the_verdict_that_parked_it(console):
    console.finish("first")
    console.operator.revoke("crm.write")
    with pytest.raises(lameduck.Parked):
        console.finish("order")
    assert "Verdict As last recorded" in (said := text(console.get("run", id="order")))
    assert "Halt DENIED" in said
    console.operator.restore("crm.write")
    console.finish("order")
    said = text(console.get("run", id="order"))
    assert re.search("Started .* Parked Access denied .* Resumed .* ada .* Finished", said)
    assert "Proceed" in said
    assert "Halt" not in said


def test_an_edited_receipt_shows_as_damage(console):
    console.finish("order")
    console.sql("UPDATE receipts SET body = ? WHERE chain = 'run:order' AND seq = 1", b"{")
    said = text(console.get("run", id="order"))
    assert "Receipt 1 was changed" in said
    assert "Verified" not in said


def test_a_long_run_is_paged_and_no_step_is_left_out(local):
    local.finish("long", [f"s{number}" for number in range(120)])
    to, keys = "run?id=long", []
    while to:
        found = links(local.get(to))
        keys += [one.rpartition("=")[2] for one in found if one.startswith("step?")]
        to = next((one for one in found if "after=" in one), None)
    assert sorted(keys) == sorted(f"s{number}" for number in range(120))


def test_secrets_are_masked_on_every_page(local):
    local.finish("order", password="hunter2")
    local.contract(shape={"type": "object"}).open("ada", {"api_key": "hunter2"})
    local.list_tools(pay("cents"))
    local.list_tools(pay("cents", "Pays into postgres://app:hunter2@db/shop"))
    assert not [to for to, answer in local.crawl() if "hunter2" in answer.text]


def test_a_listed_change_shows_as_a_diff_even_after_a_withdrawal_and_a_prune(console):
    console.list_tools(pay("cents"))
    console.list_tools()
    console.operator.prune(older_than=0)
    console.list_tools(pay("dollars"))
    (to,) = {one for one in links(console.get("")) if one.startswith("change?")}
    page = console.get(to)
    assert re.findall(r"<(del|ins)> +&#34;default&#34;: &#34;(\w+)", page.text) == [
        ("del", "cents"),
        ("ins", "dollars"),
    ]


def test_a_tool_that_always_changes_keeps_only_its_latest_changes(local):
    for number in range(60):
        local.list_tools(pay(str(number)))
    kept = local.operator.changes("shop/pay", limit=100)
    assert (len(kept), kept[0].after) == (50, pay("59"))


def test_a_schema_that_is_nested_very_deeply_breaks_no_page(local):
    for depth in (1, 150, 400):
        schema = {}
        for _ in range(depth):
            schema = {"properties": {"inner": schema}}
        local.list_tools({"name": "pay", "inputSchema": schema})
    assert {answer.status_code for _, answer in local.crawl()} == {200}


def test_versions_and_revisions_of_a_contract_show_as_diffs(console):
    def shape(*names):
        return {"type": "object", "properties": {name: {"type": "string"} for name in names}}

    console.contract(1, shape("note"))
    console.contract(1, shape("note", "room"))
    console.contract(2, shape("body"))
    said = text(console.get("versions", name="enquiry@1"))
    assert said.index("From enquiry@1 to enquiry@2") < said.index("A new revision of enquiry@1")
    removed = re.findall(r"<del> +&#34;(\w+)&#34;: \{", console.get("versions?name=enquiry@2").text)
    assert removed == ["note", "room"]


@pytest.mark.parametrize("days", [-400, -1, 1])
def test_work_from_another_clock_or_year_is_drawn(local, days):
    clock = ManualClock(datetime.now(UTC) + timedelta(days=days))
    local.contract(clock=clock).open("ada", {"note": "x"})
    local.finish("order", guard=local.guard(clock=clock))
    for name in ("enquiry@1", "crm.write"):
        local.operator.retire(name, deadline=datetime(9999, 1, 1, tzinfo=UTC))
    assert {answer.status_code for _, answer in local.crawl()} == {200}


def test_runs_and_contracts_in_their_rarer_states_have_pages(console, tmp_path):
    operator = console.operator
    console.finish("pruned")
    operator.prune(older_than=0)
    console.park("moved")
    operator.transfer("moved", tmp_path / "other.db")
    console.park("dropped")
    console("discard", "dropped")
    with suppress(KeyError), console.guard().run("failed"):
        raise KeyError
    console.lose_a_completion()
    console.contract().open("ada", {"note": "x"})
    console.contract(2, {"type": "object", "required": ["body", "title"]})
    operator.revoke("enquiry@1", reason="It leaks")
    operator.migrate("enquiry@1", "enquiry@2", fields={"body": "note"}, fill={"title": "?"})
    operator.quota("enquiry@2", 5, per="1h")
    with lameduck.Lifecycle(console.store) as life:
        life.gate("cart", 1)
        life.retire("cart@1", deadline=datetime.now(UTC), successor="elsewhere")

    @lameduck.tool("crm.write")
    def look():
        return {to: (page.status_code, text(page)) for to, page in console.crawl(12)}

    with console.guard().run("live") as run:
        found = run.step("look", look)
    assert {to: said for to, (status, said) in found.items() if status != 200} == {}
    assert "Under way" in found["run?id=live"][1]
    assert "moved to another store" in found["run?id=moved"][1]
    assert "they cannot be seen" in found["contract?name=cart@1"][1]
    assert "Closed as unsafe" in found["contract?name=enquiry@1"][1]
    assert any("As it was in enquiry@1" in said for _, said in found.values())


def test_any_id_has_a_page_and_can_be_found(local):
    for name in ("..", "a/b?c=d#e&f", " padded ", "two\nlines", "\u202egpj.exe", "100%", "x" * 400):
        with local.guard().run(name) as run:
            run.step(name, create, "ada")
        page = local.get("find", name=name)
        assert (page.status_code, page.url.params["id"]) == (200, name)
        assert "\u202e" not in page.text
        (step,) = (to for to in links(page) if to.startswith("step?"))
        assert json.dumps({"id": "ada"})[1:-1] in text(local.get(step))


def test_a_bad_address_gets_a_page_that_says_why(console):
    console.finish("order")
    for to, status, why in [
        ("run?id=nope", 404, "no run 'nope'"),
        ("run", 400, "id is missing"),
        ("run?id=order&after=x", 400, "not the place of a page"),
        ("runs?state=odd", 400, "states must be"),
        ("runs?needing=%00", 400, "NUL"),
        ("capability?name=crm.writ", 404, "Did you mean 'crm.write'?"),
        ("drafts?name=enquiry@9", 404, "no contract"),
        ("find?name=nope", 404, "is called 'nope'"),
        ("handoff?id=order", 404, "has no handoff"),
        ("change?name=a&old=b&new=c", 404, "No such change"),
        ("nowhere", 404, "no such page"),
    ]:
        answer = console.get(to)
        assert (answer.status_code, why in text(answer)) == (status, True), text(answer)


def test_open_leases_are_shown_and_only_an_unsafe_revocation_ends_them(console):
    console.contract()
    with lameduck.Lifecycle(console.store) as life:
        life.lease("ada", {"enquiry@1": 2}, 120)
    told = "1 open lease, with 2 calls left, ends in"
    assert told in text(console.get("preview", name="enquiry@1"))
    assert told in text(console.get("revoke", name="enquiry@1"))
    after = text(console.post("revoke", name="enquiry@1", caller="ada"))
    assert "Revoked enquiry@1 for ada. Open leases are honoured" in after
    console.post("revoke", name="enquiry@1", caller="ada", unsafe="on")
    assert told not in text(console.get("revoke", name="enquiry@1"))
    assert "Restored" in text(console.post("restore", name="enquiry@1", caller="ada"))
    assert not console.operator.standings("enquiry@1")


def test_a_result_that_could_not_be_stored_can_be_supplied(console):
    odd = lameduck.tool("crm.write")(lambda: object())
    with console.guard().run("order") as run:
        run.step("odd", odd)
    assert "Record the result" in text(console.get("step", run="order", key="odd"))
    console.post("step?run=order&key=odd&outcome=happened", result='"é"')
    assert console.operator.step("order", "odd").result == "é"


def test_a_second_resolution_is_refused_with_the_reason(console):
    console.lose_an_answer("order")
    to = "step?run=order&key=timeout"
    assert console.post(to, outcome="did-not-happen", result="1").status_code == 400
    assert console.post(to, outcome="happened", result="x" * 2**20).status_code == 413
    assert console.post(to, outcome="happened", result="1").status_code == 200
    again = console.post(to, outcome="did-not-happen")
    assert (again.status_code, "is done, not unknown" in text(again)) == (409, True)


@pytest.mark.parametrize("few", [200, 1])
def test_the_runs_that_depend_on_a_capability_follow_their_states(console, monkeypatch, few):
    def affected():
        pages = (console.get("runs", needing=name) for name in ("crm.write", "*"))
        exact, wild = ([to[7:] for to in links(p) if to.startswith("run?")] for p in pages)
        assert exact == wild
        return exact

    monkeypatch.setattr("lameduck.store.reports._FEW", few)
    console.finish("old")
    assert affected() == []
    console.park("first")
    console.lose_an_answer("second")
    assert affected() == ["second", "first"]
    console.operator.resolve("second", "timeout", happened=True)
    console.finish("second", ["ada", "timeout"])
    console.lose_an_answer("old")
    assert affected() == ["old", "first"]
