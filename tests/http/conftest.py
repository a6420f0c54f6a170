import pytest

from tests.http.service import Service


@pytest.fixture
def service():
    with Service() as server:
        yield server
        server.shutdown()
