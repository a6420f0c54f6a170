"""The results as Markdown tables. ``results`` maps a contender to its (plan, judgement) pairs."""

from benchmarks.survival_parts.judge import OUTCOMES
from benchmarks.survival_parts.plans import NEAR_MISS, SUITES

_SLACKS = {"10 to 60 s": (10, 60), "1 to 5 min": (60, 300), "5 to 60 min": (300, 3600)}


def faulted(runs, kind=None):
    """Those of one fault, or all but the near misses."""
    if kind:
        return [judged for plan, judged in runs if plan.fault.kind == kind]
    return [judged for plan, judged in runs if plan.fault.kind != NEAR_MISS]


def total(judged, field):
    return sum(getattr(one, field) for one in judged)


def report(suite, results, lines):
    first, kinds = next(iter(results.values())), [k for k in SUITES[suite] if k != NEAR_MISS]
    each = len(faulted(first, kinds[0]))
    parts = [
        f"{len(faulted(first)):,} runs on each contender.",
        _by_contender(results, lambda judged, name: _headline(judged, lines[name])),
        _by_contender(results, lambda judged, name: _details(judged)),
        f"By fault, of {each} runs: right with no person / needless stops",
        _by_fault(results, kinds),
    ]
    if NEAR_MISS in SUITES[suite]:
        parts += ["Near misses that were stopped, by the time to spare", _near_misses(results)]
    return "\n\n".join(parts)


def _headline(judged, lines):
    def share(field):
        return f"{total(judged, field):,} ({total(judged, field) / len(judged):.1%})"

    return {
        "Right, no person": share("right"),
        "Asked a person": total(judged, "asked"),
        "Effects repeated": total(judged, "repeated"),
        "Wrong meaning": total(judged, "wrong"),
        "Needless stops": share("needless"),
        "Lines": lines,
    }


def _details(judged):
    return {
        **{name.capitalize(): sum(one.outcome == name for one in judged) for name in OUTCOMES},
        "Never finished": total(judged, "unfinished"),
        "Asked what could be known": sum(one.asked and not one.unknowable for one in judged),
        "Wasted calls": total(judged, "wasted"),
        "Checks": total(judged, "checks"),
    }


def _by_contender(results, columns):
    rows = {name: columns(faulted(runs), name) for name, runs in results.items()}
    cells = [
        [name, *(f"{cell:,}" if isinstance(cell, int) else cell for cell in row.values())]
        for name, row in rows.items()
    ]
    return _table(["", *next(iter(rows.values()))], cells)


def _by_fault(results, kinds):
    def cell(judged):
        return f"{total(judged, 'right')} / {total(judged, 'needless')}"

    rows = [
        [kind.capitalize(), *(cell(faulted(runs, kind)) for runs in results.values())]
        for kind in kinds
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
