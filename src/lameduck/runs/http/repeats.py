"""Which of a write step's requests could make something happen twice."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote, urljoin, urlsplit

from lameduck.core.patterns import regex
from lameduck.core.responses import generated
from lameduck.runs.http.draws import Draws
from lameduck.runs.http.impatience import Impatience
from lameduck.runs.http.replies import Reply
from lameduck.runs.http.target import Target

_KEPT = 4
"""Of the writes that worked, so many of the first and of the latest. Each holds its body."""
_KEPT_FAILED = 64
_LARGEST_UNPACKED = 2**20
_DOES_NO_HARM = regex(r"(?i)/_?(?:auth|authenticate|log.?in|sign.?in|search)/?$")


class SentWrites:
    def __init__(self, draws: Draws, impatience: Impatience) -> None:
        self._draws, self._impatience = draws, impatience
        self._failed: deque[tuple[Target, str]] = deque(maxlen=_KEPT_FAILED)
        """The latest writes that were lost or met a fault, each with what it is known as."""
        self._lost: dict[str, tuple[str | None, Reply]] = {}
        """The writes whose answers were lost, each with its idempotency key."""
        self._first: list[Target] = []
        self._latest: deque[Target] = deque(maxlen=_KEPT)
        self._faults: dict[str, Reply] = {}
        """Since the last write that worked, the requests that met what a retry is made for."""

    def lost(self, target: Target, reply: Reply) -> None:
        self._lost[self._known_as(target)] = (target.identity.idempotency_key, reply)
        self._expect_a_retry(target)

    def met_a_fault(self, target: Target, reply: Reply) -> None:
        if self._first:
            self._faults[self._name(target)] = reply
            self._expect_a_retry(target)

    def worked(self, target: Target) -> None:
        if self._faults and target.writes and _is_worth_holding(target):
            self._faults = {}
        if self._faults:
            self._faults.pop(self._name(target), None)
            self._faults.pop(_page(target.request.url), None)
        if target.writes:
            (self._first if len(self._first) < _KEPT else self._latest).append(target)
            self._impatience.worked(target)

    def redirected(self, target: Target, status: int, location: str) -> None:
        """Until it is followed, the tool may take the redirect of a write for a failure."""
        if target.writes and status in (301, 302, 303):
            with suppress(ValueError):
                location = urljoin(target.request.url, location)
            self._faults[_page(location)] = Reply(status)

    def repeats(self, target: Target) -> Reply | None:
        """What to fail with, if this write may have been made already."""
        unseen = self._impatience.writes()
        if unseen and _is_worth_holding(target) and self._doubles_any(target, unseen):
            return Reply(None)
        if not (self._lost or self._faults):
            return None
        key = target.identity.idempotency_key
        if self._lost and (name := self._known_as(target)) in self._lost:
            earlier, reply = self._lost[name]
            return None if key and key == earlier else reply
        faults = dict(self._faults)
        if not faults or self._name(target) in faults or not _is_worth_holding(target):
            return None
        # A retry that starts over: from before a redirect, or from the first line of the tool.
        made = (*self._first, *tuple(self._latest))
        return faults.popitem()[1] if self._doubles_any(target, made) else None

    def _doubles_any(self, target: Target, made: Iterable[Target]) -> bool:
        key = target.identity.idempotency_key
        return any(
            old.alike == target.alike or self._rebuilds(target, old)
            for old in made
            if not (key and key == old.identity.idempotency_key)
        )

    def _expect_a_retry(self, target: Target) -> None:
        self._draws.start()
        if target.writes and not _is_large(target):
            self._failed.append((target, self._known_as(target)))

    def _known_as(self, target: Target) -> str:
        """A write that was built anew has the name of its first try."""
        tries = (name for old, name in tuple(self._failed) if self._rebuilds(target, old))
        return next(tries, target.alike)

    def _name(self, target: Target) -> str:
        """A fault is common, and an SDK resends the same bytes, so a large body is not unpacked."""
        return target.identity.exact if _is_large(target) else self._known_as(target)

    def _rebuilds(self, new: Target, old: Target) -> bool:
        if new.identity.operation != old.identity.operation or _is_large(new) or _is_large(old):
            return False
        return generated.is_rebuilt(old.built, new.built, self._draws.spelled())


def _is_large(target: Target) -> bool:
    return len(target.request.body or b"") > _LARGEST_UNPACKED


def _page(url: str) -> str:
    with suppress(ValueError):
        url = urlsplit(url).path
    return unquote(url) or "/"


def _is_worth_holding(target: Target) -> bool:
    """Not a prompt, a sign-in or a search."""
    return not (target.model or _DOES_NO_HARM.search(target.identity.operation))
