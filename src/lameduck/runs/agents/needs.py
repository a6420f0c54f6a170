"""The writes that one turn asks for are its needs: if they do not all fit, none starts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lameduck.capabilities.tools import Tool
from lameduck.core.codes import Code
from lameduck.core.steps import State
from lameduck.core.verdict import Finding, Verdict
from lameduck.effects.flow import Flow, transact
from lameduck.runs import due_probes, handoffs
from lameduck.runs.agents.conversations import AgentTurn, Conversation
from lameduck.runs.agents.replies import AgentTool
from lameduck.runs.carrying_on import successors
from lameduck.runs.plan import Portion
from lameduck.store import steps
from lameduck.store.database import Mode, Tx

_DENIALS = (Code.DENIED, Code.CREDENTIAL_EXPIRED)


def of_turn(conversation: Conversation, turn: AgentTurn) -> Flow[None]:
    """Park the run unless the turn's writes that have not begun fit together."""
    if turn.fits or len(turn.calls) < 2:
        return
    session, offered = conversation.session, conversation.tools
    writes = {
        conversation.call_key(turn, place): tool
        for place, asked in enumerate(turn.calls, 1)
        if asked.name in offered and (tool := offered[asked.name].as_tool()).effect != "read"
    }

    def judge(tx: Tx) -> Verdict:
        begun = {key: steps.get(tx, session.chain, key) for key in writes}
        left = [writes[key] for key, old in begun.items() if not old or old.state == State.NOT_DONE]
        verdict = ask(tx, left)
        if verdict.stops:
            verdict = ask(tx, [one for one in left if not _is_replaced(verdict, one, offered)])
        return verdict

    def ask(tx: Tx, left: list[Tool[..., Any]]) -> Verdict:
        portion = Portion(whole=False, extra=Counter(tool.capability for tool in left))
        return session.plan.ask(session.plan.gate(tx, session.access.clock.now()), portion)[0]

    if len(writes) > 1 and not session.observe:
        yield from due_probes.for_needs(session, {tool.capability for tool in writes.values()})
        verdict = yield from transact(session.access.store, Mode.READ, judge)
        if verdict.stops:
            session.stop.verdict = verdict
            raise (yield from handoffs.park(session, verdict))
    turn.fits = True


def _is_replaced(verdict: Verdict, tool: Tool[..., Any], offered: Mapping[str, AgentTool]) -> bool:
    codes = {one.code for one in verdict.reasons if one.capability == tool.capability}
    declared = tool.successor and codes and codes.issubset(successors.ENDS)
    return bool(declared or way_on(verdict.findings, tool, offered))


def way_on(
    findings: Sequence[Finding], tool: Tool[..., Any], offered: Mapping[str, AgentTool]
) -> str | None:
    """The name of the tool's successor, if the model has it. It is no way round a denial."""
    own = Verdict.of([one for one in findings if one.capability == tool.capability])
    if not own.stops or not own.successor or any(one.code in _DENIALS for one in own.reasons):
        return None
    heirs = (
        name
        for name, other in offered.items()
        if own.successor in (name, other.as_tool().capability)
        and other.as_tool().capability != tool.capability
    )
    return next(heirs, None)
