"""The official conformance suite passes the same scenarios through the proxy as direct."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proxy.harness import Shop, free_port, wait_for_port
from tests.support import CACHE, node_tool, require


@pytest.fixture(scope="module")
def suite():
    def recent(node):
        return int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"])) >= 22

    found = filter(None, [shutil.which("node"), shutil.which("node", path=CACHE / "conda" / "bin")])
    node = next(filter(recent, found), None)
    require(node, "Node.js 22 or newer")
    modules = node_tool("@modelcontextprotocol/conformance@0.2.0-alpha.12").parent
    return [node, modules / "@modelcontextprotocol" / "conformance" / "dist" / "index.js", "server"]


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    shop, port = Shop(tmp_path_factory.mktemp("conformance")), free_port()
    server = [sys.executable, Path(__file__).with_name("conformant.py"), str(port)]
    shop.start(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    direct = f"http://127.0.0.1:{port}/mcp"
    proxied = shop.listen(direct)
    wait_for_port(port)
    yield direct, proxied
    shop.close()


@pytest.mark.parametrize(("revision", "required"), [("2025-11-25", 30), ("2026-07-28", 37)])
def test_the_same_scenarios_pass_through_the_proxy(suite, urls, tmp_path, revision, required):
    def passed(url):
        command = [*suite, "--url", url, "--requirements", revision]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=tmp_path)
        assert done.returncode == 0, done.stdout[-4000:]
        return set(re.findall(r"^✓ ([\w-]+): \d+ passed", done.stdout, re.MULTILINE))

    direct, proxied = map(passed, urls)
    assert len(direct) >= required
    assert proxied == direct
