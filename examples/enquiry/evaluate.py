"""Judge a replay of the cases, with the standard library alone and no code from Lameduck.

python -m examples.enquiry.replay | python -I examples/enquiry/evaluate.py
"""

import json
import sys
import tomllib
from pathlib import Path

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))


def faults(case, seen):
    if seen is None or len(seen["answers"]) != len(case["step"]):
        yield "it was not replayed in full"
        return
    for step, answer in zip(case["step"], seen["answers"], strict=True):
        where = f"{step['tool']} at minute {step['minute']}"
        for field, expected in step["expect"].items():
            if answer.get(field) != expected:
                yield f"{where}: {field} is {answer.get(field)!r}, not {expected!r}"
        if step["expect"]["code"] != "OK" and CASES["draft"]["note"] in json.dumps(answer):
            yield f"{where}: the refusal shows the draft"
    if seen["submitted"] != case["submitted"]:
        yield f"the handlers received {seen['submitted']!r}, not {case['submitted']!r}"
    if seen["completed"] != len(case["submitted"]):
        yield f"{seen['completed']} completions were counted, not {len(case['submitted'])}"


def main():
    replay, failed = json.load(sys.stdin), 0
    for case in CASES["case"]:
        found = list(faults(case, replay.get(case["name"])))
        failed += bool(found)
        for fault in found:
            print(f"FAIL {case['name']}: {fault}")
    print(f"{len(CASES['case']) - failed} of {len(CASES['case'])} cases pass")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
