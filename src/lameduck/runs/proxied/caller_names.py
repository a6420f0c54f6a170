"""What the store calls a proxy's callers. No name lets anyone test a guess of a password.

A name is keyed if a guessable secret signs its caller in, or stands in the server's command. A
caller that the store knew by an unkeyed name keeps that name, and with it all that binds it.
"""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from lameduck.core.codes import Code
from lameduck.core.secrets.values import Found, hide
from lameduck.core.standing import Source
from lameduck.effects.flow import Flow, transact
from lameduck.errors import Refused, StoreError
from lameduck.store import standings
from lameduck.store.database import Mode, Tx
from lameduck.store.proxied import aliases
from lameduck.store.store import Job, Store
from lameduck.store.values import marks

_REMEMBERED = 10_000


def stored(digest: str, keyless: str | None) -> str:
    """A digest of credentials as the store may hold it. ``keyless`` is given if they are weak."""
    return f"{keyless}/{marks.keyed(digest)}" if keyless else digest


def digest(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()


class CallerNames:
    def __init__(self, store: Store, proxy: str, server: Sequence[str]) -> None:
        """``server`` holds the words that tell this server from others."""
        self._store, self._proxy = store, proxy
        found: list[Found] = []
        hidden = hide(list(server), found)
        self._whole = ascii(list(server))
        self.is_keyed = any(one.is_guessable for one in found)
        self.keyless_server = ascii(hidden) if self.is_keyed else self._whole
        self._server = marks.keyed(digest(self._whole)) if self.is_keyed else self._whole
        self._chosen: dict[str, str] = {}

    def in_full(self, credential: str) -> str:
        return f"{self._proxy}@{digest(self._server, credential)[:24]}"

    def keyless(self, credential: str) -> str:
        return f"{self._proxy}@{digest(self.keyless_server, credential)[:24]}"

    def in_format_1(self, credential: str) -> str:
        return f"{self._proxy}@{digest(self._whole, credential)[:24]}"

    def in_folder(self, folder: str) -> Flow[str]:
        """Of the one caller of a proxy on stdio."""
        unkeyed = digest(self._whole, folder)[:12]
        if not self.is_keyed:
            return unkeyed
        return (yield from self._keyed(folder, folder, self._server, unkeyed))

    def of(self, first: str, present: str) -> Flow[str]:
        """Of a caller, by the digests of its ``first`` credential and of its ``present`` one."""
        keyless, _, mark = first.partition("/")
        unkeyed = digest(self._whole, present if mark else first)[:24]
        if not (mark or self.is_keyed):
            return unkeyed
        key = self._server if self.is_keyed else mark
        return (yield from self._keyed(first, keyless, key, unkeyed))

    def _keyed(self, who: str, keyless: str, key: str, unkeyed: str) -> Flow[str]:
        """It starts with what its relatives under other keys have too, and then names its key."""
        relatives, key = digest(self.keyless_server, keyless)[:8], key[:4]
        name = relatives + key + digest(self._server, who)[:12]
        with suppress(StoreError):  # Reads go on, and a write is refused with its intent.
            yield Job(self._store, Mode.READ, self._check, (relatives, key), brief=True)
            if name not in self._chosen:
                self._chosen[name] = yield from self._look_up(unkeyed, name)
        if len(self._chosen) > _REMEMBERED:
            del self._chosen[next(iter(self._chosen))]
        return self._chosen.get(name, name)

    def _look_up(self, old: str, new: str) -> Flow[str]:
        """The choice of an old name is stored, since a renewed credential no longer leads to it."""
        alias = f"{self._proxy}@{new}"
        if kept := (yield from transact(self._store, Mode.READ, aliases.get, alias)):
            return kept
        if not (yield from transact(self._store, Mode.READ, aliases.knows, f"{self._proxy}@{old}")):
            return new
        yield from transact(self._store, Mode.WRITE, aliases.put, alias, old, None)
        return old

    def _check(self, tx: Tx, relatives: str, key: str) -> None:
        """Raises `Refused` if a caller may be one that was revoked under another key."""
        start = f"{self._proxy}@{relatives}"
        for evidence in standings.of_callers_like(tx, start, Source.OPERATOR):
            if not evidence.caller.startswith(start + key):
                raise Refused(
                    Code.DENIED,
                    f"This caller may be {evidence.caller}, whom an operator has restricted. Its "
                    f"sign-in cannot be compared: {marks.other_key()}. Or restore that caller.",
                )
