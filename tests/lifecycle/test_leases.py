"""The provider's side of leases and quotas."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import lameduck
from lameduck import Operator
from tests.lifecycle.enquiry import NOTE, refusal


def ration(enquiry, name, calls, **more):
    with Operator(enquiry.store, clock=enquiry.clock) as operator:
        operator.quota(name, calls, per="1h", **more)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda e: e.retire("0s"), "DEPRECATED_USE_V2"),
        (lambda e: e.life.revoke("enquiry@1", caller="ada"), "DENIED"),
        (lambda e: ration(e, "enquiry@1", 0), "QUOTA_EXHAUSTED"),
    ],
    ids=["retirement", "revocation", "quota"],
)
def test_an_ordinary_change_stops_new_leases_and_honours_the_open_one(stored, change, code):
    lease = stored.life.lease("ada", {"enquiry@1": 2}, 30)
    assert lease.calls == {"enquiry@1": 2}
    change(stored)
    with refusal(code):
        stored.life.lease("ada", {"enquiry@1": 1}, 30)
    with refusal(code):
        stored.open()
    with refusal("INVALID_V1_INPUT"):  # Neither this nor a repeat uses a call up.
        stored.v1.open("ada", {}, lease=lease.id)
    draft, again = (stored.open(key="k", lease=lease.id) for _ in "12")
    assert draft == again and "1 lease is open" in str(stored.life.reconcile("enquiry@1").reasons)
    stored.v1.complete("ada", draft, lease=lease.id)
    with refusal(code):
        stored.open(lease=lease.id)


def test_a_lease_ends_with_its_time_its_release_or_an_unsafe_closure(enquiry):
    short, released, long = (enquiry.life.lease("ada", {"enquiry@1": 9}, n).id for n in (9, 99, 99))
    enquiry.retire("0s")
    enquiry.life.release("ada", released)
    enquiry.life.release("bob", long)
    enquiry.clock.advance("18s")
    for owner, lease in (("ada", short), ("ada", released), ("bob", long), ("ada", "\0")):
        with refusal("DEPRECATED_USE_V2"):
            enquiry.v1.open(owner, NOTE, lease=lease)
    draft = enquiry.open(lease=long)
    enquiry.life.revoke("enquiry@1")
    with refusal("CLOSED_EXPORT_AVAILABLE"):
        enquiry.v1.complete("ada", draft, lease=long)
    assert enquiry.life.reconcile("enquiry@1")


def test_a_lease_never_reaches_past_an_end_that_is_known(quick):
    quick.retire("5m", cutoff=quick.clock.after("1m"))
    assert quick.life.lease("ada", {"draft_request_v1": 1}, 59).seconds == 60
    finishing = quick.life.lease("ada", {"complete_request_v1": 1}, 200)
    assert finishing.seconds == 300
    for tool, seconds in (("draft_request_v1", 60), ("complete_request_v1", 300)):
        with refusal("HANDOFF_REQUIRED"):
            quick.life.lease("ada", {tool: 1}, seconds)
    quick.clock.advance("1m")
    with refusal("DEPRECATED_USE_V2"):
        quick.open(lease=finishing.id)


def test_racing_owners_never_overdraw_a_shared_quota(stored):
    def open_one(number):
        with suppress(lameduck.Refused):
            return stored.v1.open(f"owner {number}", NOTE)

    ration(stored, "enquiry@1", 10, shared=True)
    stored.life.lease("ada", {"enquiry@1": 4}, 30)
    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(open_one, range(24))))) == 6


def test_a_tool_with_no_drafts_is_admitted_by_name(enquiry):
    life = enquiry.life
    lease = life.lease("ada", {"rooms.search": 2}, 30).id
    life.revoke("rooms.search")
    with refusal("DENIED"):
        life.admit("ada", "rooms.search")
    life.admit("ada", "rooms.search", lease=lease)
    life.revoke("rooms.search", unsafe=True)
    with refusal("DENIED"):
        life.admit("ada", "rooms.search", lease=lease)
    assert life.restore("rooms.search")
    ration(enquiry, "rooms.search", 1)
    life.admit("ada", "rooms.search")
    with refusal("QUOTA_EXHAUSTED") as caught:
        life.admit("ada", "rooms.search")
    assert caught.value.retry_at >= enquiry.clock.after("1h")


def test_the_gate_alone_honours_leases_and_owners(quick):
    gate = quick.life.gate("cart", 1)
    lease = quick.life.lease("ada", {"cart@1": 1}, 30).id
    quick.life.revoke("cart@1", caller="ada")
    with gate.opening("bob"), gate.opening("ada", lease=lease):
        pass
    with refusal("DENIED"), gate.opening("ada", lease=lease):
        pass
    assert quick.counts("cart@1")["opened"] == 2
