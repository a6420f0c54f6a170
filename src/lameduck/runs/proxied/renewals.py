"""A renewed token is the caller that it was, in every replica and after a restart."""

from lameduck.core.times import HOUR
from lameduck.effects.flow import Flow, transact
from lameduck.store.database import Mode, Tx
from lameduck.store.proxied import aliases
from lameduck.store.store import Store

_KEPT = 90 * 24 * HOUR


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
