import gc
import os
import sys

import pytest
from hypothesis import settings

from lameduck.testing import ManualClock
from tests import cluster
from tests.support import require

# The tests start hundreds of processes, and each would compile what it imports anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs that the tests import are a million objects. No garbage collection need see them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAMEDUCK_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("LAMEDUCK_STORE", raising=False)
        patch.delenv("LAMEDUCK_SETTINGS", raising=False)
        yield


@pytest.fixture(scope="session")
def postgres():
    """One cluster for all of this process's tests. A test that stops a server starts its own."""
    require(cluster.programs(), "PostgreSQL")
    with cluster.Cluster() as running:
        yield running


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_store()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "store.db")


@pytest.fixture
def clock():
    return ManualClock()
