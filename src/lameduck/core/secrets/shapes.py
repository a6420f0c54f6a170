"""Whether text looks as if a machine drew it by chance, and so whether it could be guessed."""

from base64 import b64decode
from contextlib import suppress
from enum import IntEnum
from typing import Any

from lameduck.core.patterns import regex
from lameduck.core.secrets.names import secrecy

SHORTEST = 16
_SHORTEST_UNGUESSABLE = 20
_ENOUGH = 200
"""So many characters show what the rest is like."""
LETTERS = "a-z0-9_.~+/%|!-"
"""Of a token, in lower case, to stand in a character class."""
RUN = "(?:[a-z0-9]{13}|[g-z][0-9]+[a-z])"
"""What a token has somewhere, in lower case, and a UUID or most words have not."""

_TOKEN = regex(rf"(?ai)[{LETTERS}]{{{SHORTEST},}}+=*")
_RUN = regex(RUN)
_UUID = regex(
    r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
    r"|(?<![\da-f])[\da-f]{12}[47][\da-f]{3}[89ab][\da-f]{15}(?![\da-f])"
)
_HEX = regex(
    r"(?i)(?<![\da-f])(?=\d*+[a-f])[\da-f]{20,}+|(?<![a-z\d])(?=\d*+[a-f])[\da-f]{16,19}+(?![a-z\d])"
)
_STRETCH = regex(r"[A-Za-z\d]{16,}")
_PIECE = regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_TWO_NUMBERS = regex(r"\d[A-Za-z]++\d")
_NAMES_A_THING = regex(
    r"(?:[\w.-]{2,40}[._-][\w.-]{1,40}|[a-z\d]{3,40}|[A-Z][a-z]{2,20}|\.{0,2}(?=/[a-z]{3}))/.*"
    r"|.*\.(?:[a-z]{2,7}|[a-z]{2}\d|[A-Z]{3})"  # A path, a file or a host.
    r"|0[\dA-HJKMNP-TV-Z]{25}|-[\w-]{19}|0x[\da-fA-F]{40}"  # ULID, Firebase, Ethereum.
    r"|[A-Z]{2}[\da-f]{32}"  # Twilio.
)
_CARD = regex(r"(?a)[2-6](?:[ -]?\d){13,18}")
_SCHEME = regex(r"[A-Za-z]{3,12} ")
_PEM_OR_JWT = regex(r"(?m)^[A-Za-z\d+/]{64}\r?\n|^(?:\w{3,12} )?eyJ[\w-]++\.[\w-]++\.")
_COOKIES = regex(r"(?:[\w.-]{1,99}=[^\s;=][^\s;]*+(?:; ?|$))++")


class Shape(IntEnum):
    """The higher, the fewer things but secrets have it."""

    ORDINARY = 0
    UUID = 1
    HEX = 2
    RANDOM = 3


def shape_of(text: str) -> Shape:
    is_token = _TOKEN.fullmatch(text) and not _NAMES_A_THING.fullmatch(text)
    return _shape(text) if is_token else Shape.ORDINARY


def _shape(text: str) -> Shape:
    text = text[:_ENOUGH]
    if _UUID.search(text):
        return Shape.UUID
    if len({*text}) < 10 or not _RUN.search(text.lower()):
        return Shape.ORDINARY
    if _is_random(rest := _HEX.sub("-", text)):
        return Shape.RANDOM
    return Shape.HEX if rest != text else Shape.ORDINARY


def _is_random(text: str) -> bool:
    """Chance changes between digits, capitals and small letters far more often than names do."""
    for stretch in _STRETCH.findall(text):
        pieces = len(_PIECE.findall(stretch))
        is_one_case = stretch.islower() or stretch.isupper()
        is_long = is_one_case or len(stretch) >= 32
        if len(stretch) <= 3 * pieces or (is_long and pieces >= 5 and _TWO_NUMBERS.search(stretch)):
            return True
    parts = _PIECE.findall(text)
    is_mixed = text not in (text.lower(), text.upper())
    return is_mixed and SHORTEST <= len("".join(parts)) <= 2.5 * len(parts)


def is_card_number(text: str) -> bool:
    """By its first digit, its length and Luhn's check."""
    if not _CARD.fullmatch(text):
        return False
    digits = [int(one) for one in reversed(text) if one.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0


def is_guessable(secret: Any) -> bool:
    """Whether a digest of a secret, which is any JSON value, could give it away."""
    if isinstance(secret, dict):
        if "$" in secret:
            return is_guessable(secret.get("v"))
        named = [item for name, item in secret.items() if item and secrecy(str(name))]
        return any(map(is_guessable, named or secret.values()))
    if isinstance(secret, list):  # A pair is a user and a password, or a token and nothing.
        return any(map(is_guessable, [secret[1] or secret[0]] if len(secret) == 2 else secret))
    if not isinstance(secret, str):
        return not isinstance(secret, bool | None)
    if not secret or _PEM_OR_JWT.search(secret):
        return False
    if _COOKIES.fullmatch(secret):
        return all(_is_weak(cookie.partition("=")[2]) for cookie in secret.split(";"))
    return _is_weak(secret[scheme.end() :] if (scheme := _SCHEME.match(secret)) else secret)


def _is_weak(token: str) -> bool:
    if len(token) < _SHORTEST_UNGUESSABLE or not (_TOKEN.fullmatch(token) and _shape(token)):
        return True
    user, password = basic_pair(token)
    return bool(user or password) and _is_weak(password or user)


def basic_pair(token: str) -> tuple[str, str]:
    """The user and the password of a Basic header's token. Both are empty for any other."""
    with suppress(ValueError):
        if (text := b64decode(token, validate=True).decode()).isprintable():
            user, _, password = text.partition(":")
            return user, password
    return "", ""
