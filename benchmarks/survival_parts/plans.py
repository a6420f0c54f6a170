"""The seeded work: what each run does, and what goes wrong in it. Times are seconds into a run."""

import math
import random
from dataclasses import dataclass

READ = "search"
UNDO = {"charge": "refund", "reserve": "release", "book": "cancel"}
TOOLS = (READ, *UNDO, *UNDO.values())
MENDED = 7200.0
"""When every fault is mended, and a stopped run is resumed."""

ANNOUNCED = ("announced sunset", "token expiry", "announced revocation")
QUOTAS = ("visible quota cut", "silent quota cut")
FAULTS = (
    "no fault",
    *ANNOUNCED,
    "silent revocation",
    *QUOTAS,
    "schema change",
    "lost answer",
    "killed process",
    "passing error",
)
NEAR_MISS = "near miss"
"""A sunset that comes only after the run would have ended."""
ENDS = (*ANNOUNCED, "silent revocation", NEAR_MISS)


@dataclass(frozen=True)
class Step:
    item: str
    tool: str
    think: float
    """The time before the call, as a model would take."""
    latency: float


@dataclass(frozen=True)
class Fault:
    kind: str
    at: float
    tools: tuple[str, ...] = TOOLS
    notice: float = 0
    """How long before ``at`` the service's listing shows it."""
    quota: int = 0
    harmless: bool = False
    """Of a schema change: it adds an optional argument, and does not change a default."""
    lasts: float = 0


@dataclass(frozen=True)
class Plan:
    id: str
    agent: str
    day: int
    careful: bool
    """The service honours idempotency keys and checks a contract's digest."""
    units: tuple[tuple[Step, ...], ...]
    """A unit of several steps is a group: its writes must all stand, or none."""
    fault: Fault

    @property
    def steps(self):
        return [step for unit in self.units for step in unit]

    @property
    def length(self):
        return _length(self.units)


def generate(seed, agents):
    """Each agent has its own pace, and meets every fault once, in a run of its own on each day."""
    return [list(_runs(random.Random(f"{seed}/{number}"), number)) for number in range(agents)]


def _runs(chance, number):
    pace, kinds = _log_uniform(chance, 0.5, 20), [*FAULTS, NEAR_MISS]
    chance.shuffle(kinds)
    for day, kind in enumerate(kinds, number * len(kinds)):
        units = _units(chance, pace)
        fault = _fault(chance, kind, units)
        yield Plan(f"run-{day}", f"agent-{number}", day, number % 2 == 0, units, fault)


def _units(chance, pace):
    size, grouping = round(_log_uniform(chance, 3, 40)), chance.random()
    units, made = [], 0
    while made < size:
        if chance.random() < grouping:
            tools = chance.choices(list(UNDO), k=chance.randint(2, 5))
        else:
            tools = [chance.choice([READ, chance.choice(list(UNDO))])]
        unit = []
        for tool in tools:
            think, latency = pace * chance.lognormvariate(0, 0.6), _log_uniform(chance, 0.1, 3)
            unit.append(Step(f"item-{made}", tool, think, latency))
            made += 1
        units.append(tuple(unit))
    return tuple(units)


def _fault(chance, kind, units):
    length, steps = _length(units), [step for unit in units for step in unit]
    at, notice = chance.uniform(0, length), _log_uniform(chance, 60, 3600)
    one = (chance.choice([step.tool for step in steps if step.tool != READ] or [READ]),)
    # A loss of the whole account takes the undo with it.
    tools = chance.choice([one, TOOLS])
    if kind == "token expiry":
        return Fault(kind, at, notice=math.inf)
    if kind == NEAR_MISS:
        return Fault(kind, length + _log_uniform(chance, 10, 3600), notice=math.inf)
    if kind in ENDS:
        return Fault(kind, at, tools, notice if kind in ANNOUNCED else 0)
    if kind in QUOTAS:
        calls = sum(step.tool in tools for step in steps)
        return Fault(kind, at, tools, quota=chance.randint(0, calls // 2))
    if kind == "schema change":
        return Fault(kind, at, one, harmless=chance.random() < 0.5)
    return Fault(kind, at, lasts=_log_uniform(chance, 1, 10))


def _length(units):
    return sum(step.think + step.latency for unit in units for step in unit)


def _log_uniform(chance, low, high):
    return math.exp(chance.uniform(math.log(low), math.log(high)))
