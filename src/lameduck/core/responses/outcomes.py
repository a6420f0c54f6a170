"""From what an answer says to its row in the table of outcomes."""

from lameduck.core.outcomes import Outcome
from lameduck.core.responses.reading import Kind, Reading


def outcome_of(reading: Reading) -> Outcome:
    if reading.kind is Kind.OK:
        return Outcome.WORKED
    if reading.refused:
        return Outcome.REFUSED
    return Outcome.LOST if reading.kind is Kind.TRANSIENT else Outcome.FAILED
