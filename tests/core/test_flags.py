"""A flag that comes as text, from a form or the environment, is never taken for true."""

import inspect

import pytest

import lameduck


@pytest.fixture
def parts(tmp_path):
    store = tmp_path / "store.db"
    with (
        lameduck.Guard(store) as guard,
        lameduck.Operator(store) as operator,
        lameduck.Lifecycle(store) as life,
        guard.run("run") as run,
    ):
        yield [guard, operator, life, run, guard.run("other")]


def test_every_flag_of_a_public_method_refuses_text(parts):
    usual = {"needs": {}, "calls": 1, "per": "1h", "happened": True, "keys": None}
    tried = []
    for part in parts:
        for name, method in inspect.getmembers(part, inspect.ismethod):
            if name.startswith("_") or inspect.iscoroutinefunction(method):
                continue
            parameters = inspect.signature(method).parameters.values()
            named = [one for one in parameters if one.kind is not one.VAR_POSITIONAL]
            required = [one.name for one in named if one.default is one.empty]
            for flag in (one.name for one in named if isinstance(one.default, bool)):
                given = {one: usual.get(one, "x") for one in required if one != "choices"}
                with pytest.raises(TypeError, match=f"^{flag} must be True"):
                    list(method(**given, **{flag: "false"}))  # An export is lazy.
                tried.append(flag)
    assert {"unmasked", "everything", "unsafe", "take_over", "half_done"} <= set(tried)


def test_an_operator_makes_no_store_for_a_flag_in_text(tmp_path):
    with pytest.raises(TypeError, match="create must be True or False"):
        lameduck.Operator(tmp_path / "typo.db", create="false")
    assert not list(tmp_path.iterdir())
