"""Reads the command line of an entry that starts `lameduck proxy`."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_LAMEDUCK = re.compile(r"(?:^|[/\\])lameduck(?:$|[@=\[.][^/\\]*$)")


class ProxyLine(NamedTuple):
    own: list[str]
    """The words before any `--`."""
    command: list[str]
    """The server's command, which follows it."""

    def values(self, option: str) -> list[str]:
        apart = [value for word, value in pairwise(self.own) if word == option]
        return apart + [w.partition("=")[2] for w in self.own if w.startswith(f"{option}=")]

    def value(self, option: str) -> str | None:
        return next(iter(self.values(option)), None)

    @property
    def url(self) -> str | None:
        options = self.own[self.own.index("proxy") :]
        words = [word for before, word in pairwise(options) if before != "--allow-origin"]
        urls = (word for word in self.command[:1] or words if re.match("(?i)https?://", word))
        return next(urls, None)

    @property
    def was(self) -> dict[str, str]:
        """The keys that `wrap` found in the entry. Empty for one that was wrapped by hand."""
        listed = filter(None, (self.value("--wrapped") or "").split(","))
        return {key: value for key, _, value in (each.partition("=") for each in listed)}


def proxy_line(words: Sequence[object]) -> ProxyLine | None:
    argv = list(map(str, words))
    for at, (word, following) in enumerate(pairwise(argv)):
        if following == "proxy" and _LAMEDUCK.search(word):
            end = argv.index("--", at) if "--" in argv[at:] else len(argv)
            return ProxyLine(argv[:end], argv[end + 1 :])
    return None
