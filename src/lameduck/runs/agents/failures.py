"""What the error of a model or of an agent's tool shows. The core's reader says what it means."""

import re
from typing import Any

from msgspec import json

from lameduck.capabilities import tool_answers
from lameduck.capabilities.access import Access
from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.mcp.answers import suspect_text
from lameduck.core.mcp.reader import WORKED, ToolAnswer, read_call
from lameduck.core.outcomes import Outcome
from lameduck.core.raised import causes, is_pause, lost_its_answer, never_connected
from lameduck.core.responses import Kind, Reading, read_response, standing_of
from lameduck.core.responses.exceptions import response_in
from lameduck.core.responses.read import error_in, read_error
from lameduck.core.responses.reading import LOSSES
from lameduck.core.responses.requests import names_a_record
from lameduck.core.responses.text.arguments import quotes, values_of
from lameduck.core.steps import State
from lameduck.core.streaks import Subjects, signs_in
from lameduck.core.times import SECOND, moment, show_time
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.effects.flow import Flow, transact
from lameduck.errors import LameduckError, Lost, NothingHappened, Refused
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import owed, refusals
from lameduck.runs.agents.conversations import AskedCall
from lameduck.runs.agents.replies import AgentTool, ToolRefusal, ToolReply
from lameduck.runs.carrying_on import retries
from lameduck.runs.http import unguarded
from lameduck.runs.http.step_requests import StepRequests
from lameduck.runs.plan import Portion
from lameduck.store.database import Mode, Tx

_FAILED = ToolAnswer(Reading(Kind.CALLER_ERROR))
_OF_AN_ERROR = frozenset({"ok", "success", "error", "errors", "status"})
_ADMITS = re.compile(r"\b(?:could ?n.t|can.?t|cannot|unable|fail|error|40[1-3]\b)", re.IGNORECASE)
_OF_JSON_RPC = ("code", "message", "data")


def of_model(call: Admitted, error: BaseException) -> Verdict | None:
    """Report any loss with the call. Returns a verdict if the fault is a passing one."""
    name, now = call.step.capability, call.session.access.clock.now()
    reading, rules = None, call.session.access.rules
    # A framework raises its own error from the SDK's, which has the whole response.
    for response in filter(None, map(response_in, causes(error))):
        answer = (response.status, response.pairs, response.body)
        reading = read_response(*answer, now=moment(now), rules=rules)
    if reading and reading.kind in LOSSES and not any(seen.lost for _, seen in call.reports):
        call.reports.append((name, standing_of(reading, moment(now))))
    if not (reading.kind is Kind.TRANSIENT if reading else lost_its_answer(error)):
        return None
    at = (reading and reading.retry_at) or moment(now + FIRST_BACK_OFF)
    message = f"{name} is unavailable ({call.step.error}). Resume at {show_time(at)}."
    return Verdict.of(
        [Finding(name, Topic.RUN, Action.HAND_OFF, Code.UNAVAILABLE, message, retry_at=at)]
    )


def loss_behind(call: Admitted, *, wait: bool = True) -> Flow[Verdict | None]:
    """Why a call that ended in a loss may not be made again, even after a ``wait``."""
    session, lost = call.session, {name: 1 for name, seen in call.reports if seen.lost}

    def judge(tx: Tx) -> Verdict:
        portion = Portion(whole=False, extra=lost, refused=not wait)
        return session.plan.ask(session.plan.gate(tx, session.access.clock.now()), portion)[0]

    if not lost or call.step.state == State.DONE:
        return None
    verdict = yield from transact(session.access.store, Mode.READ, judge)
    if not verdict.stops:
        return None
    session.stop.verdict = verdict
    return verdict


def losses_of(call: Admitted) -> set[Code]:
    return {seen.lost for _, seen in call.reports if seen.lost}


def of_tool(
    call: Admitted, reply: ToolReply, asked: AskedCall, tool: AgentTool, *, insists: bool
) -> Flow[None]:
    """Say which outcome a reply is. Raises where the step decides what follows, not the model.

    If the run ``insists`` on the call, it parks at a refusal that is no loss yet.
    """
    cause, access, name = reply.cause, call.session.access, call.step.capability
    if type(reply.value) is dict and not (reply.text or _OF_AN_ERROR.isdisjoint(reply.value)):
        reply.text = _as_text(reply.value)
    if isinstance(requests := call.had_no_effect, StepRequests):
        yield from requests.wind_up(cause)
    handled = None if cause or reply.pause or tool.passes_on else _handled(call, reply)
    is_plain = reply.error is None and cause is None and handled is None
    if is_plain and not (reply.pause or _is_suspect(reply.text)):
        if access.last_view.streaks or signs_in(name):
            yield from tool_answers.learn(access, _subjects(call), WORKED)
        return
    if reply.pause or is_pause(cause):
        reply.pause, call.outcome = True, Outcome.REFUSED
        return
    own = next((one for one in causes(cause) if isinstance(one, Lost | LameduckError)), None)
    answer, reads = _read(reply, asked, call, is_mcp=tool.is_mcp), call.step.effect == "read"
    if isinstance(own, Refused):
        reply.refusal = refusals.of_held_call(own, reads=reads)
    elif answer is not WORKED and not tool.passes_on:
        reply.refusal = _refusal_in(reply, answer, asked, access, reads=reads)
    if handled and not reply.refusal:
        reply.refusal, answer = handled, _FAILED if answer is WORKED else answer
        reply.text = reply.text or handled.reason
    if own:
        raise own
    if cause and (isinstance(cause, NothingHappened) or lost_its_answer(cause)):
        raise cause
    if cause and call.had_no_effect and call.had_no_effect(cause):
        raise cause  # A guarded HTTP client saw that all of the tool's requests were refused.
    if cause and any(map(response_in, causes(cause))):
        answer = _FAILED
        yield from unguarded.failed(call, cause)
    else:
        call.reports += yield from tool_answers.learn(access, _subjects(call), answer)
    if answer.outcome is Outcome.LOST:
        raise TimeoutError(reply.error or reply.text) from cause
    lost = losses_of(call) if answer is not WORKED else set()
    repeatable = (tool.is_mcp and answer.reading.refused) or call.step.effect != "write"
    insisted = insists and reply.refusal is not None
    if reply.refusal:
        reply.refusal.may_have_acted = not repeatable
    if lost and repeatable:
        raise NothingHappened(reply.error or reply.text) from cause
    if tool.is_mcp and answer.outcome is Outcome.REFUSED:
        _wait_or_park(call, reply, answer)
    if insisted and (repeatable or tool.is_last):
        raise (NothingHappened if repeatable else RuntimeError)(
            reply.error or reply.text
        ) from cause
    if insisted or lost - {Code.RATE_LIMITED}:
        # Part of it may have happened, so once the run is resumed the model decides how to go on.
        reply.error = f"{reply.error or reply.text} {owed.RESUMED}."
        reply.value, reply.extra, reply.successor = None, None, asked.name
    if answer is not WORKED:
        call.outcome, call.model_reads = Outcome.FAILED, True


def _handled(call: Admitted, reply: ToolReply) -> ToolRefusal | None:
    """A refusal that a guarded client saw, and that the tool put into words of its own."""
    if not isinstance(requests := call.had_no_effect, StepRequests):
        return None
    loss = requests.handled(admitted=bool(reply.error or _ADMITS.search(reply.text or "", 0, 200)))
    return ToolRefusal(loss.value, "its request was refused", None, None) if loss else None


def _as_text(result: dict[Any, Any]) -> str | None:
    """A tool may pass on its service's error as a dictionary."""
    try:
        return json.encode(result, enc_hook=str).decode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


def _is_suspect(text: str | None) -> bool:
    return text is not None and suspect_text({"content": [{"text": text}]}) is not None


def _subjects(call: Admitted) -> Subjects:
    name = call.step.capability
    return Subjects(call.step.digest, name, name, writes=call.step.effect != "read")


def _wait_or_park(call: Admitted, reply: ToolReply, answer: ToolAnswer) -> None:
    """Raise for a refusal that time will mend. A model that was told of it might give up."""
    refusal, reading = NothingHappened(reply.error or reply.text), answer.reading
    call.stop = tool_answers.stop(call.session.access, call.step.capability, answer, call.reports)
    passing = reading.kind in (Kind.TRANSIENT, Kind.RATE_LIMITED) and call.step.effect != "read"
    if passing and call.session.plan.policy.retries:
        retries.mark_as_passing(refusal, reading.retry_at)
    elif call.stop is None:
        return
    raise refusal from reply.cause


def _refusal_in(
    reply: ToolReply, answer: ToolAnswer, asked: AskedCall, access: Access, *, reads: bool
) -> ToolRefusal | None:
    now, responses = access.clock.now(), [*filter(None, map(response_in, causes(reply.cause)))]
    if not responses and not reads and reply.cause and never_connected(reply.cause):
        return ToolRefusal(Code.UNAVAILABLE.value, "no connection", None, None)
    if not responses:
        return refusals.of_answer(answer, _text_of(reply), asked.arguments, now, reads=reads)
    response = responses[-1]
    said = error_in(response.status, response.body)
    reading = read_error(response.status, response.pairs, said, moment(now), access.rules)
    if reading.kind is Kind.RETIRED and response.request and names_a_record(response.request.url):
        return None
    message = said.message if said else ""
    url = response.request.url if response.request else ""
    alone = quotes(f"{message} {url}", values_of(asked.arguments), in_urls=False)
    answer = ToolAnswer(reading, alone=alone)
    return refusals.of_answer(answer, message, asked.arguments, now, reads=reads)


def _text_of(reply: ToolReply) -> str:
    return reply.text or (str(reply.cause) if reply.cause else reply.error) or ""


def _read(reply: ToolReply, asked: AskedCall, call: Admitted, *, is_mcp: bool) -> ToolAnswer:
    if reply.error is None and reply.text is None:
        return WORKED
    # A server's empty error hides its cause. A function's own is at hand, and is judged by type.
    text = _text_of(reply) or ("" if is_mcp else "no message")
    answer: dict[str, Any] = {
        "result": {"content": [{"type": "text", "text": text}], "isError": reply.error is not None}
    }
    for one in causes(reply.cause):
        if type(one).__name__.upper() == "MCPERROR":
            error = getattr(one, "error", one)
            answer = {"error": {name: getattr(error, name, None) for name in _OF_JSON_RPC}}
    access, effect = call.session.access, call.step.effect
    hints = {"readOnlyHint": effect == "read", "idempotentHint": effect == "idempotent"}
    tool, now = {"name": asked.name, "annotations": hints}, moment(access.clock.now())
    return read_call(
        answer,
        now=now,
        rules=access.rules,
        tool=tool,
        arguments=asked.arguments,
        seconds=(access.clock.now() - call.step.started) / SECOND,
    )
