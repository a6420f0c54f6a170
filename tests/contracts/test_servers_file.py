"""Servers files as clients write them and people edit them."""

import json
import os

import pytest

from lameduck.lock.servers_file import ServersFile
from lameduck.wire.upstream import Address, Command

GIT = {"command": "uvx", "args": ["mcp-server-git"]}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="mcp.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return ServersFile(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        {"mcpServers": {"git": {**GIT, "env": None, "autoApprove": []}}, "theme": "dark"},
        {"servers": {"git": {"type": "stdio", **GIT}}, "inputs": []},
        {"editor.tabSize": 2, "mcp": {"servers": {"git": GIT}}},
        {"context_servers": {"git": GIT}},
        b'\xef\xbb\xbf// mine\r\n{"servers": {/* a */ "git": {"command": "uvx",\r\n'
        b'"args": ["mcp-server-git",],},},}\r\n',
        {"servers": {"git": {"command": "lameduck", "args": ["proxy", "--", "uvx", *GIT["args"]]}}},
    ],
)
def test_every_dialect_means_the_same(read, tmp_path, content):
    assert read(content).target("git") == Command(["uvx", "mcp-server-git"], {}, str(tmp_path))


def test_variables_and_paths_are_those_of_the_project(read, tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_KEY", "asked")
    (tmp_path / "project" / "data").mkdir(parents=True)
    (tmp_path / "project" / ".env").write_text('\ufeff# c\nexport A="from file"\nB=old\n', "utf-8")
    entry = {
        "command": "${workspaceFolder}${/}serve",
        "args": ["--port", 80, "${UNSET_HERE:-fallback}", "${A}", "$HOME", "https://a//b"],
        "env": {"B": "${input:crm-key}", "DEBUG": True, "GONE": None},
        "envFile": "${workspaceFolder}/.env",
        "cwd": "data",
    }
    target = read({"servers": {"s": entry}}, "project/.vscode/mcp.json").target("s")
    serve = f"{tmp_path / 'project'}{os.sep}serve"
    assert target.argv == [serve, "--port", "80", "fallback", "from file", "$HOME", "https://a//b"]
    assert target.env == {"A": "from file", "B": "asked", "DEBUG": "true"}
    assert target.cwd == str(tmp_path / "project" / "data")


@pytest.mark.parametrize("key", ["url", "serverUrl", "httpUrl"])
def test_a_url_goes_by_several_names(read, key):
    file = read({"mcpServers": {"s": {key: "https://crm.example/mcp", "headers": {"A": "b"}}}})
    assert file.target("s") == Address("https://crm.example/mcp", {"A": "b"})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, 'neither a "command" nor a "url"'),
        ({**GIT, "args": "a b"}, r"got `str` - at `\$.args`"),
        ({**GIT, "cwd": "nowhere"}, "cwd is not a folder"),
        ({**GIT, "envFile": "nowhere"}, "Cannot read .*nowhere"),
        ({**GIT, "env": {"A": "${input:unset-here}"}}, "Set the environment variable UNSET_HERE"),
        ({"type": "sse", "url": "https://crm.example/sse"}, "Streamable HTTP"),
    ],
)
def test_a_faulty_entry_is_named_and_spoils_no_other(read, entry, cause):
    file = read({"mcpServers": {"bad": entry, "git": GIT}})
    with pytest.raises(ValueError, match=cause):
        file.target("bad")
    assert file.target("git").argv[0] == "uvx"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"servers": {\n"s": {"env": {"KEY": "hunter2"\n"A": 1}}}}', "not valid JSON at line 3"),
        (b"", "not valid JSON"),
        (b"[" * 9999, "not valid JSON"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        ([], "lists no servers"),
        ({"mcpServers": {"s": GIT}, "servers": {"s": {}}}, "two servers named 's'"),
    ],
)
def test_a_faulty_file_gets_a_message_that_quotes_none_of_it(read, content, cause):
    with pytest.raises(ValueError, match=cause) as error:
        read(content)
    assert "hunter2" not in str(error.value)
