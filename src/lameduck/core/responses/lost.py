"""Errors whose status blames the request, though they say that its answer was lost further on."""

import re

from lameduck.core.patterns import regex
from lameduck.core.responses.envelopes import Error


def _any(*forms: str) -> re.Pattern[str]:
    return regex(rf"\b(?:{'|'.join(forms)})", re.IGNORECASE | re.MULTILINE)


_WORK = (
    "request|gateway|upstream|backend|server|provider|connector|connection|socket|read|response"
    "|operation|execution|query|statement|processing"
)
_CODE = regex(
    rf"(?:(?:{_WORK})_?){{0,2}}timed?_?out(?:_?(?:exception|error))?|deadline_?exceeded"
    r"|internal_?(?:serv(?:er|ice)_?)?(?:error|exception|failure)(?:exception)?",
    re.IGNORECASE,
)
_MAY_HAVE_HAPPENED = _any(
    r"(?:may|might|could) (?:or may not |still )?have (?:still )?(?:succeeded|completed"
    r"|gone through|been (?:processed|charged|created|sent|applied|executed|saved|submitted))",
    r"(?:outcome|result) (?:of the \w{1,20} )?is (?:unknown|indeterminate)",
)
_BROKE_OFF = _any(
    r"timed out|timeout of \d{1,9} ?m?s exceeded|context deadline exceeded",
    rf"(?:{_WORK}) time-?out(?:\W{{0,2}}$|[.;,] | (?:occurred|exceeded|error|while|after|from)\b)",
    r"time-?out (?:occurred|(?:while )?(?:waiting|processing|calling|communicating))",
    r"result of a time-?out|something went wrong (?:while executing|on our (?:end|side))",
    r"socket hang up|e(?:connreset|timedout)\b|connection (?:was )?reset|bad gateway",
    r"internal (?:server |service )?error|service (?:is )?temporarily unavailable",
    r"an (?:unknown|unexpected) error (?:has )?occurred",  # Meta's codes 1 and 2
)
_NEVER_BEGAN = _any(
    r"invalid (?!response)|validation|must|should be|required|missing|not (?:a )?(?:valid|allowed)",
    r"(?:unknown|unexpected|unrecognized|unsupported) (?:field|argument|param|option|key|prop)",
    r"(?:session|token|login|link|code|verification|lock|lock wait|hold|reservation|checkout"
    r"|cart|quote|offer|invit\w{1,5}|authentication|intent) (?:has |was )?time",
    r"(?:that (?:has|had|have|is)|already|be) timed out|can no longer be|does not exist",
    r"already (?:exists|been taken|taken|in use)|syntax error|cannot query field",
    r"can(?:not|'t) (?:exceed|be (?:empty|blank|null|negative))|not included in|exceeds the max",
    r"(?:is|are) too (?:long|short|small|large|big)|(?:greater|less|shorter|longer) than the",
    r"(?:unsupported|unknown) (?:\w{1,20} )?time-?out|(?:verification|verify) (?:failed|the url)",
    r"(?:download|fetch)(?:ing)? (?:the |an? )?(?:image|file|url|media|https?:)",
    r"(?:was|were|has|have) not (?:been )?(?:processed|charged|created|sent|applied|executed)",
)
_OF_AN_EARLIER_REQUEST = _any(r"(?<!\w )duplicate\b|not found|does not exist")
_QUOTED = regex(r"""(?<=\w )(["'`])[^"'`\n]{1,200}\1|(?s:<script\b.*?(?:</script>|$))""")
"""A name or a value of the request's, or a page's script."""


def is_lost(status: int) -> bool:
    """499 is nginx's and Google's: something hung up on a request that was under way."""
    return status == 408 or status >= 499


def says_lost(error: Error) -> bool:
    message = _QUOTED.sub("_", error.message)
    unsure = _MAY_HAVE_HAPPENED.search(message)
    if unsure and not _OF_AN_EARLIER_REQUEST.search(message, 0, unsure.start()):
        return True
    broke_off = any(map(_CODE.fullmatch, error.codes)) or _BROKE_OFF.search(message)
    return bool(broke_off) and not _NEVER_BEGAN.search(message)
