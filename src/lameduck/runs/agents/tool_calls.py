"""A tool call that a model asked for, as a step: what the model is told, and when the run parks."""

import copy
from collections.abc import Callable
from contextvars import Token
from inspect import iscoroutinefunction
from threading import Lock
from typing import Any, cast

from msgspec.structs import replace

from lameduck import journal
from lameduck.capabilities import tools
from lameduck.capabilities.tools import Tool
from lameduck.core.outcomes import Outcome
from lameduck.core.standing import Source
from lameduck.core.steps import UNSETTLED, Effect, State, Step
from lameduck.core.times import SECOND
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow, poll, transact
from lameduck.effects.lazy import async_driver
from lameduck.errors import LameduckError, Parked
from lameduck.runs import admission, around, handoffs, stepping
from lameduck.runs.admission import Admitted
from lameduck.runs.agents import delegates, failures, known, needs, owed, stops, turns
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation
from lameduck.runs.agents.replies import AgentTool, ToolReply, undeclared
from lameduck.runs.carrying_on import successors
from lameduck.runs.session import Session
from lameduck.store import steps
from lameduck.store.agents.conversations import excuse_key
from lameduck.store.database import Mode, Tx
from lameduck.store.values import codec, results

_NOT_MADE = "This call was not made."
GONE = f"{_NOT_MADE} There is no such tool any more."
_catching_up = Lock()


class _Invoker:
    """The framework's way to make one call, as a step's function."""

    def __init__(self, invoke: Callable[[], Any], asked: AskedCall, tool: AgentTool) -> None:
        self.invoke, self.asked, self.tool = invoke, asked, tool
        self.call: Admitted | None = None
        self.reply: ToolReply | None = None
        self.insists = False
        """A refusal parks the run, since the model has no way on without this call."""

    def standing_in_for(self, declared: Tool[..., Any]) -> Tool[..., Any]:
        tool = object.__new__(Tool)
        vars(tool).update(vars(declared))
        tool.function = self._awaited if iscoroutinefunction(self.invoke) else self._called
        if heir := declared.successor:
            # The framework has settled whether it awaits the tool.
            alike = iscoroutinefunction(heir.function) == iscoroutinefunction(declared.function)
            tool.successor = self.standing_in_for(heir) if alike else None
        return tool

    def _enter(self) -> Token[Any]:
        """If the step has gone to a declared successor, the framework's call goes there too."""
        self.call, self.reply, declared = admission.current(), None, self.tool.declared
        maker = declared and self.call and successors.maker_of(self.call.step, declared)
        return tools.replaced.set((declared, maker) if declared and maker else None)

    def _called(self, /, **_: Any) -> Any:
        token = self._enter()
        try:
            return drive(self._read(self.invoke()))
        finally:
            tools.replaced.reset(token)

    async def _awaited(self, /, **_: Any) -> Any:
        token = self._enter()
        try:
            return await async_driver()(self._read(await self.invoke()))
        finally:
            tools.replaced.reset(token)

    def _read(self, reply: ToolReply) -> Flow[Any]:
        assert self.call is not None
        self.reply, reply.is_live = reply, True
        session, key = self.call.session, self.call.step.key
        if isinstance(reply.cause, Parked) and (yield from self.only_delegated(session, key)):
            self.call.outcome = Outcome.REFUSED
        yield from failures.of_tool(self.call, reply, self.asked, self.tool, insists=self.insists)
        return reply.stored()

    def only_delegated(self, session: Session, key: str) -> Flow[bool]:
        """Whether all that the tool did is in the steps of another agent's conversation."""
        if key not in (yield from known.of_session(session)).first:
            return False
        return self.tool.is_agent or delegates.only_runs_an_agent(self.tool.function)


def make(
    conversation: Conversation,
    asked: AskedCall,
    tool: AgentTool,
    invoke: Callable[[], Any],
) -> Flow[ToolReply]:
    """Make a call with ``invoke``, which gives a `ToolReply`, or give the reply that it had before.

    Raises `Parked` where the model must not go on, once the turn's other calls have ended.
    """
    if conversation.stop:
        raise conversation.stop
    if conversation.carried and conversation.tools:
        owed.note_carried(conversation)
    turn = conversation.turn
    place, tool = turn.place_of(asked), replace(tool, is_last=True) if turn.last else tool
    key = conversation.call_key(turn, place)
    conversation.busy.add(key)
    try:
        reply = yield from _make(conversation, turn, key, _Invoker(invoke, asked, tool))
    except LameduckError as stop:
        conversation.stop, conversation.broke_off = conversation.stop or stop, True
        stops.note(conversation, stop, call=(tool.as_tool(), (), dict(asked.arguments)))
        conversation.busy.discard(key)
        # The frameworks cancel a call's siblings when it raises, which would leave them unknown.
        patience = conversation.session.plan.policy.spans.max_wait / SECOND
        yield from poll(lambda: not conversation.busy, patience)
        raise
    except BaseException as error:
        stops.note(conversation, error, call=(tool.as_tool(), (), dict(asked.arguments)))
        raise
    finally:
        conversation.busy.discard(key)
        if not conversation.busy:
            turn.stop.due.clear()
    reply.key = key
    if reply.pause:
        turn.taken.discard(place)
    else:
        owed.note(conversation, turn, asked, tool, reply)
    return reply


def catch_up(conversation: Conversation, passed: list[AgentTurn]) -> Flow[None]:
    """Go past turns that the framework's checkpoint keeps from being replayed."""
    replies: dict[AgentTurn, list[tuple[AskedCall, ToolReply]]] = {turn: [] for turn in passed}
    for turn in passed:
        for place, asked in enumerate(turn.calls, 1):
            if step := conversation.ended_before(conversation.call_key(turn, place)):
                failed = step.state == State.FAILED
                reply = (yield from told(conversation, step)) if failed else ToolReply()
                replies[turn].append((asked, reply))
    with _catching_up:
        # Unless a parallel call has seen to it meanwhile.
        for turn in passed if conversation.turn.number < passed[-1].number else ():
            owed.reach(conversation, turn)
            for asked, reply in replies[turn]:
                tool = conversation.tools.get(asked.name) or AgentTool(asked.name)
                owed.note(conversation, turn, asked, tool, reply)


def told(conversation: Conversation, step: Step) -> Flow[ToolReply]:
    store = conversation.session.access.store
    body = yield from transact(store, Mode.READ, steps.payload, step, "result")
    if not body:
        return ToolReply(error=step.error)
    try:
        reply = ToolReply.from_stored(results.read(body, conversation.session.active.secrets))
    except codec.Unstorable as why:
        raise turns.unavailable(step.key, why) from None
    excuse, reply.key = conversation.past.get(excuse_key(step) or ""), step.key
    if excuse and (reply.refusal or reply.successor):
        reply.is_excused = step.seq < excuse.seq
    return reply


def was_made(conversation: Conversation, asked: AskedCall) -> bool:
    """Whether a call of the latest turn will only be replayed."""
    turn = conversation.turn
    places = (place for place, one in enumerate(turn.calls, 1) if one == asked)
    return any(conversation.ended_before(conversation.call_key(turn, place)) for place in places)


def aside(
    conversation: Conversation, name: str, call_id: str | None, function: Callable[[], Any]
) -> Flow[Any]:
    """A step of the framework's own, between turns or beside a call. It may be repeated."""
    session, turn = conversation.session, conversation.turn
    beside = [f"{place}-" for place, one in enumerate(turn.calls, 1) if one.id == call_id]
    key = f"{conversation.turn_key(turn.number)}/{turn.next_other(''.join(beside[:1]) + name)}"
    tool = copy.copy(undeclared(name, name, "read"))
    tool.function = function
    result = yield from stepping.step(
        session, None, key, (tool, (), {}), independent=True, retries=False
    )
    return result.unwrap()


def _make(
    conversation: Conversation, turn: AgentTurn, key: str, invoker: _Invoker
) -> Flow[ToolReply]:
    session, before = conversation.session, conversation.past.get(key)
    declared = invoker.tool.as_tool()
    if before and before.state == State.FAILED:
        session.plan.passed[before.capability] += 1
        reply, read = (yield from told(conversation, before)), turn.number + 1
        if reply.is_excused and reply.successor and not _read_before(conversation, read, before):
            return ToolReply(error=owed.EXCUSED, is_excused=True)  # And not to call it again.
        return reply
    begun = before if before and before.state != State.NOT_DONE else None
    begins_undone_group = key in session.path.ahead
    if not (begun or begins_undone_group) and conversation.answered_before(turn.number + 1):
        # The model went on without it: its arguments were invalid then, or it was not approved.
        return ToolReply(error=_NOT_MADE)
    name, again = invoker.asked.name, owed.way_of(conversation, key, invoker.asked)
    if not begun and (name, invoker.asked.arguments) in conversation.excused:
        return (yield from _tell(conversation, key, declared, ToolReply(error=owed.EXCUSED)))
    if again and again is not owed.Again.MAKE:
        return (yield from _tell(conversation, key, declared, owed.reminder(again, name)))
    insists = bool(again) or name in conversation.owed or invoker.tool.is_last
    invoker.insists = insists and not session.observe
    tool = invoker.standing_in_for(declared)
    if tool.verify is None and (given := session.access.verifiers.get(invoker.tool.name)):
        tool.verify, tool.lands_within = given
    if begun and (successors.maker_of(begun, tool) in (None, tool)):
        # A redeploy may declare a tool anew, or drop it. The call in this place is still the same.
        tool.capability, tool.name = begun.capability, begun.tool
        tool.effect = cast(Effect, begun.effect)
    if begun and begun.state in UNSETTLED and (yield from invoker.only_delegated(session, key)):
        tool.verify, tool.lands_within = lambda **_: False, 0
    has_ended = begins_undone_group or (begun and begun.state in (State.DONE, State.UNDONE))
    if not has_ended and (session.path.ahead or turn.stop.due):
        invocation = (tool, (), dict(invoker.asked.arguments))
        yield from stops.repeat_at_call(conversation, key, invocation)
    try:
        if not begun and tool.effect != "read":
            yield from needs.of_turn(conversation, turn)
        return (yield from _step(conversation, key, tool, invoker))
    except Parked as parked:
        own = handoffs.is_own(parked, session) and not _may_have_acted(invoker)
        successor = own and needs.way_on(parked.handoff.findings, declared, conversation.tools)
        if not successor:
            if handoffs.is_own(parked, session) and (at := conversation.refused_at.get(name)):
                yield from _offer_way_out(conversation, declared.capability, at)
            raise
        error = f"{_NOT_MADE} {parked} Call the tool {successor} instead."
        return (
            yield from _tell(conversation, key, tool, ToolReply(error=error, successor=successor))
        )


def _read_before(conversation: Conversation, turn: int, excused: Step) -> bool:
    """Whether the model answered that turn before the call was excused."""
    answer = conversation.answered_before(turn)
    return answer is not None and answer.seq < conversation.past[excuse_key(excused) or ""].seq


def _offer_way_out(conversation: Conversation, capability: str, key: str) -> Flow[None]:
    """An error that is misread comes again each time, and so is soon taken for a loss."""
    session, loss = conversation.session, conversation.session.stop.verdict
    first = loss.reasons[0] if loss and loss.reasons else None
    if loss and first and first.capability == capability and first.source == Source.ANSWER:
        longer = replace(first, message=f"{first.message} {owed.way_out(conversation, key)}")
        findings = tuple(longer if one is first else one for one in loss.findings)
        session.stop.verdict = replace(loss, findings=findings)
        session.stop.changes += 1
        raise (yield from handoffs.park(session, session.stop.verdict))


def _may_have_acted(invoker: _Invoker) -> bool:
    return invoker.call is not None and invoker.call.step.state != State.NOT_DONE


def _is_unknown(invoker: _Invoker) -> bool:
    return invoker.call is not None and invoker.call.step.state in UNSETTLED


def _step(
    conversation: Conversation, key: str, tool: Tool[..., Any], invoker: _Invoker
) -> Flow[ToolReply]:
    session, invocation = conversation.session, (tool, (), dict(invoker.asked.arguments))
    for _ in range(2):  # The second time, an unknown write is verified or parks the run.
        invoker.call = invoker.reply = None
        group = around.group_of(session)
        # A model may well go on without a read, so it is told of a passing fault at once.
        result = yield from stepping.step(
            session, group, key, invocation, independent=True, retries=tool.effect != "read"
        )
        error, reply = result.error, invoker.reply
        if error is None and reply and invoker.call:
            if loss := (yield from failures.loss_behind(invoker.call)):
                raise (yield from handoffs.park(session, loss))
            yield from _insist(conversation, invoker, reply)
            return reply
        if error is None:
            return ToolReply.from_stored(result.value)
        if reply is None or isinstance(error, Parked):
            conversation.broke_off = True
            if tool.effect == "write" and _is_unknown(invoker):
                conversation.unknown = key
            raise error
        if not _is_unknown(invoker):
            if reply.refusal:
                reply.refusal.may_have_acted = False
            yield from _insist(conversation, invoker, reply)
            return (yield from _tell(conversation, key, tool, reply))
    raise (yield from handoffs.park(session, handoffs.unknown_outcome(key)))


def _insist(conversation: Conversation, invoker: _Invoker, reply: ToolReply) -> Flow[None]:
    if invoker.insists and reply.refusal:
        session = conversation.session
        session.stop.verdict = owed.verdict(conversation, invoker.tool, reply.refusal)
        raise (yield from handoffs.park(session, session.stop.verdict))


def _tell(
    conversation: Conversation, key: str, tool: Tool[..., Any], reply: ToolReply
) -> Flow[ToolReply]:
    """Keep the error of a call that had no effect, since the model's next turn rests on it."""
    session, now = conversation.session, conversation.session.access.clock.now()
    step = Step(
        chain=session.chain,
        key=key,
        seq=0,
        attempt=1,
        state=State.FAILED.value,
        capability=tool.capability,
        tool=tool.name,
        effect="read",
        digest=session.nonce,
        group=None,
        owner=session.owner or "",
        started=now,
        ended=now,
    )
    journal.keep_result(step, reply.stored(), session.active.secrets)

    def record(tx: Tx) -> None:
        session.fence(tx)
        journal.conclude_read(tx, step, now, used=True)

    yield from transact(session.access.store, Mode.WRITE, record)
    conversation.past[key] = step
    session.stop.changes += 1
    return reply
