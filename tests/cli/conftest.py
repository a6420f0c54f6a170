import pytest

from tests.cli.shell import Shell


@pytest.fixture
def shell(store_url):
    with Shell(store_url) as made:
        yield made


@pytest.fixture
def local(tmp_path):
    """On SQLite alone, for tests of files."""
    with Shell(str(tmp_path / "store.db")) as made:
        yield made
