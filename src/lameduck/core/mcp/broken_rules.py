"""An error that states a rule for an argument may have the words of a lost answer.

``timeout cannot exceed 300`` speaks of no timeout, and ``Invalid amount: 500`` of no status.
"""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from lameduck.core.mcp.answers import member
from lameduck.core.patterns import regex

_MOST_NAMES = 50
_NAME = regex(r"[A-Za-z][\w-]{1,40}")
_UNIT = regex(r"(?:[_-](?:ms|s|secs?|seconds|minutes)|Ms|Seconds|Minutes)$")
_ALSO_OF_ANSWERS = regex(
    r"(?i)status|code|error|response|reply|result|body|data|content|json|request|message|state"
)
_BEFORE = (
    r"\b(?:invalid|missing|required|unknown|unsupported):? "
    r"(?:(?:required|value|field|argument|parameter|option|json|for|in):? ){0,3}"
)
_AFTER = (
    r":? (?:(?:value|is|was) ){0,2}(?:(?:must|should|has to|cannot|can't) (?:not )?(?:be )?"
    r"(?:an?|at|between|one of|less|greater|more|longer|positive|negative|exceed|\d+)\b"
    r"|(?:a )?required|missing|invalid|not (?:a )?valid|out of range|exceeds the max"
    r"|too (?:large|big|high|long)|expected (?:an? )?(?:number|int|string))"
)
_REST_OF_SENTENCE = r"(?:[^\n.;]|\.\d){0,300}"
_OF_THE_WAY = regex(
    r"(?i)timed out|hang up|reset|closed|gateway|http|status|response|upstream|connection|socket"
    r"|error|unavailable|exceeded|time-?out|failed|unexpected token"
)


def without_rules(text: str, tool: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
    """Less each sentence that finds fault with an argument by name, and with nothing else."""
    declared = member(tool, "inputSchema", "properties")
    names = (str(name) for name in islice([*arguments, *declared], _MOST_NAMES))
    spellings = {one for name in names for one in _spellings(name)}
    if not spellings:
        return text
    named = rf"""['"`]?\b(?:{"|".join(sorted(spellings))})\b['"`]?"""
    rule = rf"(?i)(?:{_BEFORE}{named}|{named}{_AFTER})({_REST_OF_SENTENCE})"
    return re.sub(rule, lambda it: it[0] if _OF_THE_WAY.search(it[1]) else "<argument>", text)


def _spellings(name: str) -> list[str]:
    if not _NAME.fullmatch(name) or _ALSO_OF_ANSWERS.fullmatch(name):
        return []
    return [name.replace("_", "[_ ]"), *filter(None, [_UNIT.sub("", name)])]
