"""Signs that a refusal met a later request of a call, and not its first.

A server often writes and then reads the record back. A refusal of that read covers no write.
"""

import re
from collections.abc import Mapping
from typing import Any

from lameduck.core.mcp import names
from lameduck.core.patterns import regex
from lameduck.core.responses.text import parts, signs

_READ = r"(?:(?:re-?)?(?:get|fetch|retriev|read|load)|see|view|brows)(?:e|t?ing)?"
_FAILED_TO = r"\b(?:(?:failed|unable|permissions?|allowed|authori[sz]ed) to|not|error|while)"
# The number of a record is no status, version, date, count or size of a machine.
_ID = (
    r"(?![45]\d\d\b|v\d|\d{4}-\d\d-\d\d\b(?!-)|\d{1,9} (?:of|per|seconds?)\b|[a-z]\d[a-z]?[.-]\w)"
    r"((?=[a-z-]{0,40}\d)[\w-]{1,64})"
)
_EARLIER = regex(r"\bago\b|\brecently\b|\b(?:last|previous|no (?:new|further|more)) ")
_CLAUSE = regex(r"[.,:;] |\n| but ")
_NOT_RECORDS = frozenset({"user", "account", "project", "organization", "request", "key", "token"})

_ANOTHER_OPERATION = regex(
    rf"{_FAILED_TO} {_READ} (?!data\b|from\b|or\b|(?:[\w-]{{1,20}} ){{0,2}}"
    r"(?:token|credential|auth|client|connection|session|response|result))\w"
    r"|\bget:? \"?(?:https?:/)?/|method\W{1,4}get\b|calling the (?:get|describe|head)\w+ operation"
)
_FOLLOW_UP = regex(rf"{_FAILED_TO} (?:add(?:ing)? )?(assign|attach|label|link|shar|notif|transit)")
_RECORD_IN_URL = regex(
    r"https?://(?![^\s]{0,200}(?:hook|docs?\b|/errors/))[^\s?\"']{1,300}/"
    r"(?![45]\d\d\b)(\d{1,20}|[a-z]{2,10}-\d{1,9}|[\da-f-]{32,36})/?(?=[\s?\"':]|$)"
)


def follows_the_write(name: str, text: str, arguments: Mapping[str, Any]) -> bool:
    """Whether it speaks of the very record that the tool was to make."""
    thing, said = names.thing_made(name), _said(text)
    if thing is None:
        return False
    made = (
        rf"\b(?:the|newly|read|fetch|get) created {thing}\b"
        rf"|\bafter (?:its )?creati(?:ng|on)\b(?! (?:an?|of the) (?!{thing}))"
    )
    was_made = (
        rf"(?<!no )\b{thing} (?:\S{{1,40}} )?(?:was|has been) (?:created|added|sent|posted)\b"
    )
    if any(re.search(was_made, one) and not _EARLIER.search(one) for one in _CLAUSE.split(said)):
        return True
    read_back = (
        rf"{_FAILED_TO} {_READ} (?:(?:back|the|this|specified|requested|new) ){{0,3}}{thing}\b"
        r"(?! (?!details|after)[a-z]+\b(?!-\d))"
    )
    # What is added, such as a label, may be looked up first.
    looks_up = not {"add", "send", "or"}.isdisjoint(name.split())
    if re.search(made, said) or (not looks_up and re.search(read_back, said)):
        return True
    ids = re.findall(rf"/{thing}s?/{_ID}(?![\w.-])", said)
    if thing not in _NOT_RECORDS:
        ids += re.findall(rf"\b{thing} (?:id )?[#'\"]?{_ID}", parts.without_urls(said))
    return _any_is_new(ids, arguments)


def may_follow_a_write(name: str, text: str, arguments: Mapping[str, Any]) -> bool:
    """Whether it speaks of another request than the write, which may have come before or after."""
    if not names.changes_things(name):
        return False
    said = _said(text)
    if _ANOTHER_OPERATION.search(said):
        return True
    if names.thing_made(name) is None:
        return False
    follow_up = any(verb not in name for verb in _FOLLOW_UP.findall(said))
    return follow_up or _any_is_new(_RECORD_IN_URL.findall(said), arguments)


def _said(text: str) -> str:
    return signs.ADVICE.sub("", text.lower())


def _any_is_new(ids: list[str], arguments: Mapping[str, Any]) -> bool:
    given = repr(arguments).lower() if ids else ""
    return any(not re.search(rf"(?<![a-z\d]){one}(?![a-z\d])", given) for one in ids[:5])
