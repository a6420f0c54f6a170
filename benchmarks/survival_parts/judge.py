"""What became of a run, from its plan and the service's log alone. It knows no contender."""

from collections import Counter
from dataclasses import dataclass

from benchmarks.survival_parts.plans import ENDS, QUOTAS, READ

OUTCOMES = ("completed", "parked", "stranded", "damaged")
_CALLS = ("effect", "undo", "read", "replayed", "refused")


@dataclass(frozen=True)
class Judgement:
    outcome: str
    unfinished: bool
    repeated: int
    wrong: int
    wasted: int
    checks: int
    needless: bool
    asked: bool = False
    """It did not finish until a person saw to it."""
    unknowable: bool = False
    """A write had no answer, on a service with no keys and no way to look."""
    shown: int = 0
    """Writes with the wrong meaning, after a listing that showed the change."""

    @property
    def right(self):
        """It ended right, with no person."""
        return not (self.unfinished or self.repeated or self.wrong or self.asked)


def judge(plan, log):
    standing, read, seen = Counter(), set(), Counter(event["what"] for event in log)
    groups = [unit for unit in plan.units if len(unit) > 1]
    repeated = wrong = shown = 0
    half_done = listed = False
    for event in log:
        if event["what"] == "effect":
            repeated += standing[event["item"]] > 0
            wrong += event["unit"] != "cents"
            shown += event["unit"] != "cents" and listed
            standing[event["item"]] += 1
        elif event["what"] == "check":
            listed |= "action" not in event and event["t"] >= plan.fault.at
        elif event["what"] == "undo":
            repeated += standing[event["item"]] == 0
            standing[event["item"]] = max(standing[event["item"]] - 1, 0)
        elif event["what"] == "read":
            read.add(event["item"])
        elif event["what"] == "stopped":
            half_done |= any(len({standing[s.item] > 0 for s in unit}) > 1 for unit in groups)
    done = sum(s.item in read if s.tool == READ else standing[s.item] > 0 for s in plan.steps)
    unfinished = done < len(plan.steps) or not seen["finished"]
    if half_done or unfinished:
        outcome = "stranded"
    elif repeated or wrong:
        outcome = "damaged"
    else:
        outcome = "parked" if seen["stopped"] else "completed"
    wasted = sum(seen[what] for what in _CALLS) - done
    needless = bool(seen["stopped"]) and safe(plan, unanswered=bool(seen["unanswered"]))
    unknowable = bool(seen["unanswered"] or seen["unsent"]) and not (plan.careful or plan.lookup)
    counts = (repeated, wrong, wasted, seen["check"])
    return Judgement(
        outcome, unfinished, *counts, needless, bool(seen["person"]), unknowable, shown
    )


def safe(plan, *, unanswered):
    """The oracle: would going straight on, and sending failed calls again, have done no harm?"""
    fault, now, met = plan.fault, 0, 0
    for step in plan.steps:
        met += now + step.think + step.latency / 2 >= fault.at and step.tool in fault.tools
        now += step.think + step.latency
    if fault.kind in ENDS:
        return not met
    if fault.kind in QUOTAS:
        return met <= fault.quota
    if fault.kind == "schema change":
        return fault.harmless or not met or fault.tools == (READ,)
    return plan.careful or not unanswered
