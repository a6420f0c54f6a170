"""The results as Markdown tables. ``results`` maps a contender to its (plan, judgement) pairs."""

from benchmarks.survival_parts.judge import OUTCOMES
from benchmarks.survival_parts.plans import FAULTS, NEAR_MISS

_COUNTS = {
    "Repeated effects": "repeated",
    "Wrong meaning": "wrong",
    "Wasted calls": "wasted",
    "Checks": "checks",
}
_SLACKS = {"10 to 60 s": (10, 60), "1 to 5 min": (60, 300), "5 to 60 min": (300, 3600)}


def faulted(runs, kinds=FAULTS):
    return [judged for plan, judged in runs if plan.fault.kind in kinds]


def outcomes(judged):
    return [sum(one.outcome == outcome for one in judged) for outcome in OUTCOMES]


def report(results):
    first = next(iter(results.values()))
    never = sum(judged.unfinished for runs in results.values() for _, judged in runs)
    parts = [
        f"{len(faulted(first)):,} runs on each contender. Runs that never finished: {never}.",
        _overall(results),
        f"By fault, of {len(faulted(first, FAULTS[:1]))} runs: stranded / damaged / needless stops",
        _by_fault(results),
        "Near misses that were stopped, by the time that they had to spare",
        _near_misses(results),
    ]
    return "\n\n".join(parts)


def _overall(results):
    rows = []
    for name, runs in results.items():
        judged = faulted(runs)
        counts = [sum(getattr(one, field) for one in judged) for field in _COUNTS.values()]
        needless = sum(one.needless for one in judged)
        numbers = [f"{number:,}" for number in (*outcomes(judged), *counts)]
        rows.append([name, *numbers, f"{needless} ({needless / len(judged):.1%})"])
    return _table(["", *map(str.capitalize, OUTCOMES), *_COUNTS, "Needless stops"], rows)


def _by_fault(results):
    def cell(judged):
        *_, stranded, damaged = outcomes(judged)
        return f"{stranded} / {damaged} / {sum(one.needless for one in judged)}"

    rows = [
        [kind.capitalize(), *(cell(faulted(runs, [kind])) for runs in results.values())]
        for kind in FAULTS
    ]
    return _table(["", *results], rows)


def _near_misses(results):
    def cell(runs, low, high):
        near = [(plan, judged) for plan, judged in runs if plan.fault.kind == NEAR_MISS]
        stops = [one.needless for plan, one in near if low <= plan.fault.at - plan.length < high]
        return f"{sum(stops)} of {len(stops)}"

    rows = [
        [name, *(cell(runs, *slack) for slack in _SLACKS.values())]
        for name, runs in results.items()
    ]
    return _table(["", *_SLACKS], rows)


def _table(head, rows):
    widths = [max(len(row[at]) for row in (head, *rows)) for at in range(len(head))]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(row):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(line, (head, rule, *rows)))
