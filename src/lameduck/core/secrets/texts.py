"""Where secrets stand in text: a command, a URL, a header, a file, or JSON inside a string.

Every pattern is bounded or never goes back over what it has read, so time is linear.
"""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from lameduck.core.patterns import regex
from lameduck.core.secrets import likely, scripts, signs
from lameduck.core.secrets.names import Secrecy, secrecy

_SHAPES = (
    *("eyj", "sk-", "k_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat", "glpat", "xox", "akia"),
    *("aiza", "ya29.", "hf_", "npm_", "whsec_", "sg.", *signs.PREFIXES.lower().split("|")),
)
HINTS = (
    *("://", "key", "token", "secret", "pass", "pw", "auth", "cookie", "cred", "bearer", "basic "),
    *("sig=", "signature", "jwt", "-u", "-p", " -b", "redis", "identified", "@tcp(", "jdbc:"),
    *("code=", "appid=", "httponly", "securestring", "/webhookb2/", *_SHAPES),
    *scripts.HINTS,
)
"""Text that has none of these, in lower case, is not searched."""

_ACCESS_TOKEN = (
    r"(?:sk[-_]|rk_|gh[pousr]_|xox[a-z]-|github_pat_|glpat-|whsec_)[\w-]{12,}+"
    r"|(?:hf|npm)_[A-Za-z\d]{30,}+|AKIA[A-Z\d]{16}|AIza[\w-]{30,}+|(?:ya29|SG)\.[\w.-]{16,}+"
    rf"|(?:{signs.PREFIXES})[\w-]{{16,}}+"
)
_JWT = r"eyJ[\w-]{8,}+\.[\w.-]{8,}+"
_SIGNS_IN = regex(rf"(?i:bearer|basic) \S+|{_ACCESS_TOKEN}")
_VALUE = r"""\\"[^"\\]*+|"(?:[^"\\]|\\.)*+|'[^']*+|[^\s&,;)}"'<]*+"""
_USER = r"(?<!\S)(?:-u ?|--user[ =])"
_OPTIONS = r"(?: [^\s;|&]{1,200}){0,12}?"
_TOKEN_STARTS = (
    *("sk-", "sk_", "rk_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xox", "github_pat_", "glpat-"),
    *("whsec_", "hf_", "npm_", "akia", "aiza", "ya29.", "sg.", "eyj"),
    *signs.PREFIXES.lower().split("|"),
)
_PATTERNS = [
    (regex(pattern), level, starts)
    for pattern, level, starts in [
        (r"://[^/\s:?#]{0,200}:(?!\d{1,5}[?#\"',])([^/\s]{1,500})@", Secrecy.CREDENTIAL, ["://"]),
        (r"://([\w-]{16,200}):?@", Secrecy.CREDENTIAL, ["://"]),
        (
            r"(?i)\b(?:bearer|basic) (?=\S*[\d=_.-]\w)([\w.~+/=-]{8,}+)",
            Secrecy.CREDENTIAL,
            ["bearer ", "basic "],
        ),
        (rf"(?<![\w-])({_ACCESS_TOKEN}|{_JWT})", Secrecy.UNCLEAR, _TOKEN_STARTS),
        (r"(?s)PRIVATE KEY(?: BLOCK)?-----\s*+(.+?)(?:-----END|\Z)", Secrecy.SECRET, ["private k"]),
        (
            r"(?:hooks\.slack\.com/services|/api/webhooks|/webhookb2)/([\w/@-]{16,}+)",
            Secrecy.SECRET,
            ["hooks.slack", "/api/webhooks", "/webhookb2"],
        ),
        (r"/bot\d{1,20}:([\w-]{16,}+)", Secrecy.CREDENTIAL, ["/bot"]),
        (rf"""{_USER}["']?[^\s:]{{0,200}}:(?!\d+\b)([^\s"']++)""", Secrecy.UNCLEAR, ["-u", "--u"]),
        (
            r""" -b ?["']?([\w.-]{1,99}=(?:[^\s"';]++|; ?(?=[\w.-]{1,99}=))++)""",  # curl's cookies
            Secrecy.UNCLEAR,
            [" -b"],
        ),
        (
            rf"\b(?:mysql|mariadb)\w{{0,9}}{_OPTIONS} -p(\S++)",
            Secrecy.UNCLEAR,
            ["mysql", "mariadb"],
        ),
        (
            rf"\b(?:sshpass|login|mongo\w{{0,9}}){_OPTIONS} -p ?(\S++)",
            Secrecy.UNCLEAR,
            ["sshpass", "login", "mongo"],
        ),
        (rf"\bredis-cli{_OPTIONS} -a (\S++)", Secrecy.UNCLEAR, ["redis-cli"]),
        (
            r"(?i)\b(?:password|identified by) '([^']++)",
            Secrecy.SECRET,
            ["password '", "identified"],
        ),
        (
            r"(?i)(?:(?:password|passcode|api key|token|secret) is:?|api key:|password) "
            r"""(?=[^\s"'\d]{0,40}\d)(?=[^\s"']{0,40}[a-z])([^\s"']{6,200})(?<![.,])""",
            Secrecy.SECRET,
            ["password ", "passcode is", "api key", "token is", "secret is"],
        ),
        *((usage.pattern, Secrecy.UNCLEAR, usage.starts) for usage in scripts.USAGES),
        (r"configure set \w{0,20}(?:secret|token)\w{0,20} (\S++)", Secrecy.UNCLEAR, ["configure "]),
        (r":([^\s:]{1,200})@tcp\(", Secrecy.UNCLEAR, [":"]),
        (r"jdbc:oracle:\w{1,9}:[^\s/@]{1,200}/([^\s@]{1,200})@", Secrecy.UNCLEAR, ["jdbc:"]),
        (
            r"[?&](?:code|appid)=([\w-]{16,}+)",
            Secrecy.UNCLEAR,
            ["?code", "&code", "?appid", "&appid"],
        ),
        (
            r"(?i)(?:token|key|secret|password)%3D([\w.-]{16,}+)",
            Secrecy.UNCLEAR,
            ["token%", "key%", "secret%", "password%"],
        ),
    ]
]
"""Each is tried only where the text, in lower case, has one of its starts."""
_STARTS = {start for _, _, starts in _PATTERNS for start in starts}
_NAMED = regex(
    r"""(?<![\w-])(--)?([\w-]{1,60}+)"""
    r"""(\\?["']?(?:(?: {2,40}+|\s?)=\s?|:[ \t]?)|["'], ?(?=["'])|>|(?(1)(?= [^\s-])|(?!)))"""
)
_OPTION = regex(r"--[\w-]++")
_NAME_BACKWARDS = regex(r"""[=:>,](?:(?<!,)|(?=["']))(?: {2,40}+|\s?)["']?\\?([\w-]{1,60}+)""")
"""In reversed text, a search can skip from one separator to the next."""
_NO_VALUE = regex(r""" {0,40}+(?:\[masked\]|[\[{]\s?[\\"'\[\]{}])""")
_VALUE_AFTER = regex(rf" {{0,40}}+(?:(?i:bearer|basic|token|bot|apikey) (?=\S))?({_VALUE})")
_VALUE_LABEL = regex(r"""["'](?:Parameter)?[Vv]alue["']:""")
"""As in ``{"name": "DB_PASSWORD", "value": ...}``."""
_REST_OF_LINE = regex(r"""([^\r\n"']*+)""")
_WORD = regex(r"[A-Za-z][a-z]{0,14}\.?")
_WORDING = regex(
    r"(?<=: )[A-Za-z][a-z]{0,14} (?:the|an?|to|on|your|here|be|not|least|it|this)\b(?![:=])"
    r"|(?<=: )(?:str|string|SecretStr|bytes|required|optional)(?![^\s,;)])"
    r"""|(?<=[= ])(?:[a-z_.]{1,60}(?:\([a-z_.]{0,60}[),"']|\[["'])|self\.|\$\{\{?[ A-Z_]++\})"""
)
_RANDOM = regex(r"""["']?(?=[\w+/-]{0,40}\d)[\w+/-]{16}""")
_NO_SIGN_CROSSES = regex(r"\n(?!=)")
_SIGNATURES = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")


class Span(NamedTuple):
    start: int
    end: int
    secrecy: Secrecy


def _parts(text: str) -> Iterator[tuple[int, int]]:
    """Where a secret's pattern may start. Of a long text, only in lines near a sign."""
    if len(text) <= signs.LONG:
        yield 0, len(text)
        return
    start = 0
    while start < len(text):
        line_break = _NO_SIGN_CROSSES.search(text, start + signs.LONG)
        end = line_break.end() if line_break else len(text)
        if not signs.is_clear(text[start:end]):
            yield start, end
        start = end


def _places(word: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(word, at + 1)) >= 0:
        yield at


def _matches(pattern: re.Pattern[str], text: str, places: Iterable[int]) -> Iterator[re.Match[str]]:
    """`finditer`, where a match can only start at one of ``places``."""
    reached = 0
    for at in sorted(places):
        if at >= reached and (match := pattern.match(text, at)):
            reached = match.end()
            yield match


def spans(text: str, *, with_likely: bool = True) -> list[Span]:
    """The secrets in some text, in order and apart from each other."""
    if not (parts := list(_parts(text))):
        return []
    found = _marked(text, parts)
    if with_likely:
        found += (Span(*span) for part in parts for span in likely.spans(text, *part))
    apart: list[Span] = []
    for span in sorted(found, key=lambda span: (span.start, -span.end, -span.secrecy)):
        if apart and span.start < apart[-1].end:
            apart[-1] = apart[-1]._replace(end=max(span.end, apart[-1].end))
        else:
            apart.append(span)
    return apart


def _marked(text: str, parts: list[tuple[int, int]]) -> list[Span]:
    """Those that a name or a pattern marks as secrets."""
    lowered = text.replace("İ", "I").lower()  # The only letter that would become two.
    if not any(map(lowered.__contains__, HINTS)):
        return []
    names: list[int] = []
    places: dict[str, list[int]] = {}
    for offset, end in parts:
        names += (offset + at for at in _places_of_names(text[offset:end]))
        part = lowered[offset:end]
        for start in filter(part.__contains__, _STARTS):
            places.setdefault(start, []).extend(offset + at for at in _places(start, part))
    found = list(_after_names(text, names))
    for pattern, level, starts in _PATTERNS:
        if here := places.keys() & starts:
            matches = _matches(pattern, text, (at for start in here for at in places[start]))
            found += (Span(*match.span(1), level) for match in matches)
    return found


def _places_of_names(text: str) -> Iterator[int]:
    """Where an option, or a name that may be a secret's, begins."""
    yield from (option.start() for option in _OPTION.finditer(text))
    for backwards in _NAME_BACKWARDS.finditer(text[::-1]):
        name = backwards[1][::-1]
        if secrecy(name) or name.lower() in _SIGNATURES:
            yield len(text) - backwards.end()


def _after_names(text: str, places: list[int]) -> Iterator[Span]:
    reached = 0
    for named in _matches(_NAMED, text, places):
        _, name, between = named.groups()
        if named.start() < reached:
            continue
        level = secrecy(name)
        if not level and between == "=" and name.lower() in _SIGNATURES:
            in_query = text[named.start() - 1 : named.start()] in ("?", "&")
            level = Secrecy.UNCLEAR if in_query or _RANDOM.match(text, named.end()) else level
        if not level or _NO_VALUE.match(text, named.end()):
            continue
        is_header = between.startswith(":")
        pattern = _REST_OF_LINE if is_header and name.lower().endswith("cookie") else _VALUE_AFTER
        label = _VALUE_LABEL.match(text, named.end()) if "," in between else None
        value = pattern.match(text, (label or named).end())
        assert value is not None
        start, end = value.span(1)
        start += len(value[1]) - len(value[1].lstrip("\\\"'"))
        # "Invalid token: expired" is a sentence.
        is_prose = is_header and level is not Secrecy.SECRET and is_word(value[1])
        if start < end and not is_prose and value[1] not in ("None", "null"):
            reached = end
            yield Span(start, end, level)


def is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text))


def is_wording(text: str, at: int) -> bool:
    """Whether prose or code goes on here: ``password: click the link``, ``token = read()``."""
    return bool(_WORDING.match(text, at))


def signs_in(text: str) -> bool:
    """Whether the whole of it has the shape of some service's access token."""
    return bool(_SIGNS_IN.fullmatch(text))


def claims(token: str) -> dict[str, Any]:
    """What a JWT says, unverified. Empty for any other text."""
    parts = token.split(".", 3)
    if len(parts) != 3 or not token.startswith("ey"):
        return {}
    try:
        said = json.loads(urlsafe_b64decode(parts[1] + "=="))
    except (ValueError, RecursionError):
        return {}
    return said if isinstance(said, dict) else {}
