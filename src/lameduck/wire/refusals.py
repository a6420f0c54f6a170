"""What the model is told. No framework shows it `_meta`, so each text is complete by itself."""

from collections.abc import Iterable

from lameduck.core.codes import Code
from lameduck.core.contracts import Change
from lameduck.core.mcp.answers import REFUSAL, Json
from lameduck.core.times import show_time
from lameduck.core.verdict import Verdict
from lameduck.errors import Refused

_MOST_CHANGES = 10


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def refusal_result(refused: Refused) -> Json:
    about = {"code": str(refused.code)}
    if refused.successor:
        about["successor"] = refused.successor
    if refused.retry_at:
        about["retry_at"] = show_time(refused.retry_at)
    return {**text_result(str(refused)), "isError": True, "_meta": {REFUSAL: about}}


def stopped(verdict: Verdict, text: str) -> Refused:
    code = verdict.code or Code.HANDOFF_REQUIRED
    return Refused(code, text, successor=verdict.successor, retry_at=verdict.retry_at)


def contract_changed(capability: str, changes: Iterable[Change]) -> str:
    said = [change.message for change in changes]
    if len(said) > _MOST_CHANGES:
        said[_MOST_CHANGES:] = [f"There are {len(said) - _MOST_CHANGES} more changes."]
    return f"{capability} has changed, so this call was not made. {' '.join(said)}"


def how_to_resolve(guard: str, key: str) -> str:
    return (
        "Check whether it took effect, with a tool that reads or by asking the user. Then call "
        f'{guard} with action="resolve", call="{key}" and happened=true or false.'
    )
