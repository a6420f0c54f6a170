"""A renewed token is the caller that it was, in every replica and after a restart."""

from lameduck.core.times import HOUR
from lameduck.effects.flow import Flow, transact
from lameduck.runs.proxied.caller_names import digest
from lameduck.store.database import Mode, Tx
from lameduck.store.proxied import aliases
from lameduck.store.store import Store

_KEPT = 90 * 24 * HOUR
_KEPT_COOKIES = 128
"""Of one sign-in, the latest. Requests that are sent together are each given another."""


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

    def first_cookie(self, cookie: str) -> Flow[str | None]:
        """A digest of the one that it goes back to, if it has replaced any."""
        return transact(self._store, Mode.READ, aliases.get, f"cookie {self._mark(cookie)}")

    def replace_cookie(self, old: str, new: str) -> Flow[None]:
        def write(tx: Tx) -> None:
            tx.lock(f"aliases {self._server}")
            aliases.forget_lapsed(tx, now := tx.now())
            first = aliases.get(tx, f"cookie {self._mark(old)}") or self._mark(old)
            if aliases.get(tx, f"cookie {self._mark(new)}") not in (None, first):
                return  # Others have been given it too, and must keep their names.
            earlier = (aliases.get(tx, f"cookies {first}") or "").split()
            latest = list(dict.fromkeys([self._mark(new), self._mark(old), *earlier]))
            for mark in latest[_KEPT_COOKIES:]:
                aliases.delete(tx, f"cookie {mark}")
            aliases.put(tx, f"cookie {latest[0]}", first, now + _KEPT)
            aliases.put(tx, f"cookies {first}", " ".join(latest[:_KEPT_COOKIES]), now + _KEPT)

        return transact(self._store, Mode.WRITE, write)

    def _mark(self, cookie: str) -> str:
        return digest(self._server, cookie)[:32]
