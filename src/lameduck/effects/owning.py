"""Becoming an owner without holding up an event loop."""

from lameduck.effects.flow import Flow, transact
from lameduck.store.database import Mode
from lameduck.store.store import Store


def new_owner(store: Store) -> Flow[str]:
    """`Store.new_owner`. A process's first has to reach the server, so it goes as a transaction."""
    if store.database.token is None and not store.database.serial:
        yield from transact(store, Mode.READ, lambda _: store.drop_owner(store.new_owner()))
    return store.new_owner()
