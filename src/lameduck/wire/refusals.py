"""What the model is told. No framework shows it `_meta`, so each text is complete by itself."""

from collections.abc import Iterable

from lameduck.core.codes import Code
from lameduck.core.contracts import Change
from lameduck.core.drafts.states import ALREADY_COMPLETED
from lameduck.core.mcp.answers import REFUSAL, Json, member
from lameduck.core.mcp.proxied import Pinned
from lameduck.core.streaks import Streak
from lameduck.core.times import SECOND, moment, show_time
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused
from lameduck.wire import frames

_MOST_CHANGES = 10


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def refusal_result(refused: Refused) -> Json:
    about = {"code": str(refused.code)}
    if refused.successor:
        about["successor"] = refused.successor
    if refused.retry_at:
        about["retry_at"] = show_time(refused.retry_at)
    content = text_result(str(refused))["content"] + _content_of(refused.result)
    return {"content": content, "isError": True, "_meta": {REFUSAL: about}}


def _content_of(result: object) -> list[Json]:
    """Never as `structuredContent`, which some clients would show in place of the refusal."""
    content, structured = (member(result).get(key) for key in ("content", "structuredContent"))
    if structured is not None and not content:
        content = text_result(frames.encode(structured).decode())["content"]
    return content if isinstance(content, list) else []


def already_completed(sent: int, result: Json | None) -> Refused:
    text = (
        f"This call was not made again: the same call was sent at {show_time(sent)}, and it "
        "worked. Repeat it only if you mean to do it a second time."
    )
    if result is None:
        text += " Its result is not at hand, and a token among its arguments may have differed."
    elif _content_of(result):
        text += " Its result follows."
    return Refused(ALREADY_COMPLETED, text, result=result)


def under_way(sent: int, task: str | None, *, is_same: bool = True) -> Refused:
    which = "the same call" if is_same else "one that may be the same"
    text = (
        f"This call was not made: {which} was sent at {show_time(sent)}, and is still under "
        f"way{f' as the task {task!r}' if task else ''}. Do not work round it. Repeat exactly "
        "this call later to learn how it ended."
    )
    return Refused(Code.OUTCOME_UNKNOWN, text)


def stopped(verdict: Verdict, text: str) -> Refused:
    code = verdict.code or Code.HANDOFF_REQUIRED
    return Refused(code, text, successor=verdict.successor, retry_at=verdict.retry_at)


def contract_changed(capability: str, changes: Iterable[Change]) -> str:
    said = [change.message for change in changes]
    if len(said) > _MOST_CHANGES:
        said[_MOST_CHANGES:] = [f"There are {len(said) - _MOST_CHANGES} more changes."]
    return f"{capability} has changed, so this call was not made. {' '.join(said)}"


def pinned(capability: str, why: Pinned) -> Refused:
    what = contract_changed(capability, why.changes) if why.changes else "This call was not made."
    return Refused(Code.CONTRACT_CHANGED, f"{what} {why.advice}")


def refused_before(capability: str, streak: Streak) -> Refused:
    again = streak.until + SECOND
    text = (
        f"This call was not made: {capability} has refused the same call {streak.count} times in "
        f"a row ({streak.reason}). Use other arguments, or ask the user. It can be tried again at "
        f"{show_time(again)}."
    )
    return Refused(streak.loss, text, retry_at=moment(again))


def how_to_resolve(guard: str, key: str) -> str:
    return (
        "Check whether it took effect, with a tool that reads or by asking the user. Then call "
        f'{guard} with action="resolve", call="{key}" and happened=true or false.'
    )
