"""What an error's text quotes: a status, machine codes, a time to try again."""

import re
from datetime import datetime

from lameduck.core.patterns import regex
from lameduck.core.responses import times

_HEAD, _TAIL = 3000, 1000
_URL = regex(r"\bhttps?://[^\s\"'<>\\]{0,2000}[^\s\"'<>\\.,:;)]")
_ESCAPE = regex(r"\\{1,8}(?:(n)|u003([ce])|(?=[\"'/]))")
_OWN_STACK = regex(r"(?<=\S)\s{1,9}Traceback \(most recent.*", re.DOTALL)
_FRAME = regex(r"^[ \t]{1,20}at (?!eval ).*", re.MULTILINE)
# A quoted word with a slash, a dash or a dot in it is the name of something.
_NAME = regex(r"""(["'`])(?=[^\s"'`]{0,100}[/.-]\w)[\w./@:-]{1,200}\1""")
_VALUE = regex(
    r"\b(text|query|title|name|named|string|value|label|subject|file|term|pattern|input|matching"
    r"|column|field|property|attribute|variable|parameter|argument|option|relation|near)"
    r""" (?:(["'`])[^"'`\n]{1,200}\2|(?<=named )\w{1,200})""",
    re.IGNORECASE,
)
_LINK = regex(r"</?a\b[^<>]{0,300}>")
_UNSET = regex(r"""["'][\w-]{1,40}["']\s?:\s?(?:null|false|None|False|0\b|""|\[\])""")
_HUMP = regex(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_")

_REASONS = (
    "bad |unauth|payment|forbidden|not |method|request|conflict|gone|unprocessable|too many"
    "|internal|service|gateway|server|client error|invalid|insufficient|rate|access|permission"
)
_STATUS = regex(
    r"(?:\b(?:http(?:/[\d.]{1,3})?|status|code|error|exception|returned|responded(?: with)?"
    r"|response|failed(?: with)?|got|received)[\s\"':=(\[]{1,5}([45]\d\d)"
    rf"|(?:^|[:\"'(\[>,] ?|- )([45]\d\d)(?=[ :-]{{1,3}}(?:{_REASONS})| ?[{{<\[]|\]|\)(?:\W|$)|:|$)"
    r")(?![\w%-]|[.,]\d| (?:ms|bytes|rows|items|records|results|char|sec))",
    re.MULTILINE,
)
_OWN_STATUS = regex(r'\{\s{0,9}"status": ?50[03],')
_PORT = regex(r"(?<=[\w\]]):\d{1,5}\b")
_CODE = regex(
    r"""(?:^|[:(\["'>/-] ?)([A-Za-z]{1,40}(?:[_.]\w{1,60}|[a-z][A-Z]\w{1,60})|[A-Z]{6,30})"""
    r"""(?!["']\s?:)(?=$|[:)\]"',.<]| [-(])""",
    re.MULTILINE,
)
_MOST_CODES = 24

_UNITS = {"ms": 1e-3, "mil": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LENGTH = (
    r"(\d{1,9}(?:\.\d{1,9})?|\ban?(?= )|\bone) ?"
    r"(ms|mil(?:liseconds?)|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)"
    r"(?![a-z])"
)
_LATER = r"\b(?:again|retry|resets?|wait|available|until|renews?|refreshes)\b[a-z \"':=~-]{0,24}?"
_WAIT = regex(rf"{_LATER}((?:{_LENGTH}(?:,? (?:and )?)?){{1,4}})")
_BARE = regex(
    r"\b(?:retry[ -](?:after|delay)|resets?(?: (?:at|in|after))?)(?: \(?(ms|seconds|secs?|s)\)?)?"
    r"[\s\"':=]{1,5}(\d{1,13}(?:\.\d{1,9})?)(?![\d:/-]| ?[ap]m| [a-z]{3} \d)"
)
_DATE = regex(
    rf"{_LATER}(\d{{4}}-\d\d-\d\d(?:(?:t| | at )[\d:.]{{5,18}}(?:z|[+-]\d\d:?\d\d)?)?"
    r"|[a-z]{3},? (?:\d\d? [a-z]{3}|[a-z]{3} \d\d?) \d{4} [\d:]{8} gmt(?:[+-]\d{4})?)"
)


def tidy(text: str) -> str:
    """The part that says what went wrong, without the escapes of JSON that was nested in it."""
    if len(text) > _HEAD + _TAIL:
        text = f"{text[:_HEAD]}\n{text[-_TAIL:]}"
    text = _ESCAPE.sub(_unescaped, text)
    return _FRAME.sub("", _OWN_STACK.sub("", text)).strip()


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[1] else {"c": "<", "e": ">"}.get(escape[2], "")


def without_urls(text: str) -> str:
    return _URL.sub("<url>", text)


def words(text: str) -> str:
    """As `signs` expects it."""
    text = without_urls(_LINK.sub("", text))
    unnamed = _UNSET.sub("", _NAME.sub("<name>", _VALUE.sub(r"\1 <name>", text)))
    return _HUMP.sub(" ", unnamed).lower().replace("\u2019", "'")


def status(words: str) -> int | None:
    """The HTTP status that it quotes. Of several, one that may hide an effect counts."""
    found = [int(one or other) for one, other in _STATUS.findall(_PORT.sub("", words))]
    found = [number for number in found if number <= 431 or 500 <= number <= 530]
    # A server may give all of its own failures one status, and quote the service's within.
    if _OWN_STATUS.match(words) and found[1:] and set(found[1:]) <= {401, 403, 429}:
        return found[1]
    return next((number for number in found if number >= 500), found[0] if found else None)


def codes(text: str) -> list[str]:
    """The words that are spelled, and stand, as a machine code does."""
    return list(dict.fromkeys(_CODE.findall(without_urls(text))))[:_MOST_CODES]


def retry_at(words: str, now: datetime) -> datetime | None:
    """A length of time comes first, since it does not depend on the server's clock."""
    if wait := _WAIT.search(words):
        return times.after(now, sum(_seconds(*part) for part in re.findall(_LENGTH, wait[1])))
    if date := _DATE.search(words):
        stated = times.date(date[1].replace(" at ", "t").replace("gmt+", "+").replace("gmt-", "-"))
        return stated and max(stated, now)
    if bare := _BARE.search(words):
        stated = times.moment(bare[2] + ("ms" if bare[1] == "ms" else ""), now)
        return stated and max(stated, now)
    return None


def _seconds(amount: str, unit: str) -> float:
    size = _UNITS.get(unit[:3]) or _UNITS[unit[0]]
    return (float(amount) if amount[0].isdigit() else 1) * size
