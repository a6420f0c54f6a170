"""The `_meta` extension, in which a server that runs Lameduck states its tools' standings."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from lameduck.core.contracts.prose import apart_from, deprecation
from lameduck.core.mcp.answers import Json, member
from lameduck.core.standing import Source, Standing

CONTRACT = "lameduck/contract"
STANDING = "lameduck/standing"
IDEMPOTENCY_KEY = "lameduck/idempotency-key"
DURABLE_KEY = "lameduck/durable-key"
LEASE = "lameduck/lease"
OFFERS_LEASES = "lameduck/leases"
UNLISTED = "lameduck/unlisted"

DESCRIBED = "its description says so"

_TOOL_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
_DEPRECATION = re.compile("deprecated|obsolete|superseded", re.IGNORECASE)


def of_step(key: str) -> Json:
    """For a call's `_meta`. A step keeps its key, so a call with another key is never its retry."""
    return {IDEMPOTENCY_KEY: key, DURABLE_KEY: True}


def stated(holder: Json) -> Standing | None:
    """The standing that a server which runs Lameduck put on a tool or a result."""
    if STANDING in (meta := member(holder, "_meta")):
        with suppress(ValueError, TypeError, OverflowError):
            # A server speaks as the provider, whatever source it claims.
            claimed = {**meta[STANDING], "source": Source.PROVIDER.value, "observed_at": None}
            return msgspec.convert(claimed, Standing)
    return None


def stated_in(tools: Mapping[str, Json]) -> dict[str, Standing]:
    """What a listing says of each tool, and of those that it leaves out because they are closed."""
    unlisted = {
        name: {"_meta": {STANDING: standing}}
        for tool in tools.values()
        for name, standing in member(tool, "_meta", UNLISTED).items()
        if _TOOL_NAME.fullmatch(name)
    }
    found = {
        name: stated(it) or _described(name, tools) for name, it in (unlisted | {**tools}).items()
    }
    return {name: standing for name, standing in found.items() if standing}


def _described(name: str, tools: Mapping[str, Json]) -> Standing | None:
    """Most servers have no other way than "DEPRECATED: use X"."""
    text = member(tools, name).get("description")
    if not isinstance(text, str) or not _DEPRECATION.search(text):
        return None
    arguments = member(tools, name, "inputSchema", "properties")
    is_deprecated, successor = deprecation(apart_from(text, arguments), name, tools)
    if not is_deprecated:
        return None
    return Standing(deprecated=True, successor=successor, reason=DESCRIBED, source=Source.PROVIDER)


def stating(holder: Json, standing: Standing | None) -> Json:
    if standing is None:
        return holder
    return {**holder, "_meta": member(holder, "_meta") | {STANDING: msgspec.to_builtins(standing)}}
