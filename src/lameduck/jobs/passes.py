"""One pass over a caller's stopped jobs, which resumes those that can go on."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct

from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.masks import scrubbed
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.effects.flow import CallFunction, Flow, Result, transact
from lameduck.errors import Refused
from lameduck.jobs import arguments, entries, waiting
from lameduck.jobs.entries import JobEntry
from lameduck.jobs.pauses import MOST_TRIES
from lameduck.runs import readiness, recovery
from lameduck.store import runs
from lameduck.store.database import Mode, Tx
from lameduck.store.jobs import history, jobs
from lameduck.store.jobs.jobs import NEVER, JobRow, Waiters

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_PAGE = 100
_MOST_NAMED = 20
"""So many runs are reported of a job whose function is gone."""
_GONE = (
    "this process has no job of that name. Register it, with @guard.job(name=...) if it was "
    "renamed, or give the run up with lameduck discard"
)


class Resumed(Struct, frozen=True):
    """What a pass made of one run."""

    run: str
    job: str
    state: Literal["finished", "parked", "failed", "skipped"]
    """A run is skipped, and left as it is, if its function is gone or cannot take its arguments."""
    reason: str | None = None
    result: Any = None
    error: BaseException | None = None


class Registered(NamedTuple):
    function: Callable[..., Any]
    enter: Callable[[str, JobEntry, arguments.Arguments], Any]
    """Calls the function inside its run."""


class Pass(Struct):
    access: Access
    registered: Mapping[str, Registered]
    stopping: "Future[None]"
    loop: "AbstractEventLoop | None"
    tell: Callable[[Resumed], object]
    met: set[str] = set()


def over_all(this: Pass) -> Flow[None]:
    access = this.access
    found = yield from transact(access.store, Mode.READ, jobs.all_waiters, access.caller)
    yield from readiness.look(access, {one.waits_for for one in found} - {""}, this.loop)
    for waiters in found:
        yield from _over(this, waiters)


def over_these(this: Pass, ids: Sequence[str]) -> Flow[None]:
    """Resume runs whatever they wait for, those that gave up too."""

    def wake(tx: Tx) -> None:
        for run in ids:
            recovery.find(tx, run)
            job = jobs.get(tx, run)
            if job is None or job.caller != this.access.caller:
                message = f"Run {run!r} is not an unfinished job of {this.access.caller!r}."
                raise Refused(Code.NOT_FOUND, message)
            jobs.wake(tx, run)

    yield from transact(this.access.store, Mode.WRITE, wake)
    for run in ids:
        yield from _resume(this, run, judged=False)


def _over(this: Pass, waiters: Waiters) -> Flow[None]:
    access, after, skipped = this.access, (-1, ""), 0

    def due_by(tx: Tx) -> int:
        if not waiters.waits_for:
            return access.clock.now()
        seen = waiting.prospect(tx, access, waiters.waits_for).seen
        if seen == waiting.SHUT:
            return -1
        return access.clock.now() if seen == waiters.seen else NEVER

    def next_page(tx: Tx) -> list[tuple[int, str]]:
        # A resumed run may use up what the others wait for, so that is asked about each time.
        size = 1 if waiters.waits_for else _PAGE
        return jobs.due_among(tx, access.caller, waiters, due_by(tx), after, size)

    while page := (yield from transact(access.store, Mode.READ, next_page)):
        after = page[-1]
        for _, run in page:
            if this.stopping.done() or skipped >= _MOST_NAMED:
                return
            if run not in this.met:
                this.met.add(run)
                yield from _resume(this, run, judged=True)
                skipped += waiters.name not in this.registered


def _resume(this: Pass, run: str, *, judged: bool) -> Flow[None]:
    store = this.access.store
    if judged:
        yield from readiness.look_for(this.access, run, this.loop)
    picked = yield from transact(store, Mode.WRITE, _pick, this, run, judged)
    if picked is None:
        return
    if isinstance(picked, Resumed):
        this.tell(picked)
        return
    job, body = picked
    try:
        if job.name not in this.registered:
            raise arguments.Unfit(_GONE)
        function, enter = this.registered[job.name]
        given = arguments.load(function, body)
    except arguments.Unfit as why:
        problem = f"cannot be resumed: {why}."
        yield from transact(store, Mode.WRITE, _note, job, problem)
        this.tell(Resumed(run, job.name, "skipped", f"It {problem}"))
        return
    entry = JobEntry(job.name, this.stopping, picked=job)
    ended: Result = yield CallFunction(enter, (run, entry, given), {})
    error = ended.error
    if error is None:
        this.tell(Resumed(run, job.name, "finished", result=ended.value))
    elif not isinstance(error, Exception | SystemExit):
        raise error
    elif not entry.was_entered:
        if isinstance(error, Refused):
            return  # Another process has it, or has closed it.
        problem = f"cannot be entered: {scrubbed(f'{type(error).__name__}: {error}')}"
        yield from transact(store, Mode.WRITE, _note, job, problem)
        this.tell(Resumed(run, job.name, "skipped", f"It {problem}", error=error))
    else:
        state, reason = yield from transact(store, Mode.READ, _ending, run, error)
        this.tell(Resumed(run, job.name, state, reason, error=error))


def _pick(tx: Tx, this: Pass, run: str, judged: bool) -> tuple[JobRow, bytes] | Resumed | None:
    """The job and its arguments if it can go on. Else what it waits for is brought up to date."""
    tx.lock(run_chain(run))
    job, row, access = jobs.get(tx, run), runs.get(tx, run), this.access
    if job is None or row is None or tx.alive(row.owner):
        return None
    if row.state not in runs.UNFINISHED:
        if row.state == RunState.TRANSFERRED:  # A transfer that was cut short needs the row.
            waiting.wait_until(job, NEVER)
            jobs.update(tx, job)
        else:
            jobs.delete(tx, run)
        return None
    if row.caller != job.caller:  # Another caller has taken it over.
        job.caller = row.caller
        jobs.update(tx, job)
        return None
    if judged and not job.waits_for and job.due > access.clock.now():
        return None  # Another pass has just tried it.
    if row.owner:  # It was killed, and has to be entered to put its steps and groups in order.
        if entries.got_further(tx, job):
            job.tries = 0
        if job.tries >= MOST_TRIES:
            entries.gave_up(job, "Its process died each time.")
            jobs.update(tx, job)
            return Resumed(run, job.name, "failed", f"It {job.problem}")
    elif judged and waiting.wait_for_capability(tx, access, job, row):
        jobs.update(tx, job)
        return None
    return job, jobs.arguments(tx, run)


def _note(tx: Tx, picked: JobRow, problem: str) -> None:
    tx.lock(run_chain(picked.run))
    job = jobs.get(tx, picked.run)
    if job and job.entries == picked.entries and job.problem != problem:
        job.problem = problem
        jobs.update(tx, job)


def _ending(tx: Tx, run: str, error: BaseException) -> tuple[Literal["parked", "failed"], str]:
    row, job = runs.get(tx, run), jobs.get(tx, run)
    handoff = runs.handoff(tx, run) if row and row.state == RunState.PARKED else None
    if job and job.problem:
        return "parked" if handoff else "failed", f"It {job.problem}"
    if handoff:
        return "parked", f"{handoff.code}: {handoff.reason}"
    return "failed", history.error(tx, run) or type(error).__name__
