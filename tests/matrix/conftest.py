from contextlib import ExitStack

import pytest

from tests.engines.conftest import temporal_address  # noqa: F401
from tests.matrix.entries import ENTRIES


@pytest.fixture(scope="module")
def started():
    """A module's entry points, by name. Each is started when its first cell is reached."""
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def entry(name, started, request, tmp_path):
    """The entry point of this name, with a capability that no other cell has touched."""
    entries, stack = started
    if name not in entries:
        made = stack.enter_context(ENTRIES[name](tmp_path))
        made.start(*map(request.getfixturevalue, made.fixtures))
        entries[name] = made
    with entries[name].cell():
        yield entries[name]
