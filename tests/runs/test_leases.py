import contextlib

import pytest

import lameduck
from lameduck import Lost, NothingHappened, Operator, Parked, Refused

CUTS = {
    "revocation": lambda operator, clock: operator.revoke("seats", new=True),
    "quota cut": lambda operator, clock: operator.quota("seats", 0, per="1d", new=True),
    "retirement": lambda operator, clock: operator.retire("seats", deadline=clock(), new=True),
}


class Seats:
    """A provider with a store of its own, whose operator cuts before the Nth request."""

    def __init__(self, world, folder, cut=None, at=None, run="run"):
        self.run = run
        self.world, self.cut, self.at = world, cut, at
        self.life = lameduck.Lifecycle(folder / "provider.db", clock=world.clock)
        self.operator = Operator(folder / "provider.db", clock=world.clock)
        self.booked, self.asked, self.requests, self.told = [], [], 0, None
        self.book = lameduck.tool("seats", undo=self._cancel)(self._book)
        world.guards += [self.life, self.operator]

    def _request(self):
        if self.requests == self.at:
            self.told = CUTS.get(self.cut, self.cut)(self.operator, self.world.clock)
        self.requests += 1

    def _admit(self):
        self._request()
        try:
            self.life.admit("ada", "seats", lease=lameduck.current_step().lease)
        except Refused as refused:
            raise Lost(refused.code) from None

    def _book(self, seat):
        self._admit()
        if seat == "taken":
            raise NothingHappened
        self.booked.append(seat)
        return seat

    def _cancel(self, seat):
        self._admit()
        self.booked.remove(seat)

    def lease(self, calls, seconds, renews):
        self._request()
        self.asked.append(calls["seats"])
        return self.life.lease("ada", calls, seconds, renews)

    def release(self, lease):
        self.life.release("ada", lease)

    def open_leases(self):
        return self.operator.retire("seats", deadline=self.world.clock(), dry_run=True).leased

    async def order(self, seats="abc", planned=True, between=lambda seat: None, leased=True):
        if leased:
            self.world.guard.lease_from("seats", self)
        needs = {"seats": len(seats)} if planned else None
        async with self.world.run(self.run, needs) as run, run.together():
            for seat in seats:
                between(seat)
                await run.step(seat, self.book, seat)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("last", ["c", "taken"])
async def test_with_a_lease_a_cut_at_any_point_leaves_the_group_whole_or_undone(
    world, tmp_path, cut, last
):
    for at in range(6):
        world.restart(caller=f"agent {at}")
        seats = Seats(world, tmp_path / str(at), cut, at, run=f"run {at}")
        with contextlib.suppress(Parked, NothingHappened):
            await seats.order(["a", "b", last])
        assert seats.booked == (["a", "b", "c"] if at and last == "c" else [])
        assert seats.open_leases() is None


@pytest.mark.parametrize("cut", CUTS)
async def test_without_a_lease_the_run_is_parked_and_resumable(world, tmp_path, cut):
    seats = Seats(world, tmp_path, cut, 2)
    with pytest.raises(Parked) as parked:
        await seats.order(leased=False)
    assert (seats.booked, parked.value.handoff.half_done_groups) == (["a", "b"], ["a"])
    assert "best effort" in str([receipt.facts for receipt in world.receipts()])
    seats.operator.restore("seats")
    seats.operator.cancel_retirement("seats")
    seats.operator.quota("seats", 10, per="1d")
    world.clock.advance("1h")
    await seats.order(leased=False)
    assert seats.booked == ["a", "b", "c"]


async def test_the_operator_is_told_how_long_a_cut_waits(world, tmp_path):
    seats = Seats(world, tmp_path, "revocation", 2)
    await seats.order()
    waits = seats.told.leased
    assert (waits.leases, waits.calls, waits.until) == (1, 5, world.clock.after(182))
    assert "best effort" not in str([receipt.facts for receipt in world.receipts()])


async def test_closing_as_unsafe_wins_at_once(world, tmp_path):
    seats = Seats(world, tmp_path, lambda op, _: op.revoke("seats", unsafe=True, new=True), 2)
    with pytest.raises(Parked, match="DENIED"):
        await seats.order()
    assert (seats.booked, seats.requests) == (["a"], 3)


async def test_a_leased_group_goes_on_though_its_probe_sees_the_loss(world, tmp_path):
    seats = Seats(world, tmp_path, "revocation", 2)
    world.guard.watch("seats", lambda: seats.told is None)
    await seats.order(between=lambda seat: world.clock.advance(2))
    assert seats.booked == ["a", "b", "c"]
    with pytest.raises(Parked, match="DENIED"):
        await world.batch(seats.book, 1, "next")


async def test_a_group_that_outgrows_its_lease_renews_it_or_is_undone_under_it(world, tmp_path):
    seats = Seats(world, tmp_path, "revocation", 4)
    with pytest.raises(Parked, match="will not promise"):
        await seats.order(planned=False)
    assert (seats.asked, seats.booked) == ([2, 3, 4], [])


async def test_a_slow_group_is_undone_before_a_lease_that_cannot_be_renewed_ends(world, tmp_path):
    seats = Seats(world, tmp_path, "revocation", 2)
    with pytest.raises(Parked, match="will not promise"):
        await seats.order(between=lambda seat: seat == "c" and world.clock.advance(150))
    assert seats.booked == []


async def test_a_run_that_is_cut_short_and_resumed_in_time_still_has_its_lease(world, tmp_path):
    def interrupt(seat):
        if seat == "c":
            raise KeyboardInterrupt

    seats = Seats(world, tmp_path, "revocation", 2)
    with pytest.raises(KeyboardInterrupt):
        await seats.order(between=interrupt)
    world.restart()
    await seats.order()
    assert (seats.booked, seats.asked) == (["a", "b", "c"], [6])


async def test_a_provider_that_cannot_be_asked_leaves_the_group_best_effort(world, tmp_path):
    seats = Seats(world, tmp_path)
    seats._request = lambda: seats.asked or seats.asked.append("failed") or 1 / 0
    await seats.order()
    assert (seats.booked, seats.asked) == (["a", "b", "c"], ["failed"])
    assert "best effort" in str([receipt.facts for receipt in world.receipts()])


async def test_a_resumed_group_does_not_count_on_leased_calls_that_it_has_used(world, tmp_path):
    def interrupted(lease):
        raise KeyboardInterrupt

    seats = Seats(world, tmp_path, "revocation", 7)
    seats.release = interrupted
    with pytest.raises(KeyboardInterrupt):
        await seats.order(["a", "b", "taken"])
    del seats.release
    world.restart()
    await seats.order()
    assert (seats.booked, seats.asked) == (["a", "b", "c"], [6, 6])


async def test_a_group_that_has_moved_asks_no_lease_for_the_undo_that_it_left(world):
    asked = []

    class Provider:
        def lease(self, calls, seconds, renews):
            asked.append(calls)

        def release(self, lease): ...

    new = lameduck.tool("v2/book", undo=lambda seat: None)(lambda seat: seat)
    old = lameduck.tool("v1/book", undo=lambda seat: None, successor=new)(lambda seat: seat)
    world.guard.watch("v1/book", lambda: lameduck.Standing(deadline=world.clock()))
    for scope in ("v1/*", "v2/*"):
        world.guard.lease_from(scope, Provider())
    async with world.run() as run, run.together({"v1/book": 1}):
        await run.step("a", old, "a")
    assert asked == [{"v2/book": 2}]
