"""The async driver, imported only when it is first used."""

from collections.abc import Coroutine
from functools import cache
from typing import Any, Protocol, TypeVar

from lameduck.effects.flow import Flow

T = TypeVar("T")


class _AsyncDriver(Protocol):
    def __call__(self, flow: Flow[T], /) -> Coroutine[Any, Any, T]: ...


@cache
def async_driver() -> _AsyncDriver:
    """`awaiting.drive`, for modules that must not load asyncio in a program that does not."""
    from lameduck.effects.awaiting import drive

    return drive
