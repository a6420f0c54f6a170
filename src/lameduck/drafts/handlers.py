"""The drafts whose handlers the running code is part of. To wait for one is to wait for itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lameduck.effects import blocks

_handled: ContextVar[tuple[set[str], ...]] = ContextVar("lameduck.handled", default=())
"""Each set is emptied when its handler ends, since the tasks that it started may outlive it."""


@contextmanager
def handling(draft: str) -> Iterator[None]:
    blocks.follow({"threading"})
    mark = {draft}
    _handled.set((mark, *filter(None, _handled.get())))
    try:
        yield
    finally:
        mark.clear()


def is_inside(draft: str) -> bool:
    return any(draft in mark for mark in _handled.get())


def worked_for() -> set[str]:
    """Also by a thread that a handler gave work."""
    return set().union(*_handled.get(), *blocks.here().variables.get(_handled, ()))
