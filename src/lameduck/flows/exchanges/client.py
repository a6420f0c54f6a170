"""What a guarded client remembers between its requests."""

from lameduck.core.evidence import Evidence, gist
from lameduck.core.responses import Rule
from lameduck.core.standing import Standing
from lameduck.core.times import SECOND
from lameduck.flows.access import Access, View
from lameduck.flows.exchanges.holds import Holds

_MOST_REMEMBERED = 1024


class Client:
    def __init__(self, capability: str | None, rules: tuple[Rule, ...]) -> None:
        self.capability, self.rules = capability, rules
        self.holds = Holds()
        self.looked: tuple[Access | None, int] = (None, 0)
        self._stored: dict[str, tuple[dict[str, object], int]] = {}
        self._view: tuple[View | None, dict[str, tuple[bool, int]]] = (None, {})

    def known(self, view: View, name: str) -> tuple[bool, int]:
        """Whether anything stored may stop a request, and how many operations have standings."""
        seen, answers = self._view
        if seen is not view or len(answers) > _MOST_REMEMBERED:
            _, answers = self._view = (view, {})
        if name not in answers:
            operations = [found for n, found in view.by_name.items() if n.startswith(f"{name} ")]
            gated = any(gates(one) for found in (view.of(name)[0], *operations) for one in found)
            answers[name] = (gated, len(operations))
        return answers[name]

    def is_news(self, name: str, standing: Standing, now: int) -> bool:
        """A count that merely goes down is stored once a second."""
        facts = gist(standing)
        before, at = self._stored.get(name, (None, 0))
        if facts == before and 0 <= now - at < SECOND and standing.remaining != 0:
            return False
        if len(self._stored) > _MOST_REMEMBERED:
            self._stored.clear()
        self._stored[name] = (facts, now)
        return True


def gates(evidence: Evidence) -> bool:
    """An observed count or sunset may be of another endpoint. Plans heed it; one request need not."""
    return not (evidence.standing.observed and evidence.standing.granted)
