"""The enquiry's page in Chromium, with its native WebMCP."""

import json
import shutil
import sys
import threading
import time
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.enquiry import site
from examples.enquiry.service import FrontDesk, Note, TitleAndBody, start
from lameduck.core.drafts.shape import Shape
from lameduck.testing import ManualClock
from tests.lifecycle.enquiry import NOTE, REQUEST, serving
from tests.support import require

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def launch():
    program = shutil.which("chromium")
    require(program, "Chromium")
    with sync_playwright() as playwright:
        yield lambda feature: playwright.chromium.launch(
            executable_path=program,
            args=[f"--{feature}-features=WebMCP", "--no-proxy-server"],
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
        context.add_cookies([{"name": "visitor", "value": "ada", "url": self.url}])
        self.deploy(1)

    def deploy(self, *releases):
        lives = [start(self.store, self.desk, release, self.clock) for release in releases]
        self.life, self.balancer.apps = lives[0], [site.build(life) for life in lives]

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
        web.balancer.apps = [site.build(other)]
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
    page.evaluate("document.cookie = 'visitor=bob'")
    assert call(page, "complete_request_v1", draft)["code"] == "NOT_FOUND"
    web.context.clear_cookies()
    assert call(page, "complete_request_v1", draft)["code"] == "DENIED"


def test_a_page_of_another_origin_is_refused_although_the_cookie_is_sent(web):
    with serving(site.build(web.life)) as elsewhere:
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
        assert asked == [f"{web.url}/", f"{web.url}/lameduck/webmcp.js"]
        page.get_by_label("Name").fill("ada")
        page.keyboard.press("Enter")
        new, drafts = page.locator("#new"), page.locator("#drafts form")
        new.get_by_label("note").fill("<b>A whiteboard</b>")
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
