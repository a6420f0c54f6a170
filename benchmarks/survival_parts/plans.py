"""The seeded work: what each run does, and what goes wrong in it. Times are seconds into a run."""

import math
import random
from dataclasses import dataclass

from benchmarks.survival_parts import wordings

READ = "search"
UNDO = {"charge": "refund", "reserve": "release", "book": "cancel"}
TOOLS = (READ, *UNDO, *UNDO.values())
LOOKUP = "find"
SUCCESSORS = {tool: f"{tool}_v2" for tool in TOOLS}
MODEL, NEXT_MODEL = "old-model", "new-model"

HOUR = 3600.0
MENDED = 2 * HOUR
"""When the service is as it was, except for what it has retired."""
PERSON = 6 * HOUR
"""When a person sees to a run that has not finished."""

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
IN_WORDS = ("lasting error as text", "passing error as text", "answer lost behind the server")
AGENT_FAULTS = ("no fault", *IN_WORDS, "retired model", "killed process")
ENDS = (*ANNOUNCED, "silent revocation", NEAR_MISS, "lasting error as text")
FOR_GOOD = ("announced sunset", "retired model")
"""These have a successor, and waiting does not mend them."""

SUITES = {"codes": (*FAULTS, NEAR_MISS), "words": IN_WORDS, "agents": AGENT_FAULTS}
"""A service that gives codes, one that gives only words, and an agent on such a one."""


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
    wording: wordings.Wording | None = None
    lands: bool = True
    """Of a lost answer: the write happened."""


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
    suite: str = "codes"
    lookup: bool = False
    """The service has a tool that says whether a write stands."""

    @property
    def steps(self):
        return [step for unit in self.units for step in unit]

    @property
    def length(self):
        return _length(self.units)


def generate(seed, agents, suite="codes"):
    """Each agent has its own pace, and meets every fault once, in a run of its own on each day."""
    stream = seed if suite == "codes" else f"{seed}/{suite}"
    return [list(_runs(random.Random(f"{stream}/{n}"), n, suite)) for n in range(agents)]


def _runs(chance, number, suite):
    pace, kinds = _log_uniform(chance, 0.5, 20), list(SUITES[suite])
    careful = number % 2 == 0 and suite == "codes"
    lookup = number % 2 == 0 and suite != "codes"
    chance.shuffle(kinds)
    for day, kind in enumerate(kinds, number * len(kinds)):
        units = _turns(chance, pace) if suite == "agents" else _units(chance, pace)
        fault = _fault(chance, kind, units)
        yield Plan(f"run-{day}", f"agent-{number}", day, careful, units, fault, suite, lookup)


def _turns(chance, pace):
    """An agent has no groups, and makes one call a turn."""
    steps = [step for unit in _units(chance, pace) for step in unit]
    return tuple((step,) for step in steps[:6])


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
    if kind == "lasting error as text":
        return Fault(kind, at, tools, wording=chance.choice(wordings.LASTING))
    if kind == "passing error as text":
        lasts = _log_uniform(chance, 1, 10)
        return Fault(kind, at, lasts=lasts, wording=chance.choice(wordings.PASSING))
    if kind == "answer lost behind the server":
        return Fault(kind, at, wording=chance.choice(wordings.LOST), lands=chance.random() < 0.5)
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
