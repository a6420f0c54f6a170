"""The lock file: the tools of each server, and nothing about how the server is reached."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from lameduck.core.mcp.answers import member
from lameduck.core.secrets.values import MASK, Found, hide, strings
from lameduck.lock.servers_file import read_text
from lameduck.wire.listing import Tools
from lameduck.wire.upstream import Address, Command

VERSION = 1
UNNAMED = "default"

# A stand-in such as "test" or "postgres" also occurs as a word, and masking that is a false change.
_ORDINARY = re.compile(r".{0,7}|[A-Za-z][a-z]{,14}")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s@]{1,500}@")
_NOT_CONTRACT = ("name", "_meta", "icons")


def read_lock(path: Path) -> dict[str, Tools]:
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}. Restore it or delete it.") from None
    version = member(document).get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"{path} has format {version}, which is too new. Upgrade Lameduck.")
    if version == VERSION and _holds_objects(servers := document.get("servers")):
        locked = {name: server.get("tools") for name, server in servers.items()}
        if all(map(_holds_objects, locked.values())):
            return locked
    raise ValueError(f"{path} is not a lock file. Restore it or delete it.")


def _holds_objects(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(one, dict) for one in value.values())


def write_lock(path: Path, servers: dict[str, Tools]) -> None:
    """Replace the file whole or not at all. The same tools always give the same bytes."""
    entries = msgspec.to_builtins({n: {"tools": t} for n, t in servers.items()}, order="sorted")
    text = json.dumps({"version": VERSION, "servers": entries}, indent=2, ensure_ascii=False) + "\n"
    target = path.resolve()
    draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
    try:
        # A lone surrogate becomes \udxxx, which is also how JSON writes it.
        draft.write_bytes(text.encode(errors="backslashreplace"))
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None


def contracts(tools: Tools, mask: Callable[[str], str]) -> Tools:
    """A listing as it is locked."""

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: masked(member) for key, member in value.items()}
        if isinstance(value, list):
            return [masked(member) for member in value]
        return mask(value) if isinstance(value, str) else value

    return {
        name: masked({k: v for k, v in tool.items() if k not in _NOT_CONTRACT and v is not None})
        for name, tool in tools.items()
    }


def masker(target: Command | Address) -> Callable[[str], str]:
    """Masks the secrets that a server was given, since some quote their own settings."""
    secrets = {secret for secret in _secrets(target) if not _ORDINARY.fullmatch(secret)}
    longest_first = sorted(secrets, key=len, reverse=True)

    def mask(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}@", text)

    return mask


def _secrets(target: Command | Address) -> list[str]:
    given: list[Any]
    if isinstance(target, Address):
        given = [dict(target.headers), target.url]
    else:
        variables = {**os.environ, **(target.env or {})}
        # These two are working folders.
        given = [{k: v for k, v in variables.items() if k not in ("PWD", "OLDPWD")}, target.argv]
    found: list[Found] = []
    hide(given, found)
    return strings(found)
