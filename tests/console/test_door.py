import os
import re
import subprocess
import sys

import httpx
import pytest

from tests.cli.shell import LAMEDUCK

ACTIONS = ["revoke?name=crm.write", "restore?name=crm.write", "retire?name=crm.write&deadline=now"]


def test_without_the_token_nothing_is_shown_or_changed(local):
    local.park("secret-run")
    with httpx.Client(trust_env=False, verify=False) as stranger:
        answers = [stranger.get(url) for url in (local.origin, local.root, f"{local.root}runs")]
        answers += [stranger.get(f"{local.origin}/?token={t}") for t in ("", "é", local.token[:-1])]
        answers += [stranger.post(local.root + action) for action in ACTIONS]
    for answer in answers:
        assert answer.status_code == 401
        assert not re.search("secret-run|store.db", answer.text)
        assert local.root.split("/")[-2] not in answer.text
    assert not local.operator.capability("crm.write").standings


def test_another_host_name_is_refused_and_a_tunnels_port_is_not(local):
    def status(host):
        headers = {"Host": host, "Cookie": f"lameduck={local.token}"}
        return local.http.get(local.root, headers=headers).status_code

    assert {status(host) for host in ("localhost:9", "LOCALHOST", "[::1]:80", "[::1]")} == {200}
    assert {status(host) for host in ("site.test", "localhost.site.test:80", "a@localhost")} == {
        403
    }


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_form_from_elsewhere_changes_nothing_even_with_the_cookie(local, headers):
    local.finish("done")
    for action in ACTIONS:
        assert local.http.post(local.root + action, headers=headers).status_code == 403
    assert not local.operator.capability("crm.write").standings


def test_serve_prints_a_link_and_then_never_the_token(tmp_path):
    command = [*LAMEDUCK, "serve", "--listen", "0", "--store", str(tmp_path / "store.db")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:
        try:
            url = server.stdout.readline().split()[-1]
            origin, token = url.split("/?token=")
            front = httpx.get(url, follow_redirects=True, trust_env=False)
            notice = httpx.post(f"{origin}/notices", content="x", trust_env=False)
        finally:
            server.terminate()
        assert token not in server.stdout.read()
    assert origin.startswith("http://127.0.0.1:")
    assert "Nothing needs you" in front.text
    assert token not in str(front.url) + front.text
    assert "default-src 'none'" in front.headers["content-security-policy"]
    assert notice.json()["err"] == "invalid_issuer"


@pytest.mark.parametrize("command", [["serve"], ["demo", "--console"]])
def test_without_the_web_extra_it_says_what_to_install(command, tmp_path):
    script = "import sys; sys.modules['jinja2'] = None; from lameduck.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "pip install 'lameduck[web]'" in done.stderr


def test_the_demo_leaves_a_console_open_on_its_own_store_and_then_tidies_up(tmp_path):
    env = {"TMPDIR": str(tmp_path), "LAMEDUCK_HOME": str(tmp_path / "home")}
    options = {"env": os.environ | env, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*LAMEDUCK, "demo", "--console"], **options) as demo:
        try:
            url = next(line for line in demo.stdout if "?token=" in line).split()[-1]
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as http:
                front = http.get(url)
                parked = http.post(f"{front.url}handoff?id=newsletter")
        finally:
            demo.terminate()
    assert "What needs you" in front.text
    assert "(your key)" in parked.text
    assert "not your key" not in parked.text
    assert os.name == "nt" or not list(tmp_path.iterdir())
