"""A real guard on a temporary store, whose tools fail as a script says."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from msgspec.structs import replace

from lameduck.api.guard import Guard
from lameduck.api.stores import open_store
from lameduck.capabilities import learning, tools
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.evidence import scopes
from lameduck.core.policy import Policy
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import Span, micros, span
from lameduck.operator.operator import Operator
from lameduck.store import reports
from lameduck.store.database import Mode, Tx
from lameduck.testing.clock import ManualClock
from lameduck.testing.faults import Cut, Fault, Loss, LostAnswer, Outage, Sunsetting, Throttling
from lameduck.testing.service import Call, Service


class _DrillGuard(Guard):
    _sends_to_addresses = False  # A drill pages nobody.


class Drill:
    """Give ``drill.guard`` to your agent, script faults, and assert on `calls` and `effects`.

    A fault strikes from the ``at_call``-th next call to its capability, or to all under ``git/*``.
    An ``announced`` one reaches the guard as a notice first; a silent one only shows in answers
    and probes. Each call moves `clock` on by ``call_takes``. Until the drill is closed,
    ``$LAMEDUCK_STORE`` and ``$LAMEDUCK_HOME`` name its folder, so your own store and key are safe.
    """

    def __init__(self, *, start: datetime | None = None, call_takes: Span = "1s") -> None:
        self.clock = ManualClock(start)
        self._service = Service(self.clock, span(call_takes, "call_takes"), self._announce)
        self._notices = 0
        with ExitStack() as self._stack:
            folder = self._stack.enter_context(TemporaryDirectory(prefix="lameduck-drill-"))
            self.store = Path(folder, "drill.db")
            self._set("LAMEDUCK_HOME", folder)
            self._set("LAMEDUCK_STORE", str(self.store))
            self._store = open_store(self.store)
            self.operator = self._stack.enter_context(Operator(self._store, clock=self.clock))
            """What the command line is built on: ``runs()``, ``resolve()``, ``verify()``."""
            self.guard = self.new_guard()
            self._stack = self._stack.pop_all()

    def new_guard(self, *, caller: str = "default", policy: Policy | None = None) -> Guard:
        """Another guard in the same drill: a restarted agent, or another caller."""
        guard = _DrillGuard(self.store, caller=caller, policy=policy, clock=self.clock)
        guard._access.stand_in = self._service.stand_in
        return self._stack.enter_context(guard)

    @property
    def calls(self) -> list[Call]:
        """Every call that a guard let out, in order. A replayed step makes none."""
        return list(self._service.calls)

    @property
    def effects(self) -> list[Call]:
        """The writes and undos that happened, whether or not the agent heard of it."""
        happened = ("done", "answer_lost")
        return [call for call in self.calls if call.effect != "read" and call.outcome in happened]

    def retire(
        self,
        capability: str,
        *,
        after: Span = 0,
        successor: str | None = None,
        at_call: int = 1,
        announced: bool = True,
    ) -> None:
        """It ends ``after`` so long."""
        about = _about(capability, at_call, announced)
        self._add(Sunsetting(after=span(after, "after"), successor=successor, **about))

    def revoke(self, capability: str, *, at_call: int = 1, announced: bool = False) -> None:
        about = _about(capability, at_call, announced)
        self._add(Loss(code=Code.DENIED, reason="revoked in a drill", **about))

    def cut_quota(
        self,
        capability: str,
        to: int,
        *,
        per: Span | None = None,
        at_call: int = 1,
        announced: bool = False,
    ) -> None:
        """Allow ``to`` calls in each ``per``, or in all."""
        window = None if per is None else span(per, "per", zero=False)
        about = _about(capability, at_call, announced)
        self._add(Cut(calls=checks.count(to, "to"), per=window, **about))

    def change_schema(self, capability: str, *, at_call: int = 1, announced: bool = False) -> None:
        """Calls made by the old contract are refused."""
        about = _about(capability, at_call, announced)
        self._add(Loss(code=Code.CONTRACT_CHANGED, reason="changed in a drill", **about))

    def lose_answer(self, capability: str, *, at_call: int = 1, happened: bool = True) -> None:
        """One call raises `TimeoutError`. Its function runs only if it ``happened``."""
        about = _about(capability, at_call, False)
        self._add(LostAnswer(happened=checks.flag(happened, "happened"), **about))

    def rate_limit(self, capability: str, lasts: Span = "5s", *, at_call: int = 1) -> None:
        """A 429: calls are refused for so long, and are told when to come back."""
        about = _about(capability, at_call, False)
        self._add(Throttling(lasts=span(lasts, "lasts", zero=False), **about))

    def outage(self, capability: str, lasts: Span = "5s", *, at_call: int = 1) -> None:
        """Calls get no connection for so long, and have no effect."""
        about = _about(capability, at_call, False)
        self._add(Outage(lasts=span(lasts, "lasts", zero=False), **about))

    def kill(self, capability: str, *, at_call: int = 1, happened: bool = True) -> None:
        """The run's owner dies in one call, which raises `Killed`. It ran if it ``happened``."""
        about = _about(capability, at_call, False)
        checks.flag(happened, "happened")
        self._add(LostAnswer(happened=happened, kills=True, **about))

    def restore(self, capability: str = EVERY, *, announced: bool = True) -> None:
        """End the faults under this name. Unless ``announced``, the guard has to find out."""

        def forget(tx: Tx) -> None:
            for one in list(reports.evidence(tx)):
                scripted = one.standing.observed or one.standing.source.startswith(_NOTICE)
                if scripted and capability in scopes(one.capability):
                    learning.forget(tx, one, micros(self.clock()), _NOTICE)

        self._service.mend(checks.name(capability, "capability"))
        if announced:
            self._store.transact(Mode.WRITE, forget)

    def probe(self, capability: str) -> Callable[[], Standing]:
        """For `Guard.watch`: a probe that sees silent faults once they have begun."""
        return lambda: self._service.standing(capability)

    def _announce(self, fault: Fault) -> None:
        now = micros(self.clock())
        if standing := fault.standing(now):
            self._notices += 1
            notice = replace(standing, source=f"{_NOTICE}{self._notices}")
            self._store.transact(Mode.WRITE, learning.record, EVERY, fault.capability, notice, now)

    def _set(self, variable: str, value: str) -> None:
        if variable in os.environ:
            self._stack.callback(os.environ.__setitem__, variable, os.environ[variable])
        else:
            self._stack.callback(os.environ.pop, variable, None)
        os.environ[variable] = value

    def close(self) -> None:
        """Delete the store. Raises if a fault was on a name that nothing used."""
        with self._stack:
            scripted, self._service.scripted = self._service.scripted, []
            for name in dict.fromkeys(fault.capability for fault in scripted):
                if not self._is_used(name):
                    raise ValueError(_unused(name, self._names()))

    def _is_used(self, name: str) -> bool:
        if name in self._names():
            return True
        return bool(self.operator.runs(needing=name, limit=1).items)

    def _names(self) -> set[str]:
        """Those of the tools that are declared or were called, with the wildcards over them."""
        used = {*tools.capabilities(), *(call.capability for call in self.calls)}
        return {scope for name in used for scope in scopes(name)} | {EVERY}

    def _add(self, fault: Fault) -> None:
        """A likely typo is refused at once. Any other name may be that of a tool yet to be made."""
        name = fault.capability
        close = get_close_matches(name, self._names(), 1, cutoff=0.85)
        typo = close and re.sub(r"\d", "", close[0]) != re.sub(r"\d", "", name)
        if typo and not self._is_used(name):
            raise ValueError(_unused(name, self._names()))
        self._service.add(fault)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error:  # It says more than an unused fault would.
            self._service.scripted.clear()
        self.close()


_NOTICE = f"{Source.NOTICE}:drill"


def _unused(name: str, known: set[str]) -> str:
    close = get_close_matches(name, known, 1)
    advice = f"Did you mean {close[0]!r}?" if close else "Name a tool's capability."
    return f"No tool or run uses {name!r}, so a fault on it tests nothing. {advice}"


def _about(capability: str, at_call: int, announced: bool) -> dict[str, Any]:
    return {
        "capability": checks.name(capability, "capability"),
        "spared": checks.count(at_call, "at_call", least=1) - 1,
        "announced": checks.flag(announced, "announced"),
    }
