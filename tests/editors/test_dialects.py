"""Each client's file, wrapped and unwrapped."""

import json
import random
import re
import tomllib
from pathlib import Path

import pytest

from lameduck.lock.editors.entries import command_line, entries_in, parse
from lameduck.lock.editors.revision import revise
from lameduck.lock.editors.unwrapping import unwrap
from lameduck.lock.editors.wrapping import Wrapper
from lameduck.lock.servers_file import ServersFile
from lameduck.wire.upstream import Address

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())
WRAP = Wrapper(["/opt/py", "-m", "lameduck", "proxy", "--store", "/s.db"], named=False)
SAVED = {
    "as it is": lambda data: data,
    "on Windows": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
    "with no last line end": bytes.rstrip,
}
GIT = {"command": "uvx", "args": ["mcp-server-git"]}
LOCAL = "http://127.0.0.1:9/mcp"


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "hunter2-in-a-variable")


def targets(path):
    file = ServersFile(path)
    return {name: file.target(name) for name in file.names}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_file_means_the_same_wrapped_and_comes_back_byte_for_byte(lameduck, sample, saved):
    path, original = Path(sample.name), SAVED[saved](sample.read_bytes())
    path.write_bytes(original)
    before = targets(path)
    said = lameduck("wrap", "--yes", path)
    wrapped = path.read_bytes()

    for entry in entries_in(parse(wrapped.decode(), path)):
        words = command_line(entry).words
        assert "proxy" in words and not re.search("hunter2|CRM_TOKEN}|://", " ".join(words))
        assert not entry.fields.keys() & {"url", "httpUrl", "serverUrl", "headers", "http_headers"}
    assert targets(path) == before
    comments = re.findall(rb"(?:^|\s)((?://|#|/\*) [\w' ]+)", original)
    assert all(comment in wrapped for comment in comments)
    assert (b"\r\n" in original) == (wrapped.count(b"\n") == wrapped.count(b"\r\n") > 0)

    said += lameduck("wrap", "--yes", path)
    assert path.read_bytes() == wrapped and said.endswith("Nothing to wrap.\n")
    said += lameduck("unwrap", "--yes", path)
    assert path.read_bytes() == original
    assert "hunter2" not in said and "skip" not in said


@pytest.mark.parametrize(
    ("sample", "place", "name"),
    [
        ("gemini.json", ".gemini/settings.json", "crm"),
        ("opencode.jsonc", "opencode.jsonc", "crm"),
        ("codex.toml", "config.toml", "the crm"),
        ("vscode.jsonc", "mcp.json", "Café CRM"),
    ],
)
def test_lock_fills_in_each_clients_variables(sample, place, name):
    Path(place).parent.mkdir(exist_ok=True)
    Path(place).write_bytes(SAMPLES[0].with_name(sample).read_bytes())
    found = targets(Path(place))
    assert found[name].headers["Authorization"] == "Bearer hunter2-in-a-variable"
    assert found["git"].argv == ["uvx", "mcp-server-git"]


def test_lock_sees_through_a_url_that_was_wrapped_by_hand():
    args = ["proxy", "--name", "a", "--header", "Key: ${CRM_TOKEN}", LOCAL]
    Path("a.json").write_text(json.dumps({"servers": {"a": {"command": "lameduck", "args": args}}}))
    assert targets(Path("a.json")) == {"a": Address(LOCAL, {"Key": "hunter2-in-a-variable"})}


def test_any_order_and_spacing_comes_back():
    chance, path = random.Random(17), Path("any.json")
    gaps = ["", "", " ", "  ", "\n", "\r\n\t", " // a, [b\n", "/* } */", "\n\n  "]
    entries = [
        GIT,
        {"command": "a"},
        {"command": "a", "args": [], "env": {"A": "b"}},
        {"type": "local", "command": ["a", "--", "b"]},
        {"url": LOCAL},
        {"type": "http", "url": LOCAL, "headers": {"A": "b", "C": "d"}, "timeout": 5},
        {"type": "remote", "url": LOCAL, "headers": {}},
        {"url": LOCAL, "env": {"A": "b"}},
    ]

    def typed(value):
        def spaced(text):
            return chance.choice(gaps) + text + chance.choice(gaps)

        if isinstance(value, dict):
            keys = chance.sample(list(value), len(value))
            items = [f"{spaced(json.dumps(key))}:{spaced(typed(value[key]))}" for key in keys]
        elif isinstance(value, list):
            items = [spaced(typed(item)) for item in value]
        else:
            return json.dumps(value)
        inside = ",".join(items) + chance.choice(["", ","] if items else gaps)
        return f"{{{inside}}}" if isinstance(value, dict) else f"[{inside}]"

    for _ in range(150):
        text = typed({"other": entries, "servers": dict(zip("abcdefgh", entries, strict=True))})
        revision = revise(path, text, WRAP)
        assert not revision.reasons, text
        assert revise(path, revision.after, unwrap).after == text


@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize(
    "sample", [s for s in SAMPLES if s.suffix != ".toml"], ids=lambda s: s.stem
)
def test_a_file_that_its_client_saved_again_still_unwraps(sample, sort_keys):
    text = sample.read_text("utf-8")
    wrapped = parse(revise(sample, text, WRAP).after, sample)
    saved = json.dumps(wrapped | {"new": 1}, indent=4, sort_keys=sort_keys)
    assert json.loads(revise(sample, saved, unwrap).after) == parse(text, sample) | {"new": 1}


def test_codex_may_move_the_environment_under_a_heading():
    path, text = Path("config.toml"), f'[mcp_servers.a]\nurl = "{LOCAL}"\n'
    wrapped = re.sub("env = .*\n", "", revise(path, text, WRAP).after)
    saved = f'{wrapped}\n[mcp_servers.a.env]\nLAMEDUCK_URL = "{LOCAL}"\n'
    assert tomllib.loads(revise(path, saved, unwrap).after) == tomllib.loads(text)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"type": "sse", "url": LOCAL}, "old HTTP+SSE"),
        ({"url": "http://localhost/sse"}, "old HTTP+SSE"),
        ({"type": "ws", "url": "ws://localhost"}, "neither stdio nor"),
        ({"url": "https://crm.example/mcp"}, "lameduck login odd"),
        ({"url": LOCAL, "oauth": {"clientId": "a"}}, 'take over its "oauth"'),
        ({"url": LOCAL, "headersHelper": "get-token"}, 'take over its "headersHelper"'),
        ({"url": LOCAL, "headers": {"A": 1}}, "must be strings"),
        ({"url": LOCAL, "headers": {"A": "a\xa0b"}}, "invisible character"),
        ({"settings": {}}, "an extension"),
        ("text", "neither a command nor a URL"),
        ({**GIT, "sandboxEnabled": True}, "sandbox"),
        ({**GIT, "remote": True}, "another machine"),
        ({**GIT, "args": "a b"}, '"args" a list'),
        ({"command": "npx -y server --key hunter2"}, "several words"),
        ({"command": "lameduck", "args": ["proxy", "--", "a"]}, "by hand"),
    ],
)
def test_what_cannot_be_wrapped_is_left_alone_with_the_reason(lameduck, entry, reason):
    path, text = Path("mcp.json"), json.dumps({"mcpServers": {"odd": entry, "git": GIT}})
    path.write_text(text)
    said = lameduck("wrap", "-y", path)
    assert reason in said and "Wrapped 1 server." in said and "hunter2" not in said
    assert json.loads(path.read_text())["mcpServers"]["odd"] == entry
    lameduck("unwrap", "-y", path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", "```json\n{}\n```", "JSON at line 1. Remove the ```"),
        ("a.toml", 'a = 1\nkey\xa0= "hunter2"', "TOML at line 2. It holds an invisible"),
        ("a.toml", 'a = "C:\\Users\\hunter2"', "backslash"),
        ("a.json", "{}", "lists no MCP servers"),
    ],
)
def test_a_faulty_file_is_explained_and_not_quoted(lameduck, name, text, cause):
    Path(name).write_text(text, "utf-8")
    said = lameduck("wrap", "--yes", name, code=2)
    assert cause in said and "hunter2" not in said


def test_a_repeated_key_is_left_alone_if_it_would_not_come_back():
    text = '{"servers": {"a": {"command": "old", "command": "new"}, "b": {"command": "b"}}}'
    revision = revise(Path("a.json"), text, WRAP)
    assert revise(Path("a.json"), revision.after, unwrap).after == text
    assert ("servers", "b") in revision.edits


def test_a_variable_added_to_a_wrapped_url_never_becomes_a_header():
    path = Path("a.json")
    text = json.dumps({"servers": {"a": {"url": LOCAL, "headers": {"A": "b"}}}})
    edited = revise(path, text, WRAP).after.replace('"env": {', '"env": {"HTTPS_PROXY": "p", ')
    revision = revise(path, edited, unwrap)
    assert revision.after == edited and "gained" in revision.reasons["servers", "a"]
