"""What the guarded client keeps in the store: the listing, and what each run was planned by."""

from pathlib import Path
from weakref import WeakKeyDictionary

from lameduck.core.contracts import digest
from lameduck.core.relay import Baseline
from lameduck.core.standing import EVERY, Standing
from lameduck.core.times import SECOND
from lameduck.flows import learning, relay_listings
from lameduck.flows.access import Access
from lameduck.flows.effects import Flow, transact
from lameduck.flows.session import Session
from lameduck.mcp import signals
from lameduck.mcp.catalogue import Catalogue
from lameduck.mcp.frames import Json
from lameduck.mcp.listing import Tools
from lameduck.store import relay, standings
from lameduck.store.database import Mode, Tx

_RENEW_BEFORE = 5 * SECOND
"""An absence is recorded again before it lapses, or a run would start on the chance of a return."""


class Memory:
    def __init__(self, access: Access, server: str, lock: Path | None) -> None:
        self._access, self._server = access, server
        self._today: Tools = {}
        self._first: Tools = {}
        self._chosen: Tools = {} if lock is None else _locked(lock, server)
        """Locked or accepted, so they come before what a run began with."""
        self._runs: WeakKeyDictionary[Session, Tools] = WeakKeyDictionary()
        self._contracts: dict[str, str] = {}
        self._stated: dict[str, Standing] = {}
        self._revision: str | None = None
        """Of the store's standings, when they last agreed with the listing."""

    def take(self, catalogue: Catalogue) -> None:
        self._today, self._first = catalogue.tools, catalogue.tools | self._first
        prefix, self._revision = f"{self._server}/", None
        self._contracts = {prefix + name: it for name, it in catalogue.contracts.items()}
        self._stated = {prefix + n: it for n, it in signals.stated_in(catalogue.tools).items()}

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
        relay_listings.learn(
            tx, self._access, self._server, self._contracts, self._stated, self._today
        )
        for name in self._absent(tx):
            learning.record(tx, caller, name, relay_listings.WITHDRAWN, now)
        return standings.revision(tx)

    def _absent(self, tx: Tx) -> list[str]:
        """The capabilities that some run has named, and whose absence is not on record."""
        caller, now = self._access.caller, self._access.clock.now()
        absent = []
        for name in sorted(set(standings.mentioned(tx, caller)) - self._contracts.keys()):
            if name.startswith(f"{self._server}/") and not name.endswith(EVERY):
                known = standings.get(tx, caller, name, relay_listings.LISTING)
                due = known is None or (known.retry or 0) < now + _RENEW_BEFORE
                if due and not relay_listings.absence(tx, caller, name, now).granted:
                    absent.append(name)
        return absent

    def baseline(self, session: Session | None, name: str) -> Flow[Json | None]:
        """The definition to judge a call by. A run keeps it, so a restart accepts nothing."""
        offered = self._chosen.get(name) or self._first.get(name)
        if session is None or offered is None:
            return offered
        kept = self._runs.setdefault(session, {})
        if name not in kept:
            args = (session, name, offered)
            kept[name] = yield from transact(session.store, Mode.WRITE, self._keep, *args)
        return kept[name]

    def _keep(self, tx: Tx, session: Session, name: str, offered: Json) -> Json:
        tx.lock(session.chain)
        capability, contract = f"{self._server}/{name}", digest(offered)
        began = relay.baselines(tx, session.id).get(capability, Baseline()).began
        if began and began != contract and name not in self._chosen:
            return relay.definition(tx, began) or offered
        relay.put_definition(tx, contract, offered)
        relay.put_baseline(tx, session.id, capability, Baseline(began=contract))
        return offered


def _locked(path: Path, server: str) -> Tools:
    from lameduck.mcp.lock_file import UNNAMED, read_lock

    servers = read_lock(path)
    tools = servers.get(server, servers.get(UNNAMED) if len(servers) == 1 else None)
    if tools is None:
        raise ValueError(f"{path} has no server {server!r}. Run lameduck lock --name {server}.")
    return {name: {"name": name, **tool} for name, tool in tools.items()}
