"""The lock file: the tools of each server, and nothing about how the server is reached."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from lameduck.core.masks import MASK, secrecy
from lameduck.core.mcp.answers import member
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


def _secrets(target: Command | Address) -> Iterator[str]:
    if isinstance(target, Address):
        named = [*target.headers.items(), ("url", target.url)]
    else:
        named = [*os.environ.items(), *(target.env or {}).items()]
        named += zip(target.argv, target.argv[1:], strict=False)
        named += (word.partition(mark)[::2] for word in target.argv for mark in "=:")
    for name, value in named:
        if _names_a_secret(name):
            yield from (value.strip(), value.strip().rpartition(" ")[2])  # "Bearer x", and x
        if "://" in value:
            yield from _in_url(value)


def _in_url(text: str) -> list[str]:
    try:
        url = urlsplit(text)
    except ValueError:
        return []
    return [url.password or "", *(v for k, v in parse_qsl(url.query) if _names_a_secret(k))]


def _names_a_secret(name: str) -> bool:
    # PWD is the working folder.
    return name != "PWD" and (bool(secrecy(name)) or name.lower().endswith(("key", "_pat")))
