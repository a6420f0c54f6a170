"""A job's arguments, stored by name so that a later version of its function can take them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import json

from lameduck.store.values import arguments, codec

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_EARLIER = b"\n\n"


class Unfit(Exception):
    """Says why the stored arguments cannot be passed to the function, and what to do."""


def by_name(function: Callable[..., Any], arguments: Arguments) -> dict[str, Any]:
    """Raises `TypeError` if the function would refuse them. Its first parameter is the run."""
    args, kwargs = arguments
    _, *named = inspect.signature(function).bind(None, *args, **kwargs).arguments.items()
    return dict(named)


def dump(named: Mapping[str, Any]) -> bytes:
    """One that holds a secret is stored as a step's is. The others are kept exactly, in order."""
    parts = []
    for name, value in named.items():
        written = arguments.write({name: value}, keep=[name])
        body = written.body
        if not written.found:
            try:
                body = codec.dump({name: value})
            except codec.Unstorable as why:
                raise TypeError(
                    f"A job's arguments are stored, and {name!r} cannot be: {why}. "
                    "Pass plain data, such as a list or a path, and make the rest inside the job."
                ) from None
        parts.append(body)
    return b"\n".join(parts)


def over(new: bytes, stored: bytes, name: str) -> bytes:
    """New arguments, and behind them those of the job ``name`` that the run got so far with."""
    held, _, earlier = stored.partition(_EARLIER)
    if not earlier and held == new:
        return new
    return new + _EARLIER + (earlier or json.encode(name) + b"\n" + held)


def apart(stored: bytes) -> tuple[bytes, tuple[str, bytes] | None]:
    """The arguments in use, and any earlier job's name and arguments behind them."""
    held, _, earlier = stored.partition(_EARLIER)
    name, _, body = earlier.partition(b"\n")
    return held, (json.decode(name), body) if earlier else None


def load(function: Callable[..., Any], body: bytes) -> Arguments:
    signature, named = inspect.signature(function), {}
    for part in apart(body)[0].splitlines():
        try:
            named.update(codec.load(part, getattr(inspect.unwrap(function), "__globals__", {})))
        except codec.Unstorable as why:
            [name] = codec.shown(part)
            if b'"$":"masked"' in part:
                raise Unfit(
                    f"its argument {name!r} cannot be read: {why}. "
                    "Or call the job again with this run's id and its arguments"
                ) from None
            raise Unfit(f"its argument {name!r} cannot be read: {why}. {_WAY_OUT}") from None
    run, *parameters = signature.parameters
    try:
        if gone := [name for name in named if name not in parameters]:
            raise TypeError(f"it no longer takes {gone[0]!r}")
        bound = inspect.BoundArguments(signature, {run: None, **named})
        signature.bind(*bound.args, **bound.kwargs)
    except TypeError as why:
        raise Unfit(f"its stored arguments do not fit the function: {why}. {_WAY_OUT}") from None
    return bound.args[1:], bound.kwargs


_WAY_OUT = "Mend the code, or call the job with this run's id and new arguments"


def secrets(named: Mapping[str, Any]) -> list[str]:
    return arguments.secrets_in(named)
