"""What the HTTP requests of one step show about that step."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any, NamedTuple

from lameduck.core.codes import Code
from lameduck.core.evidence import parts
from lameduck.core.raised import is_cancellation, is_pause
from lameduck.core.responses.exceptions import response_in
from lameduck.core.standing import WRITES_ONLY, Source, Standing
from lameduck.core.verdict import Verdict
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.runs.admission import Admitted
from lameduck.runs.http.client import Client
from lameduck.runs.http.draws import Draws
from lameduck.runs.http.holds import Holds
from lameduck.runs.http.impatience import Impatience
from lameduck.runs.http.repeats import SentWrites
from lameduck.runs.http.target import Target
from lameduck.runs.http.unseen import watching

_MOST_REFUSALS = 64
_DEEPEST_CAUSE = 16
_making = threading.Lock()


class StreamProof(NamedTuple):
    """For an error event, an SDK's exception carries the response, or only the event's data."""

    headers: object
    data: bytes

    def is_in(self, error: BaseException, shown: object) -> bool:
        event, body = _parsed(self.data), getattr(error, "body", None)
        same_body = isinstance(event, dict) and body and body in (event, event.get("error"))
        return self.headers is shown or bool(same_body)


@dataclass(slots=True)
class RefusedRequest:
    proof: object
    """The response's headers, which an SDK's copy of it shares, or the error raised instead."""
    loss: tuple[str, Standing] | None = None
    """The capability and the loss that stop the run if the step fails for it."""
    stop: Verdict | None = None
    """The same, where it was held back for what the store knows already."""
    hidden: tuple[bytes, Refused] | None = None
    """The body of the response that it came in, and the error to raise if the tool misses it."""
    was_read: Callable[[], bool] | None = None
    is_unauthorized: bool = False


class StepRequests:
    def __init__(self, call: Admitted) -> None:
        self.capability, self.effect = call.step.capability, call.step.effect
        tool = call.session.active.tools.get((call.step.capability, call.step.tool))
        self._tool = tool
        self.has_successor = bool(tool and tool.successor)
        self.holds = Holds()
        self.narrow_losses: dict[str, Standing] = {}
        """Of models and endpoints. They are true whether or not the tool finds another way."""
        self.clients: set[Client] = set()
        self._call = call
        self._said: dict[tuple[str, str], tuple[str, Standing]] = {}
        self._lock = threading.Lock()
        self._effects = 0
        """Requests that may have had an effect: every write that was not seen to be refused."""
        self.draws = Draws()
        self.impatience = Impatience(call, self.draws.start)
        self.sent = SentWrites(self.draws, self.impatience)
        self._refusals: deque[RefusedRequest] = deque(maxlen=_MOST_REFUSALS)
        self._last: RefusedRequest | None = None
        self._has_called = False
        self._paid_calls = 1

    @staticmethod
    def of(call: Admitted) -> "StepRequests":
        with _making:
            if not isinstance(call.had_no_effect, StepRequests):
                call.had_no_effect = requests = StepRequests(call)
                call.unnoticed = requests._unnoticed
            return call.had_no_effect

    def is_first_call(self) -> bool:
        """True once: for the request to its capability that the step's own verdict stands for."""
        with self._lock:
            first, self._has_called = not self._has_called, True
        return first

    def take_paid_call(self) -> bool:
        """Whether a request is the one that its step was charged for, or another try of one."""
        with self._lock:
            is_paid = self._paid_calls > 0
            self._paid_calls -= is_paid
        return is_paid

    def not_served(self) -> None:
        """A request was redirected or turned away, so the next one takes its place."""
        with self._lock:
            self._paid_calls += 1

    def sending(self, target: Target) -> None:
        with self._lock:
            self._effects += target.writes
            self._last = None

    def refused(self, target: Target, refusal: RefusedRequest) -> None:
        with self._lock:
            self._effects -= target.writes
            self._refusals.append(refusal)
            self._last = refusal if not target.safe or self.effect == "read" else None

    def moved(self, target: Target) -> None:
        with self._lock:
            self._effects -= target.writes

    def report(self, capability: str, standing: Standing) -> None:
        """Have this recorded with the step's outcome, in place of what was said of it before."""
        for part in parts(standing):
            self._replace(capability, part.source, (capability, part))

    def retract(self, capabilities: Iterable[str]) -> None:
        """A request worked, so the loss that an earlier one met is over."""
        for capability in capabilities:
            self.narrow_losses.pop(capability, None)
            for source in (Source.ANSWER, WRITES_ONLY):
                self._replace(capability, source, None)

    def _replace(self, capability: str, source: str, new: tuple[str, Standing] | None) -> None:
        with self._lock:
            if old := self._said.pop((capability, source), None):
                self._call.reports.remove(old)
            if new:
                self._said[capability, source] = new
                self._call.reports.append(new)

    def wind_up(self, error: BaseException | None) -> Flow[None]:
        """If the step may count as refused, wait for the workers that are about to end."""
        if (self._refusals or is_pause(error)) and self._had_no_effect():
            yield from watching.wind_up(self._call)

    def hid_a_refusal(self) -> bool:
        return self._last is not None and self._last.hidden is not None

    def __call__(self, error: BaseException) -> bool:
        """Whether the step that raised this had no effect."""
        no_effect = self._had_no_effect()
        if is_pause(error):
            return no_effect and self._saw_everything(error)
        refusal = self._behind(error)
        if refusal is None:
            self._report_narrow_losses()
            return False
        if refusal.loss:
            self.report(*refusal.loss)
            # Whatever is reported stops a refused step, so a passing limit is reported alone.
            if refusal.loss[1].lost != Code.RATE_LIMITED:
                self._report_narrow_losses()
        no_effect = no_effect and self._saw_everything(error)
        if no_effect and refusal.stop:
            self._call.stop = refusal.stop
        return no_effect

    def handled(self, *, admitted: bool) -> Code | None:
        """The loss that a write's last request met, if the tool returned with no other way found.

        Its other effects may be that way, unless it has ``admitted`` that it failed.
        """
        last, function = self._last, self._tool and self._tool.function
        if last is None or self.effect == "read" or not self._had_no_effect():
            return None
        if not admitted and watching.effect_of(self._call, function, Exception()):
            return None
        if last.loss:
            return last.loss[1].lost
        return Code.CREDENTIAL_EXPIRED if last.is_unauthorized else None

    def _had_no_effect(self) -> bool:
        began = self._call.step.started
        strays = [at for client in tuple(self.clients) for at in tuple(client.strays.values())]
        return self.effect == "read" or not (self._effects or any(at >= began for at in strays))

    def _saw_everything(self, error: BaseException) -> bool:
        """If not, the error is given a note that says why its step is unknown."""
        if self.effect == "read":
            return True
        unseen = watching.effect_of(self._call, self._tool and self._tool.function, error)
        if unseen:
            with suppress(AttributeError, TypeError):  # a frozen error
                error.add_note(
                    f"The step also {unseen}, so this does not show that nothing happened. "
                    "Give that work a step of its own."
                )
        return not unseen and self._had_no_effect()  # A worker may have written meanwhile.

    def _report_narrow_losses(self) -> None:
        for capability, loss in tuple(self.narrow_losses.items()):
            self.report(capability, loss)

    def _unnoticed(self, result: object) -> Exception | None:
        """The refusal that the tool took for a success, if that is all that its step came to."""
        last = self._last
        if last is None or last.hidden is None or not self._had_no_effect():
            self._report_narrow_losses()
            return None
        body, error = last.hidden
        unread = last.was_read is not None and not last.was_read()
        found_nothing = result is None and self.effect == "read"
        if not (unread or found_nothing or _passes_on(result, body, last.proof)):
            self._report_narrow_losses()
            return None
        last.proof = error
        return error

    def _behind(self, error: BaseException) -> RefusedRequest | None:
        """The refusal that caused an error. One that was handled says nothing of what came next."""
        if isinstance(error, BaseExceptionGroup):
            causes = [self._behind(one) for one in error.exceptions]
            return causes[0] if all(causes) else None
        if refusal := self.carried_by(error):
            return refusal
        handled = error.__context__
        home = self._tool.namespace if self._tool else {}
        if _is_the_tools_own(error, home) and (handled is None or self.carried_by(handled)):
            return self._last
        return None

    def carried_by(self, error: BaseException) -> RefusedRequest | None:
        for _ in range(_DEEPEST_CAUSE):
            shown = getattr(getattr(error, "response", error), "headers", None)
            if response := response_in(error):
                shown = response.headers
            for refusal in tuple(self._refusals):
                proof = refusal.proof
                if proof is error or proof is shown or _is_a_copy(shown, proof):
                    return refusal
                if proof is getattr(shown, "refused", ...):  # the headers of a stand-in
                    return refusal
                if isinstance(proof, StreamProof) and proof.is_in(error, shown):
                    return refusal
            cause, handled = error.__cause__, error.__context__
            # In Python 3.11.2, `asyncio.timeout` does not name its cause.
            if type(error) is TimeoutError and handled and is_cancellation(handled):
                cause = handled
            if cause is None:
                break
            error = cause
        return None


def _is_a_copy(shown: object, headers: Any) -> bool:
    """Some SDKs put the headers into a dict of their own, which holds the very same values."""
    if type(shown) is not dict or not shown or not hasattr(headers, "values"):
        return False
    values = list(headers.values())
    return all(any(value is one for one in values) for value in shown.values())


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _passes_on(result: object, body: bytes, headers: object) -> bool:
    if isinstance(result, str | bytes):
        return result in (body, body.decode(errors="replace"))
    if isinstance(result, dict):
        answer = _parsed(body)
        return any(isinstance(it, dict) and it == answer for it in (result, *result.values()))
    return getattr(result, "headers", None) is headers


def _is_the_tools_own(error: BaseException, home: Mapping[str, Any]) -> bool:
    """Raised in the tool's module on seeing an answer, not by something that it went on to call."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if not frames or frames[-1].f_globals is not home:
        return False
    # A compiled library leaves no frame, but its errors are OSErrors or of a class of its own.
    package = home.get("__name__", "").partition(".")[0]
    familiar = type(error).__module__.partition(".")[0] in ("builtins", package)
    return familiar and not isinstance(error, OSError)
