"""`lock` and `check` against servers on the official SDK, on a pipe and at a URL."""

import json
import socket
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest
import uvicorn

from lameduck.api.stores import open_store
from lameduck.capabilities import imposing
from lameduck.lock.lock_file import read_lock, write_lock
from lameduck.store.database import Mode
from tests.contracts import server
from tests.contracts.definitions import STRING, record, taking, tool

CENTS, DOLLARS = (taking({**STRING, "default": unit}) for unit in ("cents", "dollars"))
REFUND = tool(name="refund")
LOCK = Path("lameduck.lock")


class Web:
    """The scripted server at a URL. It can add headers, and turn away the legacy era."""

    def __init__(self, folder):
        self.state = server.State(folder / "state.json")
        self.app = server.build(self.state).streamable_http_app()
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/mcp"

    async def __call__(self, scope, receive, send):
        async def adding(message):
            if message["type"] == "http.response.start":
                added = [(name.encode(), value.encode()) for name, value in self.adds.items()]
                message = {**message, "headers": [*message["headers"], *added]}
            await send(message)

        if scope["type"] == "http":
            self.heard = dict(scope["headers"])
            if self.modern_only and b"mcp-method" not in self.heard:
                await send({"type": "http.response.start", "status": 400})
                return await send({"type": "http.response.body"})
        return await self.app(scope, receive, adding)


@pytest.fixture(scope="module")
def running_web(tmp_path_factory):
    web = Web(tmp_path_factory.mktemp("web"))
    service = uvicorn.Server(uvicorn.Config(web, log_config=None, interface="asgi3"))
    thread = threading.Thread(target=service.run, args=([web.socket],))
    thread.start()
    yield web
    service.should_exit = True
    thread.join()


@pytest.fixture
def web(running_web):
    running_web.adds, running_web.modern_only = {}, False
    running_web.state.serve(CENTS, REFUND)
    return running_web


def in_days(days):
    return datetime.now(UTC).replace(microsecond=0) + timedelta(days=days)


def with_standing(definition, **standing):
    return {**definition, "_meta": {"lameduck/standing": standing}}


def write_servers(**servers):
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))


def locked_servers():
    return sorted(json.loads(LOCK.read_text())["servers"])


@pytest.mark.parametrize("modern_only", [False, True])
def test_changes_are_sorted_and_only_breaking_ones_fail(lameduck, web, modern_only):
    web.modern_only = modern_only
    assert lameduck("lock", web.url).stdout == "Locked 2 tools of 1 server in lameduck.lock.\n"
    assert lameduck("check", web.url).stdout == "Checked 2 tools of 1 server: no changes.\n"
    web.state.serve(DOLLARS, REFUND, page=1)
    assert lameduck("check", web.url).exit_code == 0
    assert lameduck("check", "--strict", web.url).exit_code == 1
    web.state.serve(DOLLARS, tool(name="void\x1b[2J"))
    checked = lameduck("check", web.url)
    assert checked.exit_code == 1
    assert checked.stdout.splitlines()[:-1] == [
        "Breaking",
        "  refund: The tool was removed.",
        "Behaviour-changing",
        '  pay: The argument `x` defaulted to "cents" and now defaults to "dollars". '
        'Pass it explicitly: "cents" is the old meaning.',
        "Harmless",
        "  void\\x1b[2J: The tool is new.",
    ]


def test_the_lock_file_depends_on_the_contracts_alone(lameduck, web):
    lameduck("lock", web.url)
    first = LOCK.read_bytes()
    assert first.startswith(b'{\n  "version": 1,\n') and b"127.0.0.1" not in first
    web.modern_only = True
    web.state.serve(REFUND, with_standing(dict(reversed(CENTS.items())), remaining=5), page=1)
    lameduck("lock", web.url)
    assert LOCK.read_bytes() == first


def test_no_secret_reaches_the_lock_file_and_a_new_one_is_no_change(lameduck, state, monkeypatch):
    state.serve(tool(description="Pays as $TOKEN into postgres://app:postgres@db/postgres"))
    env = {"CRM_TOKEN": "${SOURCE}", "PGPASSWORD": "postgres"}
    write_servers(
        crm={"command": sys.executable, "args": [server.__file__, "state.json"], "env": env}
    )
    monkeypatch.setenv("SOURCE", "first-0123456789")
    lameduck("lock", "mcp.json")
    assert "Pays as [masked] into postgres://app:[masked]@db/postgres" in LOCK.read_text()
    assert "0123456789" not in LOCK.read_text() and "state.json" not in LOCK.read_text()
    monkeypatch.setenv("SOURCE", "second-0123456789")
    assert lameduck("check", "--json", "mcp.json").report["changes"] == []


def test_headers_are_sent_from_the_environment(lameduck, web, monkeypatch):
    monkeypatch.setenv("KEY", "k-123")
    lameduck("lock", "--header", "Authorization: Bearer ${KEY}", web.url)
    assert web.heard[b"authorization"] == b"Bearer k-123"
    write_servers(crm={"type": "http", "url": web.url, "headers": {"X-Api-Key": "${env:KEY}"}})
    lameduck("lock", "mcp.json")
    assert web.heard[b"x-api-key"] == b"k-123"


def test_a_sunset_fails_only_inside_the_window(lameduck, web):
    lameduck("lock", web.url)
    ending = with_standing(CENTS, deadline=in_days(20).isoformat(), successor="pay_v2")
    web.state.serve(ending, with_standing(REFUND, deprecated=True))
    assert lameduck("check", web.url).exit_code == 0
    assert lameduck("check", "--sunset-within", "19d", web.url).exit_code == 0
    checked = lameduck("check", "--json", "--sunset-within", "30d", web.url)
    assert (checked.exit_code, checked.report["ok"]) == (1, False)
    assert [(s["tool"], s["due"], s["successor"]) for s in checked.report["sunsets"]] == [
        ("pay", True, "pay_v2"),
        ("refund", False, None),
    ]


@pytest.mark.parametrize(("days", "exit_code"), [(40, 0), (20, 1), (-1, 1)])
def test_a_sunset_header_counts(lameduck, web, days, exit_code):
    lameduck("lock", web.url)
    web.adds = {"sunset": format_datetime(in_days(days), usegmt=True)}
    checked = lameduck("check", "--sunset-within", "30d", web.url)
    assert checked.exit_code == exit_code
    assert "The server ends at" in checked.stdout


def test_a_sunset_that_an_operator_recorded_counts(lameduck, web, monkeypatch):
    monkeypatch.setenv("LAMEDUCK_STORE", "store.db")
    lameduck("lock", "--name", "crm", web.url)
    assert lameduck("check", "--sunset-within", "30d", web.url).exit_code == 0
    assert not Path("store.db").exists()
    open_store().transact(Mode.SYNCED, imposing.retire, "crm/pay", None, in_days(3), None, 0)
    checked = lameduck("check", "--sunset-within", "30d", web.url)
    assert checked.exit_code == 1
    assert "crm/pay: The tool ends at" in checked.stdout


def test_a_retired_tool_that_is_still_listed_counts_as_removed(lameduck, web):
    lameduck("lock", web.url)
    web.state.serve(CENTS, with_standing(REFUND, deadline=in_days(-1).isoformat()))
    assert "refund: The tool was removed" in lameduck("check", web.url).stdout
    lameduck("lock", web.url)
    assert lameduck("check", "--sunset-within", "1d", web.url).exit_code == 0


def test_a_servers_file_is_the_whole_truth_and_a_named_server_only_its_own(lameduck, web):
    entry = {"url": web.url}
    write_servers(a=entry, b=entry, c=entry)
    lameduck("lock", "mcp.json")
    lameduck("lock", "--name", "a", "mcp.json")
    assert locked_servers() == ["a", "b", "c"]
    write_servers(a=entry, b={"command": "missing", "disabled": True}, d=entry)
    changes = lameduck("check", "--json", "--config", "mcp.json").report["changes"]
    assert [(c["server"], c["severity"]) for c in changes] == [
        ("c", "breaking"),
        ("d", "behaviour-changing"),
    ]
    assert lameduck("check", "--name", "a", web.url).exit_code == 0
    assert "Use --name with one of: a, b, c." in lameduck("check", web.url).stderr
    lameduck("lock", "mcp.json")
    assert locked_servers() == ["a", "b", "d"]


def test_a_server_that_fails_hides_no_other_and_leaves_the_lock_alone(lameduck, web):
    write_servers(a={"url": web.url}, b={"url": web.url})
    lameduck("lock", "mcp.json")
    before = LOCK.read_bytes()
    web.state.serve(CENTS)
    write_servers(a={"url": web.url}, b={"command": "./missing"})
    checked = lameduck("check", "--json", "mcp.json")
    assert checked.exit_code == 2
    assert [(c["server"], c["tool"]) for c in checked.report["changes"]] == [("a", "refund")]
    assert "cannot start './missing'" in checked.report["errors"]["b"]
    assert lameduck("lock", "mcp.json").exit_code == 2
    assert LOCK.read_bytes() == before


def test_a_server_that_never_answers_is_given_up(lameduck):
    locked = lameduck("lock", "--timeout", "200ms", "--", sys.executable, "-c", "input(); input()")
    assert locked.exit_code == 2
    assert "did not list its tools in 0.2 seconds" in locked.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "There is no lameduck.lock. Make one with lameduck lock."),
        ('{"version": 2, "other": []}', "has format 2, which is too new"),
        ('{"version": 1, "servers": []}', "is not a lock file"),
        ('{\n"version": 1,\n<<<<<<< HEAD\n', "line 3 column 1"),
    ],
)
def test_a_lock_file_that_cannot_be_used_is_named_and_kept(lameduck, web, text, cause):
    if text:
        LOCK.write_text(text)
        assert lameduck("lock", web.url).exit_code == 2
        assert LOCK.read_text() == text
    checked = lameduck("check", web.url)
    assert checked.exit_code == 2
    assert cause in checked.stderr


def test_text_that_utf8_cannot_carry_survives_the_lock_file(tmp_path):
    odd = {"inputSchema": record(**{"\ud83d": {"default": [1e300, 10**30, "\ude00\u2028é😀"]}})}
    write_lock(tmp_path / "x.lock", {"s": {"cut\ud83d": odd}})
    assert read_lock(tmp_path / "x.lock") == {"s": {"cut\ud83d": odd}}


def test_no_mcp_sdk_is_needed(web, tmp_path):
    program = "import sys; sys.modules.update(mcp=None, mcp_types=None, pydantic=None)\n"
    program += "from lameduck.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "lock", web.url], cwd=tmp_path)
    assert done.returncode == 0


def test_a_second_server_without_a_name_does_not_replace_the_first(lameduck, web):
    lameduck("lock", web.url)
    before = LOCK.read_text()
    web.state.serve(tool(name="search"))
    refused = lameduck("lock", web.url)
    assert refused.exit_code == 2 and "Add --name" in refused.stderr
    assert LOCK.read_text() == before
    assert lameduck("lock", "--name", "default", web.url).exit_code == 0
    assert list(read_lock(LOCK)["default"]) == ["search"]


@pytest.mark.parametrize("command", ["lock", "check", "proxy"])
def test_a_servers_option_without_the_two_dashes_is_explained(lameduck, command):
    assert "put -- before" in lameduck(command, "server", "--repository", ".").stderr
