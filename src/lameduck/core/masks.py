"""Which values are secrets, and text that is safe to store and to print."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import Any

MASK = "[masked]"
_SHORTEST_SECRET = 6


class Secrecy(IntEnum):
    NONE = 0
    SECRET = 1
    """Part of what a call means, such as a new password."""
    CREDENTIAL = 2
    """Only says who calls, and may be renewed between two attempts at one step."""


_NOT_ACCESS = r"(?<!page)(?<!next)(?<!continuation)(?<!cursor)(?<!pagination)(?<!sync)(?<!progress)"
_CREDENTIAL = re.compile(
    rf"(?:{_NOT_ACCESS}token|(?:api|access|auth|subscription)keys?|clientsecret|authorization"
    r"|credentials?|cookies?|bearer|jwt|^auth)$"
)
_SECRET = re.compile(
    r"password|passwd|passphrase|secret(?!ar)|(?:private|signing|encryption|license)key"
    r"|connectionstring|cardnumber|^(?:pwd|pass|pin|otp|cvv|cvc|dsn)$"
)
_IN_TEXT = re.compile(
    r"(?i)\b(?:bearer|basic) (?=\S*[\d=_.-]\w)[\w.~+/=-]{8,}"
    r"|(?<=://)[^/\s:@]{0,200}:[^/\s@]{1,500}(?=@)"
    r"|\b(?:sk|rk|ghp|gho|ghs|xox[a-z]|github_pat)[-_][\w-]{12,}"
    r"|\beyJ[\w-]{8,}\.[\w.-]{8,}"
)
_ASSIGNED = re.compile(r"""(?<![\w-])([\w-]{1,60})(["']?\s?=\s?|["']:\s?)(?=\S)""")
_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s&,;)}]*""")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@lru_cache(maxsize=4096)
def secrecy(key: str) -> Secrecy:
    letters = re.sub("[^a-z]", "", key[-200:].lower())
    if _CREDENTIAL.search(letters):
        return Secrecy.CREDENTIAL
    return Secrecy.SECRET if _SECRET.search(letters) else Secrecy.NONE


def masked(value: Any) -> Any:
    """A copy of a JSON value without what stands under secret-looking keys."""
    if isinstance(value, dict):
        return {key: MASK if secrecy(str(key)) else masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    return value


def without(text: str, secrets: Iterable[str]) -> str:
    """Text that may quote secrets which are known. A very short one would mask ordinary words."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK) if len(secret) >= _SHORTEST_SECRET else text
    return text


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor or reorder what is around it."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def scrubbed(text: str, longest: int = 500) -> str:
    """Someone else's message as one short line, without the credentials it may quote."""
    text = _IN_TEXT.sub(MASK, " ".join(text[: 4 * longest].split()))
    parts, start = [], 0
    for found in _ASSIGNED.finditer(text):
        secret = secrecy(found[1]) or found[1].lower() in ("key", "sig", "signature")
        if secret and found.start() >= start and (value := _VALUE.match(text, found.end())):
            parts += [text[start : found.end()], MASK]
            start = value.end()
    text = printable("".join(parts) + text[start:])
    return text if len(text) <= longest else text[: longest - 3] + "..."
