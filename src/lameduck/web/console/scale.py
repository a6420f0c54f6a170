"""A time axis. A run of two seconds and a deadline next month both have to show on it."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

_MOST_BREAKS = 3
_BREAK = 11.0
_EDGE = 2.0
_DWARFS = 3


class Break(NamedTuple):
    """A quiet time that is not drawn to scale."""

    x: float
    width: float
    length: int


class Scale:
    """Maps microseconds to percent. The ``busy`` times are to scale; long gaps between are cut."""

    def __init__(self, busy: Iterable[tuple[int, int]]) -> None:
        spans = sorted(busy)
        first, last, gaps = spans[0][0], spans[0][0], []
        for start, end in spans:
            if start > last:
                gaps.append((start - last, last))
            last = max(last, end)
        cut = sorted(gaps, reverse=True)[:_MOST_BREAKS]
        while cut and not 0 < _DWARFS * (last - first - sum(n for n, _ in cut)) < cut[-1][0]:
            cut.pop()
        rate = (100 - 2 * _EDGE - _BREAK * len(cut)) / max(last - first - sum(n for n, _ in cut), 1)
        self._times, self._places, self.breaks = [first], [_EDGE], []
        for length, start in sorted(cut, key=lambda gap: gap[1]):
            x = self._places[-1] + (start - self._times[-1]) * rate
            self._times += [start, start + length]
            self._places += [x, x + _BREAK]
            self.breaks.append(Break(round(x + _EDGE, 2), _BREAK - 2 * _EDGE, length))
        self._places.append(self._places[-1] + (last - self._times[-1]) * rate)
        self._times.append(last)

    def __call__(self, at: int) -> float:
        after = bisect_right(self._times, at)
        if after in (0, len(self._times)):
            return round(self._places[-1 if after else 0], 2)
        (start, end), (left, right) = (
            ends[after - 1 : after + 1] for ends in (self._times, self._places)
        )
        return round(left + (right - left) * (at - start) / (end - start), 2)
