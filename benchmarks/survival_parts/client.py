"""The user's code that the engines share. Neither reads a service's errors by itself."""

import re
from datetime import datetime, timedelta
from types import SimpleNamespace

from benchmarks.survival_parts.plans import LOOKUP, READ, SUCCESSORS, UNDO
from benchmarks.survival_parts.service import DIGEST, KEY, STANDING, definition, digest

ATTEMPTS, FIRST_PAUSE, BACK_OFF = 5, 1.0, 2.0

current = SimpleNamespace(service=None)


class Unavailable(Exception):
    """A passing error. Nothing happened."""


class Rejected(Exception):
    """A lasting refusal. Nothing happened."""


class Unknown(Exception):
    """A write may or may not have happened."""


def read(text, is_error):
    """It is written for the very texts that the service gives, and is right about each."""
    if re.search("deadline exceeded|code 504|hang up|timed out|Bad Gateway", text):
        raise TimeoutError(text)
    if re.search("UNAVAILABLE|rate.?limit|code 429|ECONNREFUSED|EAI_AGAIN", text):
        raise Unavailable(text)
    if is_error or re.search('"ok": false|"object": "error"', text):
        raise Rejected(text)


def call(tool, item, key):
    """It gives a key, and names the definition that the program was written for."""
    service = current.service
    try:
        result = service.call(tool, {"item": item}, {KEY: key, DIGEST: digest(definition(tool))})
        read(result["content"][0]["text"], result.get("isError"))
    except Rejected as refusal:
        if str(refusal) != "TOOL_RETIRED" or SUCCESSORS.get(tool) not in service.tools:
            raise
        call(SUCCESSORS[tool], item, key)
    except TimeoutError as lost:
        settle(tool, item, lost)


def settle(tool, item, lost):
    """Return if a call without an answer happened. It is sent again only where that is safe."""
    service = current.service
    if tool == READ or service.plan.careful:
        raise Unavailable(lost)
    if not service.plan.lookup:
        raise Unknown(lost)
    if service.call(LOOKUP, {"item": item}, {})["content"][0]["text"] != "found":
        raise Unavailable(lost)


def worth_retrying(error):
    return isinstance(error, Unavailable)


PROGRAM = (Unavailable, Rejected, Unknown, read, call, settle, worth_retrying)


def check(unit):
    """A home-made guard: refuse a unit whose tools have changed, run short or end soon."""
    service, needed = current.service, {step.tool for step in unit}
    needed |= {UNDO[step.tool] for step in unit if len(unit) > 1}
    listing = {tool["name"]: tool for tool in service.listing()}
    for name in needed:
        standing = listing[name]["_meta"].get(STANDING, {})
        end = standing.get("deadline") or standing.get("credential_expires")
        ends = end and datetime.fromisoformat(end) < service() + timedelta(minutes=2)
        if (
            digest(listing[name]) != digest(definition(name))
            or standing.get("remaining", 2 * len(unit)) < 2 * len(unit) - 1
            or (ends and SUCCESSORS[name] not in listing)
        ):
            raise Rejected(f"{name} is not fit for use")


def simulate_sleep(module):
    """Make a peer's pauses pass on the service's clock."""
    real = module.time
    module.time = SimpleNamespace(**vars(real) | {"sleep": lambda s: current.service.sleep(s)})
