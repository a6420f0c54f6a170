"""What the demo shows. Every figure is read from the bank's record or from the store."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from lameduck.demo.agent import BILLS, DOLLARS
from lameduck.demo.stage import Ending, Stage

_WIDTH = 79
_SAID, _CELL = 39, 7


@dataclass(frozen=True)
class Scene:
    title: str
    setting: str
    run: str
    bank: Mapping[str, float]
    mend: str
    then: str
    """The version that the unguarded agent is started on again."""


SCENES = (
    Scene(
        "A sunset",
        "The bank's API v1 is about to be switched off, and says so.",
        "bills-1",
        {"pace": 0.1, "sunset_in": 0.45},
        "again, on v2",
        "v2",
    ),
    Scene(
        "A silent revocation",
        "After two bills, the agent loses its permission to credit. Nobody tells it.",
        "bills-2",
        {"credits": 2},
        "again, once permitted",
        "v1",
    ),
)


class BillsStory:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.console = Console(highlight=False, markup=False)
        self.console.width = min(self.console.width, _WIDTH)

    def tell(self) -> None:
        self.console.print(
            f"An agent pays {len(BILLS)} bills of ${DOLLARS}. Each takes two writes to a bank: a "
            "debit, then a credit. The bank and each attempt are real processes, and the amounts "
            "come from the bank's own record."
        )
        for number, scene in enumerate(SCENES, 1):
            self._rule(f"{number}. {scene.title}")
            self.console.print(scene.setting)
            self._play(scene, None)
            self._play(scene, scene.run)
        with self.stage.operator() as operator:
            found = operator.verify()
        self._rule("Receipts")
        checked = "intact" if found.ok else "DAMAGED"
        self.console.print(
            f"The guarded runs left {found.receipts} receipts. lameduck verify: {checked}."
        )

    def _rule(self, title: str) -> None:
        self.console.print()
        self.console.rule(Text(title, "bold"), align="left", style="dim")

    def _play(self, scene: Scene, run: str | None) -> None:
        self.stage.bank("open", **scene.bank)
        heading = Text(f"\n  {'With' if run else 'Without'} Lameduck".ljust(_SAID + 5), "bold")
        heading.append("".join(f"{name:>{_CELL}}" for name in (*BILLS, "lost")), "not bold dim")
        self.console.print(heading, soft_wrap=True)
        first = self.stage.agent("guarded", run) if run else self.stage.agent("agent", "v1")
        refund = f", ${first.refunded} refunded" if first.refunded else ""
        moves = self._moves(run) if run else []
        self._row(f"{'moved to v2: ' * bool(moves)}{first.said}{refund}", first)
        last = first
        if run is None:
            self.stage.bank("permit")
            last = self.stage.agent("agent", scene.then)
            self._row(f"{scene.mend}: {last.said}", last)
        elif first.said != "finished":
            self._handoff(run)
            last = self.stage.permit_and_watch()
            self._row(f"resumed by itself: {last.said}", last)
        for why in moves[:1]:
            self._indented(Text(why, "dim"))
        self._indented(_moral(first, last))

    def _moves(self, run: str) -> list[str]:
        """Why the run went to a successor, in its receipts' words."""
        with self.stage.operator() as operator:
            receipts = operator.receipts(f"run:{run}", limit=1000).items
        moves = (one.facts for one in receipts if one.facts.get("action") == "moved")
        return [facts["findings"][0]["message"] for facts in moves]

    def _row(self, label: str, ending: Ending) -> None:
        row = Text(f"    {label:<{_SAID}}")
        for dollars, right in [*((ending.paid[bill], DOLLARS) for bill in BILLS), (ending.lost, 0)]:
            style = "dim" if not dollars else "green" if dollars == right else "bold red"
            row.append(f"{f'${dollars}' if dollars else '-':>{_CELL}}", style)
        self.console.print(row, soft_wrap=True)

    def _handoff(self, run: str) -> None:
        with self.stage.operator() as operator:
            handoff = operator.run(run).handoff
        if handoff:
            # Without its first and last lines: the title, and a command for this temporary store.
            body = Text(re.sub("[*`]", "", "\n".join(str(handoff).splitlines()[2:-2])))
            body.highlight_regex(r"(?m)^(?:[A-Z_]+|- [\w ]+):", "bold")
            title = Text(f"lameduck handoff {run}", "not dim")
            self._indented(Panel(body, title=title, title_align="left", border_style="dim"))

    def _indented(self, what: RenderableType) -> None:
        self.console.print(Padding(what, (0, 0, 0, 4), expand=False))


def _moral(first: Ending, second: Ending) -> Text:
    twice = sum(second.paid[bill] > DOLLARS for bill in BILLS)
    unpaid = sum(not second.paid[bill] for bill in BILLS)
    damage = [
        f"{twice} of {len(BILLS)} bills paid twice" if twice else "",
        f"{unpaid} unpaid" if unpaid else "",
        f"${second.lost} debited that reached nobody" if second.lost else "",
    ]
    if any(damage):
        return Text(f"Damage: {', and '.join(filter(None, damage))}.", "bold red")
    if second is first:
        return Text("Each bill paid once, by the tools' declared successors.", "bold green")
    made = second.writes - first.writes
    resumed = f"Once permitted, it made only the {made} writes left."
    return Text(f"Each bill paid once. {resumed}", "bold green")
