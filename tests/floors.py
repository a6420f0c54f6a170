"""Uses each dependency as Lameduck does. `python dev.py floors` runs it on the lowest versions.

The first check finds a new dependency by itself. It needs nothing that Lameduck does not install.
"""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from http.cookiejar import CookieJar
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import lameduck

COMMAND = [sys.executable, "-m", "lameduck"]


def names_used(tree):
    """What a file takes from other packages, inside functions too, as (module, attribute)."""
    modules = {}
    for_types = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for statement in node.body
        for inner in ast.walk(statement)
    }
    for node in set(ast.walk(tree)) - for_types:
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            yield modules[node.value.id], node.attr


def every_name_exists():
    files = Path(lameduck.__file__).parent.rglob("*.py")
    for module, name in sorted({n for f in files for n in names_used(ast.parse(f.read_bytes()))}):
        if module.partition(".")[0] in sys.stdlib_module_names:
            continue
        try:
            imported = import_module(module)
        except ModuleNotFoundError as error:
            parent = error.name.rpartition(".")[0]
            if parent and find_spec(parent).origin:  # A namespace, such as google, has none.
                raise
            continue  # A package that the user brings, such as httpx, has no declared floor.
        assert hasattr(imported, name) or import_module(f"{module}.{name}")


def the_command_line_explains_mistakes():
    for words, says in [(["statsu"], "status"), (["status", "--stor"], "--store"), (["show"], "")]:
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
        assert done.returncode == 2 and says in done.stderr, done.stderr
        assert "Traceback" not in done.stderr, done.stderr


def a_notice_is_signed_and_received():
    from lameduck.notices import Authority, Receiver

    notice = Authority.create("ops", "ops.key").sign("revoke", "crm", audience="us")
    Path("trust.toml").write_text(
        '[notices]\naudience = "us"\n[[notices.issuers]]\nissuer = "ops"\nkeys = "ops.jwks"\n'
        'capabilities = ["crm"]\n'
    )
    assert Receiver(settings="trust.toml").receive(notice)


def a_list_of_servers_is_read():
    from lameduck.lock.servers_file import ServersFile

    path = Path("mcp.json")
    Path("keys.env").write_text("export KEY='a b'\n")
    path.write_text('{"mcpServers": {"a": {"command": "a", "envFile": "keys.env",}}} // ours')
    assert ServersFile(path).target("a").env["KEY"] == "a b"
    path.write_text('{\n"a": 1\n"b": 2}')
    try:
        ServersFile(path)
    except ValueError as error:
        assert "at line 3" in str(error), error
    else:
        raise AssertionError("a missing comma passed")


def rate_limit_headers_are_read():
    from lameduck.core.responses import buckets

    assert buckets._parse('"day";r=5;t=30', "list") == (("day", {"r": 5, "t": 30}),)
    assert buckets._parse('"day";;', "list") == ()


def the_default_store_has_a_folder():
    code = "from lameduck.store.home import home; print(home().name)"
    without = {name: value for name, value in os.environ.items() if name != "LAMEDUCK_HOME"}
    assert subprocess.check_output([sys.executable, "-c", code], env=without).strip() == b"lameduck"


def a_step_is_replayed_on_postgres():
    from tests.cluster import Cluster, programs

    if not programs() and not os.environ.get("CI"):
        return
    with Cluster() as cluster, lameduck.Guard(cluster.url) as guard:
        results = []
        for _ in range(2):
            with guard.run("run") as run:
                results.append(run.step("now", lameduck.tool("clock")(lambda: time.time())))
        assert results[0] == results[1]


def the_console_and_the_listening_proxy_answer():
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
    )
    started = []

    def address_of(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen([*COMMAND, *words], **pipes))
        said = ""
        while line := started[-1].stdout.readline():
            said += line
            if found := re.search(r"http://127\.0\.0\.1:\d+/\S*[\w-]", line):
                return found[0]
        raise AssertionError(said)

    try:
        console = address_of("serve", "--listen", "0")
        assert b"Lameduck" in browser.open(console, timeout=10).read()
        os.environ["SHOP_RELEASE"] = "1"
        shop = [sys.executable, "-m", "lameduck.demo.shop"]
        proxy = address_of("proxy", "--name", "shop", "--listen", "0", "--", *shop)
        client = {"name": "floors", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        kinds = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        request = urllib.request.Request(proxy, json.dumps(body).encode(), kinds)
        assert b"serverInfo" in browser.open(request, timeout=10).read()
    finally:
        for process in started:
            process.terminate()
            process.communicate()


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"LAMEDUCK_HOME": folder, "LAMEDUCK_STORE": f"{folder}/store.db"}
        # The demo has runs, drafts, a proxy and signed receipts.
        with subprocess.Popen([*COMMAND, "demo"], stdout=subprocess.DEVNULL) as demo:
            every_name_exists()
            the_command_line_explains_mistakes()
            a_notice_is_signed_and_received()
            a_list_of_servers_is_read()
            rate_limit_headers_are_read()
            the_default_store_has_a_folder()
            a_step_is_replayed_on_postgres()
            the_console_and_the_listening_proxy_answer()
        assert demo.returncode == 0
        os.chdir(Path(folder).parent)
    print("The lowest declared versions work.")


if __name__ == "__main__":
    main()
