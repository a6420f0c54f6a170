"""Public keys, and checking a handoff that has left its store."""

import json
import re
from collections.abc import Collection

from lameduck.operator.verifying import Check, Verification
from lameduck.store import keys


def public_key() -> str:
    """This user's, which is made if there is none yet."""
    return keys.signer().public


def own_key() -> str | None:
    return public_key() if keys.exists() else None


def trusted(given: Collection[str]) -> set[str]:
    if isinstance(given, str):
        raise TypeError("trust must be a list of public keys, not one string")
    found = {key.strip().lower() for key in given}
    if not all(re.fullmatch("[0-9a-f]{64}", key) for key in found):
        raise ValueError(
            "A key to trust is 64 hexadecimal digits, as lameduck verify --public-key prints it."
        )
    return found


def verify_handoff(document: bytes, name: str, trust: Collection[str] = ()) -> Verification:
    check = Check(name, trusted(trust))
    try:
        check.check_handoff(json.loads(document))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError(f"{name} is not what lameduck handoff --json prints.") from None
    damaged = bool(check.problems)
    return Verification(
        store=name,
        ok=not damaged,
        signers=check.signers,
        damaged=int(damaged),
        problems=check.problems,
    )
