import pytest

import lameduck
from lameduck.testing import Drill


@lameduck.tool("parcels.dispatch")
def dispatch(parcel):
    return parcel


def test_a_fault_on_a_name_that_nothing_uses_is_refused():
    with Drill() as drill, pytest.raises(ValueError, match=r"Did you mean 'parcels\.dispatch'"):
        drill.revoke("parcels.dispatsh")
    with pytest.raises(ValueError, match="No tool or run uses 'zeppelin'"), Drill() as drill:
        drill.outage("zeppelin")
    assert not drill.store.exists()


def test_a_fault_may_come_before_its_tool_and_hides_no_error():
    with Drill() as drill:
        drill.rate_limit("lorries/*", "30s")
        began = drill.clock()
        with drill.guard.run("monday") as run:
            run.step("a", lameduck.tool("lorries/load")(dispatch.function), "a")
        assert [call.outcome for call in drill.calls] == ["refused", "done"]
        assert (drill.calls[1].at - began).total_seconds() >= 30
    with pytest.raises(KeyError), Drill() as drill:
        drill.kill("zeppelin")
        raise KeyError


def test_a_drill_pages_nobody(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lameduck.toml").write_text('alerts = "${AN_ADDRESS_THAT_ONLY_PRODUCTION_HAS}"')
    with Drill() as drill:
        assert drill.guard.resume() == []
