"""Whose a response's counts and sunset are, and whether they are worth storing."""

import re
from collections import defaultdict, deque
from datetime import datetime
from itertools import pairwise
from statistics import median_low
from urllib.parse import urlsplit

from lameduck.core.evidence import COUNT
from lameduck.core.responses import Kind, Reading, requests
from lameduck.core.responses.standings import in_calls
from lameduck.core.standing import Standing
from lameduck.core.streaks import IN_A_ROW
from lameduck.core.times import SECOND, moment
from lameduck.runs.http.target import Target

Reports = list[tuple[str, Standing]]

_MOST_REMEMBERED = 1024
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 9
_PREFIX = re.compile(r"api|rest|v[0-9.]+\w*|")
_SIDE_BUCKETS = ("search", "code_search")  # GitHub's


class Announcements:
    def __init__(self) -> None:
        self._stored: dict[str, tuple[object, int, int]] = {}
        self._meters: dict[str, set[str]] = defaultdict(set)
        self._empty_until: dict[tuple[str, str], datetime] = {}
        self._levels: dict[object, deque[int]] = defaultdict(lambda: deque(maxlen=_MOST_SAMPLES))
        self._sunsets: dict[tuple[str, datetime | None], set[str]] = defaultdict(set)

    def forget_if_full(self) -> None:
        for memory in (self._stored, self._meters, self._empty_until, self._levels, self._sunsets):
            if len(memory) > _MOST_REMEMBERED:
                memory.clear()

    def is_news(self, name: str, reading: Reading, now: int) -> bool:
        """A count that merely trickles down is stored once a second."""
        facts = (reading.limit, reading.deprecated, reading.sunset_at, reading.successor)
        before, floor, at = self._stored.get(name, (None, 0, 0))
        steady = reading.remaining is None or reading.remaining > floor
        if facts == before and steady and 0 <= now - at < SECOND:
            return False
        self._stored[name] = (facts, (reading.remaining or 0) * 9 // 10, now)
        return True

    def count(self, target: Target, reading: Reading, count: Standing, now: int) -> Reports:
        """The count of one model or route stands for its service while no other is known."""
        meter = target.model or next(
            (bucket.name for bucket in reading.buckets if bucket.counts_calls), ""
        )
        if meter in _SIDE_BUCKETS:
            return []
        if self._is_overdrawn((target.service, meter), reading, count, now):
            count = Standing(source=count.source)
        reports = []
        if target.model and target.model != target.service:
            reports.append((target.model, target.mark(count)))
        meters = self._meters[target.service]
        if meter and len(meters) < 2:
            meters.add(meter)
        narrow = meter not in ("", target.service) and (len(meters) > 1 or count.remaining == 0)
        return [*reports, (target.service, Standing(source=count.source) if narrow else count)]

    def _is_overdrawn(
        self, meter: tuple[str, str], reading: Reading, count: Standing, now: int
    ) -> bool:
        """A call worked though nothing was left, so this count is not enforced."""
        if count.source != COUNT:
            return False
        until = self._empty_until.pop(meter, None)
        if reading.kind is not Kind.OK or count.remaining != 0 or count.resets_at is None:
            return False
        self._empty_until[meter] = count.resets_at
        return until is not None and moment(now + SECOND) < until

    def tokens(self, target: Target, reading: Reading) -> Standing | None:
        """The tightest quota in tokens, once earlier calls show how many a call takes."""
        found = []
        for bucket in reading.buckets:
            if bucket.counts_calls or bucket.remaining is None or reading.kind is not Kind.OK:
                continue
            levels = self._levels[target.caller, target.service, target.model, bucket.name]
            levels.append(bucket.remaining)
            used = [was - left for was, left in pairwise(list(levels)) if was > left]
            if len(used) >= _FEWEST_SAMPLES and (calls := in_calls(bucket, median_low(used))):
                found.append(calls)
        return min(found, key=lambda calls: calls.remaining or 0, default=None)

    def is_one_resources(self, target: Target, reading: Reading) -> bool:
        """A bare `Sunset` may be that of an export or an upload (RFC 8594, section 5)."""
        if reading.deprecated or reading.successor:
            return False
        url = target.request.url
        depth = sum(not _PREFIX.fullmatch(part) for part in urlsplit(url).path.split("/"))
        if not (requests.names_a_record(url) or (target.safe and depth > 1)):
            return False
        ending_together = self._sunsets[target.service, reading.sunset_at]
        if len(ending_together) < IN_A_ROW:
            ending_together.add(target.identity.exact)
        return len(ending_together) < IN_A_ROW
