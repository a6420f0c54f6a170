"""What an answer makes of a call, given the tool and its arguments."""

import pytest

from lameduck.core.mcp.reader import read_call
from lameduck.http import Rule
from tests.core.test_reading_answers import NOW, says

API = "https://api.test/rest/v2"
TOO_MANY = "429 Client Error: Too Many Requests for url:"
NOT_JSON = """SyntaxError: Unexpected token '<', "<!DOCTYPE "... is not valid JSON"""
DROPPED = f"Command failed: curl -X POST {API}\ncurl: (52) Empty reply from server"
UNAUTHORIZED = 'plain {"error": "Unauthorized", "status": 401}'


def read(name, text, arguments=None, **hints):
    tool = {"name": name, "annotations": hints}
    return read_call(says(text), now=NOW, tool=tool, arguments=arguments)


@pytest.mark.parametrize(
    ("outcome", "name", "text"),
    [
        ("lost", "create_issue", f"{TOO_MANY} {API}/issue/AB-7?all=true"),
        ("lost", "createIssue", "You do not have the permission to see the specified issue."),
        ("lost", "issues_create", "Error assigning issue #31: 401 Unauthorized"),
        ("lost", "create_page", "Failed to fetch the created page: token expired"),
        ("lost", "create_page", "Page 77 was created. Rate limit exceeded."),
        ("lost", "add_comment", f"Get {API}/comments/88: dial tcp: connection refused"),
        ("failed", "update_issue", "Error retrieving issue AB-1: Rate limit exceeded"),
        ("failed", "pay", f"GET {API}/receipts: 403 Forbidden"),
        ("failed", "create_ticket", f"{TOO_MANY} {API}/cases/9001"),
        ("failed", "create_issue", "Failed to add labels: 403 Forbidden"),
        ("refused", "create_issue", "Rate limit exceeded."),
        ("refused", "create_issue", f"{TOO_MANY} {API}/issue?all=false"),
        ("refused", "create_issue", "Failed to create issue 429 Too Many Requests"),
        ("refused", "create_issue", "Failed to get issue types: 401 Unauthorized"),
        ("refused", "create_issue", "Failed to get access token: 429 Too Many Requests"),
        ("refused", "create_issue", "No issue was created: rate limit exceeded"),
        ("refused", "create_issue", f"Rate limited. See {API}/issues/12 for more."),
        ("refused", "create_issue", "Parent issue AB-1: 403 Forbidden"),
        ("refused", "add_comment", f"{TOO_MANY} {API}/issue/AB-1/comment"),
        ("refused", "send_message", f"{TOO_MANY} https://hooks.test/services/1234"),
        ("refused", "push_files", f"failed to get the branch: GET {API}/refs: 401 Bad credentials"),
        ("refused", "send_message", "Too many requests. No new message was sent."),
        ("refused", "create_ticket", "Rate limit: a ticket was created less than a minute ago"),
        ("refused", "send_message", "Rate limit exceeded: message 21 of 20"),
        ("refused", "create_instance", "Rate limit exceeded for instance t3.micro"),
        ("refused", "send_sms", f"{TOO_MANY} {API}/sms/2010-04-01/send"),
        ("refused", "update_issue", "403 Forbidden: no permission to view or edit this issue"),
        ("refused", "get_post", "Error fetching post 12: rate limit exceeded"),
    ],
)
def test_a_refusal_covers_a_write_unless_it_speaks_of_another_request(outcome, name, text):
    answer = read(name, text, {"parent": "AB-1"})
    assert answer.outcome == outcome
    assert answer.reading.kind == read("get_issue", text).reading.kind


def test_a_rule_makes_a_servers_bare_refusal_a_lost_answer():
    rules = [Rule("transient", phrases=["'create_issue': Rate limit"])]
    answer = says("Error calling tool 'create_issue': Rate limit exceeded.")
    assert read_call(answer, now=NOW, rules=rules).outcome == "lost"


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"Could not pay: {NOT_JSON}",
        "SyntaxError: Unexpected end of JSON input",
        "MCP error -32602: Output validation error: Invalid input: expected string",
        "Tool pay has an output schema but did not return structured content",
        "error decoding response body",
        "Invalid arguments: id: Required, created_at: Required",
        DROPPED,
        "Error calling tool 'pay': unhandled errors in a TaskGroup (1 sub-exception)",
        "Error calling tool 'pay': Object of type datetime is not JSON serializable",
        "Error calling tool 'pay': structured_content must be a dict or None. Got list: [1].",
        "200, message='Attempt to decode JSON with unexpected mimetype: text/html'",
        "Unterminated string starting at: line 1 column 8 (char 7)",
        "Could not pay: ReadError('')",
        '{"success": false, "error": ""}',
    ],
)
def test_an_error_in_place_of_a_writes_result_is_lost_and_is_no_reason_to_retry_a_read(text):
    assert read("pay", text).outcome == "lost"
    assert read("pay", text, readOnlyHint=True).outcome == "failed"
    assert read("pay", text, idempotentHint=True).outcome == "failed"
    assert read("bash", text).outcome == "failed"
    assert read("cloud", text, {"cli_command": "ls"}).outcome == "failed"


@pytest.mark.parametrize(
    "text",
    ["Error executing tool pay", "Error calling tool 'pay'", "Server returned an error response"],
)
def test_an_error_that_hides_its_cause_is_lost_only_if_it_came_late(text):
    outcomes = [read_call(says(text), now=NOW, seconds=seconds).outcome for seconds in (0.1, 5)]
    assert outcomes == ["failed", "lost"]


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("Error executing tool pay: no such account", "x"),
        ("Invalid arguments: title: Required", "x"),
        ("1 validation error for payArguments\ninput_value='output validation error'", "x"),
        (NOT_JSON, "<!DOCTYPE html>"),
        ("""SyntaxError: Unexpected token 'a', "abc" is not valid JSON""", "abc"),
        ("SyntaxError: Unexpected end of JSON input", '{"a":'),
        ("Command failed: curl --connect-timeout 5 --timeout 9\ncurl: (3) URL rejected", "x"),
        ("Unterminated string starting at: line 1 column 2 (char 1)", '{"a'),
        ("tarfile.ReadError('not a gzip file')", "x"),
        ("Command failed: npm test\nError: socket hang up", "x"),
        ("Command failed: gh pr merge\nHTTP 401: Bad credentials", "x"),
    ],
)
def test_an_ordinary_error_in_like_words_stays_free(text, given):
    assert read("pay", text, {"value": given}).outcome == "failed"


@pytest.mark.parametrize(
    ("outcome", "argument", "text"),
    [
        ("failed", "amount", "Error executing tool pay: Invalid amount: 500"),
        ("failed", "amount", "Amount too high: 520"),
        ("failed", "zip_code", "Invalid zip code: 501"),
        ("failed", "title", "Title is too long (max: 500)"),
        ("failed", "timeout_seconds", "Timeout cannot exceed 300 seconds"),
        ("failed", "readTimeout", "readTimeout must be positive"),
        ("failed", "timeout", "'timeout' is a required property"),
        ("failed", "timeout", "Missing required field: timeout"),
        ("failed", "fields", "Invalid JSON in fields: Expecting value: line 1 column 1 (char 0)"),
        ("lost", "timeout", "timeout of 5000ms exceeded"),
        ("lost", "timeout", "Read timed out. The timeout must be raised."),
        ("lost", "order", "Invalid order response: 502"),
        ("lost", "order", "The order cannot be confirmed: socket hang up"),
        ("lost", "order", "The order cannot be confirmed: timeout"),
        ("lost", "order", "The order cannot be created: 500"),
        ("lost", "order", "The order must be checked: fetch failed"),
        ("lost", "order", "Unknown error creating order: 502"),
        ("lost", "status", "Invalid status: 500"),
    ],
)
def test_a_rule_for_an_argument_is_no_lost_answer(outcome, argument, text):
    assert read("pay", text, {argument: 1}).outcome == outcome


@pytest.mark.parametrize(
    "start", ["Could not pay:", "HTTP error occurred:", "Failed:", "Something went wrong."]
)
def test_a_result_in_doubtful_words_is_an_error_only_if_a_writes_answer_was_lost(start):
    lost = f"plain {start} Read timed out."
    assert read("pay", lost).outcome == "lost"
    assert read("pay", lost, readOnlyHint=True).outcome == "worked"
    assert read("cloud", lost, {"command": "cat log"}).outcome == "worked"
    assert read("pay", f"plain {start} It is paid already.").outcome == "worked"


def test_a_dictionary_as_python_prints_it_reads_as_json_does():
    assert read("pay", "plain {'success': False, 'error': 'Read timed out'}").outcome == "lost"
    assert read("pay", "plain {'id': 7, 'error': 'Read timed out'}").outcome == "worked"
    assert read("pay", "plain {'error': None, 'paid': True}").outcome == "worked"


@pytest.mark.parametrize(
    ("outcome", "name", "argument", "text"),
    [
        ("worked", "read_text_file", "path", UNAUTHORIZED),
        ("worked", "get_file_contents", "id", "plain Error: connect ECONNREFUSED 10.0.0.2:80"),
        ("worked", "fetch", "url", UNAUTHORIZED),
        ("refused", "fetch", "url", "plain Error: Invalid API key"),
        ("refused", "read_file", "path", "plain Error reading the file: token expired"),
        ("refused", "read_file", "path", UNAUTHORIZED.removeprefix("plain ")),
        ("refused", "write_file", "path", UNAUTHORIZED),
        ("refused", "list_folder", "path", UNAUTHORIZED),
        ("refused", "retrieve_page", "id", UNAUTHORIZED),
    ],
)
def test_what_a_file_or_a_page_holds_is_content(outcome, name, argument, text):
    assert read(name, text, {argument: "a"}).outcome == outcome
