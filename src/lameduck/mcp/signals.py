"""What a server's listings and answers say about the standing of its tools."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from lameduck.core.codes import Code
from lameduck.core.relay import Fate
from lameduck.core.standing import Source, Standing
from lameduck.core.times import DAY, moment
from lameduck.mcp.frames import Json, member

if TYPE_CHECKING:
    from lameduck.core.responses import Reading

CONTRACT = "lameduck/contract"
STANDING = "lameduck/standing"
REFUSAL = "lameduck/refusal"
IDEMPOTENCY_KEY = "lameduck/idempotency-key"
LEASE = "lameduck/lease"
OFFERS_LEASES = "lameduck/leases"
UNLISTED = "lameduck/unlisted"

NO_SUCH_TOOL = re.compile(r"unknown tool|tool\b.{0,140}not found|no such tool", re.IGNORECASE)
_TOOL_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
_RATE_LIMITED = -32023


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
    found = {name: stated(tool) for name, tool in {**unlisted, **tools}.items()}
    return {name: standing for name, standing in found.items() if standing}


def stating(holder: Json, standing: Standing | None) -> Json:
    if standing is None:
        return holder
    return {**holder, "_meta": member(holder, "_meta") | {STANDING: msgspec.to_builtins(standing)}}


def of_response(reading: "Reading", now: int) -> Standing:
    from lameduck.core.responses import standing_of

    return standing_of(reading, moment(now))


def fate(answer: Json) -> Fate:
    result = member(answer, "result")
    refusal = member(result, "_meta", REFUSAL).get("code")
    if refusal == Code.OUTCOME_UNKNOWN:
        return Fate.LOST
    if refusal is not None:
        return Fate.DONE if refusal == "ALREADY_COMPLETED" else Fate.NOT_DONE
    if result.get("resultType") == "input_required":
        return Fate.NOT_DONE
    return Fate.FAILED if "result" not in answer or result.get("isError") is True else Fate.DONE


def task_begun(result: Json) -> str | None:
    task = (result if result.get("resultType") == "task" else member(result, "task")).get("taskId")
    return task if isinstance(task, str) else None


def rate_limit(answer: Json, now: int) -> Standing | None:
    error = member(answer, "error")
    if error.get("code") != _RATE_LIMITED:
        return None
    wait = member(error, "data").get("retryAfterMs")
    retry_at = None
    if isinstance(wait, int | float) and 0 < wait * 1000 < 365 * DAY:
        retry_at = moment(now + int(wait * 1000))
    return Standing(granted=False, loss=Code.RATE_LIMITED, retry_at=retry_at, source=Source.ANSWER)


def error_text(answer: Json) -> str | None:
    """The start of what an error says, or None if the call worked."""
    if "result" not in answer:
        return str(member(answer, "error").get("message", ""))[:2000]
    result = member(answer, "result")
    if result.get("isError") is not True:
        return None
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    return " ".join(str(member(block).get("text", ""))[:2000] for block in blocks[:3])
