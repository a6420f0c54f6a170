"""A real guard on a temporary store, whose tools fail as a script says."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from msgspec.structs import replace

from lameduck.api.guard import Guard
from lameduck.api.stores import open_store
from lameduck.capabilities import learning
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
from lameduck.testing.faults import Cut, Fault, Loss, LostAnswer, Sunsetting
from lameduck.testing.service import Call, Service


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
        guard = Guard(self.store, caller=caller, policy=policy, clock=self.clock)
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
        self._service.add(Sunsetting(after=span(after, "after"), successor=successor, **about))

    def revoke(self, capability: str, *, at_call: int = 1, announced: bool = False) -> None:
        about = _about(capability, at_call, announced)
        self._service.add(Loss(code=Code.DENIED, reason="revoked in a drill", **about))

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
        self._service.add(Cut(calls=checks.count(to, "to"), per=window, **about))

    def change_schema(self, capability: str, *, at_call: int = 1, announced: bool = False) -> None:
        """Calls made by the old contract are refused."""
        about = _about(capability, at_call, announced)
        self._service.add(Loss(code=Code.CONTRACT_CHANGED, reason="changed in a drill", **about))

    def lose_answer(self, capability: str, *, at_call: int = 1, happened: bool = True) -> None:
        """One call raises `TimeoutError`. Its function runs only if it ``happened``."""
        about = _about(capability, at_call, False)
        self._service.add(LostAnswer(happened=checks.flag(happened, "happened"), **about))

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
        """Delete the store."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_NOTICE = f"{Source.NOTICE}:drill"


def _about(capability: str, at_call: int, announced: bool) -> dict[str, Any]:
    return {
        "capability": checks.name(capability, "capability"),
        "spared": checks.count(at_call, "at_call", least=1) - 1,
        "announced": checks.flag(announced, "announced"),
    }
