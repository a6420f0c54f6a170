"""One entry into a run, as its owner holds it in memory."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from lameduck import telemetry
from lameduck.core import checks
from lameduck.core.handoff import Handoff
from lameduck.core.leases import Held
from lameduck.core.policy import Policy
from lameduck.core.receipts import run_chain
from lameduck.core.standing import Standing
from lameduck.core.steps import RunState, Step, idempotency_key
from lameduck.core.verdict import Verdict
from lameduck.flows.access import Access, View
from lameduck.flows.clearance import Clearance
from lameduck.flows.shortlist import Shortlist
from lameduck.flows.tools import Tool
from lameduck.flows.workload import Workload
from lameduck.store.database import Tx
from lameduck.store.ledger import Ledger

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Invocation = tuple[Tool[..., Any], tuple[Any, ...], dict[str, Any]]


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


class Session:
    """A ``firm`` one keeps its run while it lives, where a proxy's may be taken by another window.

    A ``shared`` one has no single owner, and an ``observe`` one records but stops nothing.
    """

    def __init__(
        self,
        access: Access,
        run: str,
        policy: Policy,
        needs: dict[str, int] | None = None,
        *,
        firm: bool = False,
        shared: bool = False,
        observe: bool = False,
    ) -> None:
        self.access, self.store, self.clock = access, access.store, access.clock
        self.id = checks.name(run, "a run's id")
        self.chain = run_chain(run)
        self.policy, self.declared = policy, needs
        self.firm, self.shared, self.observe = firm, shared, observe
        self.loop: AbstractEventLoop | None = None
        self.owner: str | None = None
        self.nonce = ""
        self.state: str = RunState.RUNNING
        self.closing = False
        self.new = False
        """This entry made the run."""
        self.span = telemetry.NO_SPAN

        self.totals: dict[str, int] = {}
        """Replaced, never changed in place."""
        self.spent: Counter[str] = Counter()
        """Steps that need not be made again, from any entry."""
        self.passed: Counter[str] = Counter()
        """Steps that this entry has made or replayed."""
        self.flying: Counter[str] = Counter()
        self.skipped: set[str] = set()
        """Keys that failed and count as spent, since the program may well go on without them."""
        self.depends: set[str] = set()
        self.reserved: dict[str, int] = {}
        self.saved: dict[str, bytes] = {}

        self.busy: dict[str, object] = {}
        """The keys that a task or thread is in."""
        self.groups: set[Group] = set()
        self.leases: dict[str, dict[str, Held]] = {}
        """By group, then by provider."""
        self.tools: dict[tuple[str, str], Tool[..., Any]] = {}
        self.probed: set[str] = set()
        self.noted: set[tuple[object, ...]] = set()
        self.answered: int | None = None
        """When all of its capabilities were last seen at once, as a listing does."""

        self.refusal: Verdict | None = None
        """What stopped the last step, if none has been admitted since."""
        self.handoff: Handoff | None = None
        self.ledger = Ledger(self.chain)
        self.changes = 0
        self.changes_handed_off = -1
        self.entered = self.last_step = self.last_planned_step = 0
        self.clearances: dict[str, Clearance] = {}
        self.shortlist: Shortlist | None = None
        self.workload = Workload()
        self._limited: tuple[View, dict[str, int], frozenset[str]] | None = None

    def left(self, capability: str) -> int:
        left = self.totals.get(capability, 0) - self.spent.get(capability, 0)
        return left if left > 0 else 0

    def limited(self, view: View) -> frozenset[str]:
        """The needs that a standing limits. The others cannot change a verdict."""
        known, totals = self._limited, self.totals
        if known and known[0] is view and (known[1] is totals or known[1].keys() == totals.keys()):
            names = known[2]
        else:
            names = frozenset(name for name in totals if view.of(name)[2])
        self._limited = (view, totals, names)
        return names

    def assign(self, tx: Tx, **fields: object) -> None:
        """Change fields for as long as the transaction stands."""
        before = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        tx.on_rollback.append(lambda: vars(self).update(before))


def count(tx: Tx, counter: Counter[str], name: str, by: int) -> None:
    """Counted inside the transaction, so that the next one sees these and the quota agree."""
    counter[name] += by
    tx.on_rollback.append(lambda: counter.subtract({name: by}))


def include(tx: Tx, members: set[Any], member: object) -> None:
    members.add(member)
    tx.on_rollback.append(lambda: members.discard(member))


class Attempt(Struct, eq=False):
    """The step that is being called, as `current_step` gives it."""

    session: Session
    step: Step
    lease: str | None = None
    """The id of the lease that covers the call. Send it on to the provider."""
    reports: list[tuple[str, Standing]] = field(default_factory=list)
    """(capability, standing): what the call's answers said. Recorded with its outcome."""
    witness: Callable[[BaseException], bool] | None = None
    """An adapter that watched the call. Given its error, says whether nothing happened."""
    stop: Verdict | None = None
    """Why an adapter did not make this one call. The run parks, and no loss is remembered."""

    def __repr__(self) -> str:
        return f"<step {self.key!r} of run {self.run!r}>"  # Not its arguments.

    @property
    def run(self) -> str:
        return self.session.id

    @property
    def key(self) -> str:
        return self.step.key

    @property
    def capability(self) -> str:
        return self.step.capability

    @property
    def attempt(self) -> int:
        """1, and one more each time that the step's group was undone."""
        return self.step.attempt

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this attempt. Send it on to a service that takes one."""
        return idempotency_key(self.session.nonce, self.step)
