import math
import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lameduck import Action, Policy, Standing, assess
from lameduck import DeprecationVerdict as Ends
from lameduck import DowngradeVerdict as Loss
from lameduck.core.estimate import Pace

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def one(calls, *standings, **options):
    return assess({"a": calls}, {"a": list(standings)}, now=NOW, **options)


def test_with_no_known_end_and_fresh_evidence_work_proceeds():
    verdict = one(3, Standing())
    assert (verdict.action, verdict.code, verdict.findings) == (Action.PROCEED, None, ())
    assert verdict.deprecation == {"a": Ends.NO_DEPRECATION}
    assert verdict.downgrade == {"a": Loss.CAPABILITIES_STABLE}


@pytest.mark.parametrize(
    ("seconds", "expected", "code"),
    [
        (110.000001, Ends.CAN_COMPLETE, None),
        (110, Ends.DEPRECATION_IMMINENT, "HANDOFF_REQUIRED"),
        (0.000001, Ends.DEPRECATION_IMMINENT, "HANDOFF_REQUIRED"),
        (0, Ends.RETIRED, "TOOL_RETIRED"),
    ],
)
def test_ten_default_steps_and_the_margin_must_end_strictly_before_the_deadline(
    seconds, expected, code
):
    verdict = one(10, Standing(deadline=at(seconds)))
    assert (verdict.deprecation["a"], verdict.code) == (expected, code)


def test_a_committed_handoff_turns_imminent_into_handoff_required():
    verdict = one(10, Standing(deadline=at(30), successor="b"), handoff_committed=True)
    assert verdict.deprecation["a"] is Ends.HANDOFF_REQUIRED
    assert verdict.successor == "b"
    assert "Use b instead" in verdict.directive


@pytest.mark.parametrize(
    "make",
    [
        lambda: Standing(remaining=math.nan),
        lambda: Standing(remaining=math.inf),
        lambda: Standing(remaining=-1),
        lambda: Standing(remaining=True),
        lambda: Standing(granted="no"),
        lambda: Standing(deadline=datetime(2030, 1, 1)),  # noqa: DTZ001
        lambda: Standing(deadline=1893456000),
        lambda: Standing(limit=5, per=0),
        lambda: Standing(loss="OOPS"),
        lambda: Policy(margin=-1),
        lambda: Policy(margin=math.nan),
        lambda: Policy(duration=0),
        lambda: Policy(per_step=math.inf),
        lambda: Policy(max_wait="soon"),
        lambda: Policy(concurrency=0),
        lambda: Policy(accept_risk=True),
        lambda: assess("a", {}, now=NOW),
        lambda: assess({"a": -1}, {}, now=NOW),
        lambda: assess({"a": 1.5}, {}, now=NOW),
        lambda: assess({"a": 1}, {"a": True}, now=NOW),
        lambda: assess({"a": 1}, {}, now=NOW, depends_on="a"),
        lambda: assess({"a": 1}, {}, now=NOW, in_flight=""),
        lambda: assess({"a": 1}, {}, now=datetime(2030, 1, 1)),  # noqa: DTZ001
    ],
)
def test_values_that_mean_nothing_are_refused(make):
    with pytest.raises((TypeError, ValueError)):
        make()


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "50s (default)"),
        ({"policy": Policy(per_step="1m")}, "10m (declared)"),
        ({"policy": Policy(duration="7m")}, "7m (declared)"),
        ({"policy": Policy(per_step="1m", concurrency=10)}, "1m (declared)"),
        ({"policy": Policy(per_step="1m", concurrency=3)}, "4m (declared)"),
        ({"durations": {"a": [2] * 20}}, "20s (learned)"),
        ({"durations": {"a": [2] * 20 + [3600]}}, "20s (learned)"),
        ({"durations": {"a": [3600, 2, 3600]}}, "10h (default)"),
        ({"durations": {"a": [0.1, 0.1]}}, "50s (default)"),
        ({"durations": {"a": [60, 60]}}, "10m (default)"),
        ({"policy": Policy(per_step="1m"), "durations": {"a": [2] * 20}}, "10m (declared)"),
    ],
)
def test_the_finding_gives_the_duration_and_where_it_came_from(options, says):
    assert says in one(10, Standing(deadline=at(3600)), **options).findings[0].message


@pytest.mark.parametrize("calls", [1, 10, 100, 1000])
@pytest.mark.parametrize("spread", [0.3, 1.0])
def test_a_learned_duration_is_seldom_overrun(calls, spread):
    draw = random.Random(calls)
    overruns = 0
    for _ in range(200):
        past = [int(1e6 * draw.lognormvariate(0, spread)) for _ in range(128)]
        real = sum(1e6 * draw.lognormvariate(0, spread) for _ in range(calls))
        overruns += real > Pace(past).total(calls)
    assert overruns <= 6


def test_the_other_steps_of_a_run_take_time_too():
    verdict = assess({"a": 1, "b": 100}, {"a": Standing(deadline=at(300))}, now=NOW)
    assert verdict.code == "HANDOFF_REQUIRED"


@pytest.mark.parametrize("extra", ["in_flight", "undo"])
def test_calls_in_flight_and_undos_count(extra):
    standing = Standing(deadline=at(71))
    assert one(2, standing).action is Action.PROCEED
    assert one(2, standing, **{extra: {"a": 1}}).action is Action.HAND_OFF
    assert one(2, Standing(remaining=2), **{extra: {"a": 1}}).code == "QUOTA_EXHAUSTED"


@pytest.mark.parametrize(
    "standing",
    [
        Standing(deadline=at(-1)),
        Standing(deadline=at(1)),
        Standing(granted=False),
        Standing(remaining=0),
        Standing(withdrawing=True),
        Standing(cutoff=at(-1)),
    ],
)
def test_a_run_with_nothing_left_to_do_is_not_stopped(standing):
    assert one(0, standing, policy=Policy(require_monitoring=True)).action is Action.PROCEED


def test_an_unknown_date_and_a_withdrawal_under_way_are_both_ends():
    hinted, going = one(1, Standing(deprecated=True)), one(1, Standing(withdrawing=True))
    assert (hinted.action, hinted.deprecation["a"]) == (Action.PROCEED, Ends.CAN_COMPLETE)
    assert (going.action, going.deprecation["a"]) == (Action.HAND_OFF, Ends.DEPRECATION_IMMINENT)


def test_after_a_cutoff_only_work_that_already_depends_on_it_goes_on():
    standing = Standing(cutoff=NOW, deadline=at(3600))
    assert one(1, standing).code == "DEPRECATED"
    assert one(1, standing, depends_on={"a"}).action is Action.PROCEED
    assert one(1, Standing(cutoff=at(1), deadline=at(3600))).action is Action.PROCEED


def test_an_announced_loss_still_stops_the_work():
    verdict = one(1, Standing(granted=False), Standing(granted=False, source="notice"))
    assert (verdict.code, verdict.downgrade["a"]) == ("DENIED", Loss.NOTIFICATION_RECEIVED)


def test_silent_is_lost_minus_announced():
    notice, cut = Standing(granted=False, source="notice"), Standing(limit=1, cut_from=9)
    assert one(1, cut, notice).downgrade["a"] is Loss.DOWNGRADE_DETECTED
    early = Standing(deadline=at(999), source="notice")
    assert one(1, Standing(granted=False), early).downgrade["a"] is Loss.DOWNGRADE_DETECTED


def test_a_future_loss_and_a_credential_that_does_not_renew_are_deadlines():
    notice = Standing(deadline=at(100), loss="DENIED", source="notice")
    assert (one(1, notice).code, one(50, notice).code) == (None, "HANDOFF_REQUIRED")
    assert assess({"a": 1}, {"a": notice}, now=at(100)).code == "DENIED"
    token = Standing(credential_expires=at(3600))
    assert one(1, token, policy=Policy(duration="70m")).code == "HANDOFF_REQUIRED"
    assert assess({"a": 1}, {"a": token}, now=at(3600)).code == "CREDENTIAL_EXPIRED"


def test_a_quota_whose_resets_come_soon_enough_lets_the_work_start():
    assert one(2000, Standing(limit=500, per=60)).action is Action.PROCEED
    empty = one(2000, Standing(remaining=0, limit=500, per=60, resets_at=at(20)))
    assert (empty.action, empty.retry_at) == (Action.WAIT, at(20))


def test_a_quota_whose_resets_come_too_late_parks_with_the_time_to_retry():
    quota = Standing(remaining=50, limit=100, per=3600, resets_at=at(1800))
    verdict = one(100, quota)
    assert (verdict.code, verdict.retry_at) == ("QUOTA_EXHAUSTED", at(1800))
    more_than_a_window = one(500, quota)
    assert (more_than_a_window.code, more_than_a_window.retry_at) == ("QUOTA_EXHAUSTED", None)
    soon = one(500, Standing(remaining=100, limit=100, per=3600, resets_at=at(10)))
    assert soon.code == "QUOTA_EXHAUSTED"


def test_waiting_for_quota_uses_up_time_before_a_deadline():
    quick = Policy(per_step=0.001)
    assert one(2000, Standing(limit=500, per=60, deadline=at(200)), policy=quick).stops
    assert not one(2000, Standing(limit=500, per=60, deadline=at(250)), policy=quick).stops


def test_other_runs_needs_come_off_the_quota():
    assert one(40, Standing(remaining=100), reserved={"a": 60}).action is Action.PROCEED
    assert one(40, Standing(remaining=100), reserved={"a": 61}).code == "QUOTA_EXHAUSTED"


def test_losing_what_is_not_needed_is_found_and_stops_nothing():
    verdict = assess({"a": 1}, {"a": Standing(), "b": Standing(granted=False)}, now=NOW)
    assert (verdict.action, verdict.downgrade["b"]) == (Action.PROCEED, Loss.DOWNGRADE_DETECTED)


@pytest.mark.parametrize("standings", [[], [Standing(observed_at=at(-301))]])
def test_missing_or_old_evidence_is_neither_stable_nor_lost(standings):
    verdict = one(1, *standings)
    assert (verdict.action, verdict.downgrade["a"]) == (Action.PROCEED, Loss.NO_MONITORING)
    assert one(1, *standings, policy=Policy(require_monitoring=True)).code == "NO_MONITORING"


def test_an_accepted_risk_overrides_doubt_and_never_a_known_loss():
    policy = Policy(accept_risk="a drill", require_monitoring=True)
    doubtful = one(10, Standing(deadline=at(5), source="operator"), policy=policy)
    assert doubtful.action is Action.PROCEED
    assert all("a drill" in finding.message for finding in doubtful.findings)
    for known in (Standing(granted=False), Standing(deadline=NOW), Standing(remaining=1)):
        assert one(10, known, policy=policy).stops


def test_one_problem_never_hides_another():
    standings = {"a": Standing(deadline=at(5), remaining=1), "b": Standing(granted=False)}
    verdict = assess({"a": 5, "b": 1}, standings, now=NOW)
    assert [f.code for f in verdict.findings] == ["DENIED", "HANDOFF_REQUIRED", "QUOTA_EXHAUSTED"]
    assert verdict.action is Action.HALT


times = st.none() | st.integers(-100, 4000).map(at)
standings = st.builds(
    Standing,
    granted=st.booleans(),
    remaining=st.none() | st.integers(0, 50),
    limit=st.none() | st.integers(0, 50),
    per=st.sampled_from([None, 1, 60, 3600]),
    resets_at=times,
    deadline=times,
    cutoff=times,
)


@given(standings, st.integers(0, 100), st.integers(0, 100))
def test_more_work_never_fits_where_less_does_not(standing, calls, more):
    assert one(calls + more, standing).stops >= one(calls, standing).stops


def test_what_several_capabilities_share_is_said_once():
    ends = {name: Standing(deadline=at(30)) for name in ("pay", "refund", "void")}
    ends["look"] = Standing(deadline=at(31))
    directive = assess(dict.fromkeys(ends, 1), ends, now=NOW).directive
    assert directive.count("does not fit") == 2
    assert "does not fit. The same holds for refund, void. look ends" in directive
