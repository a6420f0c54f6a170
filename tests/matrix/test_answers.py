"""An answer to a write means the same at every entry point that can meet it."""

from typing import NamedTuple

import pytest

from tests.matrix import services
from tests.matrix.differences import But, intended
from tests.matrix.entries import ENTRIES
from tests.matrix.entries.base import OK

SENT, REPLAYED, HELD = "sent", "replayed", "held"


class Answer(NamedTuple):
    state: str
    """Of the step, as an operator sees it."""
    again: str
    """What becomes of the same call once the service is mended and any loss is lifted."""
    but: tuple = ()


PROXIES = ("stdio proxy", "listening proxy")
NO_KEYS = But(*PROXIES, again=SENT, because="a call has no key, so a repeat is a new call")
MODEL_CHOOSES = But(*PROXIES, state="failed", again=SENT, because="a model has read the error")
MODEL_HAS_READ = But(
    "MCP client for a model",
    state="failed",
    again=REPLAYED,
    because="a model has read the error, and a resumed run takes the path that it took before",
)
AGENT_HAS_READ = But("agent", state="failed", again=REPLAYED, because=MODEL_HAS_READ.because)
AGENT_GAVE_UP = But("agent", state="failed", because="the model ended, so the call is made again")

# fmt: off
ANSWERS = {
    # worked
    services.WORKS:             Answer("done",     REPLAYED, but=(NO_KEYS,)),
    # was refused
    services.NO_CONNECTION:     Answer("not_done", SENT, but=(AGENT_GAVE_UP,)),
    services.PROVIDER_REFUSES:  Answer("not_done", SENT),
    services.RATE_LIMIT:        Answer("not_done", SENT),
    services.INVALID_ARGUMENTS: Answer("not_done", SENT),
    services.OVERLOADED:        Answer("not_done", SENT, but=(AGENT_GAVE_UP,)),
    services.SAYS_UNSENT:       Answer("not_done", SENT),
    services.SAYS_DENIED:       Answer("not_done", SENT),
    services.SAYS_EXPIRED:      Answer("not_done", SENT),
    # was lost
    services.SAYS_LOST:         Answer("unknown",  HELD),
    services.NO_ANSWER:         Answer("unknown",  HELD),
    services.KILLED:            Answer("unknown",  HELD),
    services.HTTP_5XX:          Answer("unknown",  HELD),
    # failed
    services.PARTLY_DONE:       Answer("unknown",  HELD, but=(AGENT_HAS_READ,)),
    services.ERROR:             Answer("unknown",  HELD,
                                       but=(MODEL_CHOOSES, MODEL_HAS_READ, AGENT_HAS_READ)),
    services.PASSES_ON:         Answer("unknown",  HELD, but=(MODEL_CHOOSES, MODEL_HAS_READ)),
    services.RPC_ERROR:         Answer("unknown",  HELD, but=(MODEL_CHOOSES,)),
}
# fmt: on

CELLS = [(name, kind) for name in ENTRIES for kind in ANSWERS if kind in ENTRIES[name].kinds]


def what_became_of(second, first):
    if second.arrived:
        return SENT if (second.arrived, second.answer) == (1, OK) else second
    if second.answer == "OUTCOME_UNKNOWN":
        return HELD
    return REPLAYED if second.answer == first.answer else second


@pytest.mark.parametrize(("name", "kind"), CELLS)
def test_an_answer_is_recorded_and_decides_the_repeat(entry, name, kind):
    answer = intended(ANSWERS[kind], name)

    first, second = entry.twice(kind)

    assert first.arrived == (0 if kind == services.NO_CONNECTION else 1), first
    passed_on_unmarked = kind == services.SAYS_EXPIRED and name != "MCP client"
    assert (first.answer == OK) == (kind == services.WORKS or passed_on_unmarked), first
    assert (first.state, what_became_of(second, first)) == (answer.state, answer.again), first
    assert second.state == ("done" if answer.again == SENT else answer.state)
