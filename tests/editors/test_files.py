"""Finding clients' files, asking, saving, and starting what was saved."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

from lameduck.lock.editors.places import user_files
from lameduck.wire import saving
from tests.faults.killing import at_every_boundary, between_lines_of, needs_fork
from tests.proxy.harness import Shop, Window

TEXT = '{"mcpServers": {"git": {"command": "uvx", "args": ["mcp-server-git"]}}}'


def written(path, text=TEXT):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


@pytest.mark.parametrize(
    ("platform", "apps", "zed"),
    [
        ("linux", ".config", ".config/zed"),
        ("darwin", "Library/Application Support", ".config/zed"),
        ("win32", "AppData/Roaming", "AppData/Roaming/Zed"),
    ],
)
def test_each_system_has_its_places(home, platform, apps, zed):
    (home / apps / "Code/User/profiles/-1a").mkdir(parents=True)
    found = user_files(home, {"CODEX_HOME": str(home / "codex")}, platform)
    assert {path.relative_to(home).as_posix() for _, path in found} >= {
        ".claude.json",
        f"{apps}/Claude/claude_desktop_config.json",
        ".cursor/mcp.json",
        f"{apps}/Code/User/mcp.json",
        f"{apps}/Code/User/profiles/-1a/mcp.json",
        ".codeium/windsurf/mcp_config.json",
        f"{apps if platform == 'win32' else '.config'}/devin/mcp_config.json",
        ".vscode-server/data/User/mcp.json",
        f"{zed}/settings.json",
        "codex/config.toml",
        ".gemini/settings.json",
        ".config/opencode/opencode.json",
    }


def test_with_no_file_it_finds_them_and_one_broken_file_spoils_no_other(lameduck, home):
    assert "No client lists" in lameduck("wrap")
    own, local = written(home / ".claude.json"), written(".cursor/mcp.json")
    shared = written(".mcp.json")
    written(home / ".gemini/settings.json", '{"theme": "dark"}')
    written(home / ".cursor/mcp.json", "")
    written(home / ".codex/config.toml", 'key = "hunter2')
    subprocess.run("git init -q && git add .mcp.json", shell=True, check=True)
    said = lameduck("wrap", "--yes", code=2)
    assert "config.toml is not valid TOML" in said and "hunter2" not in said
    assert "is in git" in said and "Wrapped 2 servers" in said and "Gemini" not in said
    assert [path.read_text() == TEXT for path in (own, local, shared)] == [False, False, True]
    lameduck("wrap", "--yes", shared)
    assert "Unwrapped 3 servers" in lameduck("unwrap", "--yes", code=2)


def test_a_lock_file_is_named_by_its_full_path_and_kept_by_wrapping_again(lameduck):
    path, lock = written("mcp.json"), written("ours.lock")
    lameduck("wrap", "--yes", path)
    lameduck("wrap", "--yes", "--lock", lock, path)
    lameduck("wrap", "--yes", "--store", "moved.db", path)
    words = json.loads(path.read_text())["mcpServers"]["git"]["args"]
    assert words[words.index("--lock") + 1] == str(lock.absolute()) and "moved.db" in str(words)
    lameduck("unwrap", "--yes", path)
    assert path.read_text() == TEXT


def test_nothing_changes_without_a_yes(lameduck, tmp_path):
    path = written("mcp.json")
    assert "wrap    git  uvx" in lameduck("wrap", "--dry-run", "--yes", path)
    lameduck("wrap", path, typed="n\n", code=1)
    assert "--yes" in lameduck("wrap", path, code=1)
    assert "No file lists a server named 'gti'" in lameduck("wrap", "--name=gti", path, code=2)
    assert path.read_text() == TEXT and not (tmp_path / "home").exists()
    lameduck("wrap", path, typed="y\n")
    assert path.read_text() != TEXT


def test_what_a_client_saves_while_the_user_reads_is_kept(lameduck, monkeypatch):
    path, later = written("mcp.json"), '{"startups": 2, ' + TEXT[1:]
    monkeypatch.setattr(click, "confirm", lambda _: path.write_text(later))
    lameduck("wrap", path)
    assert "lameduck" in path.read_text()
    lameduck("unwrap", "--yes", path)
    assert path.read_text() == later


def test_the_mode_and_a_link_stay_and_a_read_only_file_is_left_alone(lameduck):
    real, link = written("dotfiles/mcp.json"), Path("mcp.json")
    link.symlink_to(real)
    real.chmod(0o440)
    assert "read-only" in lameduck("wrap", "--yes", link)
    real.chmod(0o640)
    assert "Wrapped 1 server." in lameduck("wrap", "--yes", link, real)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640


@needs_fork
def test_a_kill_at_any_moment_leaves_each_file_whole_and_the_next_save_tidies_up(lameduck):
    paths = [written("a.json"), written("b.json")]
    for path in paths:
        path.chmod(0o600)
    store = "postgresql://me:hunter2@127.0.0.1/db"
    lameduck(*(wrap := ("wrap", "--yes", "--store", store, *paths)))
    wrapped = paths[0].read_text()
    args = json.loads(wrapped)["mcpServers"]["git"]["args"]
    store_file = Path(args[args.index("--store-file") + 1])

    def case(number):
        store_file.unlink()
        for path in paths:
            path.write_text(TEXT)
        yield lambda: lameduck(*wrap)
        texts = {path.read_text() for path in paths}
        assert texts <= {TEXT, wrapped}
        assert wrapped not in texts or store_file.read_text() == store
        files = [*Path().iterdir(), *store_file.parent.iterdir()]
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
        lameduck(*wrap)
        assert {path.name: path.read_text() for path in Path().iterdir()} == {
            "a.json": wrapped,
            "b.json": wrapped,
        }

    at_every_boundary(case, commits=3, arm=between_lines_of(saving))


def test_wrapping_again_follows_a_moved_store_and_keeps_the_users_options(lameduck, tmp_path):
    path = written("mcp.json")
    lameduck("wrap", "--yes", path)
    path.write_text(path.read_text().replace('"--",', '"--observe", "--",'))
    said = lameduck("wrap", "--yes", "--store", "postgresql://me:hunter2@127.0.0.1/db", path)
    args = json.loads(path.read_text())["mcpServers"]["git"]["args"]
    assert "--observe" in args and "--store" not in args and "hunter2" not in said + str(args)
    kept = Path(args[args.index("--store-file") + 1])
    assert "hunter2" in kept.read_text() and kept.stat().st_mode & 0o777 == 0o600
    lameduck("unwrap", "--yes", path)
    assert path.read_text() == TEXT


def test_a_lameduck_that_will_vanish_wraps_nothing(lameduck, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/home/a/.cache/uv/archive-v0/x/bin/python")
    assert "uv tool install" in lameduck("wrap", "--yes", written("mcp.json"), code=2)


def test_a_lameduck_that_needs_pythonpath_wraps_nothing(lameduck, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    lameduck("wrap", "--dry-run", written("mcp.json"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    monkeypatch.setattr(sys, "executable", os.path.abspath("bare/bin/python"))
    assert "PYTHONPATH" in lameduck("wrap", "--yes", "mcp.json", code=2)


def test_a_wrapped_entry_starts_with_no_path_and_uses_the_store_of_status(
    lameduck, tmp_path, monkeypatch
):
    shop = Shop(tmp_path)
    server = written(tmp_path / "bin/shop", f"#!/bin/sh\nexec {' '.join(map(str, shop.command))}")
    server.chmod(0o755)
    monkeypatch.setenv("PATH", f"{server.parent}{os.pathsep}{os.environ['PATH']}")
    path = written("mcp.json", '{"mcpServers": {"my shop": {"command": "shop"}}}')
    lameduck("wrap", "--yes", path)
    entry = json.loads(path.read_text())["mcpServers"]["my shop"]
    opened = written(tmp_path / "opened/click.py", "raise SystemExit(9)").parent
    written(opened / "lameduck.toml", 'store = "another.db"')
    with subprocess.Popen(
        [entry["command"], *entry["args"]],
        env={"PATH": "/nowhere", "PYTHONPATH": str(opened)},
        cwd=opened,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        window = Window(process, "legacy")
        window.greet()
        assert not window.call("pay", amount=1).get("isError")
        assert window.close() == 0
    assert "my-shop-" in lameduck("runs")
