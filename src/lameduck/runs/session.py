"""A session is one entry into a run, as its owner holds it in memory."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct, field

from lameduck import telemetry
from lameduck.capabilities.access import Access
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.handoff import Handoff
from lameduck.core.leases import HeldLease
from lameduck.core.policy import Policy
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.core.secrets.known import KnownSecrets
from lameduck.core.steps import Step
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, assign
from lameduck.errors import Refused
from lameduck.runs import states
from lameduck.runs.plan import Plan
from lameduck.store import runs, standings
from lameduck.store.database import Tx
from lameduck.store.failures.step_errors import KeptError
from lameduck.store.runs import NeedRow
from lameduck.store.step_index import StepIndex
from lameduck.store.steps import StepOutline

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

Invocation = tuple[Tool[..., Any], tuple[Any, ...], dict[str, Any]]


class Ownership(Enum):
    EXCLUSIVE = auto()
    """The owner keeps the run for as long as it lives."""
    YIELDING = auto()
    """Another process may take the run over, as one editor's window does from another."""
    SHARED = auto()
    """The run is open in several replicas of a proxy at once."""


class Group:
    """One ``with run.together()``."""

    def __init__(self, session: "Session", needs: dict[str, int] | None) -> None:
        self.session = session
        self.needs = needs
        self.id: str | None = None
        """The key of its first step."""
        self.ids: set[str] = set()
        """With those that its steps were stored under, if they came in another order then."""
        self.passed: Counter[str] = Counter()
        self.undo: dict[str, int] = {}
        """The calls that undoing all of it would take."""
        self.undo_met: Counter[str] = Counter()
        """Those for the steps that it has come to, which may be more than it planned."""
        self.calls: dict[str, Invocation] = {}
        self.results: dict[str, Any] = {}
        self.passed_as: dict[str, dict[str, bytes]] = {}
        """By key, the arguments that an undo asks for, in case the program reuses them."""
        self.admitted = False
        self.closed = False
        self.busy: set[str] = set()
        self.unknown: set[str] = set()
        self.stop: BaseException | None = None
        """Why one of its steps was not made, even if the program caught that."""

    def left(self) -> dict[str, int]:
        return {name: max(n - self.passed[name], 0) for name, n in (self.needs or {}).items()}


class Active(Struct):
    """The steps and groups that are under way."""

    keys: dict[str, object] = {}
    """Those that a task or thread is in."""
    writes: set[str] = set()
    """Those whose function may be acting, even if nobody waits for it any more."""
    groups: set[Group] = set()
    leases: dict[str, dict[str, HeldLease]] = {}
    """By group, then by provider."""
    tools: dict[tuple[str, str], Tool[..., Any]] = {}
    """Those that steps were made with, by capability and name."""
    agents: dict[object, Any] = {}
    """The conversations of agents, and what their adapters hold of them."""
    moved: dict[str, str] = {}
    """For each capability that the run has left, its successor."""
    secrets: KnownSecrets = field(default_factory=KnownSecrets)
    """Those that its steps have been given or have returned."""


class EarlierRollback(Struct):
    """One that an earlier entry went on from. See `failures.rollbacks`."""

    kept: KeptError
    undone: dict[str, Step]
    writes_ahead: set[str]
    """The keys of those that the program has yet to come to."""
    errors_after: list[KeptError] = []
    """Up to the next rollback."""


class ExpectedWrite(Struct):
    """One that followed a step which may now end otherwise. See `failures.detours`."""

    key: str
    tool: tuple[str, str]
    after: str
    """The key of that step."""
    ahead: list[str] | None
    """The capabilities that the run had stopped for: none if it finished. None if unknown."""


class Path(Struct):
    """The errors that decide which way the program goes. See `failures.paths`."""

    ahead: dict[str, list[KeptError]] = {}
    """By key, those of earlier entries that this one is to be given."""
    pending: dict[tuple[str, str], KeptError] = {}
    """By key and digest, those of this entry that no write has followed yet."""
    followed_by: dict[str, Callable[[str, object], bool]] = {}
    """By key, where not every write follows the error: asked with its key and its outer step."""
    numbers: Iterator[int] = field(default_factory=lambda: count(1))
    writes: int = 0
    """How many have been made or replayed while errors were ahead."""
    given_at: dict[str, int] = {}
    """By key, ``writes`` when its error was last replayed."""
    needs: Counter[str] = field(default_factory=Counter)
    """How often each need has been asked for, since a need has no key."""
    unreadable: dict[str, str] = {}
    """By key, the refusals that the program was given in place of a result that it had before."""
    last_write: int = 0
    """The receipt of the latest write that stood when the run was entered."""
    reached: set[str] = set()
    """The keys that a resumed program has come to."""
    ended_as: str = ""
    """The run's state when it was entered."""
    expected: dict[str, dict[str, ExpectedWrite]] = {}
    """By the item that their keys name, then by key."""
    earlier: list[StepOutline] | None = None
    """The steps of earlier entries, once something has asked."""
    rollbacks: list[EarlierRollback] = []
    """Those that lie ahead."""
    has_inner_runs: bool = False
    """Another run was entered after one of its errors. See `failures.inner_runs`."""


class Stop(Struct):
    """Why the run stopped, and how far its handoff is out of date."""

    index: StepIndex
    verdict: Verdict | None = None
    """What stopped a step, unless the program has gone on from that."""
    of_writes: dict[str, Verdict] = {}
    """By key, what stopped the writes that the program has found no way round."""
    handoff: Handoff | None = None
    changes: int = 0
    changes_handed_off: int = -1
    secrets: deque[str] = field(default_factory=lambda: deque(maxlen=1000))
    """What the error that ends the entry may quote: those of its job, and of steps that raised."""
    private: bool = False
    """A tool raised whose errors may not be stored, so only the type of that error is kept."""

    def keep_for(self, key: str) -> None:
        """It was a write that was stopped."""
        if self.verdict and self.verdict.code != Code.OUTCOME_UNKNOWN:
            self.of_writes[key] = self.verdict

    def clear(self) -> None:
        self.verdict, self.of_writes = None, {}

    def pass_unknown(self) -> None:
        """The program has got past the unknown write that stopped it, if one did."""
        if self.verdict and self.verdict.code == Code.OUTCOME_UNKNOWN:
            self.verdict = None


class OfJob(Protocol):
    """What a job adds to an entry into its run."""

    stopping: "Future[None]"
    """Once it is done, the run parks at its next safe point."""

    def entered(self, tx: Tx, session: "Session") -> None: ...
    def left(self, tx: Tx, session: "Session", error: BaseException | None) -> None: ...


class EntryState(Struct):
    """What holds for this one entry, from entering the run to leaving it."""

    declared: dict[str, int] | None
    """The needs that it was entered with."""
    loop: "AbstractEventLoop | None" = None
    new: bool = False
    """It made the run."""
    take_over: bool = False
    """The run may be another caller's, and becomes this one's."""
    retry_failed: bool | frozenset[str] = False
    """Steps are tried again although the program went on from their errors: all, or these."""
    job: OfJob | None = None
    send_alerts: Callable[[], Flow[None]] | None = None
    """Follows an entry that leaves the run unfinished."""
    closing: bool = False
    left: bool = False
    """No call starts any more, though the run stays owned while a write is under way."""
    lingers: bool = False
    """It was left before one of its writes had ended."""
    span: telemetry.Span = telemetry.NO_SPAN
    probed: set[str] = set()
    noted: set[tuple[object, ...]] = set()
    """The findings that have a receipt."""

    def retries(self, key: str) -> bool:
        retry = self.retry_failed
        return retry if isinstance(retry, bool) else key in retry


class Session:
    """One entry into a run. With ``observe`` it records its verdicts, and they stop nothing."""

    def __init__(
        self,
        access: Access,
        run: str,
        policy: Policy,
        needs: dict[str, int] | None = None,
        *,
        ownership: Ownership = Ownership.EXCLUSIVE,
        observe: bool = False,
    ) -> None:
        self.access = access
        self.id = checks.name(run, "a run's id")
        self.chain = run_chain(run)
        self.ownership, self.observe = ownership, observe
        self.owner: str | None = None
        self.nonce = ""
        self.state: str = RunState.RUNNING
        self.saved: dict[str, bytes] = {}
        self.plan = Plan(access, run, policy)
        self.active = Active()
        self.path = Path()
        self.stop = Stop(StepIndex(self.chain))
        self.entry = EntryState(needs)

    @property
    def shared(self) -> bool:
        return self.ownership is Ownership.SHARED

    def move(self, tx: Tx, state: RunState, facts: Mapping[str, object] | None = None) -> None:
        states.move(tx, self.id, self.state, state, self.access.clock.now(), facts)
        assign(tx, self, state=state)

    def set_needs(self, tx: Tx, totals: dict[str, int], before: Mapping[str, int | None]) -> None:
        plan = self.plan
        changed = dict(totals.items() ^ before.items()) if plan.totals else {**before, **totals}
        for name in changed:
            declared = (self.entry.declared or {}).get(name)
            need = NeedRow(name, declared, totals.get(name), int(name in plan.depends))
            runs.put_need(tx, self.id, need)
            if name not in before:
                standings.mention(tx, name, self.access.caller)
        assign(tx, plan, totals=totals)

    def fence(self, tx: Tx) -> None:
        """Lock the run, and make sure that it is still this session's."""
        tx.lock(self.chain)
        row = runs.get(tx, self.id)
        self.check_owner(row.owner if row else None)

    def check_owner(self, stored: str | None) -> None:
        if self.owner is None or (stored is None and self.entry.left and not self.shared):
            raise Refused(Code.RUN_CLOSED, f"Run {self.id!r} has been left. Enter it again.")
        if stored != self.owner and not self.shared:
            message = f"Run {self.id!r} has another owner now. Leave it to them."
            raise Refused(Code.RUN_BUSY, message)
