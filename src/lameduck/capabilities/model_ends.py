"""Models' published ends. They warn and stop nothing, since a list may speak of another provider.

A model that has really gone says so to the first call, and that is a loss like any other.
"""

import sys
from collections.abc import Mapping

from lameduck.core.evidence import Evidence
from lameduck.core.rules.model_lists import ends_in_anthropic_sdk
from lameduck.core.standing import EVERY, Standing
from lameduck.core.times import DAY, moment
from lameduck.store import standings
from lameduck.store.database import Tx

LIST, ANTHROPIC = "published:list", "published:anthropic"
ANTHROPICS_TABLE = "anthropic.resources.messages"
"""The module that has the SDK's ``DEPRECATED_MODELS``."""


def replace(tx: Tx, source: str, ends: Mapping[str, int]) -> None:
    from lameduck.core.responses.requests import model_capability  # It brings the whole reader.

    by_capability = {model_capability(model): end for model, end in ends.items()}
    standings.put_model_ends(tx, source, by_capability, replacing=True)


def note_use(tx: Tx, capability: str, caller: str) -> None:
    """Make a capability known, with the end that the program's Anthropic SDK gives it, if any."""
    standings.mention(tx, capability, caller)
    table = getattr(sys.modules.get(ANTHROPICS_TABLE), "DEPRECATED_MODELS", {})
    own = {model: date for model, date in table.items() if f"model/{model}" == capability}
    for end in ends_in_anthropic_sdk(own).values():
        standings.put_model_ends(tx, ANTHROPIC, {capability: end}, replacing=False)


def of_used_models(tx: Tx, caller: str | None = None) -> list[Evidence]:
    """The first end of each model that was used, unless it has answered since."""
    first: dict[str, Evidence] = {}
    for capability, source, deadline, answered in standings.used_model_ends(tx, caller):
        if (answered or 0) < deadline + DAY:  # The day ends at another hour in each zone.
            standing = Standing(deadline=moment(deadline), source=source)
            first.setdefault(capability, Evidence(capability, EVERY, standing))
    return list(first.values())
