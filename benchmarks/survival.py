"""What becomes of runs whose tools fail under them: unguarded, on DBOS, LangGraph and Lameduck."""

import argparse
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.survival_parts import chart, tables
from benchmarks.survival_parts.harness import CONTENDERS, run_all
from benchmarks.survival_parts.judge import judge
from benchmarks.survival_parts.plans import generate


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks survival", description=__doc__)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--agents", type=int, default=100, help="each meets every fault once")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--jobs", type=int, default=2 * (os.cpu_count() or 1))
    parser.add_argument("--logs", type=Path, help="keep the logs here, and use any that are there")
    parser.add_argument("--chart", type=Path, default="survival.svg")
    parser.add_argument("--json", action="store_true", help="print each run's judgement instead")
    options = parser.parse_args()
    if options.agents < 1 or options.jobs < 1:
        parser.error("--agents and --jobs must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.logs or Path(scratch)) / f"seed-{options.seed}"
        logs = run_all(options.only, generate(options.seed, options.agents), folder, options.jobs)
    results = {
        name: [(plan, judge(plan, log)) for plan, log in runs] for name, runs in logs.items()
    }
    if options.json:
        for name, runs in results.items():
            for plan, judged in runs:
                about = {"run": plan.id, "fault": plan.fault.kind, "careful": plan.careful}
                print(json.dumps({"contender": name, **about, **asdict(judged)}))
        return
    print(tables.report(results))
    options.chart.write_text(chart.draw(results), encoding="utf-8")
    print(f"\nThe chart is in {options.chart}.")
