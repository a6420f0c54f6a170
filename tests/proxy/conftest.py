import pytest

from tests.proxy.harness import Shop
from tests.proxy.web import Site


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    shop.close()


@pytest.fixture(params=["legacy", "modern"])
def era(request):
    return request.param


@pytest.fixture
def site(shop):
    site = Site(shop)
    yield site
    site.shutdown()
    site.server_close()
