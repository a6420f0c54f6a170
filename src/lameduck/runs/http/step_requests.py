"""What the HTTP requests of one step show about that step."""

import threading
from collections import deque
from collections.abc import Mapping
from traceback import walk_tb
from typing import Any, NamedTuple

from lameduck.core.evidence import parts
from lameduck.core.standing import Standing
from lameduck.runs.admission import Admitted
from lameduck.runs.http.holds import Holds

_MOST_REFUSALS = 64
_DEEPEST_CAUSE = 16
_making = threading.Lock()


class RefusedRequest(NamedTuple):
    proof: object
    """The response's headers, which an SDK's copy of it shares, or the error raised instead."""
    capability: str
    loss: Standing | None
    """What stops the run if the step fails for it."""


class StepRequests:
    def __init__(self, call: Admitted) -> None:
        self.capability, self._reads = call.step.capability, call.step.effect == "read"
        tool = call.session.active.tools.get((call.step.capability, call.step.tool))
        self._home = tool.namespace if tool else {}
        self.holds = Holds()
        self._reports = call.reports
        self._said: dict[tuple[str, str], tuple[str, Standing]] = {}
        self._lock = threading.Lock()
        self._effects = 0
        """Requests that may have had an effect: every write that was not seen to be refused."""
        self._refusals: deque[RefusedRequest] = deque(maxlen=_MOST_REFUSALS)
        self._last: RefusedRequest | None = None

    @staticmethod
    def of(call: Admitted) -> "StepRequests":
        with _making:
            if not isinstance(call.had_no_effect, StepRequests):
                call.had_no_effect = StepRequests(call)
            return call.had_no_effect

    def sending(self, writes: bool) -> None:
        with self._lock:
            self._effects += writes
            self._last = None

    def refused(self, refusal: RefusedRequest, writes: bool) -> None:
        with self._lock:
            self._effects -= writes
            self._refusals.append(refusal)
            self._last = refusal if writes or self._reads else None

    def report(self, capability: str, standing: Standing) -> None:
        """Have this recorded with the step's outcome, in place of what was said of it before."""
        for part in parts(standing):
            self._replace(capability, part.source, (capability, part))

    def retract(self, capability: str) -> None:
        """A request worked, so the loss that an earlier one met is over."""
        self._replace(capability, "answer", None)

    def _replace(self, capability: str, source: str, new: tuple[str, Standing] | None) -> None:
        with self._lock:
            if old := self._said.pop((capability, source), None):
                self._reports.remove(old)
            if new:
                self._said[capability, source] = new
                self._reports.append(new)

    def __call__(self, error: BaseException) -> bool:
        """Whether the step that raised this had no effect."""
        refusal = self._behind(error)
        if refusal and refusal.loss:
            self.report(refusal.capability, refusal.loss)
        return refusal is not None and (self._reads or not self._effects)

    def _behind(self, error: BaseException) -> RefusedRequest | None:
        """The refusal that caused an error. One that was handled says nothing of what came next."""
        if isinstance(error, BaseExceptionGroup):
            causes = [self._behind(one) for one in error.exceptions]
            return causes[0] if all(causes) else None
        if refusal := self._carried_by(error):
            return refusal
        handled = error.__context__
        if _is_the_tools_own(error, self._home) and (handled is None or self._carried_by(handled)):
            return self._last
        return None

    def _carried_by(self, error: BaseException) -> RefusedRequest | None:
        for _ in range(_DEEPEST_CAUSE):
            shown = getattr(getattr(error, "response", None), "headers", None)
            for refusal in tuple(self._refusals):
                if refusal.proof is error or refusal.proof is shown:
                    return refusal
            if error.__cause__ is None:
                break
            error = error.__cause__
        return None


def _is_the_tools_own(error: BaseException, home: Mapping[str, Any]) -> bool:
    """Raised in the tool's module on seeing an answer, not by something that it went on to call."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if not frames or frames[-1].f_globals is not home:
        return False
    # A compiled library leaves no frame, but its errors are OSErrors or of a class of its own.
    package = home.get("__name__", "").partition(".")[0]
    familiar = type(error).__module__.partition(".")[0] in ("builtins", package)
    return familiar and not isinstance(error, OSError)
