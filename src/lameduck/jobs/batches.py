"""`run.map`: one step for each item, none of which can stall the rest."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from msgspec import Struct

from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.steps import State, Step
from lameduck.effects.flow import Flow, Wait, transact
from lameduck.errors import Parked, Refused
from lameduck.jobs import fallbacks
from lameduck.jobs.items import BatchItem, BatchItems, asked
from lameduck.runs import handoffs, stepping
from lameduck.runs.admission import Batched, SetAside
from lameduck.runs.failures import paths
from lameduck.runs.session import Invocation, Session
from lameduck.store.database import Mode
from lameduck.store.failures.step_errors import ErrorKind

END = object()
"""What a source gives after its last item."""
MOST_ERRORS = 100
_STOPS_IN_A_ROW = 3
"""So many show that the service stops the batch, and not something about one item."""
_UNKNOWN_IN_A_ROW = 10
"""Past so many, each further write would only be one more for a person to look up."""
_MOST_SET_ASIDE = 1000

Source = Callable[[], Flow[Any]]
Spawn = Callable[[Flow[None]], object]
"""Has a flow driven in another thread or task."""


class BatchReport:
    """How many items of a `Run.map` are ``done``, ``failed`` and ``unknown``, over all entries.

    As a step's argument it is always the same, although its counts may change on a resume.
    """

    def __init__(self) -> None:
        self.done = 0
        self.failed = 0
        """They had no effect."""
        self.unknown = 0
        """They may or may not have happened, and keep the run from finishing."""
        self.errors: dict[str, str] = {}
        """By step key, for the first hundred that failed or are unknown. Secrets are masked."""

    def __repr__(self) -> str:
        return f"BatchReport(done={self.done}, failed={self.failed}, unknown={self.unknown})"

    def __str__(self) -> str:
        return f"{self.done:,} done, {self.failed:,} failed, {self.unknown:,} unknown"


class _Streak(Struct):
    """What has happened since an item last worked."""

    stops: int = 0
    unknown: int = 0


class Batch:
    """Items are read, and their endings counted, by one flow. Only their steps run side by side."""

    def __init__(self, session: Session, items: BatchItems, concurrency: int) -> None:
        self._session, self._items, self._name = session, items, items.name
        self._concurrency = concurrency
        self._stopping: Future[None] = Future()
        self.report = BatchReport()
        self._ended: deque[tuple[BatchItem, Step | BaseException | None]] = deque()
        self._bell: Future[None] = Future()
        self._running = 0
        self._aside: list[BatchItem] = []
        self._refused: deque[BatchItem] = deque(maxlen=MOST_ERRORS)
        self._in_a_row = _Streak()
        self._last_done = -1
        self._fault: BaseException | None = None

    def run(self, source: Source, samples: Sequence[Any], spawn: Spawn) -> Flow[BatchReport]:
        """An error that the program turned to a fallback from is raised again, as a step's is.

        ``samples`` are an item of each type, where the source is a list.
        """
        session, began = self._session, time.monotonic()
        session.path.needs[asked(self._name)] += 1
        number = session.path.needs[asked(self._name)]
        key = f"{asked(self._name)}/{number}"
        session.stop.of_writes.pop(f"{asked(self._name)}/{number - 1}", None)
        session.path.reached.add(key)
        kept, store = session.path.ahead.pop(key, None), session.access.store
        drop = fallbacks.drop_unless_followed
        if kept and not (yield from transact(store, Mode.WRITE, drop, session, kept, samples)):
            yield from self._pass_over(source, int(kept[0].digest))
            (yield from paths.replay(session, kept[0])).unwrap()
        try:
            yield from self._run(source, samples, spawn)
        except BaseException as error:
            if isinstance(error, Parked) and self._items.tool.effect != "read":
                session.stop.keep_for(key)
            if isinstance(error, Parked) or not isinstance(error, Refused):
                paths.note(
                    session,
                    key,
                    str(self._items.taken),
                    error,
                    ErrorKind.REFUSAL,
                    invocation=(self._items.tool, (), {}),
                    seconds=time.monotonic() - began,
                )
            raise
        self._items.keep_others_parked()
        return self.report

    def _pass_over(self, source: Source, number: int) -> Flow[None]:
        """Take as many items as before, since a fallback may go on with the same iterator."""
        while self._items.taken < number and (value := (yield from source())) is not END:
            with suppress(Refused):  # Nothing is sent, so an item that has moved does no harm.
                yield from self._items.is_done(self._items.take(value))

    def _run(self, source: Source, samples: Sequence[Any], spawn: Spawn) -> Flow[None]:
        cut_short = True
        try:
            while (value := (yield from source())) is not END:
                item = self._items.take(value)
                if self._halted:
                    break
                if item.position == 0:
                    yield from self._items.check([value, *samples])
                if (yield from self._items.is_done(item)):
                    self._count_done(item)
                else:
                    # One that failed before gets a single try, until the rest have had theirs.
                    yield from self._start(item, spawn, retries=not item.tried_before)
                if len(self._aside) >= _MOST_SET_ASIDE:
                    yield from self._second_go(spawn)
                    if self._aside:
                        break
            else:
                cut_short = False
                yield from self._second_go(spawn)
            yield from self._until_fewer_than(1)
        except Exception:
            yield from self._until_fewer_than(1)
            raise
        if self._fault:
            raise self._fault
        stops = [item.stop for item in self._aside if item.stop]
        if cut_short and not stops:
            message = (
                f"{_UNKNOWN_IN_A_ROW} items in a row of the batch {self._name!r} may or may not "
                "have happened, so the rest waits. See their errors with lameduck show."
            )
            retry = self._session.access.clock.now() + FIRST_BACK_OFF
            stops = [handoffs.stop(Code.UNAVAILABLE, message, retry)]
        if stops:
            self._session.stop.verdict = stops[-1]
            raise (yield from handoffs.park(self._session, stops[-1]))
        if self.report.failed:
            facts = (self._name, self._session.id, self.report)
            logging.getLogger("lameduck").warning("Batch %r of run %r: %s.", *facts)

    def stop(self) -> None:
        """Have the items that are waiting give up."""
        _ring(self._stopping)

    @property
    def _halted(self) -> bool:
        streak = self._in_a_row
        hopeless = streak.stops >= _STOPS_IN_A_ROW or streak.unknown >= _UNKNOWN_IN_A_ROW
        return hopeless or self._fault is not None

    def _start(self, item: BatchItem, spawn: Spawn, *, retries: bool) -> Flow[None]:
        self._running += 1
        item.moves = len(self._session.active.moved)
        if self._concurrency == 1:
            yield from self._make(item, retries)
        else:
            spawn(self._make(item, retries))
        yield from self._until_fewer_than(self._concurrency)

    def _make(self, item: BatchItem, retries: bool) -> Flow[None]:
        """It ends with None if it is done, its step if that failed, or else what was raised."""
        session, ending = self._session, None
        try:
            invocation: Invocation = (item.tool, (item.value,), {})
            stopping = self._stopping if self._concurrency > 1 else None
            batched = Batched(retries, stopping, self._items.follows(), item.is_known)
            result = yield from stepping.step(
                session, None, item.key, invocation, independent=True, batched=batched
            )
            if result.error is not None:
                session.plan.skipped.discard(item.key)
                fatal = not (result.started and isinstance(result.error, Exception))
                ending = result.error if fatal else (yield from self._items.stored(item.key))
        except SetAside as aside:
            item.stop, ending = aside.verdict, aside
        except GeneratorExit:
            raise
        except BaseException as error:
            ending = error
        self._ended.append((item, ending))
        _ring(self._bell)

    def _until_fewer_than(self, most: int) -> Flow[None]:
        job = self._session.entry.job
        while self._ended or self._running >= most:
            if job and job.stopping.done():
                self.stop()
            if self._ended:
                self._running -= 1
                yield from self._count(*self._ended.popleft())
                continue
            self._bell = Future()
            if not self._ended:
                yield Wait(1, self._bell)

    def _count(self, item: BatchItem, ending: Step | BaseException | None) -> Flow[None]:
        if ending is None:
            self._count_done(item)
            if not self._halted:
                self._in_a_row = _Streak()
        elif isinstance(ending, Step):
            self._count_failure(ending)
            if ending.state == State.NOT_DONE:
                self._refused.append(item)
            else:
                self._in_a_row.unknown += not item.tried_before
        elif item.is_twin and getattr(ending, "code", None) == Code.STEP_MISMATCH:
            self.report.failed += 1
            self._tell(item.key, f"Item {item.position} was not sent: another has the same key.")
        elif not isinstance(ending, SetAside):
            if self._fault is None or not isinstance(ending, Exception):
                self._fault = ending
        elif ending.verdict.code == Code.OUTCOME_UNKNOWN:
            self._count_failure((yield from self._items.stored(item.key)))
        else:
            self._aside.append(item)
            self._in_a_row.stops += not item.tried_before

    def _count_done(self, item: BatchItem) -> None:
        self.report.done += 1
        self._last_done = max(self._last_done, item.position)

    def _count_failure(self, step: Step | None) -> None:
        assert step is not None
        if step.state in (State.UNKNOWN, State.STARTED):
            self.report.unknown += 1
        else:
            self.report.failed += 1
        self._tell(step.key, step.error or step.state)

    def _tell(self, key: str, error: str) -> None:
        if len(self.report.errors) < MOST_ERRORS:
            self.report.errors[key] = error

    def _second_go(self, spawn: Spawn) -> Flow[None]:
        """Try what was set aside. What still gets no answer, though later items did, has failed."""
        yield from self._until_fewer_than(1)
        if self._halted:
            return
        again, self._aside = [*self._refused_before_a_move(), *self._aside], []
        for item in again:
            if self._fault is None:
                item.tried_before = True
                yield from self._start(item, spawn, retries=False)
        yield from self._until_fewer_than(1)
        if all(self._is_its_own_fault(item) for item in self._aside):
            while self._aside:
                self._count_failure((yield from self._items.stored(self._aside.pop(0).key)))

    def _refused_before_a_move(self) -> Iterator[BatchItem]:
        """It may take several refusals to show that a capability has ended."""
        while self._refused:
            if (item := self._refused.popleft()).moves < len(self._session.active.moved):
                self.report.failed -= 1
                self.report.errors.pop(item.key, None)
                yield item

    def _is_its_own_fault(self, item: BatchItem) -> bool:
        unavailable = item.stop is not None and item.stop.code == Code.UNAVAILABLE
        return unavailable and item.position < self._last_done


def _ring(bell: "Future[None]") -> None:
    with suppress(InvalidStateError):
        bell.set_result(None)
