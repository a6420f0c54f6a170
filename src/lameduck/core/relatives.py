"""Relatives: a proxy's callers who may be one user, though nothing shows it.

``crm@5e1f0a9c44d2.9b07c31e66af`` is of the family ``crm@5e1f0a9c44d2``, and so is the caller of
that very name. What an operator sets is kept for the family, so that no new token escapes it.
"""

import re

from lameduck.core.evidence import Evidence
from lameduck.core.standing import Source

FAMILY = re.compile(r".+@[0-9a-f]{12,24}")
_RELATIVE = re.compile(rf"({FAMILY.pattern})\.[0-9a-f]{{12}}")


def relative(family: str, account: str) -> str:
    """``account`` is a digest of what tells it from the others, or "" for the family's own name."""
    return f"{family}.{account[-12:]}" if account else family


def family_of(caller: str) -> str:
    found = _RELATIVE.fullmatch(caller)
    return found[1] if found else caller


def is_about(evidence: Evidence, caller: str) -> bool:
    """Whether it is this caller's own, or what an operator has set for its family."""
    return evidence.caller == caller or (
        evidence.standing.kind == Source.OPERATOR and evidence.caller == family_of(caller)
    )
