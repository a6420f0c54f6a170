"""The receiving end of a notice."""

import os
from collections.abc import Callable
from datetime import datetime
from hashlib import sha256

from lameduck.api.notices.issuers import Issuers
from lameduck.api.settings import find_settings
from lameduck.api.stores import Location, open_store
from lameduck.capabilities import notices
from lameduck.core.notices import changes
from lameduck.effects.flow import Clock
from lameduck.errors import SettingsError
from lameduck.store.database import Mode
from lameduck.store.store import Store


class Receiver:
    """Takes notices from the issuers in the file ``settings``, by default lameduck.toml."""

    def __init__(
        self,
        store: Location | Store | None = None,
        *,
        settings: str | os.PathLike[str] | None = None,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        found = find_settings(settings)
        if not (found and found.notices and found.notices.issuers):
            raise SettingsError("No issuer is trusted. Add [[notices.issuers]] to lameduck.toml.")
        self._audience, self._issuers = found.notices.audience, Issuers(found.notices.issuers)
        if store is None and not os.environ.get("LAMEDUCK_STORE"):
            store = found.store
        self._store, self._clock = open_store(store), Clock(clock)

    def receive(self, notice: str | bytes) -> bool:
        """Verify a notice and store it durably. Returns whether it changed anything.

        Raises `Rejected`, or `OSError` if the issuer's keys cannot be had just now.
        """
        text = (notice.encode(errors="replace") if isinstance(notice, str) else notice).strip()
        issuer, claims, key = self._issuers.verify(text)
        now = self._clock.now()
        found = changes(claims, issuer, self._audience, now)
        if not found:
            return False
        # With the key beside it, anyone can check the signature later. A notice grants nothing.
        proof = {"issuer": issuer.issuer, "id": claims["jti"], "notice": text.decode(), "jwk": key}
        digest = sha256(f"{issuer.issuer}\0{claims['jti']}".encode()).hexdigest()
        return self._store.transact(Mode.SYNCED, notices.accept, digest, found, proof, now) > 0
