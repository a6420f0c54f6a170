"""The names that a function's code uses, and what it passes to them."""

import dis
import sys
from collections.abc import Iterator, Mapping
from inspect import getattr_static
from itertools import pairwise, takewhile
from types import CodeType
from typing import Any, NamedTuple

_MOST_ARGUMENTS = 3


class Parameter(NamedTuple):
    """An argument that a function passes on, by its place after any ``self``."""

    place: int


class UsedName(NamedTuple):
    name: str
    caller: str
    arguments: list[list[object]]
    """The values that each of its first arguments may have, or begin with. None is any value."""

    def argument(self, place: int) -> list[object]:
        return self.arguments[place] if place < len(self.arguments) else [None]


def _instructions_up_to(code: CodeType, line: int) -> list[dis.Instruction]:
    """Those up to a line, or to the end of a loop that it is in, and what its error ran through."""
    steps = [(one, one.positions and one.positions.lineno) for one in dis.get_instructions(code)]
    lines = {one.offset: at or 0 for one, at in steps}
    handling = _handling(code, [offset for offset, at in lines.items() if at == line])
    for one, at in steps:
        is_loop = "BACKWARD" in one.opname and one.opname != "JUMP_BACKWARD_NO_INTERRUPT"
        if is_loop and at and lines[one.argval] <= line < at:
            line = at
    padding = ("EXTENDED_ARG", "NOP", "PUSH_NULL")
    reached = (one for one, at in steps if (at and at <= line) or one.offset in handling)
    return [one for one in reached if one.opname not in padding]


def _handling(code: CodeType, raising: list[int]) -> set[int]:
    """The offsets in the ``except`` and ``finally`` clauses around some others."""
    entries = getattr(dis.Bytecode(code), "exception_entries", ())
    handler = {at: one.target for one in entries for at in range(one.start, one.end, 2)}

    def chain(at: int) -> Iterator[int]:
        for _ in entries:
            if at not in handler:
                return
            yield (at := handler[at])

    around = {one for at in raising for one in chain(at)}
    clauses = {at for at in around if dis.opname[code.co_code[at]] == "PUSH_EXC_INFO"}
    # A clause has a handler of its own, which tidies up after it.
    tidying = {handler.get(at) for at in clauses} - {None}
    return {at for at in handler if next(filter(around.__contains__, chain(at)), None) in tidying}


def _loaded(one: dis.Instruction) -> list[str]:
    if "LOAD" not in one.opname or one.opname in ("LOAD_CONST", "LOAD_CLOSURE"):
        return []
    used = one.argval if isinstance(one.argval, tuple) else (one.argval,)
    return [name for name in used if isinstance(name, str)]


def names_up_to(code: CodeType, line: int) -> set[str]:
    names: set[str] = set()
    for one in _instructions_up_to(code, line):
        if isinstance(one.argval, CodeType):
            names |= names_up_to(one.argval, sys.maxsize)
        names.update([one.argval] if one.opname == "IMPORT_NAME" else _loaded(one))
    return names


def calls_up_to(code: CodeType, line: int, namespace: Mapping[str, Any]) -> Iterator[UsedName]:
    steps = _instructions_up_to(code, line)
    parameters = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
    values = {name: [namespace.get(name, Parameter(n))] for n, name in enumerate(parameters)}
    for before, one in pairwise(steps):
        if one.opname.startswith(("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL")):
            constant = before.argval if before.opname == "LOAD_CONST" else None
            for name in one.argval if isinstance(one.argval, tuple) else (one.argval,):
                values.setdefault(name, []).append(constant)
    for at, one in enumerate(steps):
        if isinstance(one.argval, CodeType):
            yield from calls_up_to(one.argval, sys.maxsize, namespace)
        if called := _loaded(one):
            following = steps[at + 1 : at + 1 + 3 * _MOST_ARGUMENTS]
            yield UsedName(called[-1], code.co_name, _arguments(following, values, namespace))


def _arguments(
    steps: list[dis.Instruction], values: Mapping[str, list[Any]], namespace: Mapping[str, Any]
) -> list[list[object]]:
    """As far as they are constants, variables and their attributes."""
    found: list[list[object]] = []
    for one in takewhile(lambda one: one.opname.startswith("LOAD"), steps):
        if one.opname == "LOAD_CONST":
            found.append([one.argval])
        elif one.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            found += (values.get(name) or [namespace.get(name)] for name in _loaded(one))
        elif found:
            found[-1] = [getattr_static(value, one.argval, None) for value in found[-1]]
        else:
            break
    return found
