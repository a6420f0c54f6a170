"""How long what keeps failing is left alone: a job, or the delivery of an alert."""

from lameduck.core.evidence import back_off

MOST_TRIES = 10
"""A job that gets no further in so many entries, which takes about two hours, needs a person."""


def pause(tries: int) -> int:
    """The first failure is tried again at once, the next after half a minute, and so on."""
    return back_off(tries - 1) if tries > 1 else 0
