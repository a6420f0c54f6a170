"""For pytest. In the top ``conftest.py``: ``pytest_plugins = ["lameduck.testing.fixtures"]``."""

from collections.abc import Iterator

import pytest

from lameduck.testing.drill import Drill


@pytest.fixture
def drill() -> Iterator[Drill]:
    with Drill() as made:
        yield made
