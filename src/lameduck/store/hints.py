"""What this process knows of the runs that it owns, so that a step need not read it again.

Others may add to such a run's chain, but nobody shortens it while the run has its owner and the
server stays up. So hints are dropped whenever a connection is lost or made, and hold only links
that were committed. A link can then only be out of date, which the next receipt's number shows.
"""

from msgspec import Struct

from lameduck.core.receipts import START, Link


class Hint(Struct):
    owner: str
    replaying: bool
    """Its last key was used before, so the next is likely to be."""
    link: Link = START


class Hints:
    def __init__(self, owners: set[str]) -> None:
        self.revision = ""
        self._owners = owners
        self._runs: dict[str, Hint] = {}

    def of(self, chain: str) -> Hint | None:
        hint = self._runs.get(chain)
        return hint if hint and hint.link[0] and hint.owner in self._owners else None

    def saw(self, chain: str, owner: str, *, replaying: bool) -> None:
        """``owner`` is this process's, and has the run to itself."""
        if len(self._runs) > 2 * len(self._owners) + 100:
            self._runs = {name: it for name, it in self._runs.copy().items() if self.of(name)}
        self._runs[chain] = Hint(owner, replaying)

    def committed(self, links: dict[str, Link]) -> None:
        for chain, link in links.items():
            if (hint := self._runs.get(chain)) and link > hint.link:
                hint.link = link

    def forget(self, chain: str) -> None:
        self._runs.pop(chain, None)
