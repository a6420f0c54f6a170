"""The run around the code that is running, for adapters that are handed none."""

from lameduck.effects import blocks
from lameduck.runs.session import Session


def session() -> Session | None:
    """The innermost run that was entered around this task or thread, and has not been left."""
    block = next(blocks.around(), None)
    return block.session if block else None
