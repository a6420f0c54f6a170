"""The tool by which a program asks a mounted lifecycle for a lease."""

from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins

from lameduck.core.drafts.states import INVALID_REQUEST
from lameduck.drafts import promising
from lameduck.drafts.provider import Provider
from lameduck.effects.flow import Flow
from lameduck.errors import Refused

NAME = "lameduck_lease"
DEFINITION = {
    "name": NAME,
    "description": "For programs, not for models: has this server promise a number of calls for a "
    "short time. No other tool needs it.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["lease", "release"]},
            "needs": {"type": "object", "additionalProperties": {"type": "integer"}},
            "seconds": {"type": "number"},
            "lease": {"type": "string"},
        },
        "required": ["action"],
    },
    "annotations": {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False},
}


def answer(life: Provider, owner: str, given: Any) -> Flow[dict[str, Any]]:
    """The lease as JSON, or nothing for a release."""
    asked: Mapping[str, Any] = given if isinstance(given, Mapping) else {}
    flow: Flow[Any]
    try:
        if asked.get("action") == "release":
            flow = promising.release(life, owner, asked.get("lease", ""))
        elif asked.get("action") == "lease":
            terms = (asked.get("needs", {}), asked.get("seconds", 0), asked.get("lease"))
            flow = promising.grant(life, owner, *terms, plain=False)
        else:
            raise ValueError("action must be 'lease' or 'release'")
    except (TypeError, ValueError) as error:
        raise Refused(INVALID_REQUEST, f"{str(error).rstrip('.')}.") from None
    return to_builtins((yield from flow)) or {}
