"""Where each client keeps its list of servers."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_OPENCODE = ("opencode.json", "opencode.jsonc")
_IN_A_PROJECT = {
    "Claude Code": (".mcp.json",),
    "Cursor": (".cursor/mcp.json",),
    "VS Code": (".vscode/mcp.json", ".vscode/settings.json"),
    "Windsurf": (".devin/mcp_config.json", ".devin/mcp_config.local.json"),
    "Zed": (".zed/settings.json",),
    "Codex": (".codex/config.toml",),
    "Gemini CLI": (".gemini/settings.json",),
    "opencode": (*_OPENCODE, *(f".opencode/{name}" for name in _OPENCODE)),
}


class ClientFile(NamedTuple):
    client: str
    path: Path
    in_project: bool = False


def client_files() -> list[ClientFile]:
    """Those that exist, for this user and in the working folder."""
    own = [ClientFile(*found) for found in user_files(Path.home(), os.environ, sys.platform)]
    here = [
        ClientFile(client, Path.cwd() / name, in_project=True)
        for client, names in _IN_A_PROJECT.items()
        for name in names
    ]
    once: dict[Path, ClientFile] = {}
    for file in own + here:
        if os.path.isfile(file.path):
            once.setdefault(file.path.resolve(), file)
    return list(once.values())


def user_files(home: Path, env: Mapping[str, str], platform: str) -> Iterator[tuple[str, Path]]:
    def folder(variable: str, otherwise: Path) -> Path:
        return Path(env.get(variable) or otherwise)

    xdg = apps = folder("XDG_CONFIG_HOME", home / ".config")
    zed, devin = xdg / "zed", xdg / "devin"
    if platform == "darwin":
        apps, zed = home / "Library/Application Support", home / ".config/zed"
    elif platform == "win32":
        apps = folder("APPDATA", home / "AppData/Roaming")
        zed, devin = apps / "Zed", apps / "devin"
        # An app from the Microsoft Store has a roaming folder of its own.
        packages = folder("LOCALAPPDATA", home / "AppData/Local") / "Packages"
        for roaming in sorted(packages.glob("Claude_*/LocalCache/Roaming")):
            yield "Claude Desktop", roaming / "Claude/claude_desktop_config.json"

    yield "Claude Desktop", apps / "Claude/claude_desktop_config.json"
    yield "Claude Code", folder("CLAUDE_CONFIG_DIR", home) / ".claude.json"
    yield "Cursor", home / ".cursor/mcp.json"
    editions = [apps / name for name in ("Code", "Code - Insiders", "VSCodium")]
    # Under WSL, over SSH and in a container.
    editions += [home / name / "data" for name in (".vscode-server", ".vscode-server-insiders")]
    for user in (edition / "User" for edition in editions):
        for profile in [user, *sorted(user.glob("profiles/*"))]:
            yield "VS Code", profile / "mcp.json"
            yield "VS Code", profile / "settings.json"
    yield "VS Code", folder("COPILOT_HOME", home / ".copilot") / "mcp-config.json"
    for edition in ("windsurf", "windsurf-next", "."):
        yield "Windsurf", home / ".codeium" / edition / "mcp_config.json"
    yield "Windsurf", devin / "mcp_config.json"  # It is now called Devin Desktop.
    yield "Zed", zed / "settings.json"
    yield "Codex", folder("CODEX_HOME", home / ".codex") / "config.toml"
    yield "Gemini CLI", folder("GEMINI_CLI_HOME", home) / ".gemini/settings.json"
    for name in _OPENCODE:
        yield "opencode", xdg / "opencode" / name
        yield "opencode", folder("OPENCODE_CONFIG_DIR", xdg / "opencode") / name
    if named := env.get("OPENCODE_CONFIG"):
        yield "opencode", Path(named)


def is_in_git(path: Path) -> bool:
    # A repository's own settings could otherwise name a program for git to run.
    git = ["git", "-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", "--", path.name]
    try:
        return subprocess.run(git, cwd=path.parent, capture_output=True).returncode == 0
    except OSError:
        return False
