"""What an adapter asks of `calls.begin`, and the answers that it can get."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from msgspec import Struct

from lameduck import telemetry
from lameduck.core.evidence import Evidence
from lameduck.core.leases import HeldLease
from lameduck.core.outcomes import Outcome
from lameduck.core.standing import Standing
from lameduck.core.steps import Next, State, Step, idempotency_key
from lameduck.core.verdict import Verdict
from lameduck.effects import blocks
from lameduck.effects.flow import context
from lameduck.runs.session import Group, Session
from lameduck.store.database import Tx
from lameduck.store.values import arguments

T = TypeVar("T")


class Batched(Struct):
    """The call is an item of a batch, which parks by itself once its other items have ended."""

    patient: bool
    """Else it is set aside at its first passing fault."""
    stopping: "Future[None] | None"
    follows: int
    """It may be the fallback only of errors with a lower number. See `failures.paths`."""
    is_known: bool
    """Its key shows it to be the item that was sent before, though it may have changed."""


class OnError(Struct, frozen=True):
    """What becomes of a step that raises or is stopped."""

    model_reads: bool | Callable[[Exception], bool] = False
    """Whether a model is given the error that its function raises."""
    retries: bool = True
    batched: Batched | None = None
    verifies: bool = True
    """Whether a job asks the tool's ``verify`` about a lost answer, before the step ends."""


class SetAside(Exception):
    """Raised for an item of a batch, in place of `Parked`."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Request(Struct):
    """A call that wants to be made."""

    key: str
    capability: str
    tool: str
    effect: str
    digest: str
    arguments: bytes | None
    group: Group | None = None
    undoes: Step | None = None
    also: Mapping[str, int] = {}
    """Calls to other capabilities that have to fit too."""
    unplanned: bool = False
    """It is judged alone, and neither parks the run's plan nor resumes it."""
    check: Callable[[Tx], object] | None = None
    """Runs in the intent's transaction once the verdict has passed. It may return an objection."""
    lease: object = None
    """In a proxy, the lease that the call claims to have from this store."""
    leased_upstream: bool = False
    """In a proxy, the call has a lease from the server, which will judge it."""
    on_error: OnError = OnError()
    is_same: Callable[[Step], bool] | None = None
    """Whether a step whose digest was made by other rules had these arguments."""

    def recognise(self, old: Step | None) -> None:
        """A step keeps the digest that it began with, and so its idempotency key."""
        if old is None or old.digest == self.digest:
            return
        is_same = arguments.same(old.digest, self.digest) or (self.is_same and self.is_same(old))
        if is_same or (self.on_error.batched and self.on_error.batched.is_known):
            self.digest = old.digest


class Unseen(Struct):
    """What a write's function has done past the guarded clients."""

    effect: str = ""
    """The first thing, in words."""
    created: set[str] = set()
    """New files, which are no effect if it removes them again."""
    scratch: set[str] = set()
    """Its temporary files and folders."""
    databases: frozenset[tuple[str, bool]] = frozenset()
    """For those that it opened as files, the driver and whether they lie in a cache."""
    handles: frozenset[int] = frozenset()
    """The `id` of each."""
    signs_in_on: int | None = None
    """The `id` of the connection on which it last asked for an OAuth token."""
    watched: frozenset[str] = frozenset()
    """The database libraries whose statements were seen from its start."""


class Admitted(Struct, eq=False):
    """A call that may be made. Whoever holds it must `calls.finish` it.

    It is also what an adapter beneath a step's function finds in `current`, to say what it saw.
    """

    session: Session
    step: Step
    tested: Sequence[Evidence] = ()
    """The observed losses that it was let through to test."""
    lead: int = 0
    """The time since the step before it, without any wait for quota."""
    repeated: bool = False
    """An earlier try of it may have had an effect."""
    lease: HeldLease | None = None
    span: telemetry.Span = telemetry.NO_SPAN
    reports: list[tuple[str, Standing]] = []
    """(capability, standing): what its answers said. Recorded with its outcome."""
    outcome: Outcome | None = None
    """Set by an adapter that made the call, and so knows better than the function's end shows."""
    model_reads: bool = False
    """If it fails, a model is given the error and chooses whether to call again."""
    had_no_effect: Callable[[BaseException], bool] | None = None
    """Set by an adapter that watched its requests. It is asked about the function's error."""
    unnoticed: Callable[[object], Exception | None] | None = None
    """Set by an adapter that watched its requests. Gives the error that a result only passes on."""
    unseen: Unseen | None = None
    """None if nobody watches, or it only reads."""
    retry_at: int | None = None
    """It met a passing fault, and can safely be made again from then."""
    stop: Verdict | None = None
    """Why an adapter did not make this one call. The run parks, and no loss is remembered."""

    def __repr__(self) -> str:
        return f"<step {self.step.key!r} of run {self.session.id!r}>"  # Not its arguments.

    @property
    def is_under_way(self) -> bool:
        return self.step.state in (State.STARTED, State.UNDOING)

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.session.nonce, self.step)


class Verifying(Admitted, eq=False):
    """What a tool's ``verify`` runs under. It is asked whatever has become of the capability."""


class NotYet(Struct):
    """The call may be made after a wait. Ask again at ``until``, or once ``testing`` has ended."""

    until: int
    verdict: Verdict
    testing: frozenset[str] = frozenset()
    """Lost capabilities to which a sibling's call was let through, to see if the loss holds."""


class Stopped(Struct):
    """The work does not fit. Nothing has been parked: that is up to the adapter."""

    verdict: Verdict


class Used(Struct):
    """The key has been used, and is not simply called again."""

    next: Next
    step: Step


class Objected(Struct, Generic[T]):
    """The request's own check turned it away."""

    objection: T


write_watchers: list[Callable[[Admitted], None]] = []
"""Called before the function of each write step starts."""


def current() -> Admitted | None:
    """The call whose function is running in this task or thread."""
    call = context.get() and blocks.step_served()  # A worker may outlive the step that started it.
    return call if isinstance(call, Admitted) else None
