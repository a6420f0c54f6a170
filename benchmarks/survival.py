"""What becomes of runs whose tools fail under them: unguarded, on DBOS, LangGraph and Lameduck."""

import argparse
import json
import math
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.survival_parts import chart, tables
from benchmarks.survival_parts.harness import CONTENDERS, lines_of_code, run_all
from benchmarks.survival_parts.judge import judge
from benchmarks.survival_parts.plans import SUITES, generate

_SHARE_OF_AGENTS = {"agents": 0.3}
"""A framework's turn costs far more than a script's step."""


def main():
    everyone = list(dict.fromkeys(name for names in CONTENDERS.values() for name in names))
    parser = argparse.ArgumentParser(prog="python -m benchmarks survival", description=__doc__)
    parser.add_argument("--seed", type=int, default=5281)
    parser.add_argument("--agents", type=int, default=100, help="each meets every fault once")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--only", nargs="+", choices=everyone, default=everyone)
    parser.add_argument("--jobs", type=int, default=2 * (os.cpu_count() or 1))
    parser.add_argument("--logs", type=Path, help="keep the logs here, and use any that are there")
    parser.add_argument("--chart", type=Path, default="survival.svg")
    parser.add_argument("--json", action="store_true", help="print each run's judgement instead")
    options = parser.parse_args()
    if options.agents < 1 or options.jobs < 1:
        parser.error("--agents and --jobs must be at least 1")
    for suite in options.suites:
        results = measure(suite, options)
        if options.json:
            print_judgements(suite, results)
        elif results:
            lines = {name: lines_of_code(suite, name) for name in results}
            print(f"## {suite}\n\n{tables.report(suite, results, lines)}\n")
            if suite == "codes":
                options.chart.write_text(chart.draw(results), encoding="utf-8")
                print(f"The chart is in {options.chart}.\n")


def measure(suite, options):
    names = [name for name in CONTENDERS[suite] if name in options.only]
    agents = math.ceil(options.agents * _SHARE_OF_AGENTS.get(suite, 1))
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.logs or Path(scratch)) / f"seed-{options.seed}" / suite
        logs = run_all(suite, names, generate(options.seed, agents, suite), folder, options.jobs)
    return {name: [(plan, judge(plan, log)) for plan, log in runs] for name, runs in logs.items()}


def print_judgements(suite, results):
    for name, runs in results.items():
        for plan, judged in runs:
            about = {"run": plan.id, "fault": plan.fault.kind, "careful": plan.careful}
            found = {"right": judged.right, **asdict(judged)}
            print(json.dumps({"suite": suite, "contender": name, **about, **found}))
