"""What this process last saw of its runs, which is most often what the store still holds."""

from lameduck.core.receipts import START, Link
from lameduck.store.database import Row

_MOST = 10_000


class Hints:
    """Only ever a guess for `Tx.presume`, so it needs no lock and no rollback."""

    def __init__(self) -> None:
        self.revision = ""
        self._links: dict[str, Link] = {}
        self._owners: dict[str, str | None] = {}

    def link(self, chain: str) -> Link | None:
        """The likely end of a chain."""
        link = self._links.get(chain)
        return None if link == START else link

    def position(self, chain: str, link: Link | None) -> Row | None:
        """The likely answer to `runs.position` for a new key."""
        link = link or self.link(chain)
        owner = self._owners.get(chain)
        return (owner, self.revision, None, *link) if owner and link and link != START else None

    def saw(self, chain: str, owner: str | None, link: Link, revision: str, used: bool) -> None:
        if len(self._links) > _MOST:
            self._links.clear()
            self._owners.clear()
        # A run that replays one step is likely to replay the next.
        self._owners[chain] = None if used else owner
        self._links[chain], self.revision = link, revision

    def committed(self, links: dict[str, Link]) -> None:
        for chain, link in links.items():
            if chain in self._links:
                self._links[chain] = link

    def forget(self, chain: str) -> None:
        self._links.pop(chain, None)
        self._owners.pop(chain, None)
