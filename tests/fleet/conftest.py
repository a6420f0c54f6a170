import pytest

import lameduck
from lameduck.store.store import Store
from tests import cluster
from tests.support import require


@pytest.fixture(scope="package")
def server():
    """A cluster that tests may stop. It is slow to flush, so a crash loses all that it may."""
    require(cluster.programs(), "PostgreSQL")
    slow = {"wal_writer_delay": "10s", "bgwriter_lru_maxpages": 0, "full_page_writes": "off"}
    with cluster.Cluster(**slow) as running:
        yield running


@pytest.fixture
def new_guard():
    """Makes guards, each as another process would, and closes them afterwards."""
    made = []

    def make(url, *, limit=None, **options):
        made.append(lameduck.Guard(Store(url), **options))
        if limit:
            made[-1].limit("crm", limit, per="1h")
        return made[-1]

    yield make
    for guard in made:
        guard.close()
