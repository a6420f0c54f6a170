"""A guard's jobs: the functions that this process has registered, and resuming their runs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from lameduck.api.run import AsyncRun, Entry, Run
from lameduck.capabilities.access import Access
from lameduck.core import checks
from lameduck.core.policy import Policy
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow
from lameduck.effects.lazy import async_driver
from lameduck.jobs import arguments, passes
from lameduck.jobs.alerts import Channels
from lameduck.jobs.arguments import Arguments
from lameduck.jobs.entries import JobEntry
from lameduck.jobs.passes import Pass, Registered, Resumed
from lameduck.runs.monitor import Monitor
from lameduck.runs.session import Session

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Runner

P = ParamSpec("P")
T = TypeVar("T")

Needs = Mapping[str, int] | Callable[..., Mapping[str, int]] | None


class JobDecorator(Protocol):
    """What ``guard.job(...)`` returns."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[Run, P], T], /
    ) -> Callable[Concatenate[str, P], T]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[AsyncRun, P], T], /
    ) -> Callable[Concatenate[str, P], T]: ...


class Jobs:
    def __init__(self, access: Access, monitor: Monitor, channels: Channels) -> None:
        self._access, self._monitor, self._channels = access, monitor, channels
        self.registered: dict[str, Registered] = {}
        self.stopping: Future[None] = Future()
        """Once it is done, each job parks at its next safe point and no other is resumed."""

    def register(
        self,
        function: Callable[..., Any],
        name: str | None,
        needs: Needs,
        policy: Policy,
        retry_failed: bool | frozenset[str],
    ) -> Callable[..., Any]:
        """Returns what the user calls: it takes a run's id in place of the run."""
        job = checks.name(name or getattr(function, "__name__", ""), "a job's name")
        self._check(job, function)
        if not callable(needs):
            needs = checks.calls({} if needs is None else needs)

        def entry_for(run: str, entry: JobEntry, given: Arguments) -> Entry:
            declared = checks.calls(needs(*given[0], **given[1]) if callable(needs) else needs)
            session = Session(self._access, run, policy, declared)
            session.entry.job = entry
            session.stop.secrets.extend(arguments.secrets(arguments.by_name(function, given)))
            session.active.secrets.add(session.stop.secrets)
            session.entry.retry_failed = retry_failed
            if not entry.picked:  # A pass sends its alerts when it ends.
                session.entry.send_alerts = self._channels.send
            return Entry(lambda: session, self._monitor)

        def first_entry(given: Arguments) -> JobEntry:
            stored = arguments.dump(arguments.by_name(function, given))
            return JobEntry(job, self.stopping, arguments=stored)

        def enter(run: str, entry: JobEntry, given: Arguments) -> Any:
            with entry_for(run, entry, given) as entered:
                result = function(entered, *given[0], **given[1])
                if inspect.iscoroutine(result):  # Else the run would finish with nothing done.
                    result.close()
                    raise TypeError(f"The job {job} returned a coroutine. Make it an `async def`.")
                return result

        async def enter_async(run: str, entry: JobEntry, given: Arguments) -> Any:
            async with entry_for(run, entry, given) as entered:
                return await function(entered, *given[0], **given[1])

        @wraps(function)
        def call(run: str, /, *args: Any, **kwargs: Any) -> Any:
            return enter(run, first_entry((args, kwargs)), (args, kwargs))

        @wraps(function)
        async def call_async(run: str, /, *args: Any, **kwargs: Any) -> Any:
            return await enter_async(run, first_entry((args, kwargs)), (args, kwargs))

        is_async = inspect.iscoroutinefunction(function)
        self.registered[job] = Registered(function, enter_async if is_async else enter)
        return call_async if is_async else call

    def _check(self, job: str, function: Callable[..., Any]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator acts after it returns, so it cannot be a job.")
        first = next(iter(inspect.signature(function).parameters.values()), None)
        if first is None or first.kind > first.POSITIONAL_OR_KEYWORD or first.name == "self":
            raise TypeError(f"The job {job} must take the run first, as in def {job}(run, ...).")
        if job in self.registered and _place(self.registered[job].function) != _place(function):
            raise ValueError(
                f"This guard has a job {job} already, in {_place(self.registered[job].function)}. "
                "Give one of them another name, with @guard.job(name=...)."
            )

    def resume(
        self, ids: Sequence[str], tell: Callable[[Resumed], object], runner: "Runner | None" = None
    ) -> None:
        """Async jobs share one event loop: the ``runner``'s, or one that lasts for the pass."""
        with ExitStack() as stack:
            registered = dict(self.registered)
            for name, (function, enter) in registered.items():
                if inspect.iscoroutinefunction(enter):
                    runner = runner or stack.enter_context(_new_runner())
                    registered[name] = Registered(function, _run_by(runner, enter))
            drive(self._pass(registered, ids, None, tell))

    async def resume_async(self, ids: Sequence[str], tell: Callable[[Resumed], object]) -> None:
        import asyncio

        await async_driver()(self._pass(self.registered, ids, asyncio.get_running_loop(), tell))

    def _pass(
        self,
        registered: Mapping[str, Registered],
        ids: Sequence[str],
        loop: "AbstractEventLoop | None",
        tell: Callable[[Resumed], object],
    ) -> Flow[None]:
        for run in ids:
            checks.name(run, "a run's id")
        this = Pass(self._access, registered, self.stopping, loop, tell)
        yield from passes.over_these(this, ids) if ids else passes.over_all(this)
        yield from self._channels.send()


def _place(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', '')}"


def _new_runner() -> "Runner":
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.Runner()
    raise TypeError("Inside an event loop, write `await guard.resume_async()`.")


def _run_by(runner: "Runner", enter: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given: runner.run(enter(*given))
