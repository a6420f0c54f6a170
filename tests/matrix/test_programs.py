"""What holds for a program's own run, at each entry point that makes its calls as steps."""

from contextlib import suppress
from unittest.mock import patch

import pytest

import lameduck
from lameduck.api.run import AsyncRun, Run
from tests.matrix.entries.base import CALL, OK

pytestmark = pytest.mark.parametrize(
    "name", ["sync step", "async step", "HTTP in its own step", "MCP client"]
)


@pytest.fixture
def catching():
    """The entry point's program goes on from a refused step, as a batch or an agent does."""
    step, async_step = Run.step, AsyncRun.step
    ignored = type("Ignored", (), {"is_error": False})

    def caught(*args, **kwargs):
        with suppress(lameduck.Parked):
            return step(*args, **kwargs)

    async def async_caught(*args, **kwargs):
        with suppress(lameduck.Parked):
            return await async_step(*args, **kwargs)
        return ignored

    with patch.object(Run, "step", caught), patch.object(AsyncRun, "step", async_caught):
        yield


@pytest.mark.filterwarnings("ignore:Run .* has finished without")
def test_a_refused_call_is_not_made_beside_its_fallback(entry, catching):
    before = entry.received()
    entry.command("revoke NAME --new")
    assert entry.attempt(entry.tool, CALL, entry.forget_losses, CALL) == OK
    assert entry.attempt(entry.tool, CALL, lambda: None, CALL) == OK
    assert entry.received() - before == 1


def test_a_run_that_ends_parked_says_so(entry, catching):
    entry.command("revoke NAME --new")
    assert entry.attempt(entry.tool, CALL) == "DENIED"


def test_another_callers_run_is_neither_replayed_nor_carried_on(entry):
    before = entry.received()
    with lameduck.Guard(entry.store, caller="bob") as bob, bob.run(entry.tool):
        pass
    assert (entry.attempt(entry.tool, CALL), entry.received()) == ("OTHER_CALLER", before)
