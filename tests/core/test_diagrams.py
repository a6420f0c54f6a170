"""The architecture page is drawn from the code's own tables. Run this file to print them."""

from lameduck.core import run_states
from lameduck.core.drafts.states import GATE
from lameduck.core.outcomes import TABLE
from lameduck.core.steps import TRANSITIONS
from tests.support import ROOT


def steps():
    arrows = (
        f"    {start} --> {end}: {why}"
        for start, ends in TRANSITIONS.items()
        for end, why in ends.items()
    )
    return "\n".join(["stateDiagram-v2", "    [*] --> started: intent synced", *arrows])


def gate():
    rows = (
        f"| {phase} | {new or 'admitted'} | {draft or 'served'} |"
        for phase, (new, draft) in GATE.items()
    )
    return "\n".join(["| State | New work | The owner's draft |", "|---|---|---|", *rows])


def outcomes():
    rows = (
        f"| {outcome} | {row.write} | {row.read} | {row.model_reads or ''} |"
        for outcome, row in TABLE.items()
    )
    head = "| The call | A write is | A read is | Where a model reads the error |"
    return "\n".join([head, "|---|---|---|---|", *rows])


def runs():
    rows = (
        f"| {state} | {', '.join(source for source in move.sources if source != state)} |"
        for state, move in run_states.TRANSITIONS.items()
    )
    return "\n".join(["| State | Comes from |", "|---|---|", *rows])


def test_the_architecture_page_shows_the_tables_as_they_are():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    for table in (outcomes, steps, runs, gate):
        assert table() in page


if __name__ == "__main__":
    print(outcomes(), steps(), runs(), gate(), sep="\n\n")
