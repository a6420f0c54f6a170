"""Drives a batch: in threads or in tasks, with a progress bar on a terminal."""

import sys
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from lameduck.capabilities.tools import Tool
from lameduck.core import checks
from lameduck.core.masks import printable
from lameduck.effects.blocking import drive
from lameduck.effects.flow import CallFunction, Flow
from lameduck.effects.lazy import async_driver
from lameduck.jobs.batches import END, Batch, BatchReport, Spawn
from lameduck.jobs.items import BatchItems
from lameduck.runs.session import Group, Session

MOST_CONCURRENCY = 1000
_drawing = threading.Lock()
"""A terminal has room for one bar."""


class Mapped:
    """One call of ``run.map``, checked."""

    def __init__(
        self,
        session: Session,
        group: Group | None,
        name: str,
        tool: object,
        items: Iterable[Any] | AsyncIterable[Any],
        key: Callable[[Any], object] | None,
        concurrency: int | None,
    ) -> None:
        checks.name(name, "a batch's name")
        if not isinstance(tool, Tool):
            raise TypeError(
                f"The batch {name!r} needs a function declared with "
                f"@lameduck.tool('a.capability'), not {tool!r:.80}."
            )
        if group:
            raise TypeError("A batch's items are independent, so it cannot be part of a group.")
        if not tool.accepts((None,), {}):
            raise TypeError(f"{tool.name} must take one argument, the item, to be used in a batch.")
        _check_items(items, key)
        wanted = session.plan.policy.concurrency if concurrency is None else concurrency
        self._concurrency = checks.count(wanted, "concurrency", least=1)
        if self._concurrency > MOST_CONCURRENCY:
            raise ValueError(f"concurrency must be {MOST_CONCURRENCY} or less, not {wanted}")
        self._name, self._items = name, items
        self._batch = Batch(session, BatchItems(session, name, tool, key), self._concurrency)

    def in_threads(self) -> BatchReport:
        if not isinstance(self._items, Iterable):
            raise TypeError("Async items need an async run: use `async with` and `await`.")
        pool = ThreadPoolExecutor(self._concurrency, "lameduck-map")

        def spawn(flow: Flow[None]) -> None:
            pool.submit(copy_context().run, drive, flow)

        with self._bar(), pool:
            try:
                return drive(self._flow(spawn))
            finally:
                self._batch.stop()

    async def in_tasks(self) -> BatchReport:
        import asyncio

        tasks: set[asyncio.Future[None]] = set()

        def spawn(flow: Flow[None]) -> None:
            tasks.add(task := asyncio.ensure_future(async_driver()(flow)))
            task.add_done_callback(tasks.discard)

        with self._bar():
            try:
                return await async_driver()(self._flow(spawn))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def _flow(self, spawn: Spawn) -> Flow[BatchReport]:
        at_hand = self._items if isinstance(self._items, list | tuple) else ()
        samples = {type(item): item for item in at_hand}
        return self._batch.run(_source(self._items), [*samples.values()], spawn)

    @contextmanager
    def _bar(self) -> Iterator[None]:
        if not (sys.stderr and sys.stderr.isatty() and _drawing.acquire(blocking=False)):
            yield
            return
        try:
            total = len(self._items) if isinstance(self._items, Sized) else None
            with _live_bar(printable(self._name), self._batch.report, total):
                yield
        finally:
            _drawing.release()


def _check_items(items: object, key: object) -> None:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | AsyncIterable):
        advice = " Pass its .items(), .keys() or .values()." if isinstance(items, Mapping) else ""
        raise TypeError(
            f"items must be a list or an iterator, not a {type(items).__name__}.{advice}"
        )
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function that gives an item's id, not {key!r:.80}")
    if isinstance(items, set | frozenset) and key is None:
        raise TypeError("A set comes in another order in each process. Sort it, or pass key=.")


def _source(items: Iterable[Any] | AsyncIterable[Any]) -> Callable[[], Flow[Any]]:
    """Items are taken one at a time, as there is room for them."""
    iterator = iter(items) if isinstance(items, Iterable) else aiter(items)

    def take() -> Flow[Any]:
        if isinstance(iterator, Iterator):
            return next(iterator, END)
        return (yield CallFunction(_next_of, (iterator,), {})).unwrap()

    return take


async def _next_of(iterator: Any) -> Any:
    return await anext(iterator, END)


def _live_bar(name: str, report: BatchReport, total: int | None) -> Any:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def draw() -> Table:
        ended = report.done + report.failed + report.unknown
        counts = str(report) if total is None else f"{report}, of {total:,}"
        line = Table.grid(padding=(0, 1))
        line.add_row(Text(name), ProgressBar(total, ended, width=24), Text(counts))
        return line

    # What the program prints to a file or a pipe has to stay there.
    redirect = bool(sys.stdout and sys.stdout.isatty())
    return Live(console=Console(stderr=True), get_renderable=draw, redirect_stdout=redirect)
