"""A renewed token is the caller that it was, in every replica and after a restart."""

from typing import NamedTuple

from lameduck.core.times import HOUR
from lameduck.effects.flow import Flow, transact
from lameduck.runs.proxied.caller_names import digest
from lameduck.store.database import Mode, Tx
from lameduck.store.proxied import aliases
from lameduck.store.store import Store

_KEPT = 90 * 24 * HOUR
_KEPT_COOKIES = 128
"""Of one sign-in, the latest. Requests that are sent together are each given another."""


class CookieLine(NamedTuple):
    """Digests of the cookies that a later one goes back to."""

    first: str
    sign_in: str = ""
    """Of the latest that may have been given to another user than the one before it."""

    @property
    def start(self) -> str:
        return self.sign_in or self.first


class Renewals:
    """A caller is named by the first credential that it came with."""

    def __init__(self, store: Store, server: str) -> None:
        self._store, self._server = store, server

    def find(self, *names: str | None) -> Flow[list[str | None]]:
        """The caller of each token, subject or session, where it is known."""

        def read(tx: Tx) -> list[str | None]:
            return [name and aliases.get(tx, self._server + name) for name in names]

        return transact(self._store, Mode.READ, read)

    def join(self, token: str, subject: str | None, session: str | None) -> Flow[str]:
        """Record that these belong together, and return whose they are."""

        def write(tx: Tx) -> str:
            tx.lock(f"aliases {self._server}")
            now, names = tx.now(), [self._server + one for one in (token, subject, session) if one]
            known = [aliases.get(tx, name) for name in names]
            caller = next(filter(None, known), token)
            for name, held in zip(names, known, strict=True):
                lasts = name == f"{self._server}{subject}"
                aliases.put(tx, name, held or caller, None if lasts else now + _KEPT)
            aliases.forget_lapsed(tx, now)
            return caller

        return transact(self._store, Mode.SYNCED, write)

    def cookie_line(self, cookie: str) -> Flow[CookieLine | None]:
        """None unless it has replaced another."""
        return transact(self._store, Mode.READ, _line_of, self._mark(cookie))

    def line_from(self, cookie: str) -> CookieLine:
        """The one that would begin with it."""
        return CookieLine(self._mark(cookie))

    def replace_cookie(self, old: str, new: str, *, signs_in: bool = False) -> Flow[None]:
        """If it ``signs_in``, the new one may be another user's."""
        before, after = self._mark(old), self._mark(new)

        def write(tx: Tx) -> None:
            tx.lock(f"aliases {self._server}")
            aliases.forget_lapsed(tx, now := tx.now())
            line = _line_of(tx, before) or CookieLine(before)
            aliases.put(tx, f"began {line.first}", "noted", now + _KEPT)
            if signs_in:
                line = line._replace(sign_in=after)
            taken = _line_of(tx, after)
            if taken and taken != line:  # Others have been given it too, as a guest's may be.
                line = taken._replace(sign_in=after)
            elif not taken and line != CookieLine(after) and aliases.get(tx, f"began {after}"):
                return  # Others have begun with it.
            earlier = (aliases.get(tx, f"cookies {line.start}") or "").split()
            kept = [before] if before in earlier else []
            latest = list(dict.fromkeys([after, *kept, *earlier]))
            for mark in latest[_KEPT_COOKIES:]:
                aliases.delete(tx, f"cookie {mark}")
            aliases.put(tx, f"cookie {after}", " ".join(line).strip(), now + _KEPT)
            aliases.put(tx, f"cookies {line.start}", " ".join(latest[:_KEPT_COOKIES]), now + _KEPT)

        return transact(self._store, Mode.WRITE, write)

    def _mark(self, cookie: str) -> str:
        return digest(self._server, cookie)[:32]


def _line_of(tx: Tx, mark: str) -> CookieLine | None:
    found = aliases.get(tx, f"cookie {mark}")
    return CookieLine(*found.split()) if found else None
