"""What the store calls a proxy's callers. No name lets anyone test a guess of a password.

A family is named without the secrets that the proxy is started with, so it outlasts their renewal.
A name is keyed if it covers a guessable secret. A caller that the store knew by another name keeps
that name, and with it all that binds it.
"""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from lameduck.core.codes import Code
from lameduck.core.relatives import relative
from lameduck.core.standing import Source
from lameduck.effects.flow import Flow, transact
from lameduck.errors import Refused, StoreError
from lameduck.store import relay, standings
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


def _restricted(tx: Tx, prefix: str) -> set[str]:
    imposed = standings.of_callers_like(tx, prefix, Source.OPERATOR)
    return {evidence.caller for evidence in imposed if evidence.standing.limits}


def _has_expired(tx: Tx, caller: str) -> bool:
    own = (one for one in standings.of_caller(tx, caller) if one.caller == caller)
    return any(one.standing.lost == Code.CREDENTIAL_EXPIRED for one in own)


class Launch(NamedTuple):
    """The server that a proxy is started for, and whose account it is reached with."""

    words: Sequence[str]
    """Its command, or its URL and headers, as typed. A format 1 store named callers by them."""
    masked: Sequence[str]
    subjects: Sequence[str]
    """What shows whose account it is, and outlasts a renewal."""
    account: str
    """A digest of all that may show it."""
    is_guessable: bool = False


class CallerNames:
    def __init__(self, store: Store, proxy: str, launch: Launch) -> None:
        self._store, self._proxy = store, proxy
        self._typed, self._masked = ascii(list(launch.words)), ascii(list(launch.masked))
        self.server = self._masked + "".join(map(ascii, launch.subjects))
        self._account = marks.keyed(launch.account) if launch.is_guessable else launch.account
        self._is_first = False
        self._chosen: dict[tuple[str, str], str] = {}

    def in_full(self, credential: str) -> str:
        return f"{self._proxy}@{digest(self.server, credential)[:24]}"

    def in_format_1(self, credential: str) -> str:
        return f"{self._proxy}@{digest(self._typed, credential)[:24]}"

    def in_folder(self, folder: str) -> Flow[tuple[str, str | None]]:
        """Of the one caller of a proxy on stdio, and its name in format 1 if that has holds.

        The first account to come has its family's own name. The second takes that over if the
        server has said that the first one's credential expired.
        """
        old, new = digest(self._typed, folder)[:12], digest(self.server, folder)[:12]

        def choose(tx: Tx) -> tuple[str, str | None]:
            self._note_restricted(tx)
            is_free = aliases.get(tx, self._first(old)) in (None, self._account)
            former = f"{self._proxy}@{old}"
            keeps = self._is_restricted(tx, old) or (is_free and aliases.knows(tx, former))
            latest = aliases.claim(tx, f"{self._proxy}@{new}", old if keeps else new)
            family = old if keeps else latest
            name = relative(family, "" if self._leads(tx, family) else digest(self._account))
            return name, former if relay.holds(tx, former) else None

        with suppress(StoreError):  # Reads go on, and a write is refused with its intent.
            return (yield from transact(self._store, Mode.WRITE, choose))
        return relative(new, digest(self._account)), f"{self._proxy}@{old}"

    def _leads(self, tx: Tx, family: str) -> bool:
        tx.lock(first := self._first(family))
        if aliases.claim(tx, first, self._account) == self._account:
            return True
        caller = f"{self._proxy}@{family}"
        if aliases.get(tx, f"several {caller}") or not _has_expired(tx, caller):
            aliases.claim(tx, f"several {caller}", "noted")
            return False
        aliases.put(tx, first, self._account, None)
        return True

    def in_editor(self, name: str) -> Flow[str]:
        """An editor is one person's, so it keeps its first ``name`` whatever its environment."""
        typed = marks.keyed(digest(self._typed)) if self._typed != self._masked else ""
        alias = f"editor {self._proxy}@{name.partition('.')[0]} {typed}"
        with suppress(StoreError):
            return (yield from transact(self._store, Mode.WRITE, aliases.claim, alias, name))
        return name

    def listen(self) -> Flow[None]:
        """Before `of`. For any account but the first, a caller with no credential is a relative."""

        def claim(tx: Tx) -> bool:
            self._note_restricted(tx)
            first = self._first(digest(self._masked)[:24])
            return aliases.claim(tx, first, self._account) == self._account

        with suppress(StoreError):
            self._is_first = yield from transact(self._store, Mode.SYNCED, claim)

    def of(self, first: str, present: str, former: str, account: str) -> Flow[str]:
        """Of a caller on HTTP, by the digests of its ``first`` and its ``present`` credential.

        ``former`` is what format 1 made of the present one. ``account`` tells it from relatives.
        """
        new, old = digest(self.server, first)[:24], digest(self._typed, former)[:24]
        keyless, _, mark = first.partition("/")
        if mark:  # It starts with what it has under other keys too, and then names its key.
            start, key = digest(self.server, keyless)[:8], mark[:4]
            new = start + key + new[:12]
            with suppress(StoreError):
                yield Job(self._store, Mode.READ, self._check, (start, key), brief=True)
        name = new if old == new else (yield from self._kept(old, new, is_split=present != former))
        family, _, apart = name.partition(".")
        parts = (apart, account, "" if first or self._is_first else self._account)
        return relative(family, digest(*parts) if any(parts) else "")

    def _kept(self, old: str, new: str, *, is_split: bool) -> Flow[str]:
        """An old name that ``is_split`` may have been several callers', who are now relatives."""

        def choose(tx: Tx) -> tuple[str, bool]:
            """The name, and whether to store it: a renewed credential will not lead to it."""
            kept, by_old = aliases.get(tx, alias), relative(old, new if is_split else "")
            is_new = not (kept or aliases.knows(tx, alias))
            if self._is_restricted(tx, old):
                return by_old, is_new
            if is_new and not is_split and aliases.knows(tx, f"{self._proxy}@{old}"):
                return old, True
            return kept or new, False

        alias = f"{self._proxy}@{new}"
        if (old, new) not in self._chosen:
            with suppress(StoreError):  # Reads go on, and a write is refused with its intent.
                name, to_store = yield from transact(self._store, Mode.READ, choose)
                if to_store:
                    yield from transact(self._store, Mode.SYNCED, aliases.claim, alias, name)
                self._chosen[old, new] = name
        if len(self._chosen) > _REMEMBERED:
            del self._chosen[next(iter(self._chosen))]
        return self._chosen.get((old, new), new)

    def _is_restricted(self, tx: Tx, old: str) -> bool:
        """By an operator, under its name of format 1, and that still stands."""
        caller = f"{self._proxy}@{old}"
        return bool(aliases.get(tx, f"restricted {caller}") and _restricted(tx, caller))

    def _note_restricted(self, tx: Tx) -> None:
        """Once: whom an operator had restricted by the names of format 1."""
        tx.lock(noted := f"restricted {self._proxy}")
        if not aliases.get(tx, noted):
            aliases.claim(tx, noted, "noted")
            for caller in _restricted(tx, f"{self._proxy}@"):
                aliases.claim(tx, f"restricted {caller}", "noted")

    def _first(self, family: str) -> str:
        return f"first {self._proxy}@{family}"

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
