"""A lock file as a proxy goes by it. It is read again whenever it changes."""

from pathlib import Path
from shlex import quote

from lameduck.core.contracts import Change, compare, compare_call
from lameduck.core.mcp.answers import Json
from lameduck.core.mcp.proxied import Pinned
from lameduck.lock.lock_file import UNNAMED, contracts, masker, read_lock
from lameduck.wire.listing import Tools
from lameduck.wire.login.token_file import proxy_name
from lameduck.wire.upstream import Address, Command


class Pins:
    def __init__(
        self, path: Path, server: str, target: Command | Address, *, required: bool = False
    ) -> None:
        self._required = required
        self._path, self._server, self._mask = path.absolute(), server, masker(target)
        self._servers: dict[str, Tools] = {}
        self._fault = ""
        self._stamp: tuple[int, ...] | None = None
        self._masked: dict[str, tuple[Json, Json]] = {}
        """Each tool as it was listed, and as it would be locked."""

    def holds(self, tools: Tools, tool: str, arguments: Json | None) -> Pinned | None:
        """Why a call may not be made. With no arguments, why some call may not."""
        self._read()
        if self._fault:
            why = f"{self._fault} No call is made until a person has done that."
            return Pinned([], why)
        name = self._entry(tools)
        locked = self._servers.get(name, {}).get(tool)
        if locked is None or tool not in tools:
            return None
        locked = {**locked, "name": tool}
        found = self._changes(locked, tools[tool], arguments)
        option = f"--name {quote(name)} --lock {quote(str(self._path))}"
        advice = (
            f"The lock file {self._path} pins this tool, so you cannot accept the change. Tell the "
            f"user: a person reviews it with `lameduck check {option}` and accepts it with "
            f"`lameduck lock {option}`, each followed by the servers file, or by -- and the "
            "server's command. No restart is needed."
        )
        return Pinned(found, advice, locked) if found else None

    def _changes(self, locked: Json, listed: Json, arguments: Json | None) -> list[Change]:
        name = locked["name"]
        if name not in self._masked or self._masked[name][0] is not listed:
            masked = contracts({name: listed}, self._mask)[name]
            self._masked[name] = listed, {**masked, "name": name}
        today = self._masked[name][1]
        if arguments is None:
            return [one for one in compare(locked, today) if one.severity != "harmless"]
        return compare_call(locked, today, arguments, validated=False, pinned=True)

    def _entry(self, tools: Tools) -> str:
        """`wrap` simplifies a server's name. One that was locked without is known by its tools."""
        for name in sorted(self._servers, key=lambda name: name != self._server):
            if proxy_name(name) == self._server or name == self._server:
                return name
        unnamed = self._servers.get(UNNAMED, {})
        is_ours = 2 * len(unnamed.keys() & tools.keys()) >= len(unnamed) > 0
        return UNNAMED if is_ours else self._server

    def _read(self) -> None:
        try:
            status = self._path.stat()
        except OSError:
            missing = f"There is no {self._path}. Make it with `lameduck lock`."
            self._servers, self._fault, self._stamp = {}, missing if self._required else "", None
            return
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._stamp:
            try:
                self._servers, self._fault, self._stamp = read_lock(self._path), "", stamp
            except ValueError as error:
                self._fault = str(error)
