"""What a client is told of a call that was not admitted."""

import shlex

from lameduck.core.codes import Code
from lameduck.core.mcp.proxied import Pinned
from lameduck.core.steps import State
from lameduck.core.streaks import Streak
from lameduck.core.times import moment, show_time
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused
from lameduck.proxy.client import ProxiedClient
from lameduck.runs.proxied.holds import Hold, MayRepeat, UnderWay, WorkedUnseen
from lameduck.runs.proxied.proxied_calls import Blind, Objection, ProxiedCall
from lameduck.wire import refusals


def refusal(
    client: ProxiedClient, tool: str, call: ProxiedCall, why: Verdict | Objection
) -> Refused:
    guard, name = client.guard, call.asked.capability
    if isinstance(why, Verdict):
        text = f"This call was not made. {why.directive}"
        if call.planned:
            text += f' The plan is handed off. {guard} with action="plan" takes a smaller one.'
        return refusals.stopped(why, text)
    if isinstance(why, WorkedUnseen):
        client.results.tell(why.hold.key)
        return refusals.already_completed(why.hold.started, client.results.of(why.hold.key, call))
    if isinstance(why, UnderWay):
        return refusals.under_way(why.hold.started, why.hold.task)
    if isinstance(why, MayRepeat):
        return _may_repeat(why)
    if isinstance(why, Hold):
        text = (
            f"This call was not made: the same call was sent at {show_time(why.started)} and its "
            f"answer was lost. {refusals.how_to_resolve(guard, why.key)} {_for_a_person(why)}"
        )
        return Refused(Code.OUTCOME_UNKNOWN, text, retry_at=moment(why.until))
    if isinstance(why, Streak):
        return refusals.refused_before(name, why)
    if isinstance(why, Blind):
        text = f"This call was not made, as {name} cannot be checked: {why.why}. Try again."
        return Refused(Code.NO_MONITORING, text)
    if isinstance(why, Pinned):
        return refusals.pinned(name, why)
    accept = f'{guard} with action="accept" and tool="{tool}"'
    text = f"{refusals.contract_changed(name, why)} If the new meaning is what you want, call"
    return Refused(Code.CONTRACT_CHANGED, f"{text} {accept}, then repeat this call.")


def _may_repeat(why: MayRepeat) -> Refused:
    """The other write may be someone else's, so the model gets no result and cannot resolve it."""
    hold = why.hold
    if why.is_under_way:
        return refusals.under_way(hold.started, None, is_same=False)
    text = f"This call was not made: one that may be the same was sent at {show_time(hold.started)}"
    if hold.state == State.DONE:
        text += ", and it worked. Check whether that was this call, and repeat this only if not."
        return Refused(Code.OUTCOME_UNKNOWN, text)
    text += f" under another sign-in, and its answer was lost. Tell the user. {_for_a_person(hold)}"
    return Refused(Code.OUTCOME_UNKNOWN, text, retry_at=moment(hold.until))


def _for_a_person(hold: Hold) -> str:
    command = shlex.join(["lameduck", "resolve", hold.chain.partition(":")[2], hold.key])
    return f"A person can use: {command} --happened (or --did-not-happen)"
