"""Servers for GitHub, GitLab, Slack, Notion and Jira, each in front of a mock of its service."""

import json
from typing import NamedTuple

import pytest

from tests.http.service import HANG_UP, Service
from tests.proxy.harness import code, words
from tests.support import node_tool, python_tool

FROM_NPM = (
    "@modelcontextprotocol/server-github@2025.4.8",
    "@modelcontextprotocol/server-gitlab@2025.4.25",
    "@modelcontextprotocol/server-slack@2025.4.25",
    "@notionhq/notion-mcp-server@2.5.2",
)
FROM_PYPI = ("mcp-atlassian==0.23.1",)

# Two of the servers have their service's address built in. This sends all of `fetch` to the mock.
TO_THE_MOCK = """
const send = globalThis.fetch;
globalThis.fetch = (url, options) => send(process.env.MOCK + new URL(url).pathname, options);
"""
GATEWAY_TIMEOUT = (
    504,
    {"Content-Type": "text/html"},
    b"<html><head><title>504 Gateway Time-out</title></head><body></body></html>",
)


class Vendor(NamedTuple):
    program: str
    settings: dict
    """The environment. `{mock}` is the mock's address."""
    tool: str
    arguments: dict
    """`{text}` is what tells one call from another."""
    dead_token: tuple


VENDORS = {
    "GitHub": Vendor(
        "mcp-server-github",
        {"GITHUB_PERSONAL_ACCESS_TOKEN": "mock"},
        "create_issue",
        {"owner": "acme", "repo": "shop", "title": "{text}"},
        (401, {}, {"message": "Bad credentials", "status": "401"}),
    ),
    "GitLab": Vendor(
        "mcp-server-gitlab",
        {"GITLAB_PERSONAL_ACCESS_TOKEN": "mock", "GITLAB_API_URL": "{mock}"},
        "create_issue",
        {"project_id": "acme/shop", "title": "{text}"},
        (401, {}, {"message": "401 Unauthorized"}),
    ),
    "Slack": Vendor(
        "mcp-server-slack",
        {"SLACK_BOT_TOKEN": "mock", "SLACK_TEAM_ID": "T1"},
        "slack_post_message",
        {"channel_id": "C1", "text": "{text}"},
        (200, {}, {"ok": False, "error": "token_expired"}),
    ),
    "Notion": Vendor(
        "notion-mcp-server",
        {"NOTION_TOKEN": "mock", "BASE_URL": "{mock}"},
        "API-create-a-comment",
        {"parent": {"page_id": "p1"}, "rich_text": [{"text": {"content": "{text}"}}]},
        (401, {}, {"object": "error", "code": "unauthorized", "message": "API token is invalid."}),
    ),
    "Jira": Vendor(
        "mcp-atlassian",
        {"JIRA_URL": "{mock}", "JIRA_PERSONAL_TOKEN": "mock", "FASTMCP_CHECK_FOR_UPDATES": "off"},
        "jira_add_comment",
        {"issue_key": "SHOP-1", "body": "{text}"},
        (401, {}, {"errorMessages": ["You are not logged in."]}),
    ),
}


@pytest.fixture
def mock():
    with Service() as service:
        yield service
        service.shutdown()


def start(shop, vendor, mock):
    folder = python_tool(*FROM_PYPI) if vendor is VENDORS["Jira"] else node_tool(*FROM_NPM)
    (shop.folder / "mock.cjs").write_text(TO_THE_MOCK)
    shop.env |= {name: value.format(mock=mock.url) for name, value in vendor.settings.items()}
    shop.env |= {"MOCK": mock.url, "NODE_OPTIONS": "--require ./mock.cjs", "NO_PROXY": "*"}
    window = shop.proxy(target=["--", str(folder / vendor.program)])

    def write(text):
        arguments = json.loads(json.dumps(vendor.arguments).replace("{text}", text))
        return window.ask("tools/call", name=vendor.tool, arguments=arguments).get("result", {})

    return window, write


@pytest.mark.parametrize("name", VENDORS)
def test_a_lost_answer_is_not_written_twice_and_a_dead_token_is_known(shop, mock, name):
    vendor = VENDORS[name]
    window, write = start(shop, vendor, mock)

    def written(text):
        return sum(text.encode() in asked.body for asked in mock.asked)

    for text, lost in (("hangup", HANG_UP), ("gateway", GATEWAY_TIMEOUT)):
        mock.answer(lost)
        tries = [write(text) for _ in range(3)]
        assert [code(result) for result in tries] == ["OUTCOME_UNKNOWN"] * 3, tries[0]
        assert "Do not repeat it" in words(tries[0])
        assert written(text) == 1

    mock.answer(vendor.dead_token)
    tries = [write(f"unwanted{number}") for number in range(8)]
    assert 1 <= written("unwanted") <= 3, tries[0]
    assert code(tries[-1]) == "CREDENTIAL_EXPIRED"
    assert "has an expired credential" in words(window.guard("status"))
    assert code(window.guard("plan", needs={vendor.tool: 20})) == "CREDENTIAL_EXPIRED"
    status = json.loads(shop.lameduck("status", "--json").stdout)
    assert "CREDENTIAL_EXPIRED" in json.dumps(status["capabilities"])
    assert len(status["unknown"]) == 2
    assert window.close() == 0
    (shop.folder / "stderr.txt").write_text("")  # A server may log a traceback of its own.
