import subprocess
import sys

import pytest

from tests.console.served import Served
from tests.support import chromium


@pytest.fixture
def console(store_url):
    with Served(store_url) as served:
        yield served


@pytest.fixture
def local(tmp_path):
    """On SQLite alone, for what does not depend on the store."""
    with Served(str(tmp_path / "store.db")) as served:
        yield served


@pytest.fixture(scope="session")
def day_store(tmp_path_factory):
    """The demo's few hours of work. Tests only read it."""
    store = str(tmp_path_factory.mktemp("day") / "day.db")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAMEDUCK_STORE", store)
        subprocess.run([sys.executable, "-m", "lameduck.demo.day"], check=True)
    return store


@pytest.fixture
def day(day_store):
    with Served(day_store) as served:
        yield served


@pytest.fixture(scope="module")
def browser():
    program = chromium()
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A script's error, or anything that the content security policy blocks, fails the test."""
    with browser.new_context() as context:
        tab, faults = context.new_page(), []
        tab.on("pageerror", faults.append)
        tab.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        yield tab
        assert not faults
