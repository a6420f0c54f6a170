"""What a user is handed can be named in an annotation, and shows nothing private."""

import ast
import inspect
import sys
import typing
from collections.abc import Generator
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec

import lameduck

SUBMODULES = ("http", "mcp", "notices", "temporal", "testing", "types", "web")
INTERNAL = ("Policy.spans",)
SPECIAL = ("__call__", "__enter__", "__aenter__", "__iter__", "__getitem__")


def exported():
    names = ["lameduck", *(f"lameduck.{name}" for name in SUBMODULES)]
    modules = [import_module(name) for name in names if find_spec(name)]
    return [getattr(module, name) for module in modules for name in module.__all__]


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "lameduck"


@cache
def namespace(module_name):
    """A module's names, with those that it imports only for type checkers."""
    module = sys.modules[module_name]
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module_name, "exec"), names)
    return names


def classes_in(annotation, module_name):
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        annotation = eval(annotation, namespace(module_name))
    origin = typing.get_origin(annotation)
    if inspect.isclass(origin or annotation) and is_ours(origin or annotation):
        yield origin or annotation
    if origin is not typing.Literal:
        for argument in typing.get_args(annotation):
            yield from classes_in(argument, module_name)


def returned_by(function):
    annotation = inspect.get_annotations(function).get("return")
    module_name = inspect.unwrap(function).__module__
    if isinstance(annotation, str):
        annotation = eval(annotation, namespace(module_name))
    if hasattr(function, "__wrapped__") and typing.get_origin(annotation) is Generator:
        annotation = typing.get_args(annotation)[-1]  # A driver runs it and returns its result.
    return classes_in(annotation, module_name)


def handed_out_by(thing):
    """(where, class) for each public method, property and field."""
    if inspect.isfunction(thing):
        yield from ((thing.__name__, found) for found in returned_by(thing))
        return
    for base in getattr(thing, "__orig_bases__", ()):  # Lifecycle is a ...[Contract].
        for argument in typing.get_args(base):
            yield from ((thing.__name__, found) for found in classes_in(argument, thing.__module__))
    for base in filter(is_ours, getattr(thing, "__mro__", ())):
        for name, annotation in inspect.get_annotations(base).items():
            if not name.startswith("_") and f"{thing.__name__}.{name}" not in INTERNAL:
                for found in classes_in(annotation, base.__module__):
                    yield f"{thing.__name__}.{name}", found
        for name, member in vars(base).items():
            if isinstance(member, property):
                member = member.fget
            elif isinstance(member, cached_property):
                member = member.func
            member = getattr(member, "__func__", member)
            if inspect.isfunction(member) and (name in SPECIAL or not name.startswith("_")):
                yield from ((f"{thing.__name__}.{name}", found) for found in returned_by(member))


def test_every_returned_class_can_be_imported_from_a_public_module():
    public = exported()
    waiting, hidden = list(public), {}
    while waiting:
        for where, found in handed_out_by(waiting.pop(0)):
            if found not in public and found not in hidden:
                hidden[found] = where
                waiting.append(found)

    lines = [f"{one.__module__}.{one.__name__}, from {where}" for one, where in hidden.items()]
    assert not hidden, "No public module exports:\n" + "\n".join(sorted(lines))


def test_the_current_step_shows_only_what_is_documented(tmp_path):
    @lameduck.tool("crm.write")
    def look():
        return [name for name in dir(lameduck.current_step()) if not name.startswith("_")]

    with lameduck.Guard(tmp_path / "store.db") as guard, guard.run("look") as run:
        shown = run.step("look", look)

    assert set(shown) == {"run", "key", "capability", "attempt", "idempotency_key", "lease"}
