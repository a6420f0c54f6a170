"""An agent never ends over a write that was not made.

A model is told of a refusal that is not yet a loss, since it may have a way on. If it ends instead,
its answer is dropped. In its place is stored a turn that asks for the refused calls again, and the
run parks. So a resumed conversation goes on from there, and nothing in it is taken back.
"""

import shlex
from enum import StrEnum
from hashlib import sha256

from lameduck.core.codes import LOSSES, Code
from lameduck.core.evidence import LONGEST_BACK_OFF, back_off
from lameduck.core.steps import State
from lameduck.core.times import moment, show_time
from lameduck.core.verdict import Action, Finding, Topic, Verdict
from lameduck.runs.agents.conversations import AgentTurn, AskedCall, Conversation, RefusedCalls
from lameduck.runs.agents.replies import AgentTool, ToolRefusal, ToolReply

RESUMED = "The work was stopped for this, and has been resumed since. Call the tool again"
_BEFORE = f"This call was not made. The one before it was refused. {RESUMED}"

EXCUSED = "This call was refused, and a person has said to go on without it."


class Again(StrEnum):
    """What becomes of a call that is asked for again. The value begins the call's id."""

    MAKE = "LDm"
    TELL = "LDt"
    """The refused call may have done part of its work, so only the model may repeat it."""
    OFFER = "LDo"
    """The model made another write afterwards. Only it knows whether that was a fallback."""


def reach(conversation: Conversation, turn: AgentTurn) -> None:
    """A call that is asked for again may never come: its tool may be gone, or not be approved."""
    conversation.turn = turn
    for asked in asked_again(conversation) if conversation.refused else ():
        conversation.refused.pop(asked.name, None)


def note(
    conversation: Conversation, turn: AgentTurn, asked: AskedCall, tool: AgentTool, reply: ToolReply
) -> None:
    """Take account of a reply, live or replayed. The order of a turn's calls plays no part."""
    refused, name = conversation.refused, asked.name
    if name in refused and refused[name].turn is not turn:
        del refused[name]
    due = conversation.owed.get(name, [])
    if due and due[0][0] is not turn:
        del due[0]
    if not due:
        conversation.owed.pop(name, None)
    if reply.is_excused:
        conversation.excused.append((name, asked.arguments))
        return
    if reply.successor or reply.refusal:
        conversation.refused_at[reply.successor or name] = reply.key
    if reply.successor:
        if reply.successor != name:  # It may do in one call what took several.
            conversation.owed.pop(reply.successor, None)
        conversation.owed.setdefault(reply.successor, []).append((turn, reply.error or ""))
        return
    if reply.refusal:
        one = refused.setdefault(name, RefusedCalls(turn, tool, reply.refusal))
        one.calls += [asked] * (asked not in one.calls)
        one.may_have_acted |= reply.refusal.may_have_acted
    elif reply.error is None:
        turn.worked.add(name)
        for gone in [one for one in conversation.owed if one not in conversation.tools]:
            if not _reads(tool):  # A redeploy has put this tool in its place.
                del conversation.owed[gone]
        for other, one in tuple(refused.items()):
            if one.turn is not turn and _reads(one.tool):
                del refused[other]  # The model has done without it.
            elif one.turn is not turn and not _reads(tool):
                one.went_on = True
                if _succeeds(tool, one):
                    del refused[other]


def note_carried(conversation: Conversation) -> None:
    carried, conversation.carried = conversation.carried, []
    for turn, asked, reply in carried:
        if reply is None:
            conversation.refused.pop(asked.name, None)
        else:
            tool = conversation.tools.get(asked.name) or AgentTool(asked.name)
            note(conversation, turn, asked, tool, reply)


def _reads(tool: AgentTool) -> bool:
    return tool.as_tool().effect == "read"


def _succeeds(tool: AgentTool, one: RefusedCalls) -> bool:
    """It is the declared successor, or the refusal sent the model to it."""
    heir = one.tool.as_tool().successor
    declared = heir is not None and heir.capability == tool.as_tool().capability
    return declared or one.refusal.successor == tool.name


def first_refused(conversation: Conversation) -> list[RefusedCalls]:
    """Those of one turn, since a later one may be a fallback for them."""
    left = [one for name, one in conversation.refused.items() if not _is_spared(name, one)]
    first = min((one.turn.number for one in left), default=0)
    return [one for one in left if one.turn.number == first]


def _is_spared(name: str, one: RefusedCalls) -> bool:
    """By what worked in the very same turn. A tool that did was denied only those records."""
    if _reads(one.tool):
        return bool(one.turn.worked)
    return name in one.turn.worked and one.refusal.code in (Code.DENIED, Code.TOOL_RETIRED)


def calls_again(conversation: Conversation, kept: list[RefusedCalls]) -> list[AskedCall]:
    """The calls of the turn that takes the place of the model's answer."""
    calls: list[AskedCall] = []
    for one in kept:
        way = Again.OFFER if one.went_on else Again.TELL if one.may_have_acted else Again.MAKE
        for asked in one.calls:
            key = conversation.call_key(AgentTurn(conversation.turn.number + 1), len(calls) + 1)
            calls.append(AskedCall(way + _mark(conversation, key), asked.name, asked.arguments))
    return calls


def _mark(conversation: Conversation, key: str) -> str:
    """Some vendors take only ids of nine letters and digits."""
    return sha256(f"{conversation.session.nonce} {key}".encode()).hexdigest()[:6]


def way_of(conversation: Conversation, key: str, asked: AskedCall) -> Again | None:
    """None for a call that the model asked for."""
    id = asked.id or ""
    return Again(id[:3]) if id[:2] == "LD" and id[3:] == _mark(conversation, key) else None


def asked_again(conversation: Conversation) -> list[AskedCall]:
    """The calls of the latest turn, if that took the place of the model's answer."""
    turn = conversation.turn
    keyed = ((conversation.call_key(turn, place), one) for place, one in enumerate(turn.calls, 1))
    return [one for key, one in keyed if way_of(conversation, key, one)]


def reminder(way: Again, name: str) -> ToolReply:
    if way is Again.TELL:
        return ToolReply(error=f"{_BEFORE}.", successor=name)
    return ToolReply(error=f"{_BEFORE}, unless what you did since has taken its place.")


def way_out(conversation: Conversation, key: str | None) -> str:
    """For a refusal that is for good, or an ordinary error that only reads like one."""
    if not key:
        return "If the refusal is for good, end it with lameduck discard."
    command = shlex.join(["lameduck", "resolve", conversation.session.id, key, "--did-not-happen"])
    return f"To let the agent end without that call, run `{command}`."


def verdict(conversation: Conversation, tool: AgentTool, refusal: ToolRefusal) -> Verdict:
    """No standing says when the tool is back, so the run tries it at longer and longer times."""
    now, declared, code = (
        conversation.session.access.clock.now(),
        tool.as_tool(),
        Code(refusal.code),
    )
    past = conversation.past.values()
    tries = sum(step.state == State.FAILED and step.tool == declared.name for step in past)
    at = moment(min(max(now + back_off(tries), refusal.retry_at or 0), now + LONGEST_BACK_OFF))
    message = (
        f"{declared.capability} {LOSSES.get(code, 'is unavailable')} ({refusal.reason}), and the "
        f"agent's work is not done without it. The run can go on from {show_time(at)}. "
        + way_out(conversation, conversation.refused_at.get(tool.name))
    )
    about = (Topic.RUN, Action.HAND_OFF, code, message)
    return Verdict.of([Finding(declared.capability, *about, retry_at=at)])
