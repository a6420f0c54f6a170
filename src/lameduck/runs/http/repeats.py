"""Which of a write step's requests could make something happen twice."""

from collections import deque
from contextlib import suppress
from urllib.parse import unquote, urljoin, urlsplit

from lameduck.core.patterns import regex
from lameduck.runs.http.replies import Reply
from lameduck.runs.http.target import Target

_KEPT = 4
"""Of the writes that worked, so many of the first and of the latest. Each holds its body."""
_LARGEST_UNPACKED = 2**20
_DOES_NO_HARM = regex(r"(?i)/_?(?:auth|authenticate|log.?in|sign.?in|search)/?$")


class SentWrites:
    def __init__(self) -> None:
        self._lost: dict[str, tuple[str | None, Reply]] = {}
        """The writes whose answers were lost, each with its idempotency key."""
        self._first: list[Target] = []
        self._latest: deque[Target] = deque(maxlen=_KEPT)
        self._faults: dict[str, Reply] = {}
        """Since the last write that worked, the requests that met what a retry is made for."""

    def lost(self, target: Target, reply: Reply) -> None:
        self._lost[target.alike] = (target.identity.idempotency_key, reply)

    def met_a_fault(self, target: Target, reply: Reply) -> None:
        if self._first:
            self._faults[_name(target)] = reply

    def worked(self, target: Target) -> None:
        if target.writes:
            if self._faults and _is_worth_holding(target):
                self._faults = {}
            (self._first if len(self._first) < _KEPT else self._latest).append(target)
        if self._faults:
            self._faults.pop(_name(target), None)
            self._faults.pop(_page(target.request.url), None)

    def redirected(self, target: Target, status: int, location: str) -> None:
        """Until it is followed, the tool may take the redirect of a write for a failure."""
        if target.writes and status in (301, 302, 303):
            with suppress(ValueError):
                location = urljoin(target.request.url, location)
            self._faults[_page(location)] = Reply(status)

    def repeats(self, target: Target) -> Reply | None:
        """What to fail with, if this write may have been made already."""
        if not (self._lost or self._faults):
            return None
        key = target.identity.idempotency_key
        if self._lost and target.alike in self._lost:
            earlier, reply = self._lost[target.alike]
            return None if key and key == earlier else reply
        faults = dict(self._faults)
        if not faults or _name(target) in faults or not _is_worth_holding(target):
            return None
        # A retry that starts over: from before a redirect, or from the first line of the tool.
        for made in (*self._first, *tuple(self._latest)):
            if made.alike == target.alike and not (key and key == made.identity.idempotency_key):
                return faults.popitem()[1]
        return None


def _name(target: Target) -> str:
    """A fault is common, and an SDK resends the same bytes, so a large body is not unpacked."""
    is_large = len(target.request.body or b"") > _LARGEST_UNPACKED
    return target.identity.exact if is_large else target.alike


def _page(url: str) -> str:
    with suppress(ValueError):
        url = urlsplit(url).path
    return unquote(url) or "/"


def _is_worth_holding(target: Target) -> bool:
    """Not a prompt, a sign-in or a search."""
    return not (target.model or _DOES_NO_HARM.search(target.identity.operation))
