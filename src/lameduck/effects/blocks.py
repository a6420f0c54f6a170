"""The ``with guard.run(...)`` blocks that a task or thread is inside.

A block is marked as left instead of being reset, since it may be left in another task than the one
that entered it, and tasks that were started in it may outlive it.
"""

from collections.abc import Iterator
from contextvars import ContextVar, copy_context
from typing import Any

from msgspec import Struct

from lameduck.effects import threads
from lameduck.effects.flow import context


class Block(Struct, eq=False):
    run: str
    session: Any
    """None once the block has been left."""
    called_from: object
    """The `context` around it. Under any other, a driver is calling one of the user's functions."""


_blocks: ContextVar[tuple[Block, ...]] = ContextVar("lameduck.blocks", default=())


def enter(run: str, session: object) -> Block:
    threads.follow(here)
    block = Block(run, session, context.get())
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
    """What the running code is part of: by its context, or else by what set its thread to work."""
    block, called = next(around(), None), context.get()
    if block is None and called is None:
        return threads.origin()
    own = block if block and block.called_from is called else None
    return threads.Origin(own, called, copy_context())
