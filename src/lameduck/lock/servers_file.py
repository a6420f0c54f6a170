"""The `mcpServers` file in which clients list their servers, in its common dialects."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any
from unicodedata import normalize

import msgspec
import pyjson5

from lameduck.core.masks import printable
from lameduck.wire.upstream import Address, Command

LARGEST_FILE = 64 * 1024 * 1024

# Claude, Cursor and most others; VS Code's mcp.json; Zed. VS Code's settings nest it in "mcp".
_SECTIONS = ("mcpServers", "servers", "context_servers")
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]+)(?::-([^}]*))?\}")

Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    type: str | None = None
    command: str | None = None
    args: list[Scalar] | None = None
    env: dict[str, Scalar | None] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    http_url: str | None = None
    server_url: str | None = None
    headers: dict[str, Scalar] | None = None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise ValueError(f"{path} is larger than {LARGEST_FILE >> 20} MiB.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(path: Path) -> Any:
    """Editors allow comments and trailing commas in these files."""
    text = read_text(path)
    try:
        return pyjson5.decode(text, maxdepth=100)
    except pyjson5.Json5DecoderException as error:
        # The line itself is not shown, since it may hold a secret.
        near = re.search(r"near (\d+)", error.message or "")
        line = text.count("\n", 0, max(int(near[1]) - 1, 0) if near else 0) + 1
        raise ValueError(
            f"{path} is not valid JSON at line {line}. Look for a missing comma or brace, "
            "curly quotes, or a backslash that is not doubled."
        ) from None


class ServersFile:
    def __init__(self, path: Path) -> None:
        self._entries = _section(_parse(path), path)
        folder = path.absolute().parent
        # Clients run a project's servers in its root, and keep the file there or in .vscode etc.
        if folder.name.startswith("."):
            self._project = folder.parent
        else:
            self._project = folder if path.name == ".mcp.json" else Path.cwd()

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def is_disabled(self, name: str) -> bool:
        entry = self._entries[name]
        return isinstance(entry, dict) and (
            entry.get("disabled") is True or entry.get("enabled") is False
        )

    def target(self, name: str) -> Command | Address:
        """How to reach one server. A faulty entry raises ValueError, and spoils no other."""
        try:
            entry = msgspec.convert(self._entries[name], _Entry)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ValueError(f"its entry is not valid: {error}") from None
        env = self._environment(entry)
        if entry.command:
            argv = [self._expand(word, env) for word in [entry.command, *(entry.args or ())]]
            cwd = self._path(entry.cwd or ".", env)
            if not cwd.is_dir():
                raise ValueError(f"its cwd is not a folder: {cwd}")
            return Command(_without_proxy([os.path.expanduser(argv[0]), *argv[1:]]), env, str(cwd))
        if entry.type == "sse":
            raise ValueError("it uses the old HTTP+SSE transport. Give its Streamable HTTP URL")
        if url := entry.http_url or entry.url or entry.server_url:
            headers = {k: self._expand(v, env).strip() for k, v in (entry.headers or {}).items()}
            return Address(self._expand(url, env).strip(), headers)
        raise ValueError('its entry has neither a "command" nor a "url"')

    def _environment(self, entry: _Entry) -> dict[str, str]:
        env: dict[str, str] = {}
        if entry.env_file:
            from dotenv import dotenv_values

            stream = io.StringIO(read_text(self._path(entry.env_file, env)))
            env = {k: v for k, v in dotenv_values(stream=stream).items() if v is not None}
        given = (entry.env or {}).items()
        return env | {name: self._expand(value, env) for name, value in given if value is not None}

    def _path(self, text: str, env: Mapping[str, str]) -> Path:
        return self._project / os.path.expanduser(self._expand(text, env))

    def _expand(self, value: Scalar, env: Mapping[str, str]) -> str:
        if not isinstance(value, str):
            return msgspec.json.encode(value).decode()
        built_in = {
            **dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), str(self._project)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self._project.name,
            "userHome": os.path.expanduser("~"),
        }
        return expand(value, {**built_in, **env})


def expand(text: str, known: Mapping[str, str]) -> str:
    """Fill in ``${NAME}``, ``${NAME:-fallback}``, ``${env:NAME}`` and ``${input:name}``."""

    def look_up(reference: re.Match[str]) -> str:
        kind, name, fallback = reference.groups()
        if kind == "input":  # VS Code would ask the user, and CI has none.
            name = re.sub(r"\W", "_", name).upper()
        found = known.get(name, os.environ.get(name))
        if found is None and fallback is None:
            raise ValueError(f"{reference[0]} has no value. Set the environment variable {name}.")
        return found or fallback or ""

    return _VARIABLE.sub(look_up, text)


def _section(document: Any, path: Path) -> dict[str, Any]:
    holders = [document, document.get("mcp")] if isinstance(document, dict) else []
    entries: dict[str, Any] = {}
    for holder in holders:
        for key in _SECTIONS:
            if isinstance(holder, dict) and isinstance(holder.get(key), dict):
                for name, entry in holder[key].items():
                    if entries.setdefault(normalize("NFC", name), entry) != entry:
                        raise ValueError(f"{path} lists two servers named '{printable(name)}'.")
    if not entries:
        raise ValueError(f'{path} lists no servers under "mcpServers" or "servers".')
    return entries


def _without_proxy(argv: list[str]) -> list[str]:
    """The server behind `lameduck proxy ... --`: the proxy's list is not the server's own."""
    for at, word in enumerate(argv[:-1]):
        is_lameduck = re.match(r"lameduck(?:$|[@=\[.])", PureWindowsPath(word).name)
        if is_lameduck and argv[at + 1] == "proxy" and "--" in argv[at:-1]:
            return argv[argv.index("--", at) + 1 :]
    return argv
