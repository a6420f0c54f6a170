import pytest
from hypothesis import settings

from lameduck.testing import ManualClock

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAMEDUCK_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("LAMEDUCK_STORE", raising=False)
        patch.delenv("LAMEDUCK_SETTINGS", raising=False)
        yield


@pytest.fixture(params=["sqlite"])
def store_url(request, tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture
def clock():
    return ManualClock()
