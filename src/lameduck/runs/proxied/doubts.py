"""A write that may repeat a held one is held too, where nothing shows whether it does.

That is so if only a token differs that may have been renewed, if its caller may be the same, if
only the client's key differs, or if the held one has a short secret that was recorded with another
signing key.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from lameduck.core.outcomes import TABLE, Outcome
from lameduck.core.secrets.names import Secrecy
from lameduck.core.steps import State
from lameduck.core.times import SECOND
from lameduck.runs.proxied import holds
from lameduck.runs.proxied.holds import MayRepeat
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import relay
from lameduck.store.database import Tx
from lameduck.store.proxied import aliases
from lameduck.store.relay import Hold
from lameduck.store.values import arguments, codec, marks

_LARGEST_MASKED_IN_FORMAT_1 = 64_000
_SOONEST_RETRY = 9 * SECOND // 10
"""People set timeouts of one second and more."""


class ClientKey(Struct, frozen=True):
    """An idempotency key that the server will ignore, so the proxy honours it."""

    text: str
    is_durable: bool
    """Its client stores it. Any other client may make a new one for each try."""


class Doubt(Struct, kw_only=True):
    bare: tuple[str, str]
    """Its caller's family, and the digest that it would have under that name with no key."""
    common: str
    """What it shares with its relatives' writes that are the same. Only a durable key counts."""
    likeness: str | None = None
    """What this write has in common with all that it may repeat."""
    keyless: str | None = None
    """The same, less each guessable secret. It counts for writes recorded with another key."""
    former: list[tuple[str, str]] = []
    """The callers and digests under which an earlier version would have held it."""
    key: ClientKey | None = None

    @property
    def _likenesses(self) -> list[str]:
        return [one for one in (self.likeness, self.keyless) if one]

    def hold(self, tx: Tx, run: ProxiedRun, digest: str, came: int) -> Hold | MayRepeat | None:
        """What stops the write with this ``digest``, which the client sent when it ``came``."""
        now, own = run.access.clock.now(), (run.caller, digest)
        tx.lock(f"write:{self.bare[1]}")
        equal = {self.bare, (self.bare[0], self.common), *aliases.similar_writes(tx, self.common)}
        similar = self._similar(tx)
        for other in {*equal, *similar, *self.former} - {own}:
            for hold in relay.holds(tx, *other):
                if hold.state == State.DONE:
                    is_close = other in equal or other in similar or other[0] == run.caller
                    counts = other in equal and now < hold.until if hold.perhaps_seen else is_close
                    if counts and _is_first_to_hear(tx, hold, now):
                        return MayRepeat(hold)
                elif now >= hold.until:
                    continue
                elif not holds.is_under_way(tx, hold):
                    return hold if other[0] == run.caller else MayRepeat(hold)
                elif other in equal and self._is_likely_another(run, other[0], came - hold.started):
                    if not run.observe:
                        return MayRepeat(hold, is_under_way=True, is_likely_another=True)
                else:
                    relay.prolong(tx, *other, hold.key)  # Its client may have given up on it.
                    return MayRepeat(hold, is_under_way=True)
        return None

    def _similar(self, tx: Tx) -> list[tuple[str, str]]:
        similar = []
        for likeness in self._likenesses:
            tx.lock(f"write:{likeness}")
            for other in aliases.similar_writes(tx, likeness):
                if likeness == self.likeness or marks.has_other_key(other[1]):
                    similar.append(other)
        return similar

    def _is_likely_another(self, run: ProxiedRun, caller: str, later: int) -> bool:
        if caller != run.caller:
            return run.terms.is_steady
        return later < _SOONEST_RETRY or bool(self.key and self.key.is_durable)

    def remember(self, tx: Tx, own: tuple[str, str], until: int, now: int) -> None:
        for likeness in {*self._likenesses, self.bare[1], self.common} - {own[1]}:
            aliases.put_write(tx, likeness, *own, until, now)


def _is_first_to_hear(tx: Tx, hold: Hold, now: int) -> bool:
    """A write that worked unseen stops one other, which is not given its result."""
    told = f"told {hold.chain} {hold.key}"
    if aliases.get(tx, told):
        return False
    aliases.forget_lapsed(tx, now)
    aliases.put(tx, told, hold.key, now + TABLE[Outcome.UNSEEN].held_for)
    return True


def digest_of(
    run: ProxiedRun, caller: str, capability: str, written: arguments.Written, key: ClientKey | None
) -> str:
    """A write is the same write after a credential among its arguments was renewed."""
    told = written.secrets(Secrecy.UNCLEAR)
    digest = written.digest_with(_salt(caller, capability, key), told)
    return marks.keyed(digest) if run.terms.keyless else marks.covering(digest, told)


def _salt(caller: str, capability: str, key: ClientKey | None) -> str:
    return f"{caller}\0{capability}\0{key.text if key else ''}"


def about(
    run: ProxiedRun,
    capability: str,
    given: Mapping[str, Any],
    exact: bytes,
    written: arguments.Written,
    key: ClientKey | None,
) -> Doubt:
    terms, sure = run.terms, written.secrets(Secrecy.SECRET)
    durable = key if key and key.is_durable else None
    bare = digest_of(run, terms.family, capability, written, None)
    doubt = Doubt(
        bare=(terms.family, bare),
        common=digest_of(run, terms.family, capability, written, durable) if durable else bare,
        former=_former(run, capability, given, exact, written),
        key=key,
    )
    if terms.kin or sure != written.secrets(Secrecy.UNCLEAR):
        digest = written.digest_with(_salt(terms.kin or terms.family, capability, durable), sure)
        doubt.likeness = marks.covering(digest, sure)
    if terms.keyless or any(one.is_guessable for one in sure):
        salt = _salt(terms.keyless or terms.kin or terms.family, capability, durable) + "keyless"
        doubt.keyless = written.digest_with(salt, [one for one in sure if not one.is_guessable])
    return doubt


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
    callers = {run.caller, run.terms.family, run.terms.former or run.caller}
    fewer = arguments.search(given, with_likely=False) if written.found else written
    unkeyed = fewer.digest_with(f"{run.caller}\0{capability}\0", fewer.secrets(Secrecy.UNCLEAR))
    in_format_1 = [(one, codec.digest(f"{one}\0{capability}\0", old)) for one in callers]
    return [(run.caller, unkeyed), *in_format_1]
