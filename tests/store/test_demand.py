"""Reservations' totals are exact, and no change to a quota goes unseen."""

import random
from contextlib import suppress

import pytest

from lameduck.store import audit, demand
from lameduck.store.database import Mode


def changed(store, mark):
    return store.transact(Mode.READ, demand.changed, "me", mark)


@pytest.mark.parametrize("seed", range(3))
def test_totals_and_changes_agree_with_a_model(store, seed):
    pick, held, drawn_on = random.Random(seed), {}, set()
    names, mark = changed(store, None)
    assert names is None

    def failing(tx, *args):
        demand.reserve(tx, *args)
        raise KeyError

    for _ in range(200):
        name, run, caller = pick.choice("abc"), pick.choice("wxyz"), pick.choice(["me", "you"])
        event, calls = pick.random(), pick.choice([0, 1, 7, 2**53])
        if event < 0.5:
            store.transact(Mode.WRITE, demand.reserve, name, run, caller, "owner", calls)
            held[name, run, caller] = calls
        elif event < 0.65:
            store.transact(Mode.WRITE, demand.note, name, caller)
        elif event < 0.8:
            with suppress(KeyError):
                store.transact(Mode.WRITE, failing, name, run, caller, "owner", calls)
        else:
            store.transact(Mode.WRITE, pick.choice([demand.unreserve, audit.erase_run]), run)
            held = {key: calls for key, calls in held.items() if key[1] != run}
        if event < 0.65 and caller == "me":
            drawn_on.add(name)
        if pick.random() < 0.3:
            names, mark = changed(store, mark)
            assert names == drawn_on
            drawn_on.clear()

        asked = (pick.choice("abc"), pick.choice("wxyz"), pick.choice(["me", "you", None]))
        found = store.transact(Mode.READ, demand.of_others, *asked)
        assert found == sum(
            calls
            for (name, run, caller), calls in held.items()
            if name == asked[0] and run != asked[1] and asked[2] in (caller, None)
        )


def test_the_quick_count_is_never_too_low_within_a_transaction(store):
    def body(tx):
        pick = random.Random(0)
        for _ in range(40):
            run, caller = pick.choice("wxyz"), pick.choice(["me", "you"])
            for asked in (caller, None):
                assert demand.at_most(tx, "a", run, asked) >= demand.of_others(tx, "a", run, asked)
            demand.reserve(tx, "a", run, caller, "owner", pick.choice([0, 1, 70]))

    store.transact(Mode.WRITE, body)


def test_a_second_change_in_one_transaction_is_seen(store):
    def body(tx):
        mark, seen = demand.changed(tx, "me", None)[1], []
        for changes in (True, True, False):
            if changes:
                demand.note(tx, "crm", "me")
            names, mark = demand.changed(tx, "me", mark)
            seen.append(names)
        return seen

    assert store.transact(Mode.WRITE, body) == [{"crm"}, {"crm"}, set()]


def test_a_change_is_seen_though_a_later_one_was_committed_first(postgres, open_store):
    url = postgres.new_store()
    store, other = open_store(url), open_store(url)
    mark = changed(store, None)[1]

    def slow(tx):
        nonlocal mark
        demand.note(tx, "slow", "me")
        tx.value("SELECT 1")
        store.transact(Mode.WRITE, demand.note, "quick", "me")
        for expected in ({"quick"}, set()):
            names, mark = changed(store, mark)
            assert names == expected

    other.transact(Mode.WRITE, slow)
    names, mark = changed(store, mark)
    assert names == {"slow"}
    store.close()  # What is found after connecting again may be a server that has crashed.
    assert changed(store, mark)[0] is None
