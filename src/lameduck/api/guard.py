"""The agent's side: one caller's runs on one store."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from lameduck.api.jobs import JobDecorator, Jobs, Needs
from lameduck.api.run import AsyncRun, Entry, Run
from lameduck.api.settings import find_settings
from lameduck.api.stores import Location, open_store
from lameduck.capabilities.access import Access
from lameduck.capabilities.probes import Probe, Watch
from lameduck.core import checks
from lameduck.core.handoff import Handoff
from lameduck.core.leases import Lessor
from lameduck.core.policy import Choices, Policy
from lameduck.core.times import Span, span
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Clock
from lameduck.effects.lazy import async_driver
from lameduck.jobs.alerts import Channels
from lameduck.jobs.attention import Alert
from lameduck.jobs.passes import Resumed
from lameduck.runs import around, readiness, recovery, transfers
from lameduck.runs.monitor import Monitor
from lameduck.runs.session import Session
from lameduck.store.database import Mode

P = ParamSpec("P")
T = TypeVar("T")


class Guard:
    """Checks before each step that the rest of a run still fits. Threads and tasks may share it.

    ``store`` is a path or a ``postgresql://`` URL; else ``$LAMEDUCK_STORE``, ``lameduck.toml`` or
    the user's data folder. ``caller`` says whose access this is: losses are kept apart by it.
    """

    _sends_to_addresses = True

    def __init__(
        self,
        store: Location | None = None,
        *,
        caller: str = "default",
        policy: Policy | None = None,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        checks.name(caller, "caller")
        settings = find_settings()
        self.policy = policy or Policy()
        self._access = Access(open_store(store), caller, Clock(clock))
        self._access.rules = settings.responses if settings else ()
        self._monitor = Monitor(self._access)
        self._channels = Channels(self._access.store, self._access.clock)
        if settings and self._sends_to_addresses:
            self._channels.add_addresses(settings.addresses())
        self._jobs = Jobs(self._access, self._monitor, self._channels)
        for limit in settings.limits if settings else ():
            self.limit(limit.capability, limit.calls, per=limit.per)

    def watch(
        self,
        capability: str,
        probe: Probe,
        *,
        every: Span = "30s",
        max_age: Span = "1s",
        timeout: Span = "10s",
    ) -> None:
        """Ask ``probe`` for a `Standing` or a bool when a run is entered, then periodically.

        No write goes out on evidence older than ``max_age``. The probe runs in another thread, or
        on the run's loop if it is async. ``git/*`` watches every capability under ``git/``.
        """
        checks.name(capability, "capability")
        self._access.probes.add(Watch(capability, probe, every, max_age, timeout))

    def limit(self, capability: str, calls: int, *, per: Span) -> None:
        """Declare a limit that is simply known. All of this caller's processes share the count."""
        self._access.limit(capability, calls, per)

    def lease_from(self, capability: str, provider: Lessor) -> None:
        """Ask ``provider`` for a lease before each group that needs ``capability`` (``crm/*``)."""
        if not all(callable(getattr(provider, name, None)) for name in ("lease", "release")):
            raise TypeError(f"A provider needs the methods lease and release: {provider!r:.80}")
        self._access.lessors[checks.name(capability, "capability")] = provider

    def verify_with(
        self, tool: str, verify: Callable[..., Any], *, lands_within: Span = "5m"
    ) -> None:
        """Give a ``verify`` to an agent's tool that you cannot declare, such as an MCP server's."""
        if not callable(verify):
            raise TypeError(f"verify must be a function, not {verify!r:.80}")
        name = checks.name(tool, "a tool's name")
        self._access.verifiers[name] = (verify, span(lands_within, "lands_within"))

    def run(
        self,
        run: str,
        needs: Mapping[str, int] | None = None,
        *,
        take_over: bool = False,
        retry_failed: bool | Collection[str] = False,
        **choices: Unpack[Choices],
    ) -> Entry:
        """A run, to enter with ``with`` or ``async with``. The same id again resumes it.

        ``needs`` is the whole run's calls per capability. ``take_over`` allows it to be another
        caller's. ``retry_failed`` (True, or some keys) tries steps again that failed in an earlier
        entry although the program went on from them. Other keywords are fields of `Policy`.
        """
        policy = replace(self.policy, **choices) if choices else self.policy
        declared = None if needs is None else checks.calls(needs)
        checks.name(run, "a run's id")
        checks.flag(take_over, "take_over")
        retried = checks.all_or_some(retry_failed, "retry_failed")

        def new_session() -> Session:
            session = Session(self._access, run, policy, declared)
            session.entry.take_over, session.entry.retry_failed = take_over, retried
            session.entry.send_alerts = self._channels.send
            return session

        return Entry(new_session, self._monitor)

    @overload
    def job(
        self, function: Callable[Concatenate[Run, P], T], /
    ) -> Callable[Concatenate[str, P], T]: ...
    @overload
    def job(
        self, function: Callable[Concatenate[AsyncRun, P], T], /
    ) -> Callable[Concatenate[str, P], T]: ...
    @overload
    def job(
        self,
        /,
        *,
        name: str | None = None,
        needs: Needs = None,
        retry_failed: bool | Collection[str] = False,
        **choices: Unpack[Choices],
    ) -> JobDecorator: ...
    def job(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        needs: Needs = None,
        retry_failed: bool | Collection[str] = False,
        **choices: Unpack[Choices],
    ) -> Any:
        """Register a function that takes a run, so that `resume` can carry its runs on.

        Call it with a run's id in place of the run. Its ``name`` and arguments are stored.
        The options are those of `run`, and ``needs`` may be a function of the job's arguments.
        """
        policy = replace(self.policy, **choices) if choices else self.policy
        retried = checks.all_or_some(retry_failed, "retry_failed")

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            return self._jobs.register(function, name, needs, policy, retried)

        if function is not None and not callable(function):
            raise TypeError("A job's options are keywords, as in @guard.job(name='nightly').")
        return register if function is None else register(function)

    def resume(self, *runs: str) -> list[Resumed]:
        """Make one pass over this caller's stopped jobs, and resume each that can go on.

        Given ``runs``, resume just those, whatever they wait for and even if they gave up.
        """
        resumed: list[Resumed] = []
        self._jobs.resume(runs, resumed.append)
        return resumed

    async def resume_async(self, *runs: str) -> list[Resumed]:
        """`resume`, for asyncio. A job that is not async runs in a thread."""
        resumed: list[Resumed] = []
        await self._jobs.resume_async(runs, resumed.append)
        return resumed

    def on_alert(self, callback: Callable[[Alert], T]) -> Callable[[Alert], T]:
        """Call ``callback`` once with each thing that needs a person, or again if it raises."""
        self._channels.add_callback(callback, self._access.caller)
        return callback

    def ready(self) -> list[str]:
        """This caller's runs that are parked, killed or failed, and can go on now."""
        return drive(readiness.ready(self._access))

    def wait_ready(self, run: str, timeout: Span | None = None) -> bool:
        """Wait until a run can be entered and go on. False if ``timeout`` passes first."""
        return drive(readiness.wait(self._access, run, timeout))

    async def ready_async(self) -> list[str]:
        """`ready`, for asyncio."""
        import asyncio

        return await async_driver()(readiness.ready(self._access, asyncio.get_running_loop()))

    async def wait_ready_async(self, run: str, timeout: Span | None = None) -> bool:
        """`wait_ready`, for asyncio."""
        import asyncio

        return await async_driver()(
            readiness.wait(self._access, run, timeout, asyncio.get_running_loop())
        )

    def handoff(self, run: str) -> Handoff:
        """The handoff of a run that is parked, or was cut short."""
        access = self._access
        args = (run, access.clock.now(), access.caller)
        return access.store.transact(Mode.SYNCED, recovery.handoff, *args)

    def resolve(self, run: str, step: str, *, happened: bool, result: object = None) -> None:
        """Say what became of a step whose outcome is unknown."""
        args = (run, step, checks.flag(happened, "happened"), result, self._access.clock.now())
        self._access.store.transact(Mode.SYNCED, recovery.resolve, *args, self._access.caller)
        if (session := around.session()) and session.id == run:
            session.stop.pass_unknown()

    def transfer(self, run: str, to: Location) -> Handoff:
        """Move a run that nobody owns to another store, and close it in this one."""
        access, target = self._access, open_store(to)
        try:
            return transfers.transfer(access.store, target, run, access.clock.now(), access.caller)
        finally:
            target.close()

    def close(self) -> None:
        """Close the store's connections now, instead of when the guard is dropped."""
        self._access.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
