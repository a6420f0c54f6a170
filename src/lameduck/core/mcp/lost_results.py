"""Errors that stand in place of a write's result, though they speak of no timeout or reset.

They would come again, so for a call that may be repeated they are ordinary errors.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from lameduck.core.mcp.answers import Json, member
from lameduck.core.patterns import regex
from lameduck.core.responses import Kind
from lameduck.core.responses.text import parts, read_text

# All that SDKs say of a crash, a timeout included.
_NO_CAUSE = regex(
    r"(?:MCP error -32603: ?)?(?:Error (?:executing|calling) tool [^\s:]{1,200}(?:: )?){0,3}"
    r"|Server returned an error response|Tool \S{1,200} returned an error"
    r"|[^\n]{0,200}RetryError\[<Future [^\n]{1,200}>\]"
)
_EMPTY = regex(r"|Tool \S{1,200} returned an error")
"""Pydantic AI has words for an empty error. It is timeouts and resets that have no message."""
_BROKE_OFF = regex(
    r"\b(?:Read|Write)Error\((?:''|\"\")?\)|\b(?:Broken|Closed)ResourceError\b"
    r"|unhandled errors in a TaskGroup \(\d+ sub-exceptions?\)$"
    r"""|\A\{\s*["']\w{2,7}["']: ?[\w"']{5,7},\s*["'](?:error|message)["']: ?["']{2}\s*\}\Z"""
)
"""What is left of an exception that has no message, or of work that was under way in tasks."""
_SHORTEST_TIMEOUT = 1.0
_OF_THE_REQUEST = (-32700, -32600, -32601, -32602)
_BAD_RESULT = regex(
    r"output validation error|validation errors? for \w{1,200}output\b|invalid structured content"
    r"|has an output schema but|structured content does not match|response ?validation ?error"
    r"|(?:failed to|unable to|could not|error) (?:pars|decod|unmarshal|deseriali[sz])\w{0,4} "
    r"(?:the )?(?:\w{1,20} )?response\b(?![ _](?:format|template|schema))"
    r"|is not json serializable|unable to serialize unknown type|how to serialize a bigint"
    r"|converting circular structure to json|structured_content must be|invalid tools/call result"
    r"|attempt to decode json with unexpected mimetype"
    r"|parse error: (?:expected http|invalid (?:character in chunk|eof))",
    re.IGNORECASE,
)
_NOT_JSON = regex(
    r"Unexpected token (?:'.', (?:\.{3})?\"(.{1,40}?)\"(?:\.{3})? is not valid JSON|(<) in JSON)"
    r"|Unexpected end of JSON input|Unterminated string (?:starting at: line|in JSON at)",
    re.DOTALL,
)
_STAMP_REQUIRED = regex(r"\b(created_?[aA]t): Required\b")

_COMMAND_FAILED = regex(
    r"command (?:failed|exited|(?=timed out))|exit(?:ed with)? (?:code|status)|std(?:out|err)\W?:"
    r"|non-zero exit",
    re.IGNORECASE,
)
_OPTION = regex(r"(?<=\s)--?[a-z][\w-]{0,40}")
_CHECKS = regex(r"\b(?:(?:py|vi)?tests?|jest|mocha|r?spec|lint|build|compile|make|check)\b")


def hides_the_result(
    answer: Json, text: str, tool: Mapping[str, Any], values: list[str], seconds: float
) -> bool:
    """A tool that rejects its arguments does so at once, though an SDK may hide that too."""
    may_have_waited = _EMPTY.fullmatch(text) or seconds >= _SHORTEST_TIMEOUT
    is_hidden = bool(may_have_waited) and _gives_no_cause(answer, text)
    return is_hidden or bool(_BROKE_OFF.search(text)) or _rejects_the_result(text, tool, values)


def _gives_no_cause(answer: Json, text: str) -> bool:
    blocks = member(answer, "result").get("content")
    shows = isinstance(blocks, list) and any("text" not in member(block) for block in blocks[:3])
    has_a_code = member(answer, "error").get("code") in _OF_THE_REQUEST
    return bool(_NO_CAUSE.fullmatch(text)) and not (shows or has_a_code)


def _rejects_the_result(text: str, tool: Mapping[str, Any], values: list[str]) -> bool:
    """Whether it finds fault with what came back. What follows its first line may be quoted."""
    first_line = text.partition("\n")[0]
    if _BAD_RESULT.search(first_line):
        return True
    if (unparsed := _NOT_JSON.search(text)) and unparsed.start() < len(first_line):
        return not _may_be_an_argument(unparsed[1] or unparsed[2], values)
    # A server may check a record that came back as it checks arguments, and in the same words.
    stamp = _STAMP_REQUIRED.search(first_line)
    return bool(stamp and stamp[1] not in repr(tool.get("inputSchema")))


def _may_be_an_argument(unparsed: str | None, values: list[str]) -> bool:
    if unparsed is None:
        return any(value.startswith(("{", "[")) for value in values)
    if unparsed.startswith("<"):
        return any(value.startswith(unparsed) for value in values)
    return any(unparsed in value for value in values)


def own_command_lost_it(text: str, name: str, now: datetime) -> bool:
    """A tool may do its write with a program such as curl, whose error is then its own."""
    first_line = parts.without_urls(text).partition("\n")[0].lower()
    if not (name and _COMMAND_FAILED.search(text)) or _CHECKS.search(f"{name} {first_line}"):
        return False
    printed = _OPTION.sub("", _COMMAND_FAILED.sub("it ", text)).rstrip(": \n")
    reading = read_text(printed, now=now)
    return reading.kind is Kind.TRANSIENT and not reading.refused
