"""What this process last saw of the runs that it owns, so that a step need not read it again."""

from msgspec import Struct

from lameduck.core.receipts import START, Link


class Hint(Struct):
    owner: str
    exclusive: bool
    """Nobody takes the run from its owner, so its chain may grow but cannot be cut."""
    replaying: bool = False
    """Its last key was used before, so the next is likely to be."""
    link: Link = START


class Hints:
    """A cache of each run's owner and last receipt, and of the standings' revision.

    It holds only committed links, and is dropped whenever a connection is lost or made, since
    a crash may shorten a chain. So an exclusive run's link may be old, but is never ahead.
    """

    def __init__(self, owners: set[str]) -> None:
        self.revision = ""
        self._owners = owners
        self._runs: dict[str, Hint] = {}

    def of(self, chain: str) -> Hint | None:
        hint = self._runs.get(chain)
        return hint if hint and hint.link[0] and hint.owner in self._owners else None

    def saw(self, chain: str, hint: Hint) -> None:
        if len(self._runs) > 2 * len(self._owners) + 100:
            self._runs = {name: it for name, it in self._runs.copy().items() if self.of(name)}
        self._runs[chain] = hint

    def committed(self, links: dict[str, Link]) -> None:
        for chain, link in links.items():
            if (hint := self._runs.get(chain)) and link > hint.link:
                hint.link = link

    def forget(self, chain: str) -> None:
        self._runs.pop(chain, None)
