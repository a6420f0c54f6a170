"""The architecture page is drawn from the code's own tables. Run this file to print them."""

from lameduck.core.drafts.states import GATE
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


def test_the_architecture_page_shows_the_tables_as_they_are():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    assert steps() in page
    assert gate() in page


if __name__ == "__main__":
    print(steps(), gate(), sep="\n\n")
