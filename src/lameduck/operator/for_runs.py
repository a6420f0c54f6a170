"""The half of `Operator` that reads, settles, verifies and prunes runs."""

from collections.abc import Callable, Collection
from datetime import datetime
from typing import TYPE_CHECKING, Self

from lameduck import journal
from lameduck.api.stores import Location, open_store
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.core.steps import State
from lameduck.core.times import Span, span
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.jobs import attention
from lameduck.jobs.alerts import Channels
from lameduck.jobs.attention import Alert
from lameduck.operator import job_views, run_views
from lameduck.operator.job_views import JobView
from lameduck.operator.run_views import STATES, Page, ReceiptView, RunDetail, RunView, StepView
from lameduck.runs import recovery, transfers
from lameduck.store import run_tables, steps
from lameduck.store import runs as stored_runs
from lameduck.store.database import Mode, Tx
from lameduck.store.jobs import jobs
from lameduck.store.store import Store

if TYPE_CHECKING:
    from lameduck.operator.pruning import Pruning
    from lameduck.operator.verifying import Verification

PAGE = 50
LARGEST_PAGE = 10_000


def page_size(limit: int) -> int:
    return min(checks.count(limit, "limit", least=1), LARGEST_PAGE)


class RunOperator:
    def __init__(
        self,
        store: Location | Store | None = None,
        *,
        create: bool = False,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        checks.flags(create=create)
        self._store = open_store(store, create=create)
        self._clock = Clock(clock)

    @property
    def store(self) -> str:
        """Where the store is, without credentials."""
        return self._store.name

    def runs(
        self,
        states: Collection[str] = STATES,
        *,
        caller: str | None = None,
        needing: str | None = None,
        search: str | None = None,
        reason: str | None = None,
        limit: int = PAGE,
        after: str | None = None,
    ) -> Page[RunView]:
        """The latest first. ``needing`` is a capability, or a wildcard such as ``git/*``.

        ``search`` is any part of the id, in any case. ``reason`` is the code that it parked with.
        """
        if isinstance(states, str) or not set(states) <= set(STATES):
            raise ValueError(f"states must be a list of {', '.join(STATES)}, not {states!r:.80}")
        if reason and (reason := reason.upper()) not in Code.__members__:
            raise ValueError(f"reason must be one of {', '.join(Code)}, not {reason!r:.80}")
        part, size = search and checks.name(search, "the search"), page_size(limit)

        def read(tx: Tx) -> Page[RunView]:
            return run_views.page_of_runs(
                tx, states, size, after, caller, needing, search=part, code=reason
            )

        return self._store.transact(Mode.READ, read)

    def can_go_on(self, runs: Collection[RunView]) -> list[str]:
        """The ids of those of these runs that `ready` would list."""
        from lameduck.runs import readiness

        ids = [run.id for run in runs if run.state in run_views.STOPPED]
        return self._store.transact(Mode.READ, readiness.on_record, self._store, self._clock, ids)

    def jobs(self, *, limit: int = PAGE, after: str | None = None) -> Page[JobView]:
        """The unfinished runs of jobs, by id."""
        return self._store.transact(Mode.READ, job_views.page_of_jobs, page_size(limit), after)

    def job(self, run: str) -> JobView | None:
        """None unless the run is a job's, and is unfinished."""

        def read(tx: Tx) -> JobView | None:
            job = jobs.get(tx, _id(run))
            view = job_views.job_view(tx, job) if job else None
            return view if view and view.state in run_views.UNFINISHED else None

        return self._store.transact(Mode.READ, read)

    def conversations(self, run: str) -> dict[str, list[str]]:
        """An agent's latest conversations, each as lines: prompts, turns and tool calls."""
        from lameduck.runs.agents import transcripts

        return self._store.transact(Mode.READ, transcripts.of_run, _id(run))

    def ready(
        self, *, caller: str | None = None, limit: int = PAGE, after: str | None = None
    ) -> Page[RunView]:
        """Stopped runs that can go on, by what the store knows. The longest stopped first."""
        from lameduck.runs import readiness

        def read(tx: Tx) -> Page[RunView]:
            ids = readiness.on_record(tx, self._store, self._clock)
            return run_views.page_among(tx, ids, size, after, caller)

        size = page_size(limit)
        return self._store.transact(Mode.READ, read)

    def run(self, run: str) -> RunDetail:
        return self._store.transact(Mode.READ, run_views.run_detail, _id(run))

    def steps(self, run: str, *, limit: int = PAGE, after: str | None = None) -> Page[StepView]:
        """The latest first."""
        args = (_id(run), page_size(limit), after)
        return self._store.transact(Mode.READ, run_views.page_of_steps, *args)

    def step(self, run: str, key: str) -> StepView:
        """One step, with its arguments and result however large they are."""
        return self._store.transact(Mode.READ, run_views.one_step, _id(run), _key(key))

    def receipts(
        self, chain: str, *, limit: int = PAGE, after: str | None = None
    ) -> Page[ReceiptView]:
        """The oldest first. A chain is ``run:ID``, ``capability:NAME`` or ``draft:ID``."""
        args = (chain, page_size(limit), after)
        return self._store.transact(Mode.READ, run_views.page_of_receipts, *args)

    def handoff(self, run: str) -> Handoff:
        """A run that was killed, or that failed, is parked first. An outdated one is renewed."""
        held = self._store.transact(Mode.READ, _current_handoff, _id(run))
        return held or self._store.transact(Mode.SYNCED, recovery.handoff, run, self._clock.now())

    def resolve(
        self, run: str, key: str, *, happened: bool, result: object = None, seen: int | None = None
    ) -> StepView:
        """Say what became of a step whose outcome is unknown.

        With the ``send`` that was ``seen``, it is refused if the step has been sent again since.
        """

        def settle(tx: Tx) -> None:
            run_views.check_send(tx, run_chain(_id(run)), _key(key), seen)
            recovery.resolve(tx, run, key, happened, result, self._clock.now())

        checks.flag(happened, "happened")
        self._store.transact(Mode.SYNCED, settle)
        return self.step(run, key)

    def resolve_many(
        self, run: str, keys: Collection[str] | None = None, *, happened: bool
    ) -> list[str]:
        """`resolve` these steps, or all that are unknown, in one commit. Returns their keys."""
        if isinstance(keys, str):
            raise TypeError(f"keys must be a list, such as [{keys!r}]")
        named = None if keys is None else list(dict.fromkeys(map(_key, keys)))
        args = (_id(run), named, checks.flag(happened, "happened"), self._clock.now())
        return self._store.transact(Mode.SYNCED, _resolve_many, *args)

    def alerts(self, *, caller: str | None = None) -> list[Alert]:
        """What needs a person now, whether or not it was sent. Up to a hundred of each kind."""
        return self._store.transact(Mode.READ, attention.needed, caller, self._clock.now()).alerts

    def send_alerts(self, addresses: Collection[str]) -> None:
        """Send each of `alerts` to those of these Apprise addresses that have not had it."""
        channels = Channels(self._store, self._clock)
        channels.add_addresses(addresses)
        drive(channels.send())

    def discard(self, run: str, *, half_done: bool = False) -> None:
        """Give a stopped run up for good. One with a half-done group needs ``half_done``."""
        checks.flags(half_done=half_done)
        self._store.transact(Mode.SYNCED, recovery.discard, _id(run), half_done, self._clock.now())

    def needs_key(self, run: str) -> bool:
        """Whether it holds a secret, so that only a host with the same signing key resumes it."""
        return self._store.transact(Mode.READ, run_tables.holds_encrypted, _id(run))

    def transfer(self, run: str, to: Location) -> tuple[Handoff, str]:
        """Move a run that nobody owns. Returns its handoff in the other store, and that store."""
        self.handoff(run)  # So that no store is made for a run that cannot move.
        target = open_store(to)
        try:
            return transfers.transfer(self._store, target, run, self._clock.now()), target.name
        finally:
            target.close()

    def verify(
        self,
        runs: Collection[str] | None = None,
        *,
        trust: Collection[str] = (),
        progress: "Callable[[Verification], object] | None" = None,
    ) -> "Verification":
        """Check some runs' chains, or every chain. ``trust`` pins the keys that may have signed."""
        from lameduck.operator import verifying
        from lameduck.operator.signatures import trusted

        keys, only = trusted(trust), _ids(runs)
        for run in only or ():
            self._store.transact(Mode.READ, verifying.check_exists, run)
        chains = None if only is None else [run_chain(run) for run in only]
        return verifying.verify(self._store, chains, keys, progress)

    def prune(
        self,
        runs: Collection[str] | None = None,
        *,
        older_than: Span,
        keep_receipts: bool = False,
        transferred: bool = False,
        dry_run: bool = False,
        progress: "Callable[[Pruning], object] | None" = None,
    ) -> "Pruning":
        """Erase some finished runs, or all and the old receipts of capabilities."""
        checks.flags(keep_receipts=keep_receipts, transferred=transferred, dry_run=dry_run)
        from lameduck.operator import pruning

        now = self._clock.now()
        before = now - span(older_than, "older_than")
        order = pruning.Order(now, before, dry_run, keep_receipts, transferred)
        return pruning.prune(self._store, _ids(runs), order, progress)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _current_handoff(tx: Tx, run: str) -> Handoff | None:
    row = recovery.find(tx, run)
    stopped = row.state in (RunState.PARKED, RunState.TRANSFERRED)
    return stored_runs.handoff(tx, run) if stopped and not run_views.is_outdated(tx, row) else None


def _resolve_many(tx: Tx, run: str, keys: list[str] | None, happened: bool, now: int) -> list[str]:
    chain = run_chain(run)
    recovery.recover(tx, recovery.find(tx, run), now)
    if keys is None:
        keys = [step.key for step in steps.in_state(tx, chain, State.UNKNOWN)]
    for key in keys[:-1]:
        journal.resolve(tx, chain, key, happened, None, now, "operator")
    for key in keys[-1:]:  # The last brings the handoff up to date.
        recovery.resolve(tx, run, key, happened, None, now)
    return keys


def _id(run: str) -> str:
    return checks.name(run, "a run's id")


def _ids(runs: Collection[str] | None) -> list[str] | None:
    if isinstance(runs, str):
        raise TypeError(f"runs must be a list of ids, such as [{runs!r}]")
    return None if runs is None else [_id(run) for run in runs]


def _key(key: str) -> str:
    return checks.name(key, "a step's key")
