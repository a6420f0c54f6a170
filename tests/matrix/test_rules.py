"""What an operator sets holds at every entry point. Calls are counted where they arrive."""

from typing import NamedTuple

import pytest

import lameduck
from tests.matrix.differences import But, intended
from tests.matrix.entries import ENTRIES
from tests.matrix.entries.base import CALL, NEED, OK


class Rule(NamedTuple):
    given: list
    """Commands, or functions of the entry point. NAME is the capability, and ME the caller."""
    tries: int
    passes: int
    code: str | None = None
    """What the other tries are refused as."""
    begun: str | None = None
    """What the work did before the rule was set. Otherwise each try is new work."""
    but: tuple = ()


def reserved_by(caller):
    def open_a_run_that_needs_two(entry):
        guard = lameduck.Guard(entry.store, caller=entry.caller if caller == "ME" else caller)
        entry.this_cell.enter_context(guard)
        entry.this_cell.enter_context(guard.run(f"{entry.tool}-other", {entry.capability: 2}))

    return open_a_run_that_needs_two


def lease_two_to_bob(entry):
    life = entry.this_cell.enter_context(lameduck.Lifecycle(entry.store))
    life.lease("bob", {entry.capability: 2}, "5m")


def revoke_by_wildcard(entry):
    entry.command("revoke WILDCARD --new")
    entry.this_cell.callback(entry.command, "restore WILDCARD")


REVOKE = "revoke NAME --new"
DEADLINE = "retire NAME --deadline now --new"
CUTOFF = "retire NAME --cutoff now --deadline +2h --new"
LATER = "retire NAME --cutoff +8d --deadline +9d --new"
QUOTA = "quota NAME 3 --per 1h --new"
SPENT = "QUOTA_EXHAUSTED"

CONTRACT_IS_CLOSED = But("draft", code="DEPRECATED", because="a contract has one code for new work")
DRAFT_IS_CLOSED = But("draft", code="CLOSED_EXPORT_AVAILABLE", because="its owner can export it")
DRAFT_IS_EXPIRED = But("draft", code="EXPIRED_EXPORT_AVAILABLE", because="its owner can export it")
ALL_IS_NEW = But(
    "httpx", "requests", passes=0, code="DEPRECATED", because="outside a run, all work is new"
)
MOUNTS = ("mounted route", "mounted tool")
NOT_SEEN = {"passes": 0, "code": "DEPRECATED"}
UNRECORDED = But(*MOUNTS, **NOT_SEEN, because="a mount records callers only under a standing")
NEEDS_UNTOLD = But("provider", *MOUNTS, **NOT_SEEN, because="a provider sees only calls")
ONLY_LEASES = But(
    "provider", "draft", *MOUNTS, passes=3, because="a provider promises only by a lease"
)

# fmt: off
RULES = {
    #                                                                tries, passes, the rest
    "no rule":                     Rule([],                              2, 2),
    "revoked for all":             Rule([REVOKE],                        2, 0, "DENIED",
                                        but=(CONTRACT_IS_CLOSED,)),
    "revoked in mid-work":         Rule([REVOKE],                        1, 0, "DENIED",
                                        begun=CALL, but=(DRAFT_IS_CLOSED,)),
    "revoked for this caller":     Rule([f"{REVOKE} --caller ME"],       2, 0, "DENIED"),
    "revoked for another caller":  Rule([f"{REVOKE} --caller bob"],      2, 2),
    "revoked by wildcard":         Rule([revoke_by_wildcard],            2, 0, "DENIED"),
    "restored":                    Rule([REVOKE, "restore NAME"],        2, 2),

    "past the deadline":           Rule([DEADLINE],                      2, 0, "TOOL_RETIRED",
                                        but=(CONTRACT_IS_CLOSED,)),
    "past the deadline, used":     Rule([DEADLINE],                      1, 0, "TOOL_RETIRED",
                                        begun=CALL, but=(DRAFT_IS_EXPIRED,)),
    "past the cutoff, new":        Rule([CUTOFF],                        2, 0, "DEPRECATED"),
    "past the cutoff, used":       Rule([CUTOFF],                        1, 1,
                                        begun=CALL, but=(ALL_IS_NEW, UNRECORDED)),
    "past the cutoff, needed":     Rule([CUTOFF],                        1, 1,
                                        begun=NEED, but=(ALL_IS_NEW, NEEDS_UNTOLD)),
    "in a brownout":               Rule([f"{LATER} --brownout now/1h"],  2, 0, "RATE_LIMITED"),
    "before a brownout":           Rule([f"{LATER} --brownout +1d/1h"],  2, 2),

    "quota for each caller":       Rule([QUOTA],                        10, 3, SPENT),
    "quota for this caller":       Rule([f"{QUOTA} --caller ME"],        5, 3, SPENT),
    "quota for another caller":    Rule([f"{QUOTA} --caller bob"],       4, 4),
    "quota shared":                Rule([f"{QUOTA} --shared"],           5, 3, SPENT),
    "quota lifted":                Rule([QUOTA, "quota NAME --off"],     4, 4),
    "quota reserved by my run":    Rule([QUOTA, reserved_by("ME")],      4, 1, SPENT,
                                        but=(ONLY_LEASES,)),
    "quota reserved by bob's run": Rule([f"{QUOTA} --shared", reserved_by("bob")],
                                                                         4, 1, SPENT,
                                        but=(ONLY_LEASES,)),
    "quota promised to a lease":   Rule([f"{QUOTA} --shared", lease_two_to_bob],
                                                                         4, 1, SPENT),
}
# fmt: on


@pytest.mark.parametrize("row", RULES)
@pytest.mark.parametrize("name", ENTRIES)
def test_a_rule_holds(entry, name, row):
    rule = intended(RULES[row], name)
    before = []

    def set_the_rule():
        for given in rule.given:
            given(entry) if callable(given) else entry.command(given)
        before.append(entry.received())

    if rule.begun:
        answers = [entry.attempt(entry.tool, rule.begun, set_the_rule, CALL)]
    else:
        set_the_rule()
        answers = [entry.attempt(f"{entry.tool}-{n}", CALL) for n in range(rule.tries)]

    assert answers == [OK] * rule.passes + [rule.code] * (rule.tries - rule.passes)
    assert [entry.received() - rule.passes] == before
