"""A write that may repeat a held one is held too, where nothing shows whether it does.

That is so if only a token differs that may have been renewed, if its caller may be the same,
or if the held one has a short secret that was recorded with another signing key.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from lameduck.core.secrets.names import Secrecy
from lameduck.core.steps import State
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import relay
from lameduck.store.database import Tx
from lameduck.store.proxied import aliases
from lameduck.store.relay import Hold
from lameduck.store.values import arguments, codec, marks

_LARGEST_MASKED_IN_FORMAT_1 = 64_000


class Doubt(Struct):
    likeness: str | None
    """What this write has in common with all that it may repeat."""
    keyless: str | None
    """The same, less each guessable secret. It counts for writes recorded with another key."""
    former: list[tuple[str, str]]
    """The callers and digests under which an earlier version would have held it."""

    @property
    def _likenesses(self) -> list[str]:
        return [one for one in (self.likeness, self.keyless) if one]

    def hold(self, tx: Tx, own: tuple[str, str], now: int) -> Hold | None:
        similar = []
        for likeness in self._likenesses:
            tx.lock(f"write:{likeness}")
            for other in aliases.similar_writes(tx, likeness):
                if likeness == self.likeness or marks.has_other_key(other[1]):
                    similar.append(other)
        for other in {*self.former, *similar} - {own}:
            for hold in relay.holds(tx, *other):
                if hold.state != State.DONE and now < hold.until:
                    return hold
                # It worked unseen. This one is stopped once, and is not given the other's result.
                unseen = hold.state == State.DONE and not hold.perhaps_seen
                if unseen and other in similar:
                    for likeness in self._likenesses:
                        aliases.forget_write(tx, likeness, *other)
                    return hold
                if unseen and other[0] == own[0]:
                    relay.release(tx, *other, hold.key)
                    return hold
        return None

    def remember(self, tx: Tx, own: tuple[str, str], until: int, now: int) -> None:
        for likeness in self._likenesses:
            aliases.put_write(tx, likeness, *own, until, now)


def digest_of(run: ProxiedRun, capability: str, written: arguments.Written) -> str:
    """A write is the same write after a credential among its arguments was renewed."""
    told = written.secrets(Secrecy.UNCLEAR)
    digest = written.digest_with(f"{run.caller}\0{capability}\0", told)
    return marks.keyed(digest) if run.terms.keyless else marks.covering(digest, told)


def about(
    run: ProxiedRun,
    capability: str,
    given: Mapping[str, Any],
    exact: bytes,
    written: arguments.Written,
) -> Doubt:
    terms, sure = run.terms, written.secrets(Secrecy.SECRET)
    likeness = keyless = None
    if terms.kin or sure != written.secrets(Secrecy.UNCLEAR):
        digest = written.digest_with(f"{terms.kin or run.caller}\0{capability}\0", sure)
        likeness = marks.covering(digest, sure)
    if terms.keyless or any(one.is_guessable for one in sure):
        salt = f"{terms.keyless or terms.kin or run.caller}\0{capability}\0keyless"
        keyless = written.digest_with(salt, [one for one in sure if not one.is_guessable])
    return Doubt(likeness, keyless, _former(run, capability, given, exact, written))


def _former(
    run: ProxiedRun,
    capability: str,
    given: Mapping[str, Any],
    exact: bytes,
    written: arguments.Written,
) -> list[tuple[str, str]]:
    old = exact
    if len(exact) <= _LARGEST_MASKED_IN_FORMAT_1:
        old = b"".join(arguments.as_in_format_1(given, reads=False))
    callers = {run.caller, run.terms.former or run.caller}
    fewer = arguments.search(given, with_likely=False) if written.found else written
    unkeyed = fewer.digest_with(f"{run.caller}\0{capability}\0", fewer.secrets(Secrecy.UNCLEAR))
    in_format_1 = [(one, codec.digest(f"{one}\0{capability}\0", old)) for one in callers]
    return [(run.caller, unkeyed), *in_format_1]
