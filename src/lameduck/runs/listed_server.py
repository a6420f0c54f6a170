"""A server whose tools are a program's steps: its listing, and what each run was planned by."""

from weakref import WeakKeyDictionary

from lameduck.capabilities import baselines, learning
from lameduck.capabilities.access import Access
from lameduck.core.contracts import Change, compare_call, digest
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import Json
from lameduck.core.mcp.proxied import Baseline
from lameduck.core.standing import EVERY, LISTING, Standing
from lameduck.core.times import SECOND
from lameduck.effects.flow import Flow, transact
from lameduck.runs.proxied import listings
from lameduck.runs.session import Session
from lameduck.store import standings
from lameduck.store.database import Mode, Tx

Tools = dict[str, Json]

_RENEW_BEFORE = 5 * SECOND
"""An absence is recorded again before it lapses, or a run would start on the chance of a return."""


class ListedServer:
    def __init__(self, access: Access, server: str, locked: Tools) -> None:
        self._access, self._server = access, server
        self.successors: set[str] = set()
        """Capabilities that a run may move to. Their absence is recorded before any does."""
        self._today: Tools = {}
        self._first: Tools = {}
        self._chosen: Tools = locked
        """Locked or accepted, so they come before what a run began with."""
        self._locked = set(locked)
        self._runs: WeakKeyDictionary[Session, dict[str, Baseline]] = WeakKeyDictionary()
        self._contracts: dict[str, str] = {}
        self._stated: dict[str, Standing] = {}
        self._revision: str | None = None
        """Of the store's standings, when they last agreed with the listing."""

    def take(self, tools: Tools, contracts: dict[str, str]) -> None:
        self._today, self._first = tools, tools | self._first
        prefix, self._revision = f"{self._server}/", None
        self._contracts = {prefix + name: it for name, it in contracts.items()}
        self._stated = {prefix + n: it for n, it in extension.stated_in(tools).items()}

    def accept(self, name: str) -> None:
        self._chosen[name] = self._today[name]
        self._runs.clear()

    def record(self) -> Flow[None]:
        """Make the store agree with the listing. If it does, nothing is written."""
        store = self._access.store
        if not (yield from transact(store, Mode.READ, self._agrees)):
            self._revision = yield from transact(store, Mode.WRITE, self._record)

    def _agrees(self, tx: Tx) -> bool:
        return standings.revision(tx) == self._revision and not self._absent(tx)

    def _record(self, tx: Tx) -> str:
        caller, now = self._access.caller, self._access.clock.now()
        listings.learn(tx, self._access, self._server, self._contracts, self._stated, self._today)
        for name in self._absent(tx):
            learning.record(tx, caller, name, listings.WITHDRAWN, now)
        return standings.revision(tx)

    def _absent(self, tx: Tx) -> list[str]:
        """The capabilities that some run has named, and whose absence is not on record."""
        caller, now = self._access.caller, self._access.clock.now()
        absent, named = [], self.successors.union(standings.mentioned(tx, caller))
        for name in sorted(named - self._contracts.keys()):
            if name.startswith(f"{self._server}/") and not name.endswith(EVERY):
                known = standings.get(tx, caller, name, LISTING)
                due = known is None or (known.retry or 0) < now + _RENEW_BEFORE
                if due and not listings.absence(tx, caller, name, now).granted:
                    absent.append(name)
        return absent

    def changes(
        self, session: Session | None, name: str, today: Json | None, arguments: Json
    ) -> Flow[list[Change]]:
        """What makes a call mean something else than planned. A restart accepts nothing."""
        offered = self._chosen.get(name) or self._first.get(name)
        if today is None or offered is None:
            return []
        if session is None:
            return self._compare(name, offered, today, arguments)
        store, kept = self._access.store, self._runs.setdefault(session, {})
        if name not in kept:
            kept[name] = yield from transact(store, Mode.WRITE, self._begin, session, name, offered)
        if kept[name].began == self._contracts.get(f"{self._server}/{name}"):
            return []
        believed = yield from transact(store, Mode.READ, baselines.believed, kept[name])
        return [one for old in believed for one in self._compare(name, old, today, arguments)]

    def _compare(
        self, name: str, old: baselines.Definition, today: Json, arguments: Json
    ) -> list[Change]:
        """The SDK checks a result against the latest listing, but the program reads it."""
        return compare_call(old, today, arguments, validated=False, pinned=name in self._locked)

    def _begin(self, tx: Tx, session: Session, name: str, offered: Json) -> Baseline:
        tx.lock(session.chain)
        capability, chosen = f"{self._server}/{name}", name in self._chosen
        return baselines.begin(tx, session.id, capability, digest(offered), offered, chosen=chosen)
