"""What a guarded client remembers between its requests."""

import threading
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from lameduck.capabilities.access import Access, View
from lameduck.core.evidence import COUNT, SCHEDULE, Evidence
from lameduck.core.responses import Rule
from lameduck.core.responses.requests import MODELS, is_endpoint
from lameduck.runs.http.announcements import Announcements
from lameduck.runs.http.holds import Holds, Key
from lameduck.runs.http.replies import Reply

MOST_OPERATIONS = 256
"""Endpoints of one capability, and models, that get a standing of their own in the store."""
_MOST_REMEMBERED = 1024
_LARGEST_REPLY = 4096
_MOST_STRAYS = 64


class Stored(NamedTuple):
    """What the store holds on one capability, as far as a request has to know before it asks."""

    gated: bool
    endpoints_gated: bool
    has_room: bool
    sunset: Evidence | None


class Client:
    def __init__(self, capability: str | None, rules: tuple[Rule, ...]) -> None:
        self.capability, self.rules = capability, rules
        self.holds = Holds()
        self.announcements = Announcements()
        self.testing: WeakValueDictionary[tuple[str, str], Any] = WeakValueDictionary()
        """By caller and capability, the request that is under way to see if a loss holds."""
        self.mentioned: set[tuple[str, str]] = set()
        """The callers and capabilities that it has made known to the store."""
        self.looked: tuple[Access | None, int] = (None, 0)
        self.replies: dict[Key, Reply] = {}
        """How the service refused, so that a request that is held back can fail alike."""
        self.strays: dict[object, int] = {}
        """When the latest writes began that came from a thread outside any step, unless refused."""
        self._view: tuple[View | None, dict[str, Stored]] = (None, {})

    def stored(self, view: View, name: str) -> Stored:
        seen, answers = self._view
        if seen is not view or len(answers) > _MOST_REMEMBERED:
            _, answers = self._view = (view, {})
        if name not in answers:
            own = view.of(name).evidence
            endpoints = [found for n, found in view.by_name.items() if is_endpoint(n, name)]
            models = sum(other.startswith(MODELS) for other in view.by_name)
            answers[name] = Stored(
                gated=any(map(gates, own)),
                endpoints_gated=any(gates(one) for found in endpoints for one in found),
                has_room=max(len(endpoints), models) < MOST_OPERATIONS,
                sunset=next((one for one in own if one.standing.source == SCHEDULE), None),
            )
        return answers[name]

    def note_stray(self, request: object, now: int) -> None:
        """A tool may have started the thread, and its step's context does not reach there."""
        if threading.current_thread() is not threading.main_thread():
            self.strays[request] = now
            for old in list(self.strays)[:-_MOST_STRAYS]:
                self.strays.pop(old, None)

    def keep_reply(self, key: Key, reply: Reply) -> None:
        if len(self.replies) > _MOST_REMEMBERED:
            self.replies.clear()
        self.replies[key] = reply if len(reply.body) <= _LARGEST_REPLY else Reply(reply.status)


def gates(evidence: Evidence) -> bool:
    """An observed count or sunset may be another endpoint's, so only plans heed it.

    A model's count is its own.
    """
    standing = evidence.standing
    if standing.source == COUNT and evidence.capability.startswith(MODELS):
        return True
    return not (standing.observed and standing.granted)
