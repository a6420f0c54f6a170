import pytest

from lameduck.store.database import Mode
from lameduck.store.store import Store


@pytest.fixture
def open_store():
    """Opens stores, each as another process would, and closes them afterwards."""
    opened = []

    def open_one(url):
        opened.append(Store(url))
        opened[-1].transact(Mode.SYNCED, _add_table)
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


def _add_table(tx):
    if not tx.has_table("things"):
        tx.do(tx.database.translate("CREATE TABLE things (name TEXT PRIMARY KEY, n INTEGER)"))


@pytest.fixture
def store(open_store, store_url):
    return open_store(store_url)
