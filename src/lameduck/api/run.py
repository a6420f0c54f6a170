"""A run as a program holds it. Each method hands one flow to a driver."""

from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass
from typing import Any, NoReturn, ParamSpec, TypeVar, overload

from lameduck import telemetry
from lameduck.api.batches import Mapped
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.times import SECOND
from lameduck.core.verdict import Verdict
from lameduck.effects import blocks
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow, transact
from lameduck.effects.lazy import async_driver
from lameduck.errors import Parked, Refused, StoreError
from lameduck.jobs.batches import BatchReport
from lameduck.runs import admission, around, entries, groups, leaving, recovery, stepping
from lameduck.runs.failures import inner_runs
from lameduck.runs.monitor import Monitor
from lameduck.runs.session import Group, Session
from lameduck.store.database import Mode
from lameduck.store.values import codec, results

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class CurrentStep:
    """The step that is being called."""

    run: str
    key: str
    capability: str
    attempt: int
    """1, and one more each time that the step's group was undone."""
    idempotency_key: str
    """The same for every try of this attempt. Send it on to a service that takes one."""
    lease: str | None
    """The id of the lease that covers the call. Send it on to the provider."""


def current_step() -> CurrentStep:
    """Inside a tool: the step's ``run``, ``key``, ``attempt`` and ``idempotency_key``."""
    call = admission.current()
    if call is None:
        raise LookupError("No step is being called. Call the tool through run.step().")
    return CurrentStep(
        run=call.session.id,
        key=call.step.key,
        capability=call.step.capability,
        attempt=call.step.attempt,
        idempotency_key=call.idempotency_key,
        lease=call.lease.id if call.lease else None,
    )


def _await(flow: Flow[T]) -> Awaitable[T]:
    return async_driver()(flow)


def _group_of(session: Session) -> Group | None:
    return around.group_of(session) if around.groups.get() or session.active.groups else None


class _Saved(Mapping[str, Any]):
    def __init__(self, session: Session) -> None:
        self._session, self._bodies = session, session.saved

    def __getitem__(self, name: str) -> Any:
        try:
            return results.read(self._bodies[name], self._session.active.secrets)
        except codec.OtherKey as why:
            message = f"The saved state {name!r} cannot be read: {why}."
            self._session.path.unreadable[f"saved {name}"] = message
            raise Refused(Code.RESULT_UNAVAILABLE, message) from None

    def __contains__(self, name: object) -> bool:
        return name in self._bodies

    def __iter__(self) -> Iterator[str]:
        return iter(self._bodies)

    def __len__(self) -> int:
        return len(self._bodies)


class _Together:
    def __init__(self, session: Session, needs: Mapping[str, int] | None) -> None:
        self._group = Group(session, None if needs is None else checks.calls(needs))
        self._outer: Group | None = None
        self._done_before = 0

    def _open(self) -> None:
        """A group inside another is part of it."""
        self._outer = _group_of(self._group.session)
        if self._outer:
            self._done_before = len(self._outer.results)
        else:
            self._group.session.active.groups.add(self._group)
            around.groups.set((*around.groups.get(), self._group))

    def _close(self, error: BaseException | None) -> Flow[None]:
        if self._outer is None:
            # Not by a token, which another task than the one that entered could not reset.
            around.groups.set(
                tuple(group for group in around.groups.get() if group is not self._group)
            )
            yield from groups.close(self._group, error)
        elif error and len((outer := self._outer).results) > self._done_before:
            # It is half done, even if the program catches the error.
            outer.stop = outer.stop or (error if isinstance(error, Exception) else None)


class Together(_Together):
    def __enter__(self) -> None:
        self._open()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        drive(self._close(error))


class AsyncTogether(_Together):
    def __enter__(self) -> NoReturn:
        raise TypeError("In an async run, write `async with run.together():`.")

    def __exit__(self, *_: object) -> None: ...

    async def __aenter__(self) -> None:
        self._open()

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await _await(self._close(error))


class _Run:
    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def state(self) -> str:
        """``running``, ``parked``, ``failed``, ``finished`` or ``rolled_back``."""
        return str(self._session.state)

    @property
    def saved(self) -> Mapping[str, Any]:
        """What `save` has kept, in this entry or an earlier one."""
        return _Saved(self._session)


class Run(_Run):
    """A durable piece of work, as ``with guard.run(...)`` gives it. Threads may share it."""

    def step(self, key: str, tool: Tool[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call ``tool`` if the rest of the work still fits, or return what ``key`` gave before."""
        session = self._session
        flow = stepping.step(session, _group_of(session), key, (tool, args, kwargs))
        result: T = drive(flow).unwrap()
        return result

    def map(
        self,
        name: str,
        tool: Callable[[T], object],
        items: Iterable[T],
        *,
        concurrency: int | None = None,
        key: Callable[[T], object] | None = None,
    ) -> BatchReport:
        """Make a step of each item, as far as the quota goes. One that fails stops no other.

        A step's key is ``name/0``, ``name/1`` and so on, or ends in what ``key`` gives its item.
        """
        session = self._session
        return Mapped(session, _group_of(session), name, tool, items, key, concurrency).in_threads()

    def together(self, needs: Mapping[str, int] | None = None) -> Together:
        """A group: its steps all happen or are all undone. ``needs`` defaults to the run's."""
        return Together(self._session, needs)

    def need(self, needs: Mapping[str, int], *, replace: bool = False) -> None:
        """Plan more calls (with ``replace``, all that are left), and park if they do not fit."""
        checks.flags(replace=replace)
        drive(entries.need_on_path(self._session, checks.calls(needs), replace=replace))

    def save(self, name: str, value: Any, *, depends_on: str | None = None) -> None:
        """Keep what a successor must know. ``depends_on`` is the capability it refers to."""
        drive(entries.save(self._session, name, value, depends_on))

    def check(self) -> Verdict:
        """The verdict on all that is left, without parking."""
        return drive(entries.check(self._session, _group_of(self._session)))

    def rollback(self, *tools: Tool[..., Any], everything: bool = False) -> None:
        """Undo the half-done groups; with ``everything``, or in a run without groups, every write.

        Pass ``tools`` whose names alone do not identify them, such as methods.
        """
        checks.flags(everything=everything)
        drive(groups.rollback(self._session, tools, everything))


class AsyncRun(_Run):
    """A `Run` whose methods are awaited, as ``async with guard.run(...)`` gives it."""

    @overload
    async def step(
        self, key: str, tool: Tool[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(self, key: str, tool: Tool[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def step(self, key: str, tool: Tool[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `Run.step`. A tool that is not async runs in a thread."""
        session = self._session
        flow = stepping.step(session, _group_of(session), key, (tool, args, kwargs))
        return (await self._sparing_siblings(_await(flow))).unwrap()

    async def map(
        self,
        name: str,
        tool: Callable[[T], object],
        items: Iterable[T] | AsyncIterable[T],
        *,
        concurrency: int | None = None,
        key: Callable[[T], object] | None = None,
    ) -> BatchReport:
        session = self._session
        mapped = Mapped(session, _group_of(session), name, tool, items, key, concurrency)
        return await self._sparing_siblings(mapped.in_tasks())

    def together(self, needs: Mapping[str, int] | None = None) -> AsyncTogether:
        return AsyncTogether(self._session, needs)

    async def need(self, needs: Mapping[str, int], *, replace: bool = False) -> None:
        checks.flags(replace=replace)
        flow = entries.need_on_path(self._session, checks.calls(needs), replace=replace)
        await self._sparing_siblings(_await(flow))

    async def save(self, name: str, value: Any, *, depends_on: str | None = None) -> None:
        await _await(entries.save(self._session, name, value, depends_on))

    async def check(self) -> Verdict:
        return await _await(entries.check(self._session, _group_of(self._session)))

    async def rollback(self, *tools: Tool[..., Any], everything: bool = False) -> None:
        checks.flags(everything=everything)
        await _await(groups.rollback(self._session, tools, everything))

    async def _sparing_siblings(self, work: Awaitable[T]) -> T:
        try:
            return await work
        except Parked:
            from lameduck.effects import task_groups  # It loads asyncio.

            active, spans = self._session.active, self._session.plan.policy.spans
            if admission.current() is None:  # Else it would wait for the step that it is in.
                task_groups.hold_back_a_park(
                    lambda: active.writes.isdisjoint(active.keys.copy()), spans.max_wait / SECOND
                )
            raise


class Entry:
    """What `Guard.run` returns."""

    def __init__(self, new_session: Callable[[], Session], monitor: Monitor) -> None:
        self._new_session, self._monitor = new_session, monitor
        self._entered: list[blocks.Block] = []

    def _enter(self, session: Session) -> Flow[None]:
        session.entry.span = telemetry.entering(session.id)
        yield from entries.enter(session)
        yield from inner_runs.entered(session, around.others(session))
        self._entered.append(blocks.enter(session.id, session))
        self._monitor.add(session)

    def _leave(self, session: Session, error: BaseException | None) -> Flow[None]:
        self._monitor.discard(session)
        own = [block for block in self._entered if block.session is session]
        self._entered = [block for block in self._entered if block not in own]
        try:
            handoff = yield from leaving.leave(session, error)
            if own and isinstance(error, Exception | None):
                yield from inner_runs.left(session, around.others(session))
            if handoff and error is None:  # Else the program would take its work for done.
                error = Parked(handoff)
                raise error
        except StoreError:
            # Ctrl-C or a cancellation goes on its way. The run is given up once the store is back.
            if isinstance(error, Exception | None):
                raise
        finally:
            for block in own:
                block.session = None
            telemetry.left(session.entry.span, session.state, error)

    def __enter__(self) -> Run:
        session = self._new_session()
        try:
            drive(self._enter(session))
        except BaseException as error:
            drive(self._leave(session, error))
            raise
        return Run(session)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        drive(self._leave(self._entered[-1].session, error))

    async def __aenter__(self) -> AsyncRun:
        import asyncio

        session = self._new_session()
        session.entry.loop = asyncio.get_running_loop()
        try:
            await _await(self._enter(session))
        except BaseException as error:
            await _await(self._leave(session, error))
            raise
        return AsyncRun(session)

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await _await(self._leave(self._entered[-1].session, error))

    def rollback(self, *tools: Tool[..., Any], everything: bool = False) -> None:
        """`Run.rollback`, for a run that may no longer fit and so could not be entered."""
        checks.flags(everything=everything)
        drive(_rollback(self._new_session(), tools, everything))

    async def rollback_async(self, *tools: Tool[..., Any], everything: bool = False) -> None:
        """`rollback`, for asyncio."""
        checks.flags(everything=everything)
        import asyncio

        session = self._new_session()
        session.entry.loop = asyncio.get_running_loop()
        await _await(_rollback(session, tools, everything))


def _rollback(session: Session, tools: Sequence[Tool[..., Any]], everything: bool) -> Flow[None]:
    yield from transact(session.access.store, Mode.READ, recovery.find, session.id)
    try:
        yield from entries.enter(session, judged=False)
        yield from groups.rollback(session, tools, everything)
    except BaseException as error:
        yield from leaving.leave(session, error)
        raise
    yield from leaving.leave(session, None)
