"""`run.map`: one step for each item, none of which can stall the rest."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any
from uuid import UUID

from msgspec import Struct

from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.steps import State, Step
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow, Wait, transact
from lameduck.errors import Refused
from lameduck.runs import handoffs, stepping
from lameduck.runs.admission import Batched, SetAside
from lameduck.runs.carrying_on import successors
from lameduck.runs.failures import mismatches
from lameduck.runs.session import Invocation, Session
from lameduck.store import steps
from lameduck.store.database import Mode

END = object()
"""What a source gives after its last item."""
MOST_ERRORS = 100
_STOPS_IN_A_ROW = 3
"""So many show that the service stops the batch, and not something about one item."""
_UNKNOWN_IN_A_ROW = 10
"""Past so many, each further write would only be one more for a person to look up."""
_MOST_SET_ASIDE = 1000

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


class _Item(Struct):
    position: int
    key: str
    value: Any
    tried_before: bool = False
    stop: Verdict | None = None
    moves: int = 0
    """How many moves to a successor the run had made when it was started."""


class _Streak(Struct):
    """What has happened since an item last worked."""

    stops: int = 0
    unknown: int = 0


class Batch:
    """Items are read, and their endings counted, by one flow. Only their steps run side by side."""

    def __init__(
        self,
        session: Session,
        name: str,
        tool: Tool[..., Any],
        key: Callable[[Any], object] | None,
        concurrency: int,
    ) -> None:
        self._session, self._name, self._tool, self._key = session, name, tool, key
        self._concurrency = concurrency
        self._stopping: Future[None] = Future()
        self.report = BatchReport()
        self._ended: deque[tuple[_Item, Step | BaseException | None]] = deque()
        self._bell: Future[None] = Future()
        self._running = 0
        self._aside: list[_Item] = []
        self._refused: deque[_Item] = deque(maxlen=MOST_ERRORS)
        self._in_a_row = _Streak()
        self._last_done = -1
        self._fault: BaseException | None = None

    def run(self, source: Callable[[], Flow[Any]], spawn: Spawn) -> Flow[BatchReport]:
        position, cut_short = 0, True
        try:
            while (value := (yield from source())) is not END:
                if self._halted:
                    break
                label = position if self._key is None else _label(self._key(value))
                item = _Item(position, f"{self._name}/{label}", value)
                position += 1
                if (yield from self._is_left(item)):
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
        return self.report

    def stop(self) -> None:
        """Have the items that are waiting give up."""
        _ring(self._stopping)

    @property
    def _halted(self) -> bool:
        streak = self._in_a_row
        hopeless = streak.stops >= _STOPS_IN_A_ROW or streak.unknown >= _UNKNOWN_IN_A_ROW
        return hopeless or self._fault is not None

    def _is_left(self, item: _Item) -> Flow[bool]:
        """Count an item that an earlier entry did, without loading its result."""
        session = self._session
        old = None if session.entry.new else (yield from self._stored(item))
        if old is None:
            return True
        maker = successors.maker_of(old, self._tool)
        request = stepping.request_for(session, item.key, (maker or self._tool, (item.value,), {}))
        request.recognise(old)
        same = maker is not None and request.digest == old.digest
        # Even an item that failed keeps its place: one that has moved into it may have been done.
        if maker and not same and self._key is None and old.effect != "read":
            raise mismatches.other_key(session, old, request) or Refused(
                Code.STEP_MISMATCH,
                f"Item {item.position} of the batch {self._name!r} in run {session.id!r} is not "
                "the one that stood there before. Give the same items in the same order. For a "
                "source that changes, read it in a step, or begin the batch with key=.",
            )
        if same and old.state == State.DONE:
            session.plan.passed[old.capability] += 1
            self._count_done(item)
            return False
        item.tried_before = True
        return True

    def _stored(self, item: _Item) -> Flow[Step | None]:
        session = self._session
        return transact(session.access.store, Mode.READ, steps.get, session.chain, item.key)

    def _start(self, item: _Item, spawn: Spawn, *, retries: bool) -> Flow[None]:
        self._running += 1
        item.moves = len(self._session.active.moved)
        if self._concurrency == 1:
            yield from self._make(item, retries)
        else:
            spawn(self._make(item, retries))
        yield from self._until_fewer_than(self._concurrency)

    def _make(self, item: _Item, retries: bool) -> Flow[None]:
        """It ends with None if it is done, its step if that failed, or else what was raised."""
        session, ending = self._session, None
        try:
            invocation: Invocation = (self._tool, (item.value,), {})
            batched = Batched(retries, self._stopping if self._concurrency > 1 else None)
            result = yield from stepping.step(
                session, None, item.key, invocation, independent=True, batched=batched
            )
            if result.error is not None:
                session.plan.skipped.discard(item.key)
                fatal = not (result.started and isinstance(result.error, Exception))
                ending = result.error if fatal else (yield from self._stored(item))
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

    def _count(self, item: _Item, ending: Step | BaseException | None) -> Flow[None]:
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
        elif not isinstance(ending, SetAside):
            if self._fault is None or not isinstance(ending, Exception):
                self._fault = ending
        elif ending.verdict.code == Code.OUTCOME_UNKNOWN:
            self._count_failure((yield from self._stored(item)))
        else:
            self._aside.append(item)
            self._in_a_row.stops += not item.tried_before

    def _count_done(self, item: _Item) -> None:
        self.report.done += 1
        self._last_done = max(self._last_done, item.position)

    def _count_failure(self, step: Step | None) -> None:
        assert step is not None
        if step.state in (State.UNKNOWN, State.STARTED):
            self.report.unknown += 1
        else:
            self.report.failed += 1
        if len(self.report.errors) < MOST_ERRORS:
            self.report.errors[step.key] = step.error or step.state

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
                self._count_failure((yield from self._stored(self._aside.pop(0))))

    def _refused_before_a_move(self) -> Iterator[_Item]:
        """It may take several refusals to show that a capability has ended."""
        while self._refused:
            if (item := self._refused.popleft()).moves < len(self._session.active.moved):
                self.report.failed -= 1
                self.report.errors.pop(item.key, None)
                yield item

    def _is_its_own_fault(self, item: _Item) -> bool:
        unavailable = item.stop is not None and item.stop.code == Code.UNAVAILABLE
        return unavailable and item.position < self._last_done


def _ring(bell: "Future[None]") -> None:
    with suppress(InvalidStateError):
        bell.set_result(None)


def _label(key: object) -> object:
    if isinstance(key, bool) or not isinstance(key, str | int | UUID):
        raise TypeError(f"key= must give each item's id as a string or a number, not {key!r:.80}")
    return key
