"""Transaction bodies on a table of named numbers."""

import time

from lameduck.store.database import Mode


def put(tx, name, n=0):
    tx.do("INSERT INTO things VALUES (?, ?)", name, n)


def add_one(tx, *names):
    """Loses counts unless the locks keep others out between the read and the write."""
    for name in names:
        tx.lock(name)
        n = tx.value("SELECT n FROM things WHERE name = ?", name)
        tx.do("DELETE FROM things WHERE name = ?", name)
        put(tx, name, (n or 0) + 1)


def held(store):
    return dict(store.transact(Mode.READ, lambda tx: tx.all("SELECT * FROM things")))


def eventually(condition):
    give_up = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)
