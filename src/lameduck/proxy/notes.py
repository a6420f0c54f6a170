"""What is added to a result for the model to read, though nothing was refused."""

from collections import Counter
from datetime import datetime

from lameduck.capabilities.access import View
from lameduck.core.evidence import scopes
from lameduck.core.mcp.proxied import LONG_STREAK, NEAR
from lameduck.core.times import micros, show_span, show_time
from lameduck.runs.proxied.lifetime import ProxiedRun


class Notes:
    def __init__(self, run: ProxiedRun, guard: str) -> None:
        self._run, self._guard = run, guard
        self._streaks: Counter[str] = Counter()
        self._told: set[tuple[str, datetime]] = set()
        self._view: View | None = None
        self._ends: list[tuple[str, datetime, str | None]] = []

    def after(self, capability: str, *, denied: bool) -> list[str]:
        notes = self._deadlines()
        if not denied:
            self._streaks.pop(capability, None)
            return notes
        self._streaks[capability] += 1
        if self._streaks[capability] % LONG_STREAK == 0:
            notes.append(
                f"Note from Lameduck: the last {self._streaks[capability]} calls to {capability} "
                "were all denied. Access may have been lost; ask the user before you try more."
            )
        return notes

    def _deadlines(self) -> list[str]:
        """Each near end of something that the run depends on, once."""
        run, notes = self._run, []
        if self._view is not (view := run.access.last_view):
            self._view = view
            self._ends = [
                (name, end, one.standing.successor)
                for name, evidence in view.by_name.items()
                for one in evidence
                for end in (one.standing.deadline, one.standing.credential_expires)
                if end and (name == "*" or name.startswith(f"{run.server}/"))
            ]
        for name, end, successor in self._ends:
            left = micros(end) - run.access.clock.now()
            if not 0 < left <= NEAR or (name, end) in self._told:
                continue
            if any(name in scopes(used) for used in list(run.session.plan.depends)):
                self._told.add((name, end))
                notes.append(
                    f"Note from Lameduck: {name} stops working at its deadline, {show_time(end)}, "
                    f"in {show_span(left)}.{f' Its successor is {successor}.' if successor else ''}"
                    f' Before longer work, call {self._guard} with action="plan" to see if it fits.'
                )
        return notes
