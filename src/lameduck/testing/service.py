"""Stands between a drill's steps and their functions: it strikes the faults and keeps the log."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec import structs

from lameduck.api.run import current_step
from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.evidence import scopes
from lameduck.core.standing import Standing
from lameduck.core.times import SECOND, micros
from lameduck.runs import admission, recovery
from lameduck.store import demand, runs
from lameduck.store.database import Mode, Tx
from lameduck.testing.clock import ManualClock
from lameduck.testing.faults import Fault, Killed, LostAnswer


@dataclass
class Call:
    """A call that the guard let out."""

    run: str
    key: str
    """The step's key. That of an undo starts with ``undo/``."""
    capability: str
    tool: str
    effect: str
    arguments: dict[str, Any]
    at: datetime
    outcome: Literal["started", "done", "raised", "refused", "answer_lost", "call_lost"] = "started"
    code: str | None = None
    """Why it was refused."""
    result: Any = None


class Service:
    def __init__(self, clock: ManualClock, takes: int, announce: Callable[[Fault], None]) -> None:
        self.calls: list[Call] = []
        self._clock, self._takes, self._announce = clock, takes, announce
        self.scripted: list[Fault] = []
        self._faults: list[Fault] = []
        self._lock = threading.RLock()

    def add(self, fault: Fault) -> None:
        with self._lock:
            self.scripted.append(fault)
            self._faults.append(fault)
            self._begin_if_due(fault)

    def mend(self, name: str) -> None:
        with self._lock:
            self._faults = [one for one in self._faults if name not in scopes(one.capability)]

    def standing(self, capability: str) -> Standing:
        now, facts = micros(self._clock()), dict[str, Any]()
        with self._lock:
            for fault in self._on(capability):
                if not fault.spared and (seen := fault.standing(now)):
                    facts |= dict(structs.asdict(seen).items() - structs.asdict(Standing()).items())
        return Standing(**facts)

    def stand_in(self, tool: Tool[..., Any]) -> Callable[..., Any]:
        function = tool.function

        def call(*args: Any, **kwargs: Any) -> Any:
            logged, lost = self._arrive(tool, args, kwargs)
            with self._raising(logged):
                result = function(*args, **kwargs)
            if inspect.isawaitable(result):
                return finish(logged, lost, result)
            return self._answer(logged, lost, result)

        async def finish(logged: Call, lost: LostAnswer | None, pending: Any) -> Any:
            with self._raising(logged):
                result = await pending
            return self._answer(logged, lost, result)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        return call_async if inspect.iscoroutinefunction(function) else call

    def _on(self, capability: str) -> list[Fault]:
        return [fault for fault in self._faults if fault.capability in scopes(capability)]

    def _begin_if_due(self, fault: Fault) -> None:
        if not fault.spared:
            fault.began = micros(self._clock())
            if fault.announced:
                self._announce(fault)

    def _arrive(
        self, tool: Tool[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Call, LostAnswer | None]:
        """Raises if the function is not to run. Else also says how its answer gets lost."""
        step = current_step()
        with self._lock:
            at, faults = self._clock(), self._on(tool.capability)
            about = (tool.capability, tool.name, tool.effect, tool.named(args, kwargs), at)
            self.calls.append(call := Call(step.run, step.key, *about))
            active = [fault for fault in faults if not fault.spared]
            refusal = next(filter(None, (fault.refusal(micros(at)) for fault in active)), None)
            self._clock.advance(self._takes / SECOND)
            for fault in faults:
                if fault.spared:
                    fault.spared -= 1
                    self._begin_if_due(fault)
            if refusal:
                call.outcome, call.code = "refused", getattr(refusal, "code", Code.UNAVAILABLE)
                raise refusal
            loss = next((fault for fault in active if isinstance(fault, LostAnswer)), None)
            if loss:
                self._faults.remove(loss)
                if not loss.happened:
                    call.outcome = "call_lost"
                    raise _no_answer(call, loss)
        return call, loss

    @contextmanager
    def _raising(self, call: Call) -> Iterator[None]:
        try:
            yield
        except BaseException:
            call.outcome = "raised"
            raise

    def _answer(self, call: Call, lost: LostAnswer | None, result: Any) -> Any:
        call.outcome, call.result = "answer_lost" if lost else "done", result
        if lost:
            raise _no_answer(call, lost)
        return result


def _orphan(tx: Tx, run: str) -> None:
    """Give the run an owner that every process sees as dead."""
    runs.put(tx, structs.replace(recovery.find(tx, run), owner="0:0"))
    demand.unreserve(tx, run)


def _no_answer(call: Call, loss: LostAnswer) -> BaseException:
    if loss.kills and (admitted := admission.current()):
        # With no owner the session can write no more, and is not left. So it is after a kill.
        session = admitted.session
        session.access.store.transact(Mode.WRITE, _orphan, session.id)
        session.access.store.drop_owner(session.owner or "")
        session.owner = None
        return Killed(f"in step {call.key!r} of run {call.run!r} (a fault of the drill)")
    return TimeoutError(f"{call.capability} did not answer (a fault of the drill).")
