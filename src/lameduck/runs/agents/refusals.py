"""Which errors of a call say that the tool is shut, and not that the call was wrong."""

import re
from collections.abc import Mapping
from typing import Any

from lameduck.core import codes
from lameduck.core.codes import Code
from lameduck.core.mcp.reader import ToolAnswer
from lameduck.core.responses import Kind, Scope, standing_of
from lameduck.core.responses.reading import LASTING, LOSSES
from lameduck.core.responses.text.parts import without_urls
from lameduck.core.times import micros, moment
from lameduck.errors import Refused
from lameduck.runs.agents.replies import ToolRefusal

_LONGEST = 2000
_PATH = re.compile(r"\[Errno 1?[13]\]|(?<![\w.-])[\w.-]{0,200}/[\w./-]+")
_THE_ACCOUNT = re.compile(
    r"\b(?:api.?key|credential|scope|by integration|unauthori[sz]ed"
    r"|(?:access|o?auth|bearer|refresh|api|session).?token"
    r"|token.(?:has |is )?(?:been )?(?:expired|revoked)|(?:sign|log).?in again)",
    re.IGNORECASE,
)
_A_RECORD = re.compile(
    r"\b(?:only|another|outside|recipient|mailbox|card)\b|(?<!account )is (?:locked|archived)"
    r"|\bthis (?!action|operation|request|call|resource|tool|function|method|endpoint|route|api"
    r"|version|feature|service|server|app|client|key|token|plan|account|user|workspace|organi|team"
    r"|time|month|period|billing|is\b|has\b|may\b)\w",
    re.IGNORECASE,
)
_NOT_A_CREDENTIAL = re.compile(
    r"\b(?:pin|otp|customer|coupon|invit\w+|at (?:position|line|column))\b", re.IGNORECASE
)
"""The secret of someone whom the tool checks, or the token of a parser."""
_SENDS_TO = re.compile(
    r"\b(?:use|call|try|(?:replaced|superseded) by|(?:migrate|move|switch) to) "
    r"(?:the )?(?:tool )?\W?([\w-]{1,64})",
    re.IGNORECASE,
)


def of_answer(
    answer: ToolAnswer, text: str, arguments: Mapping[str, Any], now: int, *, reads: bool = False
) -> ToolRefusal | None:
    """None for an ordinary error, and for a refusal of the one record that the call named."""
    reading = answer.reading
    if reads and not _is_of_the_account(answer, text):
        return None
    unreachable = reading.kind is Kind.TRANSIENT and reading.refused
    if not unreachable and (reading.kind not in LOSSES or _is_of_a_record(answer, text, arguments)):
        return None
    code = standing_of(reading, moment(now)).lost or Code.UNAVAILABLE
    retry_at = micros(reading.retry_at) if reading.retry_at else None
    heir = _SENDS_TO.search(text, 0, _LONGEST) if reading.kind is Kind.RETIRED else None
    return ToolRefusal(code.value, reading.reason, retry_at, heir[1] if heir else None)


def of_held_call(held: Refused, *, reads: bool) -> ToolRefusal | None:
    """A guarded client did not send a request, since the same one was refused a moment ago."""
    of_the_account = held.code in (Code.CREDENTIAL_EXPIRED, Code.QUOTA_EXHAUSTED)
    if held.code not in codes.LOSSES or (reads and not of_the_account):
        return None
    retry_at = micros(held.retry_at) if held.retry_at else None
    return ToolRefusal(str(held.code), "its request is held back", retry_at, held.successor)


def _is_of_the_account(answer: ToolAnswer, text: str) -> bool:
    """A model may well do without a page that is shut, or be reading an error in a log."""
    kind = answer.reading.kind
    if kind not in LASTING or answer.alone or (answer.plain and not text.startswith("{")):
        return False
    named = answer.reading.scope is not Scope.URL or _speaks_of_the_account(text)
    return kind is Kind.QUOTA_EXHAUSTED or (kind is not Kind.RETIRED and named)


def _speaks_of_the_account(text: str) -> bool:
    return bool(_THE_ACCOUNT.search(_PATH.sub("", without_urls(text[:_LONGEST]))))


def _is_of_a_record(answer: ToolAnswer, text: str, arguments: Mapping[str, Any]) -> bool:
    reading, said = answer.reading, without_urls(text[:_LONGEST])
    if reading.scope is not Scope.URL or reading.kind is Kind.RATE_LIMITED:
        return False
    if answer.alone and "url" in arguments and not _speaks_of_the_account(text):
        return True  # The refusal is that page's.
    if reading.kind is Kind.QUOTA_EXHAUSTED:
        return bool(_A_RECORD.search(said))
    if _speaks_of_the_account(text):
        return False
    if reading.kind is Kind.CREDENTIAL_EXPIRED:
        return "401" not in reading.reason and bool(_NOT_A_CREDENTIAL.search(said))
    # The reader takes no value as short as that in "order 7" for a quotation.
    named = (
        rf"\b{re.escape(name.partition('_')[0])} #?{re.escape(str(value)[:100])}\b"
        for name, value in arguments.items()
        if isinstance(value, str | int)
    )
    is_of_a_file = "HTTP" not in reading.reason and _PATH.search(said)
    if answer.alone or is_of_a_file or _A_RECORD.search(said):
        return True
    return any(re.search(one, said, re.IGNORECASE) for one in named)
