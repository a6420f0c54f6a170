"""How the servers of today differ from a lock file, and which of their tools are ending."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from lameduck.core.contracts import SEVERITIES, Severity, compare
from lameduck.core.standing import Standing
from lameduck.core.times import micros, show_time
from lameduck.wire.listing import Tools


class LockDifference(Struct, frozen=True):
    """A `Change` in one tool or, with no ``tool``, in a whole server."""

    server: str
    tool: str | None
    severity: Severity
    message: str
    path: str | None = None
    old: Any = None
    new: Any = None


class Sunset(Struct, frozen=True):
    """An announced end. It is ``due`` if it comes within the window that was asked about."""

    server: str
    tool: str | None
    due: bool
    message: str
    cutoff: datetime | None
    deadline: datetime | None
    successor: str | None


def differences(
    locked: Mapping[str, Tools], today: Mapping[str, Tools]
) -> Iterator[LockDifference]:
    for server in locked.keys() - today.keys():
        yield LockDifference(
            server, None, "breaking", "The server is no longer in the servers file."
        )
    for server in today.keys() - locked.keys():
        yield LockDifference(
            server, None, "behaviour-changing", "The server is not in the lock file."
        )
    for server in locked.keys() & today.keys():
        old, new = locked[server], today[server]
        for tool in old.keys() - new.keys():
            yield LockDifference(server, tool, "breaking", "The tool was removed.")
        for tool in new.keys() - old.keys():
            yield LockDifference(server, tool, "harmless", "The tool is new.")
        for tool in old.keys() & new.keys():
            yield from (
                LockDifference(server, tool, **asdict(c))
                for c in compare(*({**it[tool], "name": tool} for it in (old, new)))
            )


def in_order(found: Iterable[LockDifference]) -> list[LockDifference]:
    return sorted(found, key=lambda d: (SEVERITIES.index(d.severity), d.server, d.tool or ""))


def sunset(server: str, tool: str | None, standing: Standing, until: int | None) -> Sunset | None:
    cutoff, deadline = standing.cutoff, standing.deadline
    words = ["is being withdrawn now"] if standing.withdrawing else []
    if cutoff and cutoff != deadline:
        words.append(f"takes no new work from {show_time(cutoff)}")
    if deadline:
        words.append(f"ends at {show_time(deadline)}")
    if not words and not standing.deprecated:
        return None
    ends = [micros(end) for end in (cutoff, deadline) if end]
    due = until is not None and (standing.withdrawing or any(end <= until for end in ends))
    what = " and ".join(words) or "is deprecated, with no date"
    message = f"The {'tool' if tool else 'server'} {what}."
    if standing.successor:
        message += f" Its successor is {standing.successor}."
    return Sunset(server, tool, due, message, cutoff, deadline, standing.successor)
