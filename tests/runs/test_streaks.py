"""Three refusals in a row are a loss of what the calls had in common, and of nothing wider."""

import random

import pytest

import lameduck
from lameduck.api.adapters import access_of
from lameduck.capabilities import learning, widening
from lameduck.core.standing import WRITES_ONLY, Standing
from lameduck.core.streaks import MOST_KEPT, Subjects, extend, widest_loss
from lameduck.effects.blocking import drive
from lameduck.effects.flow import transact
from lameduck.store.database import Mode
from lameduck.testing import ManualClock


def loss(code):
    return Standing(granted=False, loss=code, source="answer")


def subjects(call, writes=False):
    """The call `a1` is one of the operation `a`."""
    return Subjects(call, f"s/{call[0]}", "s/*", writes=writes)


def lost_after(calls, code, writes=False, alone=False):
    """A call that ends in `+` works."""
    known, found = {}, None
    for call in calls.split():
        about = subjects(call.rstrip("+"), writes)
        if call.endswith("+"):
            known = {key: one for key, one in known.items() if key not in about.keys}
            continue
        changed = extend(known, about, loss(code), 0, alone=alone)
        known |= changed
        found = widest_loss(changed, about, loss(code), names_operation=False)
    return found


@pytest.mark.parametrize(
    ("calls", "code", "lost"),
    [
        ("a1 a2", "DENIED", None),
        ("a1 a1 a1", "DENIED", None),
        ("a1 a1 a1 a2", "DENIED", None),
        ("a1 a2 a1", "DENIED", "s/a"),
        ("a1 b1+ a2 b1+ a3", "DENIED", "s/a"),
        ("a1 a2 a9+ a3", "DENIED", None),
        ("a1 b1 c1", "DENIED", "s/*"),
        ("a1 b1 d1+ c1", "DENIED", None),
        ("a1 a2 a3 b1", "DENIED", None),
        ("a1 a1 a1", "CREDENTIAL_EXPIRED", "s/a"),
        ("a1 a1 b1", "CREDENTIAL_EXPIRED", "s/*"),
        ("a1 b1 c1", "QUOTA_EXHAUSTED", "s/*"),
        ("a1 a1 a1", "TOOL_RETIRED", None),
        ("a1 a2 a3", "TOOL_RETIRED", "s/a"),
        ("a1 b1 c1", "TOOL_RETIRED", None),
    ],
)
def test_what_refusals_in_a_row_lose(calls, code, lost):
    found = lost_after(calls, code)
    assert (found and found[0]) == lost
    assert lost_after(calls, code, alone=True) is None


def test_no_loss_covers_a_call_that_worked_within_the_last_three():
    chance = random.Random(14)
    for _ in range(500):
        calls = [chance.choice("abc") + chance.choice(["1", "2", "1+"]) for _ in range(8)] + ["a1"]
        if found := lost_after(" ".join(calls), chance.choice(["DENIED", "QUOTA_EXHAUSTED"])):
            covered = [call for call in calls if found[0] in ("s/*", f"s/{call[0]}")]
            assert len(covered) >= 3 and "+" not in "".join(covered[-3:]), calls


def test_denied_writes_leave_reads_alone(tmp_path):
    name, standing = lost_after("a1 b1 c1", "DENIED", writes=True)
    assert (name, standing.source) == ("s/*", WRITES_ONLY)
    with lameduck.Guard(tmp_path / "store.db") as guard:
        access = access_of(guard)
        seen = (access.caller, name, standing, access.clock.now())
        drive(transact(access.store, Mode.WRITE, learning.record, *seen))
        with pytest.raises(lameduck.Parked, match="several writes"), guard.run("r") as run:
            assert run.step("read", lameduck.tool("s/look", effect="read")(lambda: 1)) == 1
            run.step("write", lameduck.tool("s/send")(lambda: 2))


def test_processes_share_streaks_and_a_refused_call_is_tried_every_half_minute(store_url):
    clock, call = ManualClock(), subjects("a1")

    def attempt(works=False):
        with lameduck.Guard(store_url, clock=clock) as guard:
            access = access_of(guard)
            drive(widening.doubt(access, "s/*"))  # It takes a view, as a call's admission does.
            if drive(widening.holding(access, call)):
                return "held"
            ending = widening.worked(access, call) if works else None
            drive(ending or widening.refused(access, call, loss("DENIED")))
            return "sent"

    assert [attempt() for _ in range(4)] == ["sent"] * 3 + ["held"]
    clock.advance("30s")
    assert [attempt(), attempt()] == ["sent", "held"]
    clock.advance("30s")
    assert [attempt(works=True), attempt(), attempt()] == ["sent"] * 3


def test_only_the_latest_streaks_are_kept(tmp_path):
    with lameduck.Guard(tmp_path / "store.db") as guard:
        access = access_of(guard)
        for number in range(MOST_KEPT + 5):
            drive(widening.refused(access, subjects(f"a{number}"), loss("DENIED"), alone=True))
        assert len(access.last_view.streaks) == MOST_KEPT
        assert subjects(f"a{number}").keys[0] in access.last_view.streaks
