"""What the proxies have done for each server, from counts that outlast their runs."""

from collections import Counter, defaultdict
from datetime import datetime

from msgspec import Struct

from lameduck.core.times import HOUR, moment
from lameduck.store import changes, relay
from lameduck.store.database import Tx


class ServerReport(Struct, frozen=True, kw_only=True):
    server: str
    calls: int = 0
    """All calls to its tools, with those that were refused."""
    refused: int = 0
    repeats_prevented: int = 0
    """Refused writes that had worked unseen, were under way, or may have happened."""
    lost_answers: int = 0
    losses: int = 0
    """Times that calls found a tool lost, such as denied, withdrawn or out of quota."""
    restarts: int = 0
    changes: int = 0
    """To its tools' contracts."""
    unacknowledged: int = 0
    """The changes, of whatever age, that a person has yet to see."""


class UsageReport(Struct, frozen=True, kw_only=True):
    store: str
    since: datetime
    """The start of the hour that was asked for."""
    servers: list[ServerReport] = []


def start_of(since: int) -> int:
    return max(since - since % HOUR, 0)


def report(tx: Tx, since: int) -> UsageReport:
    start, counts = start_of(since), defaultdict[str, Counter[str]](Counter)
    for server, what, number in relay.counts(tx, start):
        counts[server][what] = number
    for capability, number in relay.changes_since(tx, start):
        counts[capability.partition("/")[0]]["changes"] += number
    for seen in changes.unacknowledged(tx):
        counts[seen.capability.partition("/")[0]]["unacknowledged"] += 1
    servers = [ServerReport(server=server, **counts[server]) for server in sorted(counts)]
    return UsageReport(store=tx.database.name, since=moment(start), servers=servers)
