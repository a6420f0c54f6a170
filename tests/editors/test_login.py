"""`lameduck login`, against the SDK's own authorization server."""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import webbrowser
from pathlib import Path

import pytest
from mcp.shared.auth import OAuthClientInformationFull

from lameduck.wire.login.token_file import TokenFile
from tests.editors.oauth_server import Crm
from tests.proxy.harness import Shop, Window, code, free_port, until, words


@pytest.fixture(scope="module")
def running():
    crm = Crm()
    yield crm
    crm.close()


@pytest.fixture
def crm(running, monkeypatch):
    running.accounts.__init__()
    running.added.clear()
    monkeypatch.setattr(webbrowser, "open", lambda url: urllib.request.urlopen(url).close())
    Path(".mcp.json").write_text(
        json.dumps({"mcpServers": {"shop": {"type": "http", "url": running.url}}})
    )
    return running


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    shop.close()


def test_windows_share_one_refresh_and_a_new_login_mends_them(lameduck, crm, shop):
    said = lameduck("login", "shop")
    windows = [shop.proxy(target=[crm.url], era=era) for era in ("legacy", "modern")]
    crm.accounts.access.clear()
    calls = [(window, window.begin("add", name=window.era)) for window in windows]
    assert [words(window.answer(call)["result"]) for window, call in calls] == ["added"] * 2
    assert crm.accounts.refreshes == 1 and sorted(crm.added) == ["legacy", "modern"]

    crm.accounts.end_grants()
    for window in windows * 2:
        refusal = window.call("add", name="refused")
        assert code(refusal) == "CREDENTIAL_EXPIRED" and "lameduck login shop" in words(refusal)
    status = shop.lameduck("status").stdout
    assert "lameduck login shop" in status

    Path(".mcp.json").unlink()  # The proxy has said which server it means.
    said += lameduck("login", "shop")
    assert [words(window.call("add", name="again")) for window in windows] == ["added"] * 2
    assert "refused" not in crm.added
    shown = (said + status + shop.stderr).encode() + shop.stored + b"".join(windows[0].lines)
    assert not [token for token in crm.accounts.issued if token.encode() in shown]
    kept = [shop.folder / "home/logins", *(shop.folder / "home/logins").rglob("*")]
    assert not [path for path in kept if path.stat().st_mode & 0o077]


def test_a_new_login_mends_a_tool_that_was_itself_refused(lameduck, crm, shop):
    lameduck("login", "shop")
    window = shop.proxy("--poll", "1h", target=[crm.url])
    assert words(window.call("find")) == "found"
    crm.accounts.end_grants()
    refusal = window.call("find")  # A read goes by the last listing, and meets the 401 itself.
    assert code(refusal) == "CREDENTIAL_EXPIRED" and "lameduck login shop" in words(refusal)
    lameduck("login", "shop")
    assert words(window.call("find")) == "found"


def test_lock_and_check_use_and_refresh_the_token_until_logout(lameduck, crm):
    assert "lameduck login shop" in lameduck("lock", ".mcp.json", code=2)
    crm.accounts.lifetime = 1
    lameduck("login", "shop")
    crm.accounts.lifetime = 3600
    time.sleep(0.6)
    assert "Locked 2 tools" in lameduck("lock", ".mcp.json")
    lameduck("wrap", "--yes")
    assert "no changes" in lameduck("check", ".mcp.json")
    assert crm.accounts.refreshes == 1
    crm.accounts.end_grants()
    assert "login shop` (CREDENTIAL_EXPIRED)" in lameduck("check", ".mcp.json", code=2)
    lameduck("logout", "shop")
    assert not TokenFile(crm.url).folder.exists()
    assert "lameduck login shop" in lameduck("check", ".mcp.json", code=2)


def test_a_window_that_closes_during_a_refresh_keeps_the_grant(lameduck, crm, shop):
    lameduck("login", "shop")
    window = shop.proxy(target=[crm.url])
    crm.accounts.access.clear()
    window.begin("find")
    until(lambda: crm.accounts.refreshes)
    window.process.terminate()
    window.process.wait()
    lameduck("lock", ".mcp.json")
    assert crm.accounts.refreshes == 1


def test_a_token_goes_to_its_own_url_alone_and_is_lent_to_nobody(lameduck, crm, shop):
    lameduck("login", crm.url)
    assert "lameduck login 127.0.0.1" in lameduck("lock", f"{crm.url}?tenant=2", code=2)
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(shop.listen(crm.url), json.dumps(hello).encode(), headers)
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(request)


def test_a_sign_in_with_scopes_of_its_own_can_be_refreshed(lameduck, crm):
    lameduck("login", "shop", "--scope", "read write")
    crm.accounts.access.clear()
    assert "Locked 2 tools" in lameduck("lock", ".mcp.json")
    assert (crm.accounts.scopes, crm.accounts.refreshes) == (["read", "write"], 1)


def test_a_server_without_dynamic_registration_takes_a_client_id(lameduck, crm, monkeypatch):
    closed, redirect = Crm(registers=False), f"http://127.0.0.1:{free_port()}/back"
    try:
        assert "--client-id ID" in lameduck("login", closed.url, code=2)
        closed.accounts.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret="hunter2",
            redirect_uris=[redirect],
            token_endpoint_auth_method="client_secret_post",
        )
        monkeypatch.setenv("SECRET", "hunter2")
        app = ("--client-id=ours", "--client-secret-from=SECRET", f"--redirect-uri={redirect}")
        assert "hunter2" not in lameduck("login", closed.url, *app)
        monkeypatch.delenv("SECRET")
        closed.accounts.access.clear()
        assert "Locked 2 tools" in lameduck("lock", closed.url)
        assert closed.accounts.refreshes == 1

        closed.accounts.end_grants()
        lameduck("login", closed.url)  # As the proxy tells the user to.
        assert "no changes" in lameduck("check", closed.url)
        kept = TokenFile(closed.url).folder.rglob("*")
        assert not [path for path in kept if path.stat().st_mode & 0o077]
    finally:
        closed.close()


def test_an_outage_is_no_reason_to_sign_in_again(lameduck, crm):
    lameduck("login", "shop")
    crm.accounts.access.clear()
    crm.accounts.down = True
    said = lameduck("lock", ".mcp.json", code=2)
    assert "could not be refreshed for now" in said and "login" not in said


def test_a_wrapped_entry_with_a_fresh_token_needs_no_sdk_and_no_environment(lameduck, crm):
    lameduck("login", "shop")
    lameduck("wrap", "--yes")
    entry = json.loads(Path(".mcp.json").read_text())["mcpServers"]["shop"]
    command = [entry["command"], "-X", "importtime", *entry["args"]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        open("imports", "wb") as imports,
        subprocess.Popen(command, env=entry["env"], stderr=imports, **pipes) as process,
    ):
        window = Window(process, "legacy")
        window.greet()
        assert words(window.call("add", name="ada")) == "added"
        window.close()
    imported = {line.split()[-1] for line in Path("imports").read_text().splitlines()}
    assert "aiohttp" in imported and "mcp" not in imported


def test_a_name_that_cannot_be_signed_in_to_says_why(lameduck, crm, home, monkeypatch):
    assert "No client lists" in lameduck("login", "nobody", code=2)
    servers = {
        "git": {"command": "git"},
        "shop": {"url": f"{crm.url}/2"},
        "keyed": {"url": crm.url, "headers": {"Authorization": "Bearer a"}},
    }
    (home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    assert "is a command" in lameduck("login", "git", code=2)
    assert "Pick one with --config" in lameduck("login", "shop", code=2)
    assert "Authorization header" in lameduck("login", "keyed", code=2)
    monkeypatch.setitem(sys.modules, "lameduck.wire.login.sdk", None)
    assert "lameduck[oauth]" in lameduck("login", "--config=.mcp.json", "shop", code=2)
    assert not os.path.exists(TokenFile(crm.url).folder)
