"""A write that may repeat a held one is held too, where nothing shows whether it does.

That is so if only a token differs that may have been renewed, or if its caller may be the same.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from lameduck.core.steps import State
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import relay
from lameduck.store.database import Tx
from lameduck.store.proxied import aliases
from lameduck.store.relay import Hold
from lameduck.store.values import arguments, codec

_LARGEST_MASKED_IN_FORMAT_1 = 64_000


class Doubt(Struct):
    likeness: str | None
    """What this write has in common with all that it may repeat."""
    former: list[tuple[str, str]]
    """The callers and digests under which a format 1 store would have held it."""

    def hold(self, tx: Tx, own: tuple[str, str], now: int) -> Hold | None:
        similar = []
        if self.likeness:
            tx.lock(f"write:{self.likeness}")
            similar = aliases.similar_writes(tx, self.likeness)
        for other in {*self.former, *similar} - {own}:
            for hold in relay.holds(tx, *other):
                if hold.state != State.DONE and now < hold.until:
                    return hold
                # It worked unseen. This one is stopped once, and is not given the other's result.
                unseen = hold.state == State.DONE and not hold.perhaps_seen
                if unseen and self.likeness and other in similar:
                    aliases.forget_write(tx, self.likeness, *other)
                    return hold
        return None

    def remember(self, tx: Tx, own: tuple[str, str], until: int, now: int) -> None:
        if self.likeness:
            aliases.put_write(tx, self.likeness, *own, until, now)


def about(
    run: ProxiedRun,
    capability: str,
    given: Mapping[str, Any],
    exact: bytes,
    written: arguments.Written,
) -> Doubt:
    kin, former = run.terms.kin, run.terms.former
    sure = written.compared_without_doubt()
    in_doubt = kin or sure != written.compared_in_doubt()
    old = exact
    if len(exact) <= _LARGEST_MASKED_IN_FORMAT_1:
        old = b"".join(arguments.as_in_format_1(given, reads=False))
    callers = {run.caller, former or run.caller}
    return Doubt(
        likeness=codec.digest(f"{kin or run.caller}\0{capability}\0", sure) if in_doubt else None,
        former=[(caller, codec.digest(f"{caller}\0{capability}\0", old)) for caller in callers],
    )
