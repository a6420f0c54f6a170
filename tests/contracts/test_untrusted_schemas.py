"""A server's schema may hold anything. The comparison ends, and says something printable."""

import subprocess
import sys

import msgspec
import pytest

from lameduck.core.contracts import compare, compare_call, digest
from tests.contracts.definitions import INTEGER, NUMBER, STRING, array, record, taking, tool


def doubling(combine, leaf, levels=60):
    """A small document that stands for 2**levels copies of its leaf."""
    defs = {f"d{n}": combine({"$ref": f"#/$defs/d{n + 1}"}) for n in range(levels)}
    return tool({**record(x={"$ref": "#/$defs/d0"}), "$defs": {**defs, f"d{levels}": leaf}})


def nested(leaf, levels, wrap):
    for _ in range(levels):
        leaf = wrap(leaf)
    return leaf


def test_a_definition_used_twice_at_every_level_is_compared_once():
    old, new = (doubling(lambda ref: record(a=ref, b=ref), leaf) for leaf in (NUMBER, INTEGER))
    assert [change.path for change in compare(old, new)] == ["arguments.x" + ".a" * 60]


@pytest.mark.parametrize(
    "combine",
    [
        lambda ref: {"anyOf": [ref, ref]},
        lambda ref: {"allOf": [ref, {**ref}]},
        lambda ref: {"not": {"anyOf": [ref, ref]}},
    ],
)
def test_a_schema_that_explodes_is_refused_only_if_it_changed(combine):
    old, new = doubling(combine, NUMBER, 20), doubling(combine, INTEGER, 20)
    [change] = compare_call(old, new, {"x": 1})
    assert "too large" in change.message
    assert compare_call(old, {**old, "description": "x: New words"}, {"x": 1}) == []


def test_nested_unions_do_not_multiply_with_the_depth_of_the_call():
    def tree(leaf):
        members = [record(a={"$ref": "#"}, n=leaf), record(a={"$ref": "#"}, m=STRING, n=leaf)]
        return tool({"anyOf": members})

    call = nested({"n": 1.5}, 50, lambda inner: {"a": inner})
    [change] = compare_call(tree(NUMBER), tree(INTEGER), call)
    assert change.path == "arguments" + ".a" * 50 + ".n"


def test_any_depth_has_a_digest_and_an_answer():
    old, new, same = (taking(nested(leaf, 3000, array)) for leaf in (NUMBER, INTEGER, NUMBER))
    assert digest(old) == digest(same) != digest(new)
    assert compare(old, same) == []
    assert compare(old, new)[0].severity == "breaking"


def test_a_reference_to_itself_allows_anything():
    old = tool({**record(x={"$ref": "#/$defs/a"}), "$defs": {"a": {"$ref": "#/$defs/a"}}})
    assert compare_call(old, taking(STRING), {"x": "a"}) == []
    assert compare_call(old, taking(STRING), {"x": 1}) != []


def test_a_reference_out_of_the_schema_is_compared_and_never_followed(tmp_path):
    (tmp_path / "a.json").write_text('{"type": "string"}')
    one, other = ({"$ref": (tmp_path / name).as_uri()} for name in ("a.json", "b.json"))
    assert compare_call(taking(one), tool(record(x=one, y=STRING)), {"x": 1}) == []
    assert "b.json" in compare_call(taking(one), taking(other), {"x": 1})[0].message
    assert compare_call(taking({}), taking({"if": True, "then": one}), {"x": 1}) == []


def test_a_pattern_that_cannot_be_read_is_left_to_the_server():
    assert compare_call(taking(STRING), taking({**STRING, "pattern": "(["}), {"x": "a"}) == []


def test_changes_can_be_stored_and_printed_whatever_the_server_wrote():
    name = "a\x1b[2J\ud83d"
    old, new = (tool(record(**{name: {"default": text}})) for text in ("\ud83d", "\x9b\u202e"))
    [change] = compare_call(old, new, {})
    assert (change.path + change.message).isprintable()
    assert msgspec.json.decode(msgspec.json.encode(change))["new"] == "\x9b\u202e"


def test_large_but_real_schemas_and_calls_are_within_the_limits():
    def catalogue(default):
        kinds = [
            record(["kind"], kind={"const": n}, size={"default": n or default}) for n in range(300)
        ]
        fields = {f"f{n}": {"anyOf": [STRING, {"type": "null"}]} for n in range(3000)}
        return tool(record(rows=array({"oneOf": kinds}), code={"enum": [*range(9999)]}, **fields))

    old, new = catalogue(1), catalogue(2)
    assert [change.path for change in compare(old, new)] == ["arguments.rows[].size"]
    assert compare_call(old, new, {"rows": [{"kind": 1 + n % 299} for n in range(5000)]}) == []


def test_the_validator_is_not_loaded_until_a_limit_has_to_be_checked():
    program = f"""
import sys
from lameduck.core.contracts import compare_call
assert compare_call({taking(NUMBER)}, {taking(INTEGER)}, {{"x": 1.5}})
assert "jsonschema_rs" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
