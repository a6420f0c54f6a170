"""Secrets under a name that only may be a secret's, such as ``key``. The value's shape decides.

They are always compared, since they may as well be ids. Whoever adds a rule extends `_signs`.
"""

import re
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache

from lameduck.core.patterns import regex
from lameduck.core.secrets.names import Secrecy, secrecy
from lameduck.core.secrets.shapes import LETTERS, RUN, SHORTEST, Shape, is_card_number, shape_of

# Words in a name, by the least shape that makes its value a secret.
_STRONG = (
    "token|tok|tkn|oauth|auth|sig|sign|signature|hmac|sessionid|jsessionid|sessid|phpsessid"
    "|assertion|bearer|jwt|cred|credential|cookie|sas|pepper|apikey|verifier"
)
_MIDDLING = "key|session|sess|sid|appid|seed"
_WEAK = "code|ticket|license|licence|access|refresh|grant|salt"
_IS_STRONG, _IS_MIDDLING = (regex(rf"\b(?:{words})s?\b") for words in (_STRONG, _MIDDLING))
_IS_WEAK = regex(rf"\b(?:{_WEAK})s?$")
_AFTER_A_WORD = "s?(?:id|data|str|string|value|header|hex|pem|base)?(?:[0-9_.-][a-z0-9_.-]*)?"
"""In lower case nothing else tells ``authData`` from ``author``."""
_ENDS_STRONG, _ENDS_MIDDLING = (regex(f"(?:{it}){_AFTER_A_WORD}$") for it in (_STRONG, _MIDDLING))
_HEADER = regex(r"(?i:x-.+)|[A-Z][A-Za-z\d]*(?:-[A-Z\d][A-Za-z\d]*)+")
_HARMLESS = regex(
    r"(?:\b(?:id|uuid|guid|name|arn|ur[il]|path|file|type|hash|digest|fingerprint|thumbprint|ref"
    r"|address|mint|version|prefix|etag|md|sha|checksum|crc(?: c)?|commit|revision|ray|policy|by"
    r"|delivery|match|context|boundary|organization|org|project|account|tenant|workspace)s?$)"
    r"(?<!\bsession id)(?<!\bsess id)|(?:request|trace|span|correlation)id$"
    r"|\b(?:page|next|continuation|cursor|pagination|sync|progress|idempotency|request|trace"
    r"|thought|public|publishable|pub|tx|transaction)\b"
    r"|\b(?:primary|foreign|partition|sort|cache|project|issue|object|s|blob|file|row|lock|dedupe?"
    r"|deduplication|redis|storage|item|record|entity|message|group|shard|hash|range|event|run|task"
    r"|job|step|flag|host|site|content|order|source|dest|destination|start|end|last|evaluated"
    r"|unique|lookup|document|doc|image|asset|index) keys?\b"
)
_OF_TRADE = regex(r"(?i)(?:order|invoice|tracking|product|serial|imei)[_-]?(?:code|number)s?$")
SENDS = regex(r"(?i)header|params")
_KEYED_HASH = regex(r"(?i)(?:sig|signature|hmac)[_-]?sha\d*$")
_EXPLAINED_BY = {"key": ("bucket", "Bucket"), "Key": ("Bucket",), "signature": ("thinking",)}
"""Beside these, it is an object's key, or a model's signature of its own thoughts."""
_ID = regex(r"[a-z]{2,12}_.*")
"""As Stripe's and OpenAI's are."""

# How a name ends, and which part of the text under it is then a secret.
_PAIRS = "login|logon|sign_?in|user_?info"
_CARDS = "number|pan|card|cc"
_NO_TIME = r"(?!(?:\d{4}-\d\d-\d\dT)?\d\d?:\d\d\b)"
"""As under ``last_login``."""
_ENDINGS = {
    _PAIRS: rf"""{_NO_TIME}[^\s:"]{{1,200}}:([^\s/]\S*)""",
    "netloc|authority|host|proxy|server": r"""[^\s:/"]{0,200}:([^\s/"]{1,500})@[^\s@]+""",
    "(?:security|sms|user|verification)_?code": r"(\d{3,8})",
    "cv[cnv]2|ssn": r"([\d-]{3,11})",
    "cred|(?:snmp|read|write)_?community|community_?string|dockerconfigjson": r"(\S+)",
    "payment_?(?:method_?)?nonce": r"(\S+)",
    "pk": r"(0x[\da-fA-F]{64})",
}
_UNDER_ENDING = [(regex(f"(?ai)(?:{name})$"), regex(f"(?a){at}")) for name, at in _ENDINGS.items()]
_IS_PAIR, _IS_CARD = (regex(f"(?ai)(?:{names})$") for names in (_PAIRS, _CARDS))

_BEFORE_A_TOKEN = (
    r"hv[sbr]\.|dckr_pat_|do[or]_v1_|dapi|r8_|xai-|nvapi-|pat-(?:na|eu)1-|sq0(?:atp|csp)-"
    r"|gl(?:rt|dt|ptt)-|glsa_|glc_|dp\.(?:st|pt|ct|sa)\.|tskey-|figd_|pmak-|nrak-|sntry[su]_"
    r"|pscale_(?:tkn|pw)_|secret_|age-secret-key-|lsv2_|pcsk_|xkeysib-|sb_secret_|rubygems_|nfp_"
    r"|shp(?:ca|pa)_|re_[a-z0-9]{8}_|[0-9]{8,10}:aa|vault login "
    r"|infura\.io/v3/|alchemy\.com/v2/|key/|token/"
)
_BEFORE_A_PASSWORD = (
    r"zapier\.com/hooks/catch/[0-9]+/|openssl enc(?: -[a-z0-9-]+)* -k "
    r"|htpasswd -[a-z]*b[a-z]* [a-z0-9_./-]+ [a-z0-9_.-]+ |5432:[a-z0-9_*]+:[a-z0-9_]+:"
    r"|(?:sqlcmd(?: [a-z0-9_.,:-]+){0,12} -p|convertto-securestring(?: -string)?"
    r"""|gh secret set [a-z0-9_]+ (?:-b|--body)) ["']?"""
)
_IN_TEXT = regex(
    rf"(?ai)(?u:(?<![\w-]))(?:(?:{_BEFORE_A_TOKEN})([\w.-]{{{SHORTEST},}}+)"
    rf"""|(?:{_BEFORE_A_PASSWORD})([^\s"'$]++))"""
)
_NAMED = regex(
    r"(?ai)(?<![\w.-])((--)?[\w.-]{1,80}+)"
    r"""(?=(?:(?:\\?["'])?(?: {0,40}+=|:(?=[ '"]|\\")) {0,40}+|(?(2) |(?!)))(?:\\?["'])?"""
    r"(?:\w{1,9}=(?=\w))?"
    rf"([{LETTERS}]{{{SHORTEST},}}+=*+))"
)
_NAME = regex(r"(?a)[\w.-]{1,80}")
_WORD = regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HYPHENATED = regex(r"[A-Za-z\d]-")
_IN_PARTS = regex(rf"(?ai)[=,;: {LETTERS}]{{{SHORTEST},2000}}")
_BETWEEN_PARTS = regex(r"[=,;: ]+")
_MOST_PARTS, _MOST_KEYS = 6, 50
_NO_FILE, _NO_HASH = r'(?![^"]*\.[a-z]{2,7}")', r'(?![\da-f-]*+")'


def _signs() -> tuple[str, str]:
    """What each rule leaves in JSON, in lower case: under a key, and anywhere else."""
    rest, quotes = "[a-z0-9_.-]*", r"""(?:\\+["']|')*"""
    strong = f"(?:{_STRONG}){_AFTER_A_WORD}"
    doubtful = f"(?:(?:{_MIDDLING}){_AFTER_A_WORD}|(?:{_WEAK})s?[0-9_.-]*)"
    header, wrapper = f"[a-z0-9]-{rest}", r'(?:\{"\$":"[a-z]+","v":)'
    next_item, in_a_list = rf"\}}?,{wrapper}?", rf':{wrapper}?\[(?:"(?:[^"\\]|\\.)*",)*'
    token, long = f"[{LETTERS}]*{RUN}", f"[{LETTERS}]{{{SHORTEST}}}"
    parts, value = f"[=,;: {LETTERS}]*", f"{quotes}(?:[a-z0-9_]+=)?"

    def named(between: str, parts: str = "") -> str:
        return (
            f"{strong}{between}{parts}{long}|{doubtful}{between}{token}"
            f"|{header}{between}{parts}{token}"
        )

    label = f'(?:name|key|field|selector)":"(?:x-{rest}|{rest}(?:{strong}|{doubtful}))"'
    labelled = f'(?:value|text)":"{parts}{long}'
    _, hosts, *others, wallet = _ENDINGS
    elsewhere = [
        named(f'"(?:{next_item}|{in_a_list}|:{wrapper})"', parts),
        named(rf"""{quotes}(?: *=|:(?: |'|\\+")) *{value}"""),
        f"--{rest}(?:{strong} {value}{long}|{doubtful} {value}{token})",
        f"{label}[^{{}}]*{labelled}|{labelled}[^{{}}]*{label}",
        f"{TOKEN_START}(?:(?:{_BEFORE_A_TOKEN})[a-z0-9_.-]*{RUN}|{_BEFORE_A_PASSWORD})",
        rf'(?:{_PAIRS})":(?:[\[{{]|"[^ ":]+:)|(?:{hosts})":"[^ ":/]*:[^ "/]+@',
        f'(?:{"|".join(others)})":"|(?:{_CARDS})":"[2-6][0-9 -]{{12}}|{wallet}":"0x',
    ]
    return named('":"', parts), "|".join(elsewhere)


TOKEN_START = r"(?:[^a-z0-9_-]|\\[a-z]|\\u00..)"
SIGN_UNDER_A_KEY, SIGN = _signs()
HINT = regex(
    f'(?ai)[{LETTERS}]{{{SHORTEST}}}|(?:{"|".join(_ENDINGS)}|{_CARDS})":|{_BEFORE_A_PASSWORD}'
)
"""Far more JSON has this than `SIGN`, but it is soon compiled."""


@lru_cache(maxsize=4096)
def least_shape(name: str, is_sent: bool = False) -> Shape | None:
    """The least that makes a value under this name a secret. None if no shape does.

    It ``is_sent`` if it stands among a request's headers or parameters.
    """
    if not _NAME.fullmatch(name):
        return None
    if secrecy(name):  # In a list, as in ("Authorization", …, True).
        return None if "." in name or len(name) > 60 else Shape.UUID
    words = " ".join(_WORD.findall(name)).lower()
    if _OF_TRADE.search(name) or (_HARMLESS.search(words) and not _KEYED_HASH.search(name)):
        return None
    if _IS_STRONG.search(words) and _ENDS_STRONG.search(name.lower()):
        return Shape.UUID
    if _IS_MIDDLING.search(words) and _ENDS_MIDDLING.search(name.lower()):
        return Shape.RANDOM if words in ("key", "keys") and not is_sent else Shape.HEX
    if _is_header(name, is_sent):
        return Shape.HEX if is_sent or words.startswith("x ") else Shape.RANDOM
    return Shape.RANDOM if _IS_WEAK.search(words) else None


def _is_header(name: str, is_sent: bool) -> bool:
    return bool(_HEADER.fullmatch(name) or (is_sent and _HYPHENATED.search(name)))


def _has_parts(name: str, is_sent: bool) -> bool:
    """Whether its value may be like ``t=1700000000,v1=…``."""
    return least_shape(name, is_sent) is Shape.UUID or _is_header(name, is_sent)


def level(name: str, text: str, is_sent: bool) -> Secrecy:
    """What some text is under this name, by its shape."""
    least = least_shape(name, is_sent)
    if least is None or (name.lower().endswith("id") and _ID.fullmatch(text)):
        return Secrecy.NONE
    has_parts = _has_parts(name, is_sent)
    parts = _BETWEEN_PARTS.split(text) if has_parts and _IN_PARTS.fullmatch(text) else [text]
    if len(parts) > _MOST_PARTS or max(map(shape_of, parts)) < least:
        return Secrecy.NONE
    # A key or a session says what a call is about more often than who makes it.
    return Secrecy.UNCLEAR if is_sent or has_parts else Secrecy.SECRET


def is_under_a_key(text: str, keys: Iterable[str]) -> bool:
    """Whether JSON that has `SIGN_UNDER_A_KEY` has a secret there, and not just hashes or paths."""
    doubtful = [key for key in keys if least_shape(key, True)]
    if len(doubtful) > _MOST_KEYS:  # Each costs a pass over the text.
        return True
    is_sent = bool(doubtful and SENDS.search(text))
    for key in doubtful:
        if least := least_shape(key, is_sent):
            passed = "" if _has_parts(key, is_sent) else _NO_FILE + _NO_HASH * (least > Shape.HEX)
            values = {*re.findall(rf'"{re.escape(key)}":"{passed}([^"]{{{SHORTEST},}}+)', text)}
            if any(level(key, value, is_sent) for value in values):
                return True
    return False


def is_explained(name: str, beside: Container[str]) -> bool:
    return any(other in beside for other in _EXPLAINED_BY.get(name, ()))


def is_pair(name: str) -> bool:
    """Of a user and a password."""
    return bool(_IS_PAIR.search(name[-30:]))


def short_secret(name: str, text: str) -> tuple[int, int, Secrecy] | None:
    """As in ``login="ada:…"``, the ``netloc`` of a split URL, or a card's ``number``."""
    if pattern := _pattern_under(name[-30:]):
        found = pattern.fullmatch(text)
        is_password = found and found.start(1) > 0
        return found and (*found.span(1), Secrecy.UNCLEAR if is_password else Secrecy.SECRET)
    is_card = _IS_CARD.search(name[-30:]) and is_card_number(text) and not _OF_TRADE.search(name)
    return (0, len(text), Secrecy.SECRET) if is_card else None


@lru_cache(maxsize=4096)
def _pattern_under(name: str) -> re.Pattern[str] | None:
    return next((pattern for ending, pattern in _UNDER_ENDING if ending.search(name)), None)


def spans(text: str, start: int, end: int) -> Iterator[tuple[int, int, Secrecy]]:
    """Those in a part of some text."""
    for named in _NAMED.finditer(text, start, end):
        in_query = text[named.start() - 1 : named.start()] in ("?", "&") and not named[2]
        if not secrecy(named[1]) and (found := level(named[1], named[3], in_query)):
            yield *named.span(3), found
    for match in _IN_TEXT.finditer(text, start, end):
        if match[2]:
            yield *match.span(2), Secrecy.UNCLEAR
        elif shape_of(match[1].rstrip(".")) >= Shape.HEX:
            yield *match.span(1), Secrecy.UNCLEAR
