"""What a guarded client remembers between its requests."""

from lameduck.capabilities.access import Access, View
from lameduck.core.evidence import Evidence
from lameduck.core.responses import Reading, Rule
from lameduck.core.times import SECOND
from lameduck.runs.http.holds import Holds

_MOST_REMEMBERED = 1024


class Client:
    def __init__(self, capability: str | None, rules: tuple[Rule, ...]) -> None:
        self.capability, self.rules = capability, rules
        self.holds = Holds()
        self.mentioned = capability is None
        """The store knows its name, so an operator's command does not take that for a typo."""
        self.looked: tuple[Access | None, int] = (None, 0)
        self._stored: dict[str, tuple[object, int, int]] = {}
        self._view: tuple[View | None, dict[str, tuple[bool, int]]] = (None, {})

    def known(self, view: View, name: str) -> tuple[bool, int]:
        """Whether anything stored may stop a request, and how many operations have standings."""
        seen, answers = self._view
        if seen is not view or len(answers) > _MOST_REMEMBERED:
            _, answers = self._view = (view, {})
        if name not in answers:
            operations = [found for n, found in view.by_name.items() if n.startswith(f"{name} ")]
            gated = any(
                gates(one) for found in (view.of(name).evidence, *operations) for one in found
            )
            answers[name] = (gated, len(operations))
        return answers[name]

    def is_news(self, name: str, reading: Reading, now: int) -> bool:
        """A count that merely trickles down is stored once a second."""
        facts = (reading.limit, reading.deprecated, reading.sunset_at, reading.successor)
        before, floor, at = self._stored.get(name, (None, 0, 0))
        steady = reading.remaining is None or reading.remaining > floor
        if facts == before and steady and 0 <= now - at < SECOND:
            return False
        if len(self._stored) > _MOST_REMEMBERED:
            self._stored.clear()
        self._stored[name] = (facts, (reading.remaining or 0) * 9 // 10, now)
        return True


def gates(evidence: Evidence) -> bool:
    """An observed count or sunset may be another endpoint's, so only plans heed it."""
    return not (evidence.standing.observed and evidence.standing.granted)
