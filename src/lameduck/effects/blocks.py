"""The ``with guard.run(...)`` blocks that a task or thread is inside.

A block is marked as left instead of being reset, since it may be left in another task than the one
that entered it, and tasks that were started in it may outlive it.
"""

import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from importlib import import_module
from typing import Any

from msgspec import Struct

from lameduck.effects import queues, streams, threads, unfinished
from lameduck.effects.flow import context


class Block(Struct, eq=False):
    run: str
    session: Any
    """None once the block has been left."""
    called_from: object
    """The `context` around it. Under any other, a driver is calling one of the user's functions."""
    entered_by: object
    """A task or a thread."""
    at: int


_blocks: ContextVar[tuple[Block, ...]] = ContextVar("lameduck.blocks", default=())


def enter(run: str, session: object) -> Block:
    follow()
    block = Block(run, session, context.get(), threads.current_worker(), next(threads.moments))
    _blocks.set((block, *around()))
    return block


def around() -> Iterator[Block]:
    """The innermost comes first."""
    return (block for block in _blocks.get() if block.session is not None)


def directly_inside() -> Block | None:
    """The block whose own code is running, and not a step, an undo, a verify or a probe."""
    block: Block | None = here().block
    return block if block and block.session is not None else None


def here() -> threads.Origin:
    """What the running code is part of: by its context, or else by who handed it its work."""
    block, called = next(around(), None) if _blocks.get() else None, context.get()
    if block is None and called is None:
        own = threads.origin.get()
    else:
        direct = block if block and block.called_from is called else None
        at, entered_by = direct.at if direct else 0, block and block.entered_by
        own = threads.Origin(direct, called, copy_context(), at, entered_by)
    return _by_item(own) if queues.has_an_item() else own


def step_served() -> object:
    """The `context` of `here`, found sooner."""
    return here().context if queues.has_an_item() else context.get() or threads.origin.get().context


def _by_item(own: threads.Origin) -> threads.Origin:
    """The latest handover counts: an item that was waiting is work for whoever starts a worker.

    A step that is under way keeps all its code, and a run keeps the task or thread that entered it.
    """
    if _is_under_way(own.context):
        return own
    is_a_task_of_a_run = own.block is not None and own.block in around()
    senders = [
        sender
        for sender, worker in queues.in_hand()
        if sender.at > own.at
        and not (own.block and own.entered_by is worker)
        # Python does not say when a task was started.
        and not (is_a_task_of_a_run and sender.context and not _is_under_way(sender.context))
    ]
    return max(senders, key=lambda one: (not one.is_a_stranger, one.at), default=own)


def _is_under_way(called: object) -> bool:
    return called is not None and getattr(called, "is_under_way", True)


def has_work_out(step: object) -> bool:
    """Whether another has yet to finish what a step gave it, or waited for."""
    asked = (unfinished.has_tasks, unfinished.outlasts_a_wait, queues.hold_work_of)
    return any(has_work(step) for has_work in asked)


_WAITING = {
    "threading": threads.follow_threads,
    "multiprocessing.pool": threads.follow_pools,
    "multiprocessing.process": unfinished.follow_processes,
    "concurrent.futures.process": unfinished.follow_process_pools,
    "subprocess": unfinished.follow_subprocesses,
    "asyncio": unfinished.follow_asyncio,
    "anyio.to_thread": threads.follow_anyio,
    "queue": queues.follow_threads,
    "asyncio.queues": queues.follow_tasks,
    "anyio.streams.memory": streams.follow,
}
"""By module, what is set up once the program has imported that."""
_installing = threading.Lock()


def follow(only: Collection[str] = _WAITING) -> None:
    if not sys.modules.keys().isdisjoint(_WAITING):
        with _installing:
            for module in [one for one in _WAITING if one in sys.modules and one in only]:
                import_module(module)  # Another thread may be halfway through that.
                with suppress(AttributeError, TypeError):  # gevent or a mock has replaced it.
                    _WAITING.pop(module)(here)
