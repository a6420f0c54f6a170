"""Setting a retirement's window, and the promises that it must keep."""

from msgspec.structs import replace

from lameduck.core.drafts.terms import Terms
from lameduck.core.times import MINUTE, SECOND, show_time

RETRY_ALLOWANCE = 10 * MINUTE


def default_cutoff(terms: Terms, deadline: int | None, now: int) -> int:
    cutoff = now if terms.cutoff is None else terms.cutoff
    return cutoff if deadline is None else min(cutoff, deadline)


def proposal(terms: Terms, promised: int | None, cutoff: int, now: int) -> int:
    """The first deadline that leaves every draft its lifetime, and the time for a retry."""
    still_admitted = terms.lifetime and cutoff > now and not terms.passed
    last = cutoff + (terms.lifetime or 0) if still_admitted else cutoff
    return -(-(max(last, promised or 0, now) + RETRY_ALLOWANCE) // SECOND) * SECOND


def rescheduled(terms: Terms, cutoff: int, deadline: int, now: int, *, reopen: bool) -> Terms:
    if cutoff > deadline:
        raise ValueError(
            f"The cutoff {show_time(cutoff)} is after the deadline {show_time(deadline)}."
        )
    passed, kept = terms.passed_at(now), 0
    ends = (("cutoff", terms.cutoff, cutoff), ("deadline", terms.deadline, deadline))
    for what, old, new in ends[:passed]:
        assert old is not None
        if new <= max(old, now):
            kept += 1
        elif reopen:
            break
        else:
            raise ValueError(
                f"The {what} of {terms.name} passed at {show_time(old)}, so a later one would "
                "reopen it. If that is meant, say so with --reopen (reopen=True)."
            )
    moved = replace(terms, cutoff=cutoff, deadline=deadline, passed=kept)
    return replace(moved, passed=moved.passed_at(now))
