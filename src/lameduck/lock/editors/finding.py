"""Which remote server the user means by a name."""

import re
from pathlib import Path

from lameduck.lock.editors.places import client_files
from lameduck.lock.servers_file import ServersFile
from lameduck.wire.login.token_file import asked_file, proxy_name
from lameduck.wire.upstream import Address


def find_remote(name: str, config: Path | None) -> Address:
    """A URL itself, else the server that last asked for a sign-in, else the one in a file."""
    if re.match("https?://", name, re.IGNORECASE):
        return Address(name)
    found: dict[str, tuple[Address, Path]] = {}
    why = f"No client lists a server named {name!r}. Give its URL, or its file with --config."
    for path in [config] if config else [file.path for file in client_files()]:
        try:
            file = ServersFile(path)
        except ValueError:
            if config:
                raise
            continue
        for listed in file.names:
            if proxy_name(listed) != proxy_name(name):
                continue
            try:
                target = file.target(listed)
            except ValueError as error:
                why = f"{listed} in {path}: {error}"
                continue
            if isinstance(target, Address):
                found.setdefault(target.url, (target, path))
            else:
                why = f"{listed} in {path} is a command. Only a server at a URL has a sign-in."
    if not config and asked_file(name).exists():
        url = asked_file(name).read_text("utf-8")
        return found[url][0] if url in found else Address(url, name=name)
    if len(found) > 1:
        files = " and ".join(str(path) for _, path in found.values())
        raise ValueError(f"{name!r} has different URLs in {files}. Pick one with --config.")
    if not found:
        raise ValueError(why)
    return next(iter(found.values()))[0]
