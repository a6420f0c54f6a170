"""Digests that cover a secret which could be guessed, such as a PIN or a password.

Such a digest is stored keyed, as ``3fa1c09e~41d7…``, so that the store alone cannot test a guess.
Its first part names the key. Any other digest needs no key, and is the same on every host.
"""

import hmac
from collections.abc import Iterable

from lameduck.core.secrets.values import Found
from lameduck.store import keys

_KEYED = "~"


def keyed(digest: str) -> str:
    if _KEYED in digest:
        return digest
    key = keys.signer()
    return f"{key.name}{_KEYED}{hmac.digest(key.for_digests, digest.encode(), 'sha256').hex()[:32]}"


def covering(digest: str, found: Iterable[Found]) -> str:
    """How a digest of these secrets may be stored."""
    return keyed(digest) if any(one.is_guessable for one in found) else digest


def equal(one: str, other: str) -> bool:
    """Whether they are of the same, though only one of them may be keyed."""
    is_mixed = (_KEYED in one) != (_KEYED in other)
    return keyed(one) == keyed(other) if is_mixed else one == other


def has_other_key(digest: str) -> bool:
    """Then nothing shows what it is equal to."""
    return _KEYED in digest and digest.partition(_KEYED)[0] != keys.signer().name


def other_key() -> str:
    """Why a digest cannot be compared, and the way out."""
    return (
        f"it holds a short secret, which was recorded with another signing key than "
        f"{keys.source()}. {keys.HOW_TO_SHARE}"
    )
