"""The user's code that the unguarded script, DBOS and LangGraph share."""

from datetime import datetime, timedelta
from types import SimpleNamespace

from benchmarks.survival_parts.plans import UNDO
from benchmarks.survival_parts.service import DIGEST, KEY, REFUSAL, STANDING, definition, digest

ATTEMPTS, FIRST_PAUSE, BACK_OFF = 5, 1.0, 2.0
"""Every contender that retries does so on these terms."""

current = SimpleNamespace(service=None)


class Unavailable(Exception):
    """A passing error. Nothing happened."""


class Rejected(Exception):
    """A lasting refusal. Nothing happened."""


def call(tool, item, key=None):
    """With a ``key``, the call also names the definition that the program was written for."""
    service = current.service
    if service.mended and service.unanswered == item:
        service.record("settled")  # A person has looked it up, as one does for Lameduck.
        return item
    meta = {KEY: key, DIGEST: digest(definition(tool))} if key else {}
    result = service.call(tool, {"item": item}, meta)
    if result.get("isError"):
        code = result["_meta"][REFUSAL]["code"]
        raise (Unavailable if code == "UNAVAILABLE" else Rejected)(code)
    return item


def worth_retrying(error):
    """A lost answer is retried only where the service honours the key."""
    lost = isinstance(error, TimeoutError)
    return isinstance(error, Unavailable) or (lost and current.service.plan.careful)


def hold():
    """Stop the run until an operator resumes it."""
    if not current.service.mended:
        raise RuntimeError("Waiting for an operator.")


def check(unit):
    """A home-made guard: refuse a unit whose tools have changed, run short or end soon."""
    service, needed = current.service, {step.tool for step in unit}
    needed |= {UNDO[step.tool] for step in unit if len(unit) > 1}
    for tool in service.listing():
        standing = tool["_meta"].get(STANDING, {})
        end = standing.get("deadline") or standing.get("credential_expires")
        if tool["name"] in needed and (
            digest(tool) != digest(definition(tool["name"]))
            or standing.get("remaining", 2 * len(unit)) < 2 * len(unit) - 1
            or (end and datetime.fromisoformat(end) < service() + timedelta(minutes=2))
        ):
            raise Rejected(f"{tool['name']} is not fit for use")


def simulate_sleep(module):
    """Make a peer's pauses between retries pass on the service's clock."""
    real = module.time
    module.time = SimpleNamespace(**vars(real) | {"sleep": lambda s: current.service.sleep(s)})
