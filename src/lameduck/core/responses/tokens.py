"""What an access token's claims allow, whether read from a JWT or from introspection."""

import base64
import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from lameduck.core.codes import Code
from lameduck.core.responses import times
from lameduck.core.standing import Standing

_JWT = re.compile(r"(?:\w+ +)?eyJ[\w-]*\.([\w-]{1,16384})\.[\w-]*", re.ASCII)


def claims_of(token: str) -> dict[str, Any] | None:
    """What a JWT says of itself, unverified. None for any other token."""
    found = _JWT.fullmatch(token.strip())
    try:
        claims = json.loads(base64.urlsafe_b64decode(found[1] + "==")) if found else None
    except (ValueError, RecursionError):
        return None
    return claims if isinstance(claims, dict) else None


def holder_of(token: str) -> str | None:
    """What a JWT shares with its renewals: whose it is, and what it allows."""
    claims = claims_of(token)
    if claims is None or "sub" not in claims:
        return None
    whose = [claims.get(name) for name in ("iss", "sub", "aud", "tid", "org_id", "roles")]
    return repr([*whose, sorted(scopes_in(claims) or ())])


def words(claim: object) -> set[str]:
    """A claim that lists things, in a string with spaces or in an array."""
    if isinstance(claim, list):
        return {item for item in claim if isinstance(item, str)}
    return set(claim.replace(",", " ").split()) if isinstance(claim, str) else set()


def scopes_in(claims: Mapping[str, Any]) -> set[str] | None:
    """None if the claims do not say, which is not the same as having none."""
    stated = [claims[name] for name in ("scope", "scp", "scopes") if claims.get(name) is not None]
    return set().union(*map(words, stated)) if stated else None


def instant(claim: object) -> datetime | None:
    """A NumericDate. Some issuers write it as text, or in milliseconds."""
    seconds = times.number(str(claim)) if isinstance(claim, str | int | float) else None
    return None if seconds is None else times.from_epoch(seconds)


def standing_of_token(claims: Mapping[str, Any], needed: Collection[str], renews: bool) -> Standing:
    expires = instant(claims.get("exp"))
    if expires is None and claims.get("exp") is not None:
        raise ValueError("The token's exp is not a time")
    held = scopes_in(claims)
    if held is not None and (missing := sorted(set(needed) - held)):
        reason = f"The token lacks the scope {', '.join(missing)}"
        return Standing(granted=False, loss=Code.DENIED, reason=reason)
    return Standing(credential_expires=None if renews else expires)
