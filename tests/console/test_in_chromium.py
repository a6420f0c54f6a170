import json
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from tests.cli.shell import create
from tests.console.served import Served, listening
from tests.console.test_pages import pay
from tests.proxy import harness
from tests.proxy.web import Visitor

MARKUP = (
    """"'></code></textarea><img class=planted src=x onerror=alert(1)><script>alert(2)</script>"""
)


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def refresh(page):
    """Move the page's clock on until it has fetched itself, and has taken the answer in."""
    page.evaluate("document.querySelector('main').dataset.old = ''")
    while page.locator("main[data-old]").count():
        page.clock.fast_forward(5000)
        page.wait_for_timeout(50)


def test_a_step_is_resolved_by_keyboard_alone(local, page):
    local.lose_an_answer("order")
    local.open(page)
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "Resolve":
            break
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Space", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type('{"id": 7')
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    expect(page.get_by_label("Result, if")).to_have_value('{"id": 7')
    page.get_by_label("Result, if").fill('{"id": 7}')
    press(page, "Record the outcome")
    expect(page.get_by_role("status")).to_contain_text("timeout happened")
    assert local.finish("order", ["ada", "timeout"]) == [{"id": "ada"}, {"id": 7}]


def test_a_completion_is_resolved_and_a_killed_run_handed_off(local, page):
    draft = local.lose_a_completion()
    local.open(page)
    page.get_by_role("link", name="Resolve").click()
    page.get_by_label("It did not happen").check()
    press(page, "Record the outcome")
    assert local.operator.draft(draft).status == "open"
    local.kill("dead")
    page.goto(f"{local.root}run?id=dead")
    press(page, "Park it and write its handoff")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export Markdown").click()
    assert download.value.path().read_text().startswith("# Handoff for run `dead`")


def test_a_capability_is_previewed_retired_revoked_and_restored(local, page):
    def standing():
        return next(iter(local.operator.capability("crm.write").standings), None)

    local.park("waiting")
    local.open(page, "capability?name=crm.write")
    press(page, "Retire", "link")
    page.get_by_label("Deadline", exact=True).fill("2040-06-30T12:00")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("no time zone")
    page.get_by_label("Deadline", exact=True).fill(" +2h ")
    press(page, "Preview")
    previewed = datetime.now(UTC) + timedelta(hours=2)
    expect(page.locator("#affected")).to_contain_text("waiting")
    assert standing() is None
    press(page, "Retire it")
    assert previewed - timedelta(minutes=1) < standing().deadline < previewed
    press(page, "Revoke", "link")
    page.get_by_label("Reason").fill("wrong account")
    press(page, "Revoke it")
    assert (standing().code, standing().reason) == ("DENIED", "wrong account")
    press(page, "Restore", "link")
    with page.expect_navigation():
        page.evaluate("""async () => {
            const button = document.querySelector("#restore button");
            button.click();
            await new Promise((go) => setTimeout(go));
            button.click();
        }""")
    assert standing().condition == "ending"


def test_a_form_opens_with_the_retirement_and_a_later_deadline_moves_nothing_else(console, page):
    first = console.operator.retire(
        "crm.write",
        cutoff=datetime.now(UTC),
        deadline=datetime(2031, 1, 1, tzinfo=UTC),
        successor="crm.v2",
        new=True,
    )
    console.open(page, "retire?name=crm.write")
    expect(page.get_by_label("Deadline", exact=True)).to_have_value("2031-01-01T00:00:00Z")
    page.get_by_label("Deadline", exact=True).fill("2032-01-01T00:00Z")
    press(page, "Preview")
    press(page, "Retire it")
    held = console.operator.retirement("crm.write")
    assert (held.cutoff, held.deadline.year, held.successor) == (first.cutoff, 2032, "crm.v2")
    page.go_back()
    expect(page.locator("main")).to_contain_text("crm.write")
    page.goto(f"{console.root}capability?name=crm.write")
    press(page, "Call off the retirement", "link")
    press(page, "Call it off")
    assert console.operator.standings("crm.write") == []


def test_an_open_form_does_not_settle_a_later_send(console, page):
    console.lose_an_answer("order")
    page.clock.install()
    console.open(page, "step?run=order&key=timeout")
    page.get_by_label("It did not happen").check()
    console.operator.resolve("order", "timeout", happened=False)
    console.lose_an_answer("order")
    refresh(page)
    press(page, "Record the outcome")
    expect(page.get_by_role("alert")).to_contain_text("sent again since you looked")
    expect(page.get_by_label("It did not happen")).not_to_be_checked()
    assert console.operator.step("order", "timeout").state == "unknown"


@pytest.mark.parametrize("way", ["stdio", "http"])
def test_the_pages_of_a_proxys_work_keep_their_word(console, page, tmp_path, way):
    shop = console.enter_context(closing(harness.Shop(tmp_path)))
    if way == "stdio":
        client = shop.proxy("--store", console.store, era="modern")
    else:
        client = Visitor(shop.listen("--store", console.store, "--", *shop.command))
        client.greet()
    client.tools()
    console.operator.revoke("shop/put")
    assert harness.code(client.call("put")) == "DENIED"
    console.operator.restore("shop/put")
    assert harness.words(client.call("put")) == "done"
    lost = {"do": {"exit": 1}}
    assert harness.code(client.call("send", **lost)) == "OUTCOME_UNKNOWN"

    console.open(page)
    page.get_by_role("link", name="Resolve").click()
    page.get_by_label("is told that it worked").check()
    press(page, "Record the outcome")
    assert harness.code(client.call("send", **lost)) == "ALREADY_COMPLETED"
    assert len(shop.calls("send")) == 1
    expect(page.locator("#timeline")).to_contain_text("Refused shop/put Access denied")
    expect(page.locator("main")).not_to_contain_text("Proceed")
    page.locator("#timeline .step", has_text="shop/put").get_by_role("link").click()
    expect(page.locator("#answer")).to_contain_text("does not store results")
    press(page, "Proxy", "link")
    expect(page.locator("[data-label=Refused]")).to_have_text("2")


def test_a_change_is_shown_word_by_word_until_it_is_acknowledged(console, page):
    console.list_tools(pay("cents", "Pays the bill."))
    console.list_tools(pay("cents", "Pays the bill twice."))
    console.open(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("What needs you")
    expect(page.locator("#reviews ins")).to_contain_text("twice")
    console.list_tools(pay("dollars", "Pays the bill twice."))
    press(page, "Acknowledge this change of shop/pay")
    expect(page.locator("#reviews .review")).to_contain_text("dollars")
    press(page, "Acknowledge this change of shop/pay")
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing needs you")


def test_a_contract_is_retired_closed_exported_and_restored(local, page):
    draft = local.contract().open("ada", {"note": "A projector"})
    local.open(page, "retire?name=enquiry@1")
    page.get_by_label("Deadline", exact=True).fill("+5m")
    press(page, "Preview")
    expect(page.locator("main")).to_contain_text("breaks a promise")
    expect(page.get_by_role("row").last).to_contain_text("ada")
    expect(page.get_by_role("button", name="Retire it")).to_have_count(0)
    press(page, "Change the terms", "link")
    page.get_by_label("Remedy").select_option("export")
    press(page, "Preview")
    press(page, "Retire it")
    assert local.operator.contract("enquiry@1").state == "draining"
    press(page, "Revoke", "link")
    press(page, "Revoke it")
    assert local.operator.contract("enquiry@1").state == "closed"
    press(page, "Restore", "link")
    press(page, "Restore it")
    assert local.operator.contract("enquiry@1").state == "draining"
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    (line,) = map(json.loads, download.value.path().read_text().splitlines())
    assert (line["id"], line["payload"]) == (draft.id, {"note": "A projector"})
    assert local.operator.contract("enquiry@1").counts.exported == 1
    assert [line] == [json.loads(local("drafts", "export", "enquiry@1").stdout)]


def test_a_new_name_is_retired_only_once_it_is_called_new(local, page):
    local.open(page, "retire")
    page.get_by_label("Name", exact=True).fill("maps.v2 ")
    page.get_by_label("Deadline", exact=True).fill("2040-06-30T12:00Z")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("has never seen")
    page.get_by_label("It is new").check()
    press(page, "Preview")
    press(page, "Retire it")
    assert local.operator.capability("maps.v2").standings[0].deadline.year == 2040


def test_markup_stays_text_on_every_page(local, page):
    guard = local.guard(caller=MARKUP)
    with suppress(TimeoutError), guard.run(MARKUP, {MARKUP: 1}) as run:
        run.save(MARKUP, MARKUP)
        run.step(MARKUP, create, "timeout", note=MARKUP)
    local.operator.revoke(MARKUP, reason=MARKUP)
    local.operator.retire(MARKUP, deadline=datetime.now(UTC), successor=f"{MARKUP}2")
    local.contract().open(MARKUP, {"note": MARKUP})
    local.contract(2, {"type": "object", "properties": {MARKUP: {"description": MARKUP}}})
    local.list_tools(pay("cents"))
    local.list_tools(pay(f"`{MARKUP}`", MARKUP))
    local.open(page)
    showing = set()
    for to, answer in local.crawl(4):
        assert answer.status_code == 200
        if not to.startswith("handoff"):
            planted, shown = page.evaluate(
                """(html) => {
                    const page = new DOMParser().parseFromString(html, "text/html");
                    const planted = page.querySelectorAll(".planted, body script, [onerror]");
                    return [planted.length, page.body.textContent];
                }""",
                answer.text,
            )
            assert not planted, to
            showing |= {to.partition("?")[0]} if "<script>alert(2)" in shown else set()
    assert showing >= {"", "run", "step", "capability", "change", "draft", "drafts", "versions"}


def test_a_refresh_keeps_what_is_typed_opened_and_focused(local, page):
    local.park("first")
    page.clock.install()
    local.open(page, "revoke?name=crm.write")
    page.get_by_label("Reason").fill("half a sentence")
    page.keyboard.press("Home")
    local.park("second")
    refresh(page)
    expect(page.locator("#affected")).to_contain_text("second")
    page.keyboard.type("Only ")
    expect(page.get_by_label("Reason")).to_have_value("Only half a sentence")

    page.get_by_role("link", name="first").focus()
    local.park("third")
    local.sql("UPDATE runs SET updated = updated + 60000000 WHERE id = 'first'")
    refresh(page)
    expect(page.locator("#affected tbody th")).to_have_text(["first", "third", "second"])
    expect(page.get_by_role("link", name="first")).to_be_focused()

    page.goto(f"{local.root}run?id=first")
    page.locator("summary").first.click()
    refresh(page)
    expect(page.locator("details[open]")).to_have_count(1)


def test_a_page_says_when_it_is_out_of_date(local, page):
    page.clock.install()
    local.open(page)
    page.context.clear_cookies()
    page.clock.fast_forward(5000)
    expect(page.get_by_text("out of date")).to_be_visible()


def test_the_token_reaches_no_address_bar_and_no_other_port(local, page, tmp_path):
    heard = []

    async def neighbour(scope, receive, send):
        heard.append(repr(scope["headers"]))
        form = f'<form method=post action="{local.root}revoke?name=crm.write"><button>Go</button>'
        await HTMLResponse(form)(scope, receive, send)

    local.finish("first-store")
    with Served(str(tmp_path / "other.db")) as other, listening(neighbour) as site:
        local.open(page)
        assert local.token not in page.url + page.evaluate("document.referrer + document.cookie")
        other.open(page)
        page.goto(f"{local.root}runs")
        expect(page.locator("main")).to_contain_text("first-store")
        with page.expect_navigation():
            page.evaluate("(to) => location.assign(to)", site)
        press(page, "Go")
    expect(page.get_by_role("heading")).to_have_text("Nothing was changed")
    assert not local.operator.capability("crm.write").standings
    assert not [one for one in heard if "cookie" in one or ("referer" in one and local.root in one)]


def test_every_page_fits_a_phone_and_loads_nothing_from_outside(day, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    day.open(page)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/[0-9]+/)[0]")
        assert (int(red) < 64) == (scheme == "dark")
    for to, _ in day.crawl(1):
        if not to.startswith("handoff"):
            page.goto(day.root + to)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, to
    assert all(url.startswith(f"{day.origin}/") for url in asked)
