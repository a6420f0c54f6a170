"""What a call that failed means for its step."""

import json
from datetime import datetime
from hashlib import sha256
from typing import Any

import msgspec

from lameduck.core.codes import LOSSES, Code
from lameduck.core.contracts import effect_of
from lameduck.core.masks import scrubbed
from lameduck.core.mcp import extension
from lameduck.core.mcp.answers import REFUSAL, Json, error_text, member
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.streaks import Subjects
from lameduck.errors import LameduckError, Refused
from lameduck.mcp.client_sdk import as_json
from lameduck.wire import refusals


class ToolError(LameduckError):
    """The server answered a call with an error. ``result`` is the SDK's whole result."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class HeldCall(Refused, ToolError):
    """A call that the server keeps refusing was not sent. It is caught as that refusal would be."""

    def __init__(self, refused: Refused) -> None:
        Exception.__init__(self, refused)
        vars(self).update(vars(refused), result=as_result(refused))


def answer_of(result: Any, error: Exception | None) -> Json:
    """The JSON-RPC answer behind what the SDK returned or raised. Empty if there was none."""
    if error is not None:
        said = getattr(error, "error", None)
        return {"error": as_json(said)} if hasattr(said, "model_dump") else {}
    failed = result.is_error if hasattr(result, "is_error") else result.isError
    if failed:
        return {"result": as_json(result)}
    # The content may be large, and only a lone text may be an error.
    found = as_json(result, "content structuredContent structured_content")
    if len(result.content) == 1:
        found["content"] = [{"text": getattr(result.content[0], "text", None)}]
    return {"result": found}


def subjects_of(server: str, name: str, tool: Json, arguments: Json) -> Subjects:
    capability = f"{server}/{name}"
    exact = json.dumps([capability, arguments], sort_keys=True, default=repr)
    call = sha256(exact.encode()).hexdigest()[:32]
    service, writes = f"{server}/{EVERY}", effect_of(tool) != "read"
    return Subjects(call, capability, service, writes=writes, given=lambda: json.loads(exact))


def as_result(refused: Refused) -> Any:
    """A refusal for a model to read."""
    from mcp.types import CallToolResult

    return CallToolResult.model_validate(refusals.refusal_result(refused))


def as_unknown(text: str) -> Any:
    """What a model is given in place of an error which says that a write's answer was lost."""
    why = (
        f"This call may or may not have happened: the server lost its answer, and said: {text}\n"
        "Do not repeat it. Check whether it took effect, with a tool that reads or by asking "
        "the user."
    )
    return as_result(Refused(Code.OUTCOME_UNKNOWN, why))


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


def standing_in(answer: Json, tool: Json) -> Standing | None:
    stated = extension.stated(member(answer, "result"))
    if stated and not extension.stated(tool):
        # Or the next listing, which says nothing, would take it back.
        return msgspec.structs.replace(stated, source=Source.ANSWER)
    return stated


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
