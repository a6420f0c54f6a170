"""How long the rest of the work takes: a bound, never a mean."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import sub

from msgspec import Struct

from lameduck.core.policy import Policy
from lameduck.core.times import MINUTE, SECOND

DEFAULT_STEP = 5 * SECOND
FEWEST_SAMPLES = 8
MOST_SAMPLES = 256
_DEVIATIONS = 3
_LONGEST_STREAK = 32


class Estimate(Struct, frozen=True):
    length: int
    basis: str
    """``declared``, ``learned`` or ``default``; several are joined by ``and``."""


class Pace:
    """What recent steps on one capability cost, each with the time that led up to it."""

    def __init__(self, samples: Sequence[int]) -> None:
        samples = _without_a_lone_pause(samples)
        self.count = len(samples)
        self.slowest = max(samples, default=0)
        self._sums = list(accumulate(samples, initial=0))
        self._mean = self._sums[-1] / max(self.count, 1)
        # Of the slow side alone: a quick step is no reason to expect a longer run.
        squares = sum((sample - self._mean) ** 2 for sample in samples if sample > self._mean)
        self._deviation = math.sqrt(2 * squares / max(self.count - 1, 1))
        self._worst: dict[int, int] = {}

    def total(self, calls: int) -> int:
        """A high quantile of the time that ``calls`` steps take in a row."""
        # The second term under the root is the doubt about the mean itself.
        spread = _DEVIATIONS * self._deviation * math.sqrt(calls + calls**2 / self.count)
        # Slow steps come in streaks, which a bound for independent steps misses.
        streak = min(calls, _LONGEST_STREAK, self.count)
        if streak not in self._worst:
            self._worst[streak] = max(map(sub, self._sums[streak:], self._sums))
        return math.ceil(max(calls * self._mean + spread, self._worst[streak] * calls / streak))


def _without_a_lone_pause(samples: Sequence[int]) -> Sequence[int]:
    """One step far slower than all others is a debugger or a lunch. Two are a pattern."""
    if len(samples) < 3 or max(samples) < 5 * MINUTE:
        return samples
    second, first = sorted(samples)[-2:]
    return [sample for sample in samples if sample != first] if first > 20 * second else samples


def estimate(
    work: Mapping[str, int], policy: Policy, paces: Mapping[str, Pace], planned: int = 0
) -> Estimate:
    """The time for ``work``, which is what is left of a run of ``planned`` calls."""
    spans, calls_left = policy.spans, sum(work.values())
    if spans.duration is not None:
        return Estimate(-(-spans.duration * calls_left // (planned or calls_left or 1)), "declared")
    serial, longest, bases = 0, 0, set()
    for capability, calls in work.items():
        if not calls:
            continue
        pace = paces.get(capability)
        if one := spans.per_step.get(capability) or spans.per_step.get(None):
            total, basis = one * calls, "declared"
        elif pace and pace.count >= FEWEST_SAMPLES:
            one, total, basis = pace.slowest, pace.total(calls), "learned"
        else:
            one = max(DEFAULT_STEP, pace.slowest if pace else 0)
            total, basis = one * calls, "default"
        serial, longest = serial + total, max(longest, one)
        bases.add(basis)
    # However the steps are spread over the workers, the last starts once the others are shared out.
    shared = max(serial - longest, 0) // policy.concurrency + longest
    length = longest if calls_left <= policy.concurrency else shared
    return Estimate(max(length, 1), " and ".join(sorted(bases)) or "default")
