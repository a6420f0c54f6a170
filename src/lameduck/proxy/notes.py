"""What the model has still to hear: notes for its next result, and results that it missed."""

import time
from collections import deque
from datetime import datetime
from typing import NamedTuple

from lameduck.capabilities.access import View
from lameduck.core.codes import LOSSES, Code
from lameduck.core.evidence import scopes
from lameduck.core.mcp.answers import Json, member
from lameduck.core.mcp.proxied import NEAR
from lameduck.core.standing import Standing
from lameduck.core.steps import Step
from lameduck.core.times import HOUR, micros, show_span, show_time
from lameduck.runs.proxied.holds import Hold
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.runs.proxied.proxied_calls import ProxiedCall
from lameduck.wire import eras, frames, refusals
from lameduck.wire.eras import Habit

FIELD = "lameduck_note"
_MAY_FORBID_A_FIELD = {
    *("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames"),
    *("maxProperties", "$ref", "allOf", "anyOf", "oneOf", "not", "if", "const", "enum"),
}
_MOST = 256
_MOST_BYTES = 2**20
_CROSSING = 5.0
"""Seconds within which a cancellation may have been sent before the answer arrived."""
_LEAST_TIMEOUT = 0.9
"""Seconds. People set timeouts of one second and more, and the client's clock starts first."""
_LEAST_DEFAULT_TIMEOUT = 4.5
"""The Agents SDK's is five seconds."""
_USUAL_TIMEOUT = 29.0
"""For a client of which nothing is known. Editors wait for half a minute or longer."""
TOGETHER = 0.2
"""Seconds within which calls were sent side by side, not one in place of the other."""


class Notes:
    def __init__(self, run: ProxiedRun, guard: str) -> None:
        self._run, self._guard = run, guard
        self._told: set[tuple[str, datetime]] = set()
        self._view: View | None = None
        self._ends: list[tuple[str, datetime, str | None]] = []
        self._restarted: int | None = None
        self._pinned: dict[str, tuple[int, str]] = {}

    def restarted(self) -> None:
        if self._run.calls:  # Else the model has nothing in the server to lose.
            self._restarted = self._run.access.clock.now()

    def add(self, tool: str, definition: Json | None, result: Json, note: str) -> bool:
        """Some clients show a model only `structuredContent`, and check it against the schema.

        False if that leaves no room, so that the note goes into the tool's description too.
        """
        result["content"] += refusals.text_result(note)["content"]
        if (structured := result.get("structuredContent")) is None:
            return True
        schema = member(definition, "outputSchema")
        is_open = all(schema[key] is True for key in _MAY_FORBID_A_FIELD & schema.keys())
        if is_open and isinstance(structured, dict) and FIELD not in structured:
            structured[FIELD] = note
            return True
        self._pinned[tool] = (self._run.access.clock.now() + HOUR, note)
        return False

    def for_descriptions(self) -> dict[str, str]:
        now = self._run.access.clock.now()
        return {tool: note for tool, (until, note) in self._pinned.items() if now < until}

    def after(self, reports: list[tuple[str, Standing]]) -> list[str]:
        """``reports`` are what the call's answer showed."""
        notes = self._deadlines()
        if self._restarted:
            notes.append(
                f"Note from Lameduck: the server {self._run.server} stopped or forgot its session "
                f"at {show_time(self._restarted)}, and began anew. What it kept only in memory, "
                "such as open pages, handles or a sign-in, is gone."
            )
            self._restarted = None
        for name, seen in reports:
            if seen.lost and seen.lost != Code.RATE_LIMITED and not self._run.observe:
                notes.append(
                    f"Note from Lameduck: {name} {LOSSES[seen.lost]}, so further calls are held "
                    "back for a while. Tell the user instead of trying others."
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


class _Kept(NamedTuple):
    step: Step
    exact: str
    request_id: object
    at: float
    answer: bytes


class Results:
    """The latest answers to writes, in memory only, in case the client did not see them."""

    def __init__(self) -> None:
        self.hung_up = False
        """The client has closed its end, so it may not read what is still to come."""
        self.habit = Habit.UNTOLD
        self.latest_call = 0.0
        """When it came."""
        self._kept: dict[str, _Kept] = {}
        self._bytes = 0
        self._told: deque[tuple[str, float]] = deque(maxlen=_MOST)

    def greeted(self, initialize: Json, user_agent: str = "") -> None:
        """A caller over HTTP may have several clients. The least sure of them counts."""
        self.habit = max(self.habit, eras.habit_of(initialize, user_agent))

    def answered_ping(self, pong: Json) -> None:
        if eras.is_from_old_sdk(pong):
            self.habit = Habit.SILENT

    def may_be_missed(self, request: Json, came: float, twin_age: float | None = None) -> bool:
        """Whether the client may have stopped waiting by now, and not said so.

        ``twin_age`` is how long the same write had been under way when this request came.
        """
        waited = time.monotonic() - came
        if waited < TOGETHER:
            return False
        habit = eras.habit_of(request) if eras.client_of(request) else self.habit
        if habit is not Habit.SILENT:
            return waited > _USUAL_TIMEOUT and habit is not Habit.CANCELS
        if twin_age is not None and twin_age < _LEAST_TIMEOUT:  # It was sent twice at once.
            return waited > _LEAST_DEFAULT_TIMEOUT
        return waited > _LEAST_TIMEOUT or self.latest_call > came + TOGETHER

    def keep(self, call: ProxiedCall, request_id: object, answer: bytes) -> None:
        step, answer = call.admitted.step, answer if len(answer) < _MOST_BYTES // 2 else b""
        kept = _Kept(step, call.exact, request_id, time.monotonic(), answer)
        self._kept[step.key] = kept
        self._bytes += _size(kept)
        while len(self._kept) > _MOST or self._bytes > _MOST_BYTES:
            self._bytes -= _size(self._kept.pop(next(iter(self._kept))))

    def of(self, key: str, repeat: ProxiedCall) -> Json | None:
        """Only for the very same arguments. Another token may stand for another card."""
        kept = self._kept.get(key)
        if kept is None or not kept.answer or kept.exact != repeat.exact:
            return None
        return member(frames.decode(kept.answer), "result")

    def tell(self, key: str) -> None:
        """The client is told that this write worked, perhaps before its answer has come."""
        self._told.append((key, time.monotonic()))

    def _was_told(self, key: str, before: float) -> bool:
        return any(told == key and at < before for told, at in self._told)

    def twin_of(self, call: ProxiedCall, since: float) -> Hold | None:
        """The same write, if the client could not know that it worked when this one came."""
        for kept in reversed(self._kept.values()):
            if kept.at < since:
                break
            step = kept.step
            if step.digest == call.digest and not self._was_told(step.key, before=since):
                return Hold(step.chain, step.key, 0, step.state, step.owner, step.started)
        return None

    def just_answered(self, request_id: object) -> list[Step]:
        """Several of a caller's clients may have used one id."""
        since = time.monotonic() - _CROSSING
        kept = self._kept.values()
        return [one.step for one in kept if one.request_id == request_id and one.at > since]


def _size(kept: _Kept) -> int:
    return len(kept.answer) + len(kept.step.arguments or b"")
