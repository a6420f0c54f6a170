"""Guards Temporal activities. Each is a run of one step, and its retries resume that run.

So a run's single owner keeps a retry from overlapping the attempt before it, and a workflow's
parallel activities share nothing that they could wait for.
"""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from typing import Any, TypeVar, get_type_hints

from msgspec import to_builtins
from temporalio import activity, worker
from temporalio.api.common.v1 import Payload
from temporalio.converter import ActivitySerializationContext, DataConverter
from temporalio.exceptions import ApplicationError

from lameduck.api.adapters import access_of, entered
from lameduck.api.guard import Guard
from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.outcomes import Outcome
from lameduck.core.steps import Effect
from lameduck.core.times import SECOND, Span, micros
from lameduck.core.verdict import Topic, Verdict
from lameduck.effects.awaiting import drive
from lameduck.effects.flow import Flow
from lameduck.errors import Parked, Refused
from lameduck.runs import calls, entries, families, stepping
from lameduck.runs.admission import Admitted, NotYet, Stopped
from lameduck.runs.carrying_on import waits
from lameduck.runs.session import Invocation, Session

__all__ = ["Interceptor", "need", "tool"]

F = TypeVar("F", bound=Callable[..., Any])

_DECLARED = "__lameduck_tool__"
_STEP = "activity"
_PAYLOAD = "temporal_payload"
_UNSEEN = "earlier_attempts_unseen"
_PASSING = (
    Code.RATE_LIMITED,
    Code.RUN_BUSY,
    Code.NO_MONITORING,
    Code.OUTCOME_UNKNOWN,
    Code.RESULT_UNAVAILABLE,
    Code.INTERRUPTED,
)
"""Refusals that time or an operator ends. Temporal keeps asking, which makes no call."""


def tool(
    capability: str,
    *,
    effect: Effect = "write",
    verify: Callable[..., Any] | None = None,
    lands_within: Span = "5m",
    credentials: str | Iterable[str] = (),
    secrets: str | Iterable[str] = (),
) -> Callable[[F], F]:
    """`lameduck.tool` for an activity. It leaves the function as it is, for Temporal to inspect."""
    if callable(capability):
        raise TypeError("Name the capability, as in @tool('crm.write').")

    def declare(function: F) -> F:
        made = Tool(
            function,
            capability,
            effect,
            verify=verify,
            lands_within=lands_within,
            credentials=credentials,
            secrets=secrets,
        )
        # Temporal's history has the arguments and the errors, behind the user's codec.
        made.declared = made.declared._replace(private=True)
        setattr(function, _DECLARED, made)
        return function

    return declare


@activity.defn(name="lameduck.need")
async def need(needs: dict[str, int], duration: str | float | None = None) -> None:
    """An activity that fails unless these calls, made within ``duration``, still fit."""
    raise RuntimeError("This worker lacks interceptors=[lameduck.temporal.Interceptor(guard)].")


class _Results:
    """An activity's result is stored as Temporal stores it: by the worker's converter and codec."""

    def __init__(self, converter: DataConverter | None, function: Callable[..., Any]) -> None:
        self._converter, self._function = converter, function
        self._made: list[Any] = []

    async def encode(self, result: Any) -> object:
        self._made.append(result)
        if self._converter:
            with suppress(Exception):  # The activity has still worked.
                [payload] = await self._converter.encode([result])
                return {_PAYLOAD: payload.SerializeToString()}
        return self  # It cannot be stored, so a retry is told that the result is unavailable.

    async def decode(self, stored: Any) -> Any:
        if self._made:
            return self._made[-1]
        if not (isinstance(stored, dict) and _PAYLOAD in stored):
            return stored  # An operator supplied it, or a format 1 store holds it.
        if self._converter is None:
            raise RuntimeError("The worker's data converter is needed to read a stored result.")
        kinds = None
        with suppress(KeyError, NameError, TypeError):
            kinds = [get_type_hints(self._function)["return"]]
        [result] = await self._converter.decode([Payload.FromString(stored[_PAYLOAD])], kinds)
        return result


class Interceptor(worker.Interceptor):
    """Makes each activity that is a `tool` a step, and tells Temporal whether and when to retry."""

    def __init__(self, guard: Guard) -> None:
        access_of(guard)
        self._guard = guard

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Inbound(next, self._guard)


class _Inbound(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, guard: Guard) -> None:
        super().__init__(next)
        self._guard, self._access = guard, access_of(guard)

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        try:
            if input.fn is need:
                return await self._need(*input.args)
            if declared := _declared(input.fn):
                return await self._step(declared, input)
            return await self.next.execute_activity(input)
        except Refused as refusal:
            raise _failure(refusal, self._access.clock.now()) from refusal.__cause__

    async def _need(self, needs: dict[str, int], duration: Span | None = None) -> None:
        workflow, own = _ids(activity.info())
        try:
            needs = checks.calls(needs)
            policy = replace(self._guard.policy, duration=duration, partial=False)
        except (TypeError, ValueError) as error:  # A retry would bring the same arguments.
            kind = type(error).__name__
            raise ApplicationError(str(error), type=kind, non_retryable=True) from None
        past = await drive(families.past(self._access, workflow, own, needs))
        async with entered(self._guard, own, policy, past.depends) as session:
            await drive(entries.need_or_park(session, needs, replace=False))

    async def _step(self, declared: Tool[..., Any], input: worker.ExecuteActivityInput) -> Any:
        info = activity.info()
        if info.is_local and declared.effect != "read":
            raise ApplicationError(
                f"{info.activity_type} writes, and a local activity has no id that lasts across "
                "its retries, so the write could be repeated. Use workflow.execute_activity.",
                type="LocalWrite",
                non_retryable=True,
            )
        workflow, own = _ids(info)
        past = await drive(families.past(self._access, workflow, own, [declared.capability]))
        results = _Results(_converter(self.next), input.fn)
        call = _calling(declared, lambda: self.next.execute_activity(input), results)
        invocation: Invocation = (call, tuple(input.args), {})
        # Temporal waits and retries, so that this takes up no worker and none of the timeout.
        policy = replace(self._guard.policy, max_wait=0, retries=False)
        async with entered(self._guard, own, policy, past.depends) as session:
            unseen = (info.attempt > 1 and past.may_have_run) or session.saved.get(
                _UNSEEN
            ) == b"true"
            if declared.effect == "write" and unseen:
                await drive(_record_unseen(session, invocation))
            stored = (await drive(stepping.step(session, None, _STEP, invocation))).unwrap()
        return await results.decode(stored)


def _record_unseen(session: Session, invocation: Invocation) -> Flow[None]:
    """An earlier attempt that this store has no record of is a write whose answer was lost."""
    yield from entries.save(session, _UNSEEN, True, None)
    request = stepping.request_for(session, _STEP, invocation)
    match (yield from calls.begin(session, request)):
        case Admitted() as call:
            call.step.error = (
                "An earlier attempt left no record here. Do all workers share this store?"
            )
            yield from calls.finish(call, Outcome.LOST)
        case Stopped(verdict) | NotYet(verdict=verdict):
            raise (yield from waits.refuse(session, request, verdict))
    yield from entries.save(session, _UNSEEN, False, None)


def _declared(function: Any) -> Tool[..., Any] | None:
    if isinstance(function, Tool):
        raise TypeError(
            f"Temporal cannot see the types of {function.name} through @lameduck.tool. "
            "Declare it with @lameduck.temporal.tool."
        )
    if not hasattr(function, _DECLARED):
        function = function.__call__
    declared: Tool[..., Any] | None = getattr(function, _DECLARED, None)
    return declared and declared.__get__(getattr(function, "__self__", None))


def _calling(
    declared: Tool[..., Any], call: Callable[[], Awaitable[Any]], results: _Results
) -> Tool[..., Any]:
    """The same tool, called by way of Temporal, which picks the thread or process."""

    async def function(*_: Any) -> Any:
        return await results.encode(await call())

    async def verify(*args: Any) -> Any:
        assert declared.verify is not None
        found = await asyncio.to_thread(declared.verify, *args)
        found = await found if inspect.isawaitable(found) else found
        return found if found is True or not found else await results.encode(found)

    setattr(function, "__signature__", declared.signature)  # noqa: B010
    routed = copy.copy(declared)
    routed.function, routed.verify = function, declared.verify and verify
    return routed


def _converter(inbound: object) -> DataConverter | None:
    """The worker's. Temporal shows its client only to async activities, so this looks further."""
    while hasattr(inbound, "next"):
        inbound = inbound.next
    converter = getattr(getattr(inbound, "_worker", None), "_data_converter", None)
    if converter is None:
        with suppress(RuntimeError):
            converter = activity.client().data_converter
    info = activity.info()
    context = ActivitySerializationContext(
        namespace=info.namespace,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        activity_type=info.activity_type,
        activity_id=info.activity_id,
        activity_task_queue=info.task_queue,
        is_local=info.is_local,
    )
    return converter.with_context(context) if converter else None


def _ids(info: activity.Info) -> tuple[str, str]:
    """The start of the run ids of a workflow's activities, and this activity's run id."""
    name = _short(info.workflow_id or info.activity_id)
    workflow = f"{name}/{info.workflow_run_id or info.activity_run_id}"
    # A workflow may use an activity's id again once that activity has ended.
    return workflow, f"{workflow}/{_short(info.activity_id)}@{micros(info.scheduled_time)}"


def _short(name: str) -> str:
    fits = len(name.encode()) <= 200 and name.isprintable()
    return name if fits else sha256(name.encode()).hexdigest()[:32]


def _failure(refusal: Refused, now: int) -> ApplicationError:
    message, passing = refusal.message, refusal.code in _PASSING
    details = {"run": None, "successor": refusal.successor, "retry_at": refusal.retry_at}
    if isinstance(refusal, Parked):
        handoff = refusal.handoff
        details["run"] = handoff.run
        passing = all(
            reason.code in _PASSING or (reason.topic is Topic.QUOTA and reason.retry_at)
            for reason in Verdict.of(list(handoff.findings)).reasons
        )
        if handoff.unknown:
            message += f" Next: {handoff.next_command}"
    delay = None
    if passing and refusal.retry_at:
        # Even a time that has just passed, or the policy's own interval would apply.
        delay = timedelta(microseconds=max(micros(refusal.retry_at) - now, SECOND // 100))
    return ApplicationError(
        message,
        to_builtins(details),
        type=str(refusal.code),
        non_retryable=not passing,
        next_retry_delay=delay,
    )
