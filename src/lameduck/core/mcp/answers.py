"""Which row of the table of outcomes an answer to ``tools/call`` belongs to."""

import re
from collections.abc import Mapping
from typing import Any

from lameduck.core.codes import Code
from lameduck.core.contracts import compare_call
from lameduck.core.outcomes import Outcome
from lameduck.core.standing import Source, Standing
from lameduck.core.times import DAY, moment

Json = dict[str, Any]

REFUSAL = "lameduck/refusal"
NO_SUCH_TOOL = re.compile(r"unknown tool|tool\b.{0,140}not found|no such tool", re.IGNORECASE)
_RATE_LIMITED = -32023


def member(value: object, *path: str) -> Json:
    """The object at `path`, or an empty one: no shape is taken on trust."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def outcome_of(
    answer: Json, tool: Mapping[str, Any] | None = None, arguments: Mapping[str, Any] | None = None
) -> Outcome:
    """``answer`` is the JSON-RPC answer, and empty if none came."""
    result = member(answer, "result")
    refusal = member(result, "_meta", REFUSAL).get("code")
    if not answer or refusal == Code.OUTCOME_UNKNOWN:
        return Outcome.LOST
    if refusal is not None:
        return Outcome.WORKED if refusal == "ALREADY_COMPLETED" else Outcome.REFUSED
    if result.get("resultType") == "input_required":
        return Outcome.REFUSED
    text = error_text(answer)
    if text is None:
        return Outcome.WORKED
    limited = member(answer, "error").get("code") == _RATE_LIMITED
    invalid = tool is not None and _is_invalid(tool, arguments or {}, text)
    return Outcome.REFUSED if limited or invalid else Outcome.FAILED


def _is_invalid(tool: Mapping[str, Any], arguments: Mapping[str, Any], text: str) -> bool:
    """Whether an error says that the arguments are invalid, and the tool's schema agrees."""
    if "valid" not in text.lower():
        return False
    faults = compare_call({**tool, "inputSchema": {}}, tool, arguments)
    return any(fault.severity == "breaking" for fault in faults)


def task_begun(result: Json) -> str | None:
    task = (result if result.get("resultType") == "task" else member(result, "task")).get("taskId")
    return task if isinstance(task, str) else None


def rate_limit(answer: Json, now: int) -> Standing | None:
    error = member(answer, "error")
    if error.get("code") != _RATE_LIMITED:
        return None
    wait = member(error, "data").get("retryAfterMs")
    retry_at = None
    if isinstance(wait, int | float) and 0 < wait * 1000 < 365 * DAY:
        retry_at = moment(now + int(wait * 1000))
    return Standing(granted=False, loss=Code.RATE_LIMITED, retry_at=retry_at, source=Source.ANSWER)


def error_text(answer: Json) -> str | None:
    """The start of what an error says, or None if the call worked."""
    if "result" not in answer:
        return str(member(answer, "error").get("message", ""))[:2000]
    result = member(answer, "result")
    if result.get("isError") is not True:
        return None
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    return " ".join(str(member(block).get("text", ""))[:2000] for block in blocks[:3])
