"""Lameduck's own values replay, wherever their classes have moved since they were stored."""

import json
import shutil
import sys
from dataclasses import make_dataclass
from pkgutil import resolve_name

import pytest
from msgspec import defstruct

import lameduck
from lameduck.store.values import codec, own_classes
from tests.formats import public_values, stores, values


def test_what_the_first_release_stored_replays_and_is_the_same_argument(tmp_path):
    store = str(shutil.copy(values.STORE, tmp_path))
    with stores.connect(store) as connection:
        stored = dict(connection.execute("SELECT name, value FROM saved"))
    results, saved = values.work(store, stored)
    assert (values.calls, results, len(results)) == ([], saved, 53)
    for name, result in results.items():
        assert type(result[0]) is resolve_name(own_classes.HOMES[name])
        assert codec.load(codec.dump(result)) == codec.load(stored[name])


@pytest.mark.parametrize("style", ["dataclass", "struct"])
def test_a_new_field_changes_an_argument_only_where_it_is_used(style, monkeypatch):
    def page(*added):
        fields = [("items", list), ("next", object, None), *added]
        kind = (make_dataclass if style == "dataclass" else defstruct)("Page", fields)
        monkeypatch.setattr(own_classes, "stored_name", lambda _: "lameduck.flows.reporting:Page")
        return kind

    before = codec.dump(page()([1]))
    later = page(("total", int, 0))
    assert b'"next":null' in before
    assert codec.dump(later([1])) == before != codec.dump(later([1], total=7))


def test_every_public_value_class_has_a_stored_name_and_its_right_home():
    listed = {home: resolve_name(home) for home in own_classes.HOMES.values()}
    assert list(listed) == [f"{kind.__module__}:{kind.__qualname__}" for kind in listed.values()]
    public = public_values.find({kind.__name__: kind for kind in listed.values()})
    assert {lameduck.Standing, lameduck.Handoff, lameduck.Draft} <= public
    assert public - set(listed.values()) == set()


def test_a_module_that_the_store_names_is_not_imported():
    for module in ("this", "lameduck.__main__"):
        with pytest.raises(codec.Unstorable, match="is not imported"):
            codec.load(json.dumps({"$": "record", "class": f"{module}:Page", "v": {}}).encode())
        assert module not in sys.modules
