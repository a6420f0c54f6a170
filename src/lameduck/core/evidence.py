"""How a standing is remembered, and how a newer one changes what is remembered."""

from datetime import datetime
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import HOUR, SECOND, micros, moment

FIRST_BACK_OFF = 30 * SECOND
LONGEST_BACK_OFF = HOUR
QUICK_TRIES = 2
"""Refused calls after which a probe that has said "granted" all along is no longer believed."""

COUNT, TOKENS, SCHEDULE = "answer:quota", "answer:tokens", "answer:schedule"
"""The sources of what answers say besides a loss. `TOKENS` is a quota in tokens, put in calls."""

MOST_SKEW = 300 * SECOND
"""What is dated further ahead than this came from a clock that was wrong, so its age is unknown."""

Usage = tuple[tuple[int, int], ...]
"""Calls counted against a quota, oldest first, as (time of the last call, calls)."""


class Evidence(Struct, frozen=True, omit_defaults=True):
    """One source's standing, with what has happened since."""

    capability: str
    caller: str
    standing: Standing
    usage: Usage = ()
    tries: int = 0
    """How many times in a row the loss was seen."""
    retry: int | None = None
    """When an observed loss may be tried again."""
    folded: int = 0
    """Observations since the last receipt, none of which changed anything."""

    @property
    def volatile(self) -> bool:
        """It changes from call to call, so a cached copy will not do."""
        standing = self.standing
        ages = standing.source == SCHEDULE and standing.deadline is not None
        return standing.rationed or ages or (not standing.granted and standing.observed)

    @property
    def expected_back(self) -> int | None:
        """When a loss is said to end, or else is next tested."""
        stated = _stated_end(self.standing)
        return self.retry and max(self.retry, micros(stated) if stated else 0)

    def due_for_a_test(self, now: int) -> bool:
        """Only a call renews what a call's answer said, so that holds work for an hour at most."""
        standing = self.standing
        if standing.kind != Source.ANSWER or standing.observed_at is None:
            return False
        passed = standing.deadline is not None and now >= micros(standing.deadline)
        return passed or now >= micros(standing.observed_at) + LONGEST_BACK_OFF

    def misdated(self, now: int) -> bool:
        seen = self.standing.observed_at
        return seen is not None and self.standing.observed and micros(seen) > now + MOST_SKEW


@lru_cache(maxsize=4096)
def scopes(capability: str) -> tuple[str, ...]:
    """The names under which a standing applies to a capability: ``a/b``, ``a/*`` and ``*``."""
    parts = capability.split("/")
    wider = ("/".join([*parts[:depth], EVERY]) for depth in reversed(range(len(parts))))
    return tuple(dict.fromkeys([capability, *wider]))


def back_off(tries: int, *, passing: bool = False) -> int:
    first = SECOND if passing else FIRST_BACK_OFF
    return min(first << min(max(tries - 1, 0), 20), LONGEST_BACK_OFF)


def learn(old: Evidence | None, capability: str, caller: str, new: Standing, now: int) -> Evidence:
    """What to remember once ``new`` arrives from the source of ``old``."""
    new = replace(new, observed_at=moment(now), cut_from=_cut_from(old, new))
    # A fresh count of what remains already includes the calls that were made.
    usage = old.usage if old and new.rationed and new.remaining is None else ()
    if new.granted or not new.observed:
        return Evidence(capability, caller, new, usage)
    tries = _tries(old, now) if old and old.standing.lost == new.lost else 1
    stated = _stated_end(new)
    if stated and micros(stated) > now:
        retry = min(micros(stated), now + LONGEST_BACK_OFF)
    else:
        retry = now + back_off(tries, passing=new.lost == Code.RATE_LIMITED)
    return Evidence(capability, caller, new, usage, tries, retry)


def _stated_end(loss: Standing) -> datetime | None:
    return loss.retry_at or (loss.resets_at if loss.lost == Code.QUOTA_EXHAUSTED else None)


def _tries(old: Evidence, now: int) -> int:
    """Calls that were in flight together all meet the loss, and that is not so many tries."""
    since = now - micros(old.standing.observed_at) if old.standing.observed_at else LONGEST_BACK_OFF
    waited = since >= back_off(old.tries, passing=old.standing.lost == Code.RATE_LIMITED)
    return old.tries + (waited or old.tries < QUICK_TRIES)


def _cut_from(old: Evidence | None, new: Standing) -> int | None:
    # Fewer calls in the same tokens are longer calls, and no cut.
    if old is None or new.cut_from is not None or new.source == TOKENS:
        return new.cut_from
    before = old.standing
    if before.limit is not None and new.limit is not None:
        # Rates, not counts: a service may report whichever of its windows binds first.
        was, rate = before.limit * (new.per or 1), new.limit * (before.per or 1)
        if before.per != new.per or rate > was:
            return None
        return before.limit if rate < was else before.cut_from
    if before.remaining is not None and new.remaining is not None:
        expected = before.remaining - sum(calls for _, calls in old.usage)
        if new.remaining > expected:
            return None
        # Others may share the quota, so only a steep fall is called a cut.
        return expected if 2 * new.remaining + 1 < expected else before.cut_from
    return None


def parts(answer: Standing) -> list[Standing]:
    """Split what a call's answer says, so that silence on one matter erases nothing about it."""
    if answer.source != Source.ANSWER:
        return [answer]
    found = []
    if not answer.granted:
        found.append(_only(answer, "answer", "granted loss reason retry_at resets_at successor"))
    if answer.rationed:
        found.append(_only(answer, COUNT, "remaining limit per resets_at pool"))
    if answer.ending:
        schedule = "deprecated withdrawing cutoff deadline successor credential_expires"
        found.append(_only(answer, SCHEDULE, schedule))
    return found


def _only(standing: Standing, source: str, fields: str) -> Standing:
    return Standing(source=source, **{name: getattr(standing, name) for name in fields.split()})


def gist(standing: Standing | None) -> dict[str, object]:
    """What matters in a standing: a change here is worth a receipt, and a count going by is not."""
    if standing is None:
        return {}
    facts = {field: getattr(standing, field) for field in _GIST}
    facts |= {"lost": standing.lost, "rationed": standing.rationed}
    facts["brownouts"] = standing.brownouts or None
    return {field: fact for field, fact in facts.items() if fact is not None and fact is not False}


_SCHEDULE = ("cutoff", "deadline", "successor", "deprecated", "withdrawing", "credential_expires")
_GIST = (*_SCHEDULE, "contract", "limit", "per", "pool", "cut_from")


def schedule(standing: Standing | None) -> dict[str, object]:
    timed = (*_SCHEDULE, "brownouts")
    return {field: fact for field, fact in gist(standing).items() if field in timed}
