"""How long the rest of the work takes: a bound, never a mean."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, compress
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


class Work:
    """Calls that are left, and their time. One capability's part is set without the others'."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._parts: dict[str, tuple[int, int, str]] = {}
        self._longest: dict[str, int] = {}
        self._calls = self._serial = 0
        self._bases = dict.fromkeys(("declared", "default", "learned"), 0)

    def set(self, capability: str, calls: int, pace: Pace | None) -> None:
        if old := self._parts.pop(capability, None):
            self._count(old, -1)
            del self._longest[capability]
        if not calls:
            return
        per_step = self.policy.spans.per_step
        if one := per_step.get(capability) or per_step.get(None):
            total, basis = one * calls, "declared"
        elif pace and pace.count >= FEWEST_SAMPLES:
            one, total, basis = pace.slowest, pace.total(calls), "learned"
        else:
            one = max(DEFAULT_STEP, pace.slowest if pace else 0)
            total, basis = one * calls, "default"
        self._parts[capability], self._longest[capability] = (calls, total, basis), one
        self._count((calls, total, basis), 1)

    def _count(self, part: tuple[int, int, str], sign: int) -> None:
        self._calls += sign * part[0]
        self._serial += sign * part[1]
        self._bases[part[2]] += sign

    def estimate(self, planned: int = 0) -> Estimate:
        """Its time, as what is left of a run of ``planned`` calls."""
        bound, workers, length = self.policy.spans.duration, self.policy.concurrency, self._serial
        if bound is not None:
            return Estimate(-(-bound * self._calls // (planned or self._calls or 1)), "declared")
        if workers > 1 or self._calls == 1:
            longest = max(self._longest.values(), default=0)
            # However the steps are spread, the last starts once the others are shared out.
            shared = max(length - longest, 0) // workers + longest
            length = longest if self._calls <= workers else shared
        bases = compress(self._bases, self._bases.values())
        return Estimate(max(length, 1), " and ".join(bases) or "default")


def estimate(
    calls: Mapping[str, int], policy: Policy, paces: Mapping[str, Pace], planned: int = 0
) -> Estimate:
    work = Work(policy)
    for capability, number in calls.items():
        work.set(capability, number, paces.get(capability))
    return work.estimate(planned)
