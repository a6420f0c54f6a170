import pytest

from examples.enquiry.service import FrontDesk
from tests.lifecycle.enquiry import Enquiry


@pytest.fixture(params=["sync", "async"])
def enquiry(request, store_url, clock):
    with Enquiry(store_url, clock, request.param) as made:
        yield made


@pytest.fixture
def stored(store_url, clock):
    """On each store, with one driver."""
    with Enquiry(store_url, clock) as made:
        yield made


@pytest.fixture
def quick(tmp_path, clock):
    """For what no store or driver bears on."""
    with Enquiry(str(tmp_path / "store.db"), clock) as made:
        yield made


@pytest.fixture
def desk(tmp_path):
    return FrontDesk(tmp_path / "desk.jsonl")
