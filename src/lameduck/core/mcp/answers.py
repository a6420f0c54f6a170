"""The shapes of an answer to ``tools/call``. `reader.py` says what one means."""

import re
from itertools import islice
from typing import Any

from lameduck.core.patterns import regex

Json = dict[str, Any]

REFUSAL = "lameduck/refusal"
NO_SUCH_TOOL = regex(r"unknown tool|tool\b.{0,140}not found|no such tool", re.IGNORECASE)
_EDGE = 4000
_HEAD = 400
_JSON = regex(r"\s{0,9}[\[{]")
_ERROR_FIELD = regex(
    r'"(?:errors?" ?: ?(?:"[^"]|true|[\[{]\s{0,20}[^\s\]}])|(?:ok|success)" ?: ?false'
    r'|(?:object|type|status)" ?: ?"(?:error|fail)|status(?:_c|C|)(?:ode)?" ?: ?"?[45]\d\d\b)'
)
_RECORD = regex(r'"id" ?:|: ?\[\s{0,20}\{')
_ERROR_PREFIX = regex(
    r"[^\w\"']{0,6}(?!(?:Last|Latest|Found|No|Expected|Example|Previous|Recent|\d+) )"
    r"(?:(?:[\w.-]{1,30} ){0,3}\w{0,30}(?:[Ee]rror|Exception)(?: \(?\d{3}\)?)?\**:"
    r"|ERROR:|Error (?:\w{1,20}ing|in|from|during|while|occurred)\b[^\n:]{0,100}:"
    r"|An (?:\w{1,20} )?error occurred|(?:Failed|Unable) to \w"
    r"|(?:[\w-]{1,30} ){1,3}failed(?::| with)"
    r"|Rate limit(?:ed| exceeded| reached)\b|(?:The r|R)equest timed out"
    r"|(?:Unauthorized|Authentication (?:failed|required)|Access denied|Permission denied)[.:!])"
)
_DOUBTFUL_PREFIX = regex(
    r"[^\w\"']{0,6}(?:(?:Could not|Couldn't|failed to) \w|Error -|Failed:"
    r"|(?:\w{1,20} ){0,2}(?:[Ee]rror|[Ee]xception) occurred|There was an? (?:error|problem)"
    r"|Something went wrong|HTTP 5\d\d\b"
    r"|(?:\w{1,20} ){0,2}[Rr]equest (?:to (?:\w{1,20} ){1,3})?time(?:d out|out\W{0,2}$))"
)


def member(value: object, *path: str) -> Json:
    """The object at `path`, or an empty one: no shape is taken on trust."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def task_begun(result: Json) -> str | None:
    task = (result if result.get("resultType") == "task" else member(result, "task")).get("taskId")
    return task if isinstance(task, str) else None


def error_text(answer: Json) -> str | None:
    """What an answer that is marked as an error says, up to a bound. None for any other."""
    if "result" not in answer:
        error = member(answer, "error")
        code = error.get("code")
        status = f" (status {code})" if isinstance(code, int) and 400 <= code < 600 else ""
        return f"{_shown(error.get('message'))}{status}\n{_shown(error.get('data'))}".strip()
    result = member(answer, "result")
    if result.get("isError") is not True:
        return None
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    text = "\n".join(_shown(member(block).get("text")) for block in blocks[:3]).strip()
    return text or _shown(result.get("structuredContent"))


def _shown(value: object, depth: int = 3) -> str:
    """The start and the end of a text, and the first few fields of an object."""
    if isinstance(value, str):
        return value if len(value) <= 2 * _EDGE else f"{value[:_EDGE]}\n{value[-_EDGE:]}"
    if isinstance(value, dict) and depth:
        fields = ((key, _shown(one, depth - 1)) for key, one in islice(value.items(), 10))
        return _shown("\n".join(f"{_shown(key)}: {one}" for key, one in fields if one))
    return str(value) if isinstance(value, int | float) and 1 < value < 1e15 else ""


def suspect_text(result: Json) -> str | None:
    """A result's one text, if it begins as an error does. This takes no longer for a large one."""
    content = result.get("content")
    text = member(content[0]).get("text") if isinstance(content, list) and len(content) == 1 else 0
    if not isinstance(text, str):
        return None
    if _JSON.match(text, 0, _HEAD):
        head = text[:_HEAD]
        if head.startswith("{'error': "):
            return text
        if head.startswith("{'"):  # A dictionary as Python prints it.
            head = head.replace("'", '"').replace("False", "false")
        telling = "error" in head or "false" in head or "status" in head or "fail" in head
        field = telling and _ERROR_FIELD.search(head)
        # What follows an id, or stands in a list, belongs to a record that was read.
        return text if field and not _RECORD.search(head, 0, field.start()) else None
    return text if _ERROR_PREFIX.match(text, 0, _HEAD) or may_be_a_report(text) else None


def may_be_a_report(text: str) -> bool:
    """Whether it begins in words that errors have, but so have reports of calls that worked."""
    return bool(_DOUBTFUL_PREFIX.match(text, 0, _HEAD)) and not _ERROR_PREFIX.match(text, 0, _HEAD)


def plainly_worked(answer: Json) -> bool:
    """True of an ordinary success, which needs no further reading."""
    result = answer.get("result")
    return (
        isinstance(result, dict)
        and result.get("isError") is not True
        and result.get("resultType") != "input_required"
        and REFUSAL not in member(result, "_meta")
        and suspect_text(result) is None
    )
