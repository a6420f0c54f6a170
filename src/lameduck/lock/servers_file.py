"""How to reach the servers that a client's file lists, as that client would."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from lameduck.core.masks import printable
from lameduck.lock.editors.entries import ServerEntry, command_line, entries_in, is_toml, parse
from lameduck.lock.editors.proxy_line import ProxyLine, proxy_line
from lameduck.wire.from_variables import headers_from, variable
from lameduck.wire.upstream import Address, Command

LARGEST_FILE = 64 * 1024 * 1024

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]+)(?::-([^}]*))?\}")
_OPENCODE_VARIABLE = re.compile(r"(?<!\$)\{env:(\w+)\}")
_GEMINI_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")
_FILE_CONTENTS = re.compile(r"\$?\{file:([^{}]+)\}")

_AT_THE_ROOT = (".mcp.json", "opencode.json", "opencode.jsonc")

Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    type: str | None = None
    args: list[Scalar] | None = None
    env: dict[str, Scalar | None] | None = None
    environment: dict[str, Scalar | None] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    http_url: str | None = None
    server_url: str | None = None
    headers: dict[str, Scalar] | None = None
    http_headers: dict[str, Scalar] = msgspec.field(default={}, name="http_headers")
    env_http_headers: dict[str, str] = msgspec.field(default={}, name="env_http_headers")
    bearer_variable: str | None = msgspec.field(default=None, name="bearer_token_env_var")


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise ValueError(f"{path} is larger than {LARGEST_FILE >> 20} MiB.")
        return data.decode(encoding)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


class ServersFile:
    def __init__(self, path: Path) -> None:
        self._entries = _by_name(parse(read_text(path), path), path)
        self._file = path.absolute()
        folder = path.absolute().parent
        # Clients run a project's servers in its root, and keep the file there or in .vscode etc.
        if folder.name.startswith("."):
            self._project = folder.parent
        else:
            self._project = folder if path.name in _AT_THE_ROOT else Path.cwd()
        if self._project == Path.home() or folder.parent.name == ".config":
            self._project = Path.cwd()  # The user's own file serves whichever project is open.

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def is_disabled(self, name: str) -> bool:
        return self._entries[name].is_disabled

    def target(self, name: str) -> Command | Address:
        """How to reach one server. A faulty entry raises ValueError, and spoils no other.

        Behind `lameduck proxy` it is the server itself, since the proxy's list is not its own.
        """
        listed = self._entries[name]
        command = listed.fields.get("command")
        fields = command if isinstance(command, dict) else listed.value  # Older versions of Zed
        try:
            entry = msgspec.convert(fields, _Entry)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ValueError(f"its entry is not valid: {error}") from None
        env = self._environment(entry)
        if line := command_line(listed):
            argv = [self._expand(word, env) for word in line.words]
            if proxy := proxy_line(argv):
                if address := _address_behind(proxy, name, {**os.environ, **env}):
                    return address
                argv = proxy.command or argv
            cwd = self._path(entry.cwd or ".", env)
            if not cwd.is_dir():
                raise ValueError(f"its cwd is not a folder: {cwd}")
            return Command([os.path.expanduser(argv[0]), *argv[1:]], env, str(cwd))
        if entry.type == "sse":
            raise ValueError("it uses the old HTTP+SSE transport. Give its Streamable HTTP URL")
        if url := entry.http_url or entry.url or entry.server_url:
            return Address(self._expand(url, env).strip(), self._headers(entry, env), name=name)
        raise ValueError('its entry has neither a "command" nor a "url"')

    def _headers(self, entry: _Entry, env: Mapping[str, str]) -> dict[str, str]:
        given = (entry.headers or entry.http_headers).items()
        pairs = [f"{k}={name}" for k, name in entry.env_http_headers.items() if name in os.environ]
        named = headers_from(pairs, entry.bearer_variable, os.environ)
        return {header: self._expand(value, env).strip() for header, value in given} | named

    def _environment(self, entry: _Entry) -> dict[str, str]:
        env: dict[str, str] = {}
        if entry.env_file:
            from dotenv import dotenv_values

            stream = io.StringIO(read_text(self._path(entry.env_file, env)))
            env = {k: v for k, v in dotenv_values(stream=stream).items() if v is not None}
        given = (entry.env or entry.environment or {}).items()
        return env | {name: self._expand(value, env) for name, value in given if value is not None}

    def _path(self, text: str, env: Mapping[str, str]) -> Path:
        return self._project / os.path.expanduser(self._expand(text, env))

    def _expand(self, value: Scalar, env: Mapping[str, str]) -> str:
        if not isinstance(value, str):
            return msgspec.json.encode(value).decode()
        if is_toml(self._file):  # Codex fills in nothing.
            return value
        if self._file.parent.name == ".gemini":
            value = _GEMINI_VARIABLE.sub(_if_set, value)
        value = _OPENCODE_VARIABLE.sub(r"${env:\1}", value)
        value = _FILE_CONTENTS.sub(self._contents, value)
        built_in = {
            **dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), str(self._project)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self._project.name,
            "userHome": os.path.expanduser("~"),
        }
        return expand(value, {**built_in, **env})

    def _contents(self, reference: re.Match[str]) -> str:
        return read_text(self._file.parent / os.path.expanduser(reference[1])).strip()


def _if_set(reference: re.Match[str]) -> str:
    return f"${{{reference[1]}}}" if reference[1] in os.environ else reference[0]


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


def _by_name(document: Any, path: Path) -> dict[str, ServerEntry]:
    entries: dict[str, ServerEntry] = {}
    for entry in entries_in(document):
        if entry.project is None:
            if entries.setdefault(entry.name, entry).value != entry.value:
                raise ValueError(f"{path} lists two servers named '{printable(entry.name)}'.")
        elif Path(entry.project) == Path.cwd():
            entries[entry.name] = entry
    if not entries:
        raise ValueError(f'{path} lists no servers under "mcpServers" or a client\'s word for it.')
    return entries


def _address_behind(proxy: ProxyLine, name: str, env: Mapping[str, str]) -> Address | None:
    source = proxy.value("--url-from")
    if not (url := variable(source, env) if source else proxy.url):
        return None
    typed = (header.partition(":") for header in proxy.values("--header"))
    headers = {header.strip(): value.strip() for header, _, value in typed}
    headers |= headers_from(proxy.values("--header-from"), proxy.value("--bearer-from"), env)
    return Address(url, headers, name=name)
