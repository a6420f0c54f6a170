"""The manual's examples run, and its links lead somewhere.

A page's Python blocks run as one script, unless a comment above the block says otherwise:
``<!-- from: PATH -->`` quotes a tested file, and ``<!-- file: NAME -->`` is for the reader to save.
On a first page the console blocks are typed in too. In their output, ``...`` stands for any text.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import ROOT, require

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
FIRST_PAGES = [page for page in MANUAL if page.parent.name == "start"]
PYTHON = re.compile(r"(?:<!-- (from|file): (\S+) -->\n+)?```python\n(.*?)```", re.DOTALL)
EDITORS_SERVERS = {
    "git": {"command": "uvx", "args": ["mcp-server-git"]},
    "linear": {"type": "http", "url": "https://linear.example/mcp"},
}


def read(path):
    return path.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def lines(code):
    return "\n".join(" ".join(line.split()) for line in code.splitlines() if line.strip())


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def transcript(text):
    """Each command of the console blocks, with the output that the page shows for it."""
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        yield from re.findall(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def shows(shown, output):
    parts = (re.escape(part.strip()) for part in lines(shown).split("..."))
    return re.fullmatch(".*".join(parts), lines(output), re.DOTALL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(server, port):
    while True:
        assert server.poll() is None, "The server ended."
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)


@each([page for page in [README, *MANUAL] if page not in FIRST_PAGES and PYTHON.search(read(page))])
def test_a_pages_examples_run_or_are_taken_from_a_tested_file(page, tmp_path):
    script = []
    for marker, source, code in PYTHON.findall(read(page)):
        if marker == "from":
            assert lines(code) in lines(read(ROOT / source))
        else:
            script.append(textwrap.dedent(code))
    (tmp_path / "page.py").write_text("\n".join(script), encoding="utf-8")
    ran = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"LAMEDUCK_STORE": str(tmp_path / "store.db")},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr


@each(FIRST_PAGES)
def test_a_first_page_can_be_followed_word_for_word(page, tmp_path):
    require(os.name == "posix" and shutil.which("curl"), "a POSIX system with curl")
    port = free_port()
    text = read(page).replace("8000", str(port))
    for marker, name, code in PYTHON.findall(text):
        assert marker == "file"
        (tmp_path / name).write_text(code, encoding="utf-8")
    (tmp_path / ".claude.json").write_text(json.dumps({"mcpServers": EDITORS_SERVERS}))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"HOME": str(tmp_path), "PATH": path}

    with ExitStack() as servers:
        for command, shown in transcript(text):
            words = shlex.split(command)
            if words[0] == "export":
                env.update([words[1].split("=")])
            elif words[-1] == "&":
                server = servers.enter_context(subprocess.Popen(words[:-1], cwd=tmp_path, env=env))
                servers.callback(server.terminate)
                wait_for(server, port)
            else:
                ran = subprocess.run(
                    words, cwd=tmp_path, env=env, input="y\n", capture_output=True, text=True
                )
                assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
                assert "Warning:" not in ran.stderr, f"{command}\n{ran.stderr}"
                output = ran.stdout.replace("[y/N]: ", "[y/N]: y\n")  # As a terminal echoes it.
                assert shows(shown, output), f"{command}\n{output}"


@each([README, ROOT / "CHANGELOG.md", *MANUAL])
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    paths = [page.relative_to(ROOT).as_posix() for page in MANUAL]
    assert [path for path in paths if f"({path})" not in read(README)] == []


def test_the_commands_page_names_every_command():
    from lameduck.cli import main

    page = read(ROOT / "docs" / "commands.md")
    assert [name for name in main.list_commands(None) if not re.search(f"`{name}[ `]", page)] == []
