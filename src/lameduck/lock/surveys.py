"""Visits the servers that `lock` or `check` was given, a few at a time."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from msgspec import Struct

from lameduck.core.codes import Code
from lameduck.core.masks import scrubbed
from lameduck.core.mcp import extension
from lameduck.core.standing import Standing
from lameduck.core.times import SECOND
from lameduck.lock.lock_file import contracts, masker
from lameduck.wire.listing import Listing, Tools
from lameduck.wire.survey import survey
from lameduck.wire.upstream import Address, Command, ServerError

_AT_ONCE = 4

Targets = Mapping[str, Callable[[], Command | Address]]


class Surveyed(Struct, frozen=True):
    """One server today. Its standings are by tool; the one under None is of the whole server."""

    tools: Tools
    standings: dict[str | None, Standing]


def visit(targets: Targets, timeout: int) -> tuple[dict[str, Surveyed], dict[str, str]]:
    """What each server showed, and why the others showed nothing."""
    seen: dict[str, Surveyed] = {}
    failed: dict[str, str] = {}

    async def one(name: str, turn: asyncio.Semaphore) -> None:
        async with turn:
            mask: Callable[[str], str] = str
            try:
                target = targets[name]()
                mask = masker(target)
                listing = await survey(target, timeout=timeout / SECOND)
                stated = _standings(listing)
                served = {n: t for n, t in listing.tools.items() if not _ended(stated.get(n))}
                seen[name] = Surveyed(contracts(served, mask), stated)
            except (ServerError, ValueError) as error:
                failed[name] = scrubbed(mask(str(error)))
            except RecursionError:
                failed[name] = "its list of tools is nested too deeply"

    async def every() -> None:
        turn = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(one(name, turn) for name in targets))

    asyncio.run(every())
    return dict(sorted(seen.items())), dict(sorted(failed.items()))


def _standings(listing: Listing) -> dict[str | None, Standing]:
    found: dict[str | None, Standing] = {}
    if reading := listing.reading:
        from lameduck.core.responses import standing_of

        # As of the beginning of time, so that a sunset which has passed is still reported.
        found[None] = standing_of(reading, datetime.min.replace(tzinfo=UTC))
    for name, standing in extension.stated_in(listing.tools).items():
        if name in listing.tools:
            found[name] = standing
    return found


def _ended(standing: Standing | None) -> bool:
    """A server may go on listing a tool that it no longer serves."""
    if standing is None:
        return False
    passed = standing.deadline is not None and standing.deadline <= datetime.now(UTC)
    return passed or standing.lost not in (None, Code.RATE_LIMITED, Code.QUOTA_EXHAUSTED)
