"""A proxy's run: opening it, keeping its journal bounded, and closing it."""

import os
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from msgspec import Struct

from lameduck import journal
from lameduck.capabilities import widening
from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.mcp.proxied import KEPT_RECEIPTS
from lameduck.core.policy import Policy
from lameduck.core.receipts import run_chain
from lameduck.core.relatives import family_of
from lameduck.core.responses import Rule
from lameduck.core.run_states import CLOSED, RunState
from lameduck.core.times import DAY
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, assign, transact
from lameduck.errors import Refused
from lameduck.runs import entries, leaving, recovery, states
from lameduck.runs.monitor import Monitor
from lameduck.runs.session import Ownership, Session
from lameduck.store import audit, demand, receipts, relay, runs, steps
from lameduck.store.database import Mode, Tx
from lameduck.store.keys import Signer, signer
from lameduck.store.runs import RunRow

T = TypeVar("T")

KEPT_FOR = 30 * DAY
KEPT_RUNS = 200
"""Of all proxies' finished runs, the latest."""
TRIM_EVERY = 250
_PRUNED_AT_ONCE = 10
_TIDIED_AT_ONCE = 200


class CallerTerms(Struct):
    """What a proxy keeps of one caller, and who else that caller may be."""

    key: Signer
    family: str
    """The name that it has in common with its relatives."""
    keeps_arguments: bool = False
    """Also after a write's outcome is known."""
    kin: str | None = None
    """A name for all the callers that may be this one."""
    former: str | None = None
    """Its name in a format 1 store."""
    keyless: str | None = None
    """If its name is keyed, one for all who differ from it only in a guessable secret."""
    is_steady: bool = True
    """What tells it from its relatives is not likely to change from one try to the next."""


class ProxiedRun:
    """The run behind one client. A ``shared`` one is open in several replicas at once.

    It is in the store only once it has been entered. Its session can judge a listing before that.
    """

    def __init__(
        self, access: Access, server: str, name: str, *, shared: bool, observe: bool
    ) -> None:
        self.access, self.store, self.caller = access, access.store, access.caller
        self.server, self.shared, self.observe = server, shared, observe
        self.name = name
        self.holder = name if shared else relay.OF_PROCESS + self.store.new_owner()
        """Whose baselines count. A window keeps its own when it takes over another run."""
        self.monitor = Monitor(access)
        # A key that cannot be made has to show at the start.
        self.terms = CallerTerms(signer(), family_of(self.caller))
        self.entered = False
        self.calls = 0
        self.rules: tuple[Rule, ...] = ()
        """The user's, for reading answers."""
        self.suffixes = map(f"{os.urandom(3).hex()}-{{}}".format, count(1))
        """Of its calls' keys."""
        self.session = self.new_session(name)

    def write(self, body: Callable[..., T], *args: object) -> Flow[T]:
        """Run ``body(tx, run, *args)`` in a transaction."""
        return transact(self.store, Mode.WRITE, body, self, *args)

    def read(self, body: Callable[..., T], *args: object) -> Flow[T]:
        return transact(self.store, Mode.READ, body, self, *args)

    def new_session(self, run: str, needs: dict[str, int] | None = None) -> Session:
        ownership = Ownership.SHARED if self.shared else Ownership.YIELDING
        return Session(self.access, run, Policy(), needs, ownership=ownership, observe=self.observe)

    def adopt(self, session: Session) -> None:
        self.session, self.entered = session, True
        if session.plan.totals or self.access.probes.watches:
            self.monitor.add(session)


def enter(run: ProxiedRun) -> Flow[None]:
    run_id = yield from transact(run.store, Mode.WRITE, _prepare, run)
    session = run.new_session(run_id)
    yield from entries.enter(session, judged=False)
    if run.shared:
        yield from transact(run.store, Mode.WRITE, _wake, session)
        run.holder = run_id
    else:  # A new credential in the server's settings takes a restart.
        yield from widening.doubt(run.access, f"{run.server}/*")
    run.adopt(session)


def leave(run: ProxiedRun, *, for_good: bool) -> Flow[None]:
    if for_good and not run.shared:
        yield from transact(run.store, Mode.WRITE, relay.drop_baselines, run.holder)
    if not run.entered:
        return
    session, run.entered = run.session, False
    run.monitor.discard(session)
    if session.state == RunState.PARKED and session.stop.handoff:
        session.stop.verdict = Verdict.of(list(session.stop.handoff.findings))
    row = yield from transact(run.store, Mode.READ, runs.get, session.id)
    if row and row.state not in CLOSED:
        yield from leaving.leave(session, None)
    elif session.owner:
        run.store.drop_owner(session.owner)
        session.owner = None


def catch_up(run: ProxiedRun, *, counting: bool = False) -> Flow[None]:
    """Take the plan from the store, where other replicas change it too, or leave the run."""
    if not (yield from transact(run.store, Mode.READ, recount, run.session, counting)):
        yield from transact(run.store, Mode.WRITE, _wake, run.session)


def recount(tx: Tx, session: Session, counting: bool = False) -> bool:
    """False if the run has no owner any more."""
    row = runs.get(tx, session.id)
    if row is None or row.state in CLOSED or (row.owner != session.owner and not session.shared):
        raise Refused(Code.RUN_CLOSED, f"Run {session.id!r} was left or taken over.")
    needs = runs.needs(tx, session.id)
    totals = {need.capability: need.total for need in needs if need.total is not None}
    session.plan.depends.update(need.capability for need in needs if need.depends)
    if totals != session.plan.totals:
        assign(tx, session.plan, totals=totals)
    if row.state != session.state:
        assign(tx, session, state=row.state)
        assign(tx, session.stop, handoff=runs.handoff(tx, session.id))
    if totals or counting:
        spent = steps.tally(tx, session.chain)[1]
        session.plan.spent.clear()
        session.plan.spent.update(spent)
        session.plan.passed = Counter(spent)
    return row.owner is not None


def trim(tx: Tx, session: Session, now: int) -> None:
    """Drop old settled calls, and take them off the plan so that what is left stays the same."""
    first = receipts.last(tx, session.chain)[0] - KEPT_RECEIPTS + 1
    if first > 1:
        done = relay.drop_steps(tx, session.chain, first)
        receipts.trim(tx, session.chain, KEPT_RECEIPTS)
        planned = [n for n in runs.needs(tx, session.id) if n.total and done[n.capability]]
        for need in planned:
            total = max((need.total or 0) - done[need.capability], 0)
            runs.put_need(tx, session.id, need._replace(total=total))
        if planned:
            recount(tx, session)
    relay.forget_lapsed(tx, session.access.caller, now)
    if len(session.entry.noted) > KEPT_RECEIPTS:
        session.entry.noted.clear()


def has_work_left(tx: Tx, run_id: str) -> bool:
    totals = {need.capability: need.total for need in runs.needs(tx, run_id) if need.total}
    spent = steps.tally(tx, run_chain(run_id))[1] if totals else Counter()
    return any(spent[name] < totals[name] for name in totals) or bool(runs.saved(tx, run_id))


def _was_dropped(tx: Tx, row: RunRow) -> bool:
    stopped = row.state == RunState.RUNNING or row.code in (Code.INTERRUPTED, Code.OUTCOME_UNKNOWN)
    return stopped and not tx.alive(row.owner)


def is_over(tx: Tx, row: RunRow, now: int) -> bool:
    """Clients kill their servers at will, so a dead run that leaves nothing open has finished."""
    return (
        _was_dropped(tx, row)
        and not relay.held_keys(tx, row.caller, run_chain(row.id), now)
        and not has_work_left(tx, row.id)
    )


def tidy(tx: Tx, run_id: str, now: int) -> None:
    """Finish or park a run whose proxy has gone."""
    row, chain = recovery.find(tx, run_id), run_chain(run_id)
    if not _was_dropped(tx, row):
        return
    for step in journal.abandon(tx, chain, now, dead_only=True):
        server = step.capability.partition("/")[0]
        relay.count(tx, server, row.caller, step.started, "calls")
        relay.count(tx, server, row.caller, step.started, "lost_answers")
    if not is_over(tx, row, now):
        recovery.recover(tx, row, now)
        return
    states.move(tx, run_id, row.state, RunState.FINISHED, now)
    receipts.seal(tx, chain)
    runs.release(tx, run_id)
    demand.unreserve(tx, run_id)


def tidy_earlier(tx: Tx, run: ProxiedRun) -> None:
    """Put in order what the caller's earlier proxies have left."""
    now = run.access.clock.now()
    relay.forget_lapsed(tx, run.caller, now)
    if not run.shared:
        relay.drop_dead_baselines(tx)
        for row in relay.unfinished(tx, run.caller):
            tidy(tx, row.id, now)


def prune(tx: Tx, run: ProxiedRun) -> None:
    """Each new run makes room for itself, and for a few more."""
    now = run.access.clock.now()
    if relay.claim_sweep(tx, now):
        for row in relay.open_runs(tx, _TIDIED_AT_ONCE):  # Their callers may never come back.
            if row.updated < now - DAY and is_over(tx, row, now):
                tidy(tx, row.id, now)
        relay.sweep(tx, now)
    for run_id in relay.old_runs(tx, now - KEPT_FOR, KEPT_RUNS, _PRUNED_AT_ONCE):
        tx.lock(run_chain(run_id))
        found = runs.get(tx, run_id)
        if found and found.state == RunState.FINISHED and not tx.alive(found.owner):
            relay.drop_run(tx, run_id)


def _prepare(tx: Tx, run: ProxiedRun) -> str:
    tidy_earlier(tx, run)
    run_id, number = run.name, 1
    while (used := runs.get(tx, run_id)) and (used.state in CLOSED or not run.shared):
        number += 1
        run_id = f"{run.name}-{number}"
    audit.mark_relayed(tx, run_id, shared=run.shared)
    return run_id


def _wake(tx: Tx, session: Session) -> None:
    """A caller's run goes on whenever the caller comes back, unless its plan is parked."""
    row = recovery.find(tx, session.id)
    recount(tx, session)
    row.owner = session.owner
    runs.put(tx, row)
    trim(tx, session, session.access.clock.now())
    if session.state == RunState.PARKED and has_work_left(tx, session.id):
        assign(tx, session.stop, handoff=runs.handoff(tx, session.id))
    elif session.state != RunState.RUNNING:
        session.move(tx, RunState.RUNNING)
