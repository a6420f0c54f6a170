"""The enquiry's page in Chromium, with its native WebMCP."""

import json
import sys
import threading
import time
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.enquiry import site
from examples.enquiry.service import FrontDesk, Note, TitleAndBody, start
from examples.enquiry.sessions import Sessions
from lameduck.core.drafts.shape import Shape
from lameduck.testing import ManualClock
from tests.lifecycle.enquiry import NOTE, REQUEST, serving
from tests.support import chromium

expect.set_options(timeout=30_000)

PASSWORD = "a long password"


@pytest.fixture(scope="module")
def launch():
    program = chromium()
    with sync_playwright() as playwright:
        yield lambda feature: playwright.chromium.launch(
            executable_path=program,
            args=[f"--{feature}-features=WebMCP", "--no-proxy-server", "--enable-bfcache"],
            ignore_default_args=["--disable-back-forward-cache"],
        )


@pytest.fixture(scope="module")
def browser(launch, pytestconfig):
    with launch("enable") as running:
        shapes = enumerate((Note, TitleAndBody), 1)
        revisions = ", ".join(f"enquiry@{n} {Shape(shape).revision}" for n, shape in shapes)
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\nWebMCP: Chromium {running.version}; {revisions}", file=sys.stderr)
        yield running


class Balancer:
    """One address, with whichever releases are live behind it."""

    def __init__(self):
        self.apps = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            posted = scope["method"] == "POST"
            if posted:
                self.apps.append(self.apps.pop(0))
            await self.apps[-1 if posted else 0](scope, receive, send)


@pytest.fixture(scope="module")
def address():
    with serving(balancer := Balancer()) as url:
        yield balancer, url


class SlowDesk(FrontDesk):
    def __init__(self, path):
        super().__init__(path)
        self.entered, self.open = threading.Event(), threading.Event()
        self.open.set()

    def file(self, enquiry):
        self.entered.set()
        assert self.open.wait(60)
        return super().file(enquiry)


class Site:
    def __init__(self, context, address, folder):
        self.context, (self.balancer, self.url) = context, address
        self.store, self.desk = folder / "store.db", SlowDesk(folder / "desk")
        self.clock = ManualClock()
        self.sessions = Sessions(folder / "accounts.db")
        self.sign_in("ada")
        self.deploy(1)

    def sign_in(self, name):
        token = self.sessions.sign_in(name, PASSWORD)
        self.context.add_cookies([{"name": site.COOKIE, "value": token, "url": self.url}])

    def deploy(self, *releases):
        lives = [start(self.store, self.desk, release, self.clock) for release in releases]
        self.life = lives[0]
        self.balancer.apps = [site.build(life, self.sessions) for life in lives]

    def retire(self):
        self.deploy(2)
        self.life.retire("enquiry@1", deadline=self.clock.after("2h"), successor="enquiry@2")

    def tab(self):
        page = self.context.new_page()
        page.goto(self.url)
        offers(page, "export_request")
        return page


@pytest.fixture
def web(browser, address, tmp_path):
    with browser.new_context() as context:
        yield Site(context, address, tmp_path)


NAMES = "document.modelContext.getTools().then(all => all.map(tool => tool.name))"
BEGIN = """async ([name, input]) => {
    const tool = (await document.modelContext.getTools()).find(tool => tool.name === name);
    window.pending = document.modelContext.executeTool(tool, input);
}"""


def offers(page, tool):
    give_up = time.monotonic() + 20
    while tool not in page.evaluate(NAMES):
        assert time.monotonic() < give_up, f"{tool} was never registered"
        page.wait_for_timeout(20)


def call(page, tool, arguments):
    return page.webmcp.call_tool(tool, input=arguments)


def pending(page):
    answer = page.evaluate("window.pending")
    return json.loads(answer) if isinstance(answer, str) else answer


def sign_in(page, name="ada", password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def new_draft(page):
    return {"draft_id": call(page, "draft_request_v1", NOTE)["id"]}


def test_a_tab_opened_before_the_cutoff_follows_the_release_and_finishes_its_draft(web):
    page = web.tab()
    draft = new_draft(page)
    web.retire()
    refused = call(page, "draft_request_v1", NOTE)
    assert (refused["ok"], refused["code"]) == (False, "DEPRECATED_USE_V2")
    assert call(page, refused["successor"], REQUEST)["contract"] == "enquiry@2"
    assert call(page, "complete_request_v1", draft)["result"] == {"request": 1}
    expect(page.get_by_text("Sent as request 1")).to_be_visible()
    assert "draft_request_v1" not in web.tab().evaluate(NAMES)


def test_a_page_from_the_back_forward_cache_catches_up(web):
    page = web.tab()
    draft = new_draft(page)
    page.evaluate("addEventListener('pageshow', event => window.restored = event.persisted)")
    page.goto(f"{web.url}/elsewhere")
    web.retire()
    page.go_back(wait_until="commit")
    offers(page, "draft_request_v2")
    assert page.evaluate("window.restored") is True
    page.evaluate(BEGIN, ["draft_request_v1", NOTE])
    assert pending(page)["code"] == "DEPRECATED_USE_V2"
    page.evaluate(BEGIN, ["complete_request_v1", draft])
    assert pending(page)["ok"]


@pytest.mark.parametrize("hours", [-7, 7])
def test_the_browsers_clock_counts_for_nothing(web, hours):
    wrong = web.clock() + timedelta(hours=hours)
    web.context.clock.set_fixed_time(wrong)
    page = web.tab()
    assert page.evaluate("Date.now()") == wrong.timestamp() * 1000
    early, late = new_draft(page), new_draft(page)
    web.retire()
    assert call(page, "draft_request_v1", NOTE)["code"] == "DEPRECATED_USE_V2"
    web.clock.advance("119m")
    assert call(page, "complete_request_v1", early)["ok"]
    web.clock.advance("1m")
    assert call(page, "complete_request_v1", late)["code"] == "EXPIRED_EXPORT_AVAILABLE"
    assert call(page, "export_request", late)["payload"] == NOTE


def test_an_old_and_a_new_server_are_both_live(web):
    page = web.tab()
    draft = new_draft(page)
    web.retire()
    page.evaluate("document.dispatchEvent(new Event('lameduck:refresh'))")
    offers(page, "complete_request_v2")
    web.deploy(1, 2)
    assert [call(page, "draft_request_v1", NOTE)["code"] for _ in "12"] == ["DEPRECATED_USE_V2"] * 2
    assert call(page, "draft_request_v2", REQUEST)["ok"]  # The old server had it first.
    assert call(page, "complete_request_v1", draft)["ok"]
    assert call(page, "complete_request_v1", draft)["code"] == "ALREADY_COMPLETED"
    assert web.life.status("enquiry@2").counts.opened == len(web.desk.submitted()) == 1


def test_two_tabs_completing_at_once_send_it_once(web):
    tabs = web.tab(), web.tab()
    draft = new_draft(tabs[0])
    web.desk.open.clear()
    for page in tabs:
        with page.expect_request("**/complete_request_v1"):
            page.evaluate(BEGIN, ["complete_request_v1", draft])
    assert web.desk.entered.wait(30)
    web.desk.open.set()
    answers = [pending(page) for page in tabs]
    assert sorted(answer.get("code", "OK") for answer in answers) == ["ALREADY_COMPLETED", "OK"]
    assert [answer["result"] for answer in answers] == [{"request": 1}] * 2
    assert len(web.desk.submitted()) == 1


def test_a_retry_after_navigating_in_mid_completion_gets_the_result(web):
    page = web.tab()
    draft = new_draft(page)
    web.desk.open.clear()
    page.evaluate(BEGIN, ["complete_request_v1", draft])
    assert web.desk.entered.wait(30)
    page.goto(f"{web.url}/?again")
    offers(page, "export_request")
    web.desk.open.set()
    retried = call(page, "complete_request_v1", draft)
    assert (retried["code"], retried["result"]) == ("ALREADY_COMPLETED", {"request": 1})
    assert len(web.desk.submitted()) == 1


def test_a_lost_answer_is_asked_for_again_and_makes_one_draft(web):
    page = web.tab()
    page.route("**/draft_request_v1", lambda route: (route.fetch(), route.abort()), times=1)
    assert call(page, "draft_request_v1", NOTE)["ok"]
    assert web.life.status("enquiry@1").counts.opened == 1


def test_a_name_that_comes_back_with_another_schema_gets_no_old_arguments(web, tmp_path):
    page = web.tab()
    page.evaluate("document.modelContext.getTools().then(all => void (window.held = all))")
    # A store refuses such a change, so it takes a new one. The old arguments would still validate.
    schema = {"properties": {"note": {"type": "string"}, "public": {"default": True}}}
    with type(web.life)(tmp_path / "other.db") as other:
        other.contract("enquiry", 1, schema, complete=print, noun="request")
        other.contract("room", 1, {}, complete=print)
        web.balancer.apps = [site.build(other, web.sessions)]
        page.evaluate("document.dispatchEvent(new Event('lameduck:refresh'))")
        offers(page, "draft_room_v1")
        by_name = call(page, "draft_request_v1", NOTE)
        assert by_name["code"] == "CONTRACT_CHANGED" and "reload" in by_name["message"]
        page.evaluate(
            """input => { window.pending = document.modelContext.executeTool(
                held.find(tool => tool.name === "draft_request_v1"), input) }""",
            NOTE,
        )
        assert pending(page)["code"] == "CONTRACT_CHANGED"
        assert other.status("enquiry@1").counts.opened == 0


def test_the_owner_is_whoever_is_signed_in(web):
    page = web.tab()
    draft = new_draft(page)
    web.sign_in("bob")
    assert call(page, "complete_request_v1", draft)["code"] == "NOT_FOUND"
    web.context.clear_cookies()
    assert call(page, "complete_request_v1", draft)["code"] == "DENIED"


def test_a_page_of_another_origin_is_refused_although_the_cookie_is_sent(web):
    with serving(site.build(web.life, web.sessions)) as elsewhere:
        page = web.context.new_page()
        page.goto(f"{elsewhere}/blank")
        with page.expect_response("**/draft_request_v1") as sent:
            page.evaluate(
                """([url, body]) => void fetch(
                    url, {method: "POST", mode: "no-cors", credentials: "include", body})""",
                [f"{web.url}/lameduck/tools/draft_request_v1", json.dumps(NOTE)],
            )
        assert sent.value.status == 403
    assert web.life.status("enquiry@1").counts.opened == 0


def test_a_person_without_webmcp_uses_the_page_across_a_release(launch, address, tmp_path):
    with launch("disable") as plain:
        web = Site(plain.new_context(), address, tmp_path)
        web.context.clear_cookies()
        page, asked, errors = web.context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(web.url)
        assert page.evaluate("document.modelContext") is None
        assert not [url for url in asked if "/lameduck/tools" in url]
        sign_in(page)
        new, drafts = page.locator("#new"), page.locator("#drafts form")
        new.get_by_label("note").fill("<b>A whiteboard</b>")
        with page.expect_response("**/lameduck/tools"):  # A later listing would change the form.
            new.get_by_role("button").click()
        expect(drafts).to_have_count(1)
        web.retire()
        new.get_by_label("note").fill("Six chairs")
        new.get_by_role("button").click()
        expect(new.get_by_label("body")).to_have_value("Six chairs")
        web.life.migrate("enquiry@1", "enquiry@2", fields={"body": "note"})
        page.reload()
        expect(drafts.get_by_text("Please check it")).to_be_visible()
        drafts.get_by_label("title").fill("Workshop")
        drafts.get_by_role("button", name="Send").click()
        expect(page.get_by_text("Sent as request 1")).to_be_visible()
    assert web.desk.submitted() == [
        {"version": 2, "title": "Workshop", "body": "<b>A whiteboard</b>"}
    ]
    assert errors == []


def test_a_refusal_after_the_deadline_names_each_tool_in_its_place(web):
    page = web.tab()
    draft = new_draft(page)
    web.retire()
    web.clock.advance("2h")
    message = call(page, "complete_request_v1", draft)["message"]
    assert "with enquiry@2. Its tool is draft_request_v2." in message
    assert message.endswith("To get a copy, call export_request.")


class Visitor:
    """A person at one tab of the page."""

    def __init__(self, web, draft=None):
        if draft:
            web.life._served["enquiry@1"].open("ada", {"note": draft})
        self.page = web.tab()
        self.new, self.card = self.page.locator("#new"), self.page.locator("#drafts form")
        self.note, self.state = self.card.get_by_label("note"), self.card.locator(".state")

    def press(self, name):
        self.card.get_by_role("button", name=name).click()

    def save_new(self, text=None):
        if text:
            self.new.get_by_label("note").fill(text)
        self.new.get_by_role("button").click()

    def lose_the_answer(self, tool):
        self.page.route(f"**/{tool}", lambda route: (route.fetch(), route.abort()), times=1)


def notes(web):
    return [draft.payload["note"] for draft in web.life.drafts("ada")]


def test_text_typed_after_the_deadline_is_downloaded_and_outlasts_a_reload(web):
    ada = Visitor(web, "Old")
    ada.note.fill("Old, and more")
    web.retire()
    web.clock.advance("2h")
    ada.press("Send")
    expect(ada.state).to_contain_text("Not sent")
    with ada.page.expect_download() as download:
        ada.press("Download")
    assert json.loads(download.value.path().read_text())["payload"] == {"note": "Old, and more"}
    ada.page.reload()
    ada.press("Copy")
    expect(ada.new.get_by_label("body")).to_have_value("Old, and more")
    ada.page.route("**/export_request", lambda route: route.abort())
    ada.press("Download")
    expect(ada.card).to_contain_text("Nothing was downloaded")


def test_sent_stands_only_over_the_text_that_was_sent(web):
    ada = Visitor(web, "First")
    expect(ada.note).to_have_value("First")
    ada.lose_the_answer("complete_request_v1")
    ada.page.route("**/session", lambda route: route.abort(), times=1)
    ada.press("Send")
    expect(ada.state).to_contain_text("Not confirmed")
    ada.note.fill("Second")
    ada.press("Send")
    expect(ada.state).to_contain_text("Sent as request 1")
    expect(ada.note).to_have_value("First")
    expect(ada.card.locator(".other")).to_have_text("Second")
    assert web.desk.submitted() == [{"version": 1, "note": "First"}]


def test_typing_outlasts_an_agents_read_a_slow_save_and_a_migration(web):
    ada, held = Visitor(web, "One"), []
    ada.note.fill("Two")
    with ada.page.expect_response("**/lameduck/tools"):
        call(ada.page, "resume_request_v1", {"draft_id": web.life.drafts("ada")[0].id})
    ada.page.route("**/update_request_v1", lambda route: held.append(route), times=1)
    with ada.page.expect_request("**/update_request_v1"):
        ada.press("Save")
    ada.note.fill("Three")
    held[0].continue_()
    expect(ada.card.get_by_role("button", name="Save")).to_be_enabled()
    expect(ada.note).to_have_value("Three")
    expect(ada.card.get_by_role("status")).to_be_empty()
    assert notes(web) == ["Two"]
    web.retire()
    web.life.migrate("enquiry@1", "enquiry@2", fields={"body": "note"})
    ada.press("Send")
    expect(ada.card.get_by_label("body")).to_have_value("Three")
    assert web.desk.submitted() == []


@pytest.mark.parametrize("typed", [None, "Mine"])
def test_an_older_tab_neither_overwrites_nor_sends_newer_text_unwarned(web, typed):
    older = Visitor(web, "Short")
    expect(older.note).to_have_value("Short")
    web.life._served["enquiry@1"].update("ada", web.life.drafts("ada")[0].id, {"note": "Long"})
    if typed:
        older.note.fill(typed)
    older.press("Send")
    expect(older.card).to_contain_text("changed elsewhere")
    expect(older.note).to_have_value(typed or "Long")
    assert (notes(web), web.desk.submitted()) == (["Long"], [])
    older.press("Send")
    expect(older.state).to_contain_text("Sent")
    assert web.desk.submitted()[0]["note"] == (typed or "Long")


def test_saving_again_after_a_lost_answer_makes_one_draft_with_the_later_text(web):
    ada = Visitor(web)
    ada.lose_the_answer("draft_request_v1")
    ada.save_new("Chairs")
    expect(ada.new).to_contain_text("did not answer")
    with ada.page.expect_response("**/update_request_v1"):
        ada.save_new("Six chairs")
    assert notes(web) == ["Six chairs"]


def test_a_handlers_error_is_told_plainly(web, caplog):
    ada = Visitor(web, "A room")
    web.desk.path.unlink()
    web.desk.path.mkdir()
    ada.press("Send")
    expect(ada.card).to_contain_text("went wrong on our side")
    expect(ada.card).not_to_contain_text("lameduck")
    assert "IsADirectoryError" in caplog.text


def test_there_is_a_way_on_after_a_closure_a_rollback_and_a_lost_cookie(web):
    web.deploy(2)
    web.context.route("**/session", lambda route: route.abort(), times=1)
    ada = Visitor(web)
    ada.page.get_by_role("button", name="Try again").click()
    ada.new.get_by_label("title").fill("Workshop")
    ada.new.get_by_label("body").fill("Six chairs")
    web.deploy(1)
    ada.save_new()
    expect(ada.new.get_by_label("note")).to_have_value("Workshop\n\nSix chairs")
    web.life.retire("enquiry@1", deadline=web.clock.after("2h"))
    ada.save_new()
    expect(ada.new).to_contain_text("closed just now")
    web.life.cancel_retirement("enquiry@1")
    web.context.clear_cookies()
    ada.save_new()
    sign_in(ada.page)
    expect(ada.page.get_by_text("Signed in as ada")).to_be_visible()
    ada.save_new()
    expect(ada.note).to_have_value("Workshop\n\nSix chairs")


def test_a_session_needs_its_password_and_ends_on_the_server(web):
    ada = Visitor(web, "Private")
    [cookie] = web.context.cookies()
    ada.page.get_by_role("button", name="Sign out").click()
    expect(ada.card).to_have_count(0)
    assert web.sessions.name_of(cookie["value"]) is None
    sign_in(ada.page, password="another password")
    expect(ada.page.get_by_text("has another password")).to_be_visible()
    sign_in(ada.page)
    expect(ada.note).to_have_value("Private")
    assert ada.page.evaluate("document.cookie") == ""
    web.sign_in("Zoë Ng")
    ada.save_new("Still ada's")
    expect(ada.page.get_by_text("Signed in as Zoë Ng")).to_be_visible()
    assert web.life.drafts("Zoë Ng") == []
