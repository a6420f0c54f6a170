"""What a job adds to the transactions in which its run is entered and left."""

from concurrent.futures import Future

from lameduck.core.codes import Code
from lameduck.core.receipts import run_chain
from lameduck.core.run_states import RunState
from lameduck.core.steps import State
from lameduck.effects.flow import assign
from lameduck.errors import Refused
from lameduck.jobs import arguments
from lameduck.jobs.pauses import MOST_TRIES, pause
from lameduck.jobs.waiting import wait_for_capability, wait_until
from lameduck.runs import handoffs, readiness
from lameduck.runs.session import Session
from lameduck.store import runs, steps
from lameduck.store.database import Tx
from lameduck.store.jobs import history, jobs
from lameduck.store.jobs.jobs import NEVER, JobRow

_PAST_TRYING = (Code.STEP_MISMATCH, Code.RESULT_UNAVAILABLE)


class JobEntry:
    """One entry into a job's run. A call brings ``arguments``; a pass brings what it ``picked``."""

    def __init__(
        self,
        name: str,
        stopping: "Future[None]",
        *,
        arguments: bytes = b"",
        picked: JobRow | None = None,
    ) -> None:
        self.name, self.stopping = name, stopping
        self._arguments, self.picked = arguments, picked
        self.was_entered = False

    def entered(self, tx: Tx, session: Session) -> None:
        held = None if session.entry.new else jobs.get(tx, session.id)
        if self.picked and (held is None or held.entries != self.picked.entries):
            raise Refused(Code.RUN_BUSY, f"Run {session.id!r} was resumed by another process.")
        if held and held.name != self.name and held.problem is None:
            message = f"Run {session.id!r} belongs to the job {held.name}. Use another id."
            raise Refused(Code.STEP_MISMATCH, message)
        job = JobRow(session.id, session.access.caller, self.name)
        if held:
            job.entries, job.progress = held.entries, held.progress
        if self.picked:
            job.tries, job.progress = self.picked.tries, self.picked.progress
        job.entries += 1
        job.tries += 1
        # It counts as a failure until it is left, so a job that kills its process backs off too.
        job.due = session.access.clock.now() + pause(job.tries) if job.tries > 1 else 0
        assign(tx, self, was_entered=True)
        if self.picked:
            jobs.update(tx, job)
        elif held:  # Only its steps can show whether these arguments fit the run.
            both = arguments.over(self._arguments, jobs.arguments(tx, job.run), held.name)
            jobs.put(tx, job, both)
        else:
            jobs.put(tx, job, self._arguments)

    def left(self, tx: Tx, session: Session, error: BaseException | None) -> None:
        if session.state in (RunState.FINISHED, RunState.ROLLED_BACK):
            jobs.delete(tx, session.id)
        elif job := jobs.get(tx, session.id):
            taken_back = _is_mismatch(error) and _take_back_arguments(tx, job)
            if got_further(tx, job):
                job.tries = 1
            if taken_back and not self.picked:  # Its caller is told, and the work is as it was.
                job.tries = 0
                wait_until(job, session.access.clock.now())
            else:
                _wait(tx, session, job, error)
            if taken_back and job.problem:
                job.problem += " It has its earlier arguments again."
            jobs.update(tx, job)


def _is_mismatch(error: BaseException | None) -> bool:
    refusals = (one for one in handoffs.errors_in(error) if isinstance(one, Refused))
    return any(one.code == Code.STEP_MISMATCH for one in refusals)


def _take_back_arguments(tx: Tx, job: JobRow) -> bool:
    _, earlier = arguments.apart(jobs.arguments(tx, job.run))
    if earlier:
        job.name, body = earlier
        jobs.put_arguments(tx, job.run, body)
    return earlier is not None


def got_further(tx: Tx, job: JobRow) -> bool:
    """Whether more of its steps are done than when last asked. Its arguments then stand."""
    before = job.progress
    job.progress = max(before, steps.tally(tx, run_chain(job.run))[0][State.DONE])
    if job.progress > before and job.entries > 1:
        held, earlier = arguments.apart(jobs.arguments(tx, job.run))
        if earlier:
            jobs.put_arguments(tx, job.run, held)
    return job.progress > before


def gave_up(job: JobRow, why: str | None) -> None:
    tries = f" after {job.tries} tries" if job.tries > 1 else ""
    wait_until(job, NEVER, f"gave up{tries}: {why}")


def _wait(tx: Tx, session: Session, job: JobRow, error: BaseException | None) -> None:
    row, now = runs.get(tx, session.id), session.access.clock.now()
    assert row is not None
    handoff = session.stop.handoff if row.state == RunState.PARKED else None
    why = handoff.reason if handoff else history.error(tx, row.id)
    next_try = now + pause(job.tries)
    if row.code == Code.INTERRUPTED or not isinstance(error, Exception | SystemExit | None):
        job.tries = 0
        wait_until(job, now)
    elif row.code == Code.PAUSED:  # It is its framework's to resume.
        wait_until(job, NEVER)
    elif row.code == Code.OUTCOME_UNKNOWN and row.retry_at:
        wait_until(job, row.retry_at)
    elif row.code == Code.OUTCOME_UNKNOWN and not _settles_itself(tx, session):
        wait_until(job, NEVER)
    elif row.code in (None, Code.OUTCOME_UNKNOWN, Code.GROUP_INCOMPLETE):
        if job.tries >= MOST_TRIES or (isinstance(error, Refused) and error.code in _PAST_TRYING):
            gave_up(job, why)
        else:
            wait_until(job, next_try)
    elif not wait_for_capability(tx, session.access, job, row):
        # No standing explains the stop, as in an outage. That ends without anyone's help.
        passing = row.code in (Code.UNAVAILABLE, Code.RATE_LIMITED)
        if job.tries > 1 or passing or readiness.waits_for_time(tx, row.id):
            next_try = max(next_try, row.retry_at or 0)
        stuck = f"has got no further in {job.tries} tries, and is still tried hourly: {why}"
        wait_until(job, next_try, stuck if job.tries >= MOST_TRIES else None)


def _settles_itself(tx: Tx, session: Session) -> bool:
    """Whether another entry could settle an unknown step, by its verify or by repeating it."""
    for step in steps.in_state(tx, session.chain, State.UNKNOWN, 200):
        tool = session.active.tools.get((step.capability, step.tool))
        if step.effect != "write" or (tool and tool.verify):
            return True
    return False
