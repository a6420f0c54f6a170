"""The run and the group around the code that is running, for adapters that are handed none."""

from contextvars import ContextVar

from lameduck.effects import blocks
from lameduck.runs.session import Group, Session

groups: ContextVar[tuple[Group, ...]] = ContextVar("lameduck.groups", default=())


def session() -> Session | None:
    """The innermost run that was entered around this task or thread, and has not been left."""
    block = next(blocks.around(), None)
    return block.session if block else None


def group_of(session: Session) -> Group | None:
    return next((group for group in groups.get() if group.session is session), None)
