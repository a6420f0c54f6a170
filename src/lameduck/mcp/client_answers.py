"""What a call that failed means for its step."""

from datetime import datetime
from typing import Any

import msgspec

from lameduck.core.codes import LOSSES, Code
from lameduck.core.masks import scrubbed
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import REFUSAL, Json, error_text, member, rate_limit
from lameduck.core.standing import Source, Standing
from lameduck.errors import LameduckError, Refused
from lameduck.mcp.client_sdk import as_json


class ToolError(LameduckError):
    """The server answered a call with ``isError``. ``result`` is the SDK's whole result."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def answer_of(result: Any, error: Exception | None) -> Json:
    """The JSON-RPC answer behind what the SDK returned or raised. Empty if there was none."""
    if error is not None:
        said = getattr(error, "error", None)
        return {"error": as_json(said)} if hasattr(said, "model_dump") else {}
    failed = result.is_error if hasattr(result, "is_error") else result.isError
    # The content of a result that worked may be large, and is never a signal.
    bulk = "" if failed else "content structuredContent structured_content"
    return {"result": as_json(result, bulk)}


def refusal_in(answer: Json, result: Any) -> Refused | None:
    """The refusal of a server that runs Lameduck."""
    said = member(answer, "result", "_meta", REFUSAL)
    text = error_text(answer)
    if text is None or not isinstance(said.get("code"), str):
        return None
    try:
        successor, retry_at = msgspec.convert(
            (said.get("successor"), said.get("retry_at")), tuple[str | None, datetime | None]
        )
    except msgspec.ValidationError:
        successor = retry_at = None
    return Refused(
        scrubbed(said["code"]),
        scrubbed(text).removeprefix(f"{said['code']}: "),
        successor=successor,
        retry_at=retry_at if retry_at and retry_at.tzinfo else None,
        result=result,
    )


def standing_in(answer: Json, tool: Json, now: int) -> Standing | None:
    stated = extension.stated(member(answer, "result"))
    if stated and not extension.stated(tool):
        # Or the next listing, which says nothing, would take it back.
        return msgspec.structs.replace(stated, source=Source.ANSWER)
    return stated or rate_limit(answer, now)


def loss_in(refusal: Refused) -> Standing | None:
    code = refusal.code.partition("_USE_V")[0]
    if code not in LOSSES:
        return None
    return Standing(
        granted=False,
        loss=Code(code),
        reason=refusal.message,
        retry_at=refusal.retry_at,
        successor=refusal.successor,
        source=Source.ANSWER,
    )
