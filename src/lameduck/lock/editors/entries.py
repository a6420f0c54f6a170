"""Finds the servers in a client's file, whichever dialect it is in."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import pyjson5

from lameduck.core.mcp.answers import Json, member
from lameduck.lock.editors.layout import Where

URL_KEYS = ("httpUrl", "url", "serverUrl")
_SECTIONS: tuple[tuple[str, ...], ...] = (
    ("mcpServers",),  # Claude, Cursor, Windsurf, Gemini CLI and most others
    ("servers",),  # VS Code
    ("context_servers",),  # Zed
    ("mcp_servers",),  # Codex
    ("mcp", "servers"),  # VS Code's settings, and opencode 2
)


class ServerEntry(NamedTuple):
    where: Where
    value: Any
    project: str | None = None
    """The folder that Claude Code uses it in, if not in all."""

    @property
    def name(self) -> str:
        return normalize("NFC", str(self.where[-1]))

    @property
    def fields(self) -> Json:
        return member(self.value)

    @property
    def is_disabled(self) -> bool:
        return self.fields.get("disabled") is True or self.fields.get("enabled") is False

    @property
    def url_key(self) -> str | None:
        return next((key for key in URL_KEYS if self.fields.get(key)), None)


class CommandLine(NamedTuple):
    """An entry's command, with where its parts are."""

    words: list[Any]
    program: Where | None
    """None in opencode, where the program heads the list."""
    arguments: Where
    has_arguments: bool


def command_line(entry: ServerEntry) -> CommandLine | None:
    where, fields, key = entry.where, entry.fields, "command"
    if not (command := fields.get(key)):
        return None
    if isinstance(command, list):
        return CommandLine(command, None, (*where, key), has_arguments=True)
    if isinstance(command, dict):  # Older versions of Zed
        where, fields, key = (*where, key), command, "path"
    arguments = fields.get("args")
    if not isinstance(fields.get(key), str) or not isinstance(arguments, list | None):
        raise ValueError('its "command" must be a string, and its "args" a list')
    words = [fields[key], *(arguments or ())]
    return CommandLine(words, (*where, key), (*where, "args"), "args" in fields)


def is_toml(path: Path) -> bool:
    return ".toml" in (suffix.lower() for suffix in path.suffixes)


def parse(text: str, path: Path) -> Any:
    """An error never shows the line, which may hold a secret."""
    text = text.removeprefix("\ufeff")
    try:
        # Editors allow comments and trailing commas in their JSON.
        return tomllib.loads(text) if is_toml(path) else pyjson5.decode(text, maxdepth=100)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = int(number[1]) if number else text.count("\n") + 1
        language, usual = "TOML", "a repeated key, missing or curly quotes"
    except pyjson5.Json5DecoderException as error:
        near = re.search(r"near (\d+)", error.message or "")
        line = text.count("\n", 0, max(int(near[1]) - 1, 0) if near else 0) + 1
        language, usual = "JSON", "a missing comma or brace, curly quotes"
    advice = _advice(text.split("\n")[line - 1], usual)
    raise ValueError(f"{path} is not valid {language} at line {line}. {advice}")


def _advice(line: str, usual: str) -> str:
    if line.lstrip().startswith("```"):
        return "Remove the ``` lines around it."
    if not line.rstrip("\r").replace("\t", "").isprintable():
        return "It holds an invisible character, such as a no-break space or an old Mac line end."
    return f"Look for {usual}, or a backslash that is not doubled."


def entries_in(document: Any) -> Iterator[ServerEntry]:
    for section in _SECTIONS:
        for name, value in member(document, *section).items():
            yield ServerEntry((*section, name), value)
    for name, value in member(document, "mcp").items():  # opencode
        if isinstance(member(value).get("type"), str):
            yield ServerEntry(("mcp", name), value)
    for folder, project in member(document, "projects").items():  # Claude Code
        for name, value in member(project, "mcpServers").items():
            yield ServerEntry(("projects", folder, "mcpServers", name), value, folder)
