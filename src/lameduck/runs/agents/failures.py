"""What the error of a model or of an agent's tool shows. The core's reader says what it means."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import json

from lameduck.capabilities import tool_answers
from lameduck.core.codes import Code
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.mcp.reader import WORKED, ToolAnswer, read_call
from lameduck.core.outcomes import Outcome
from lameduck.core.raised import is_pause, lost_its_answer
from lameduck.core.responses import Kind, Reading, read_response, standing_of
from lameduck.core.responses.reading import LOSSES
from lameduck.core.streaks import Subjects
from lameduck.core.times import moment, show_time
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.effects.flow import Flow, transact
from lameduck.errors import LameduckError, Lost, NothingHappened
from lameduck.runs.admission import Admitted
from lameduck.runs.agents.conversations import AskedCall
from lameduck.runs.agents.replies import AgentTool, ToolReply
from lameduck.runs.plan import Portion
from lameduck.store.database import Mode, Tx

_DEEPEST_CAUSE = 16
_OF_JSON_RPC = ("code", "message", "data")
_CALL_AGAIN = "The work was stopped for this, and has been resumed since. Call the tool again."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _response_in(error: BaseException | None, now: datetime) -> Reading | None:
    """The frameworks raise their own errors from the SDKs', which hold the HTTP response."""
    for one in _causes(error):
        response = getattr(one, "response", None)
        status = getattr(response, "status_code", None) or getattr(one, "status_code", None)
        if isinstance(status, int) and status >= 400:
            headers = getattr(one if response is None else response, "headers", None) or {}
            body = getattr(response, "_content", None) or getattr(one, "body", None) or b""
            body = body if isinstance(body, bytes) else json.encode(body, enc_hook=str)
            return read_response(status, dict(headers), body, now=now)
    return None


def of_model(call: Admitted, error: BaseException) -> Verdict | None:
    """Report any loss with the call. Returns a verdict if the fault is a passing one."""
    name, now = call.step.capability, call.session.access.clock.now()
    reading = _response_in(error, moment(now))
    if reading and reading.kind in LOSSES and not any(seen.lost for _, seen in call.reports):
        call.reports.append((name, standing_of(reading, moment(now))))
    if not (reading.kind is Kind.TRANSIENT if reading else lost_its_answer(error)):
        return None
    at = (reading and reading.retry_at) or moment(now + FIRST_BACK_OFF)
    message = f"{name} is unavailable ({call.step.error}). Resume at {show_time(at)}."
    return Verdict.of(
        [Finding(name, Topic.RUN, Action.HAND_OFF, Code.UNAVAILABLE, message, retry_at=at)]
    )


def loss_behind(call: Admitted) -> Flow[Verdict | None]:
    """The verdict on making a call again, if it ended in a loss that is not simply waited out."""
    plan, lost = call.session.plan, {name: 1 for name, seen in call.reports if seen.lost}

    def judge(tx: Tx) -> Verdict:
        # A model that was refused is not waited for: another may answer.
        refused = call.step.tool == "turn" and not call.model_reads
        portion = Portion(whole=False, extra=lost, refused=refused)
        return plan.ask(plan.gate(tx, call.session.access.clock.now()), portion)[0]

    if not lost or call.step.state == "done":
        return None
    verdict = yield from transact(call.session.access.store, Mode.READ, judge)
    if verdict.stops:
        call.session.stop.verdict = verdict
    return verdict if verdict.stops else None


def of_tool(call: Admitted, reply: ToolReply, asked: AskedCall, tool: AgentTool) -> Flow[None]:
    """Say which outcome a reply is. Raises where the step decides what follows, not the model."""
    cause, access = reply.cause, call.session.access
    if reply.pause or is_pause(cause):
        reply.pause, call.outcome = True, Outcome.REFUSED
        return
    if own := next((one for one in _causes(cause) if isinstance(one, Lost | LameduckError)), None):
        raise own
    if cause and not isinstance(cause, NothingHappened) and lost_its_answer(cause):
        raise cause
    if cause and call.had_no_effect and call.had_no_effect(cause):
        raise cause  # A guarded HTTP client saw that all of the tool's requests were refused.
    answer = _read(reply, asked, moment(access.clock.now()))
    name = call.step.capability
    losses = yield from tool_answers.learn(
        access, Subjects(call.step.digest, name, name, writes=call.step.effect != "read"), answer
    )
    call.reports += losses
    if answer.outcome is Outcome.LOST and not isinstance(cause, NothingHappened):
        raise TimeoutError(reply.error or reply.text) from cause
    lost = {seen.lost for _, seen in call.reports if seen.lost} if answer is not WORKED else set()
    refused = tool.is_mcp and answer.reading.refused and not answer.plain
    if lost and (refused or call.step.effect != "write"):
        raise NothingHappened(reply.error) from cause
    if lost - {Code.RATE_LIMITED}:
        # Part of it may have happened, so once the run is resumed the model decides how to go on.
        reply.error = f"{reply.error or reply.text} {_CALL_AGAIN}"
        reply.value, reply.extra, reply.successor = None, None, asked.name
    if answer is not WORKED:
        call.outcome, call.model_reads = Outcome.FAILED, True


def _read(reply: ToolReply, asked: AskedCall, now: datetime) -> ToolAnswer:
    if reply.error is None and reply.text is None:
        return WORKED
    if reading := _response_in(reply.cause, now):
        return ToolAnswer(reading)
    text = reply.text or (str(reply.cause) if reply.cause else reply.error)
    answer: dict[str, Any] = {
        "result": {"content": [{"type": "text", "text": text}], "isError": reply.error is not None}
    }
    for one in _causes(reply.cause):
        if type(one).__name__.upper() == "MCPERROR":
            error = getattr(one, "error", one)
            answer = {"error": {name: getattr(error, name, None) for name in _OF_JSON_RPC}}
    return read_call(answer, now=now, arguments=asked.arguments)
