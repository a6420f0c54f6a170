"""A job asks a tool's verify about a lost answer, and goes on without a person or a pass."""

import pytest

import lameduck
from tests.jobs.conftest import both_drivers, parked


class Bank:
    """Its first payments get no answer. Each lands after so many seconds, or never."""

    def __init__(self, clock, *landings, error=TimeoutError, **options):
        self.clock, self.began, self.sent, self.landing = clock, clock(), [], {}
        self.asked = lambda: None
        landings = list(landings)

        @lameduck.tool("bank", verify=self.find, undo=lambda paid: None, **options)
        def pay(bill):
            self.sent.append((bill, self.now))
            if not landings:
                return f"paid {bill}"
            if (after := landings.pop(0)) is not None:
                self.landing[bill] = self.now + after
            raise error

        self.pay = pay

    @property
    def now(self):
        return (self.clock() - self.began).total_seconds()

    def find(self, bill):
        self.asked()
        return f"found {bill}" if self.landing.get(bill, 1e9) <= self.now else None

    async def pay_both(self, run):
        return [await run.step(bill, self.pay, bill) for bill in "ab"]

    async def pay_together(self, run):
        async with run.together({"bank": 2}):
            return await self.pay_both(run)


def job_of(agent, body, **options):
    async def bills(run):
        return await body(run)

    return agent.job(bills, **options)


@pytest.mark.parametrize("body", ["pay_both", "pay_together"])
@pytest.mark.parametrize(
    ("lands", "first", "sent"),
    [
        (0, "found a", [("a", 1), ("b", 2)]),
        (5, "found a", [("a", 1), ("b", 8)]),
        (299, "found a", [("a", 1), ("b", 302)]),
        (None, "paid a", [("a", 1), ("a", 302), ("b", 303)]),
    ],
)
@both_drivers
def test_a_lost_write_is_sent_again_only_once_it_can_no_longer_land(
    drill, agent, body, lands, first, sent
):
    bank = Bank(drill.clock, lands)
    job = job_of(agent, getattr(bank, body), needs={"bank": 2}, max_wait="5m")
    assert job("run") == job("run") == [first, "paid b"]
    assert (bank.sent, agent.alerts) == (sent, [])


@pytest.mark.parametrize(
    ("tool", "policy"), [({}, {}), ({"lands_within": "1h"}, {"max_wait": "5m"})]
)
def test_a_longer_wait_parks_the_job_until_a_no_counts(drill, agent, tool, policy):
    bank = Bank(drill.clock, None, **tool)
    stop = parked(job_of(agent, bank.pay_both, **policy), "run")
    assert (stop.code, bank.now, agent.states()) == ("OUTCOME_UNKNOWN", 1, {})
    drill.clock.set(stop.retry_at)
    assert agent.states() == {"run": "finished"}
    assert [bill for bill, _ in bank.sent] == ["a", "a", "b"]


def test_a_second_loss_ends_the_entry(drill, agent):
    bank = Bank(drill.clock, None, None, lands_within="1m")
    with pytest.raises(TimeoutError):
        job_of(agent, bank.pay_both)("run")
    assert agent.states(after=120) == {"run": "finished"}
    assert [bill for bill, _ in bank.sent] == ["a", "a", "a", "b"]


@pytest.mark.parametrize(("error", "policy"), [(KeyError, {}), (TimeoutError, {"retries": False})])
def test_another_error_or_a_job_without_retries_raises_at_once(drill, agent, error, policy):
    bank = Bank(drill.clock, 0, error=error)
    with pytest.raises(error):
        job_of(agent, bank.pay_both, **policy)("run")
    assert bank.sent == [("a", 1)]


def test_a_verify_that_fails_parks_the_job_and_is_asked_again_later(drill, agent):
    bank = Bank(drill.clock, 0)
    bank.asked = lambda: 1 / 0
    assert "Its verify failed" in str(parked(job_of(agent, bank.pay_both), "run"))
    bank.asked = lambda: None
    assert agent.states(after=3600) == {"run": "finished"}
    assert [bill for bill, _ in bank.sent] == ["a", "b"]


def test_the_wait_does_not_count_as_the_time_that_a_step_takes(drill, agent):
    bank = Bank(drill.clock, None)
    job = job_of(agent, bank.pay_both, max_wait="5m")
    job("first")
    drill.operator.retire("bank", deadline=drill.clock.after("80s"), new=True)
    assert job("second") == ["paid a", "paid b"]


@pytest.mark.parametrize("happened", [True, False])
def test_a_lost_undo_is_settled_too_and_leaves_no_group_half_done(drill, agent, happened):
    refunds = []

    @lameduck.tool("shop.refund", verify=lambda paid: bool(refunds), lands_within="1m")
    def refund(paid):
        refunds.append(paid)

    @lameduck.tool("shop.pay", undo=refund)
    def pay():
        return "paid"

    @agent.job
    async def order(run):
        async with run.together({"shop.pay": 2}):
            await run.step("first", pay)
            await run.step("second", pay)

    drill.revoke("shop.pay", at_call=2)
    drill.lose_answer("shop.refund", happened=happened)
    stop = parked(order, "run")
    assert (stop.code, refunds) == ("DENIED", ["paid"])
    assert not stop.handoff.half_done_groups and not stop.handoff.unknown
