"""The run and the group around the code that is running, for adapters that are handed none."""

from contextvars import ContextVar

from lameduck.effects import blocks, threads
from lameduck.runs.session import Group, Session

groups: ContextVar[tuple[Group, ...]] = ContextVar("lameduck.groups", default=())


def session() -> Session | None:
    """The innermost run that was entered around this task or thread, and has not been left."""
    block = next(blocks.around(), None)
    return block.session if block else None


def others(inner: Session) -> list[Session]:
    """The runs that ``inner`` was entered in, or that handed over the work which entered it."""
    handed_by = (blocks.here().block, threads.origin.get().block)
    sessions = dict.fromkeys(block.session for block in (*blocks.around(), *handed_by) if block)
    return [one for one in sessions if one is not None and one is not inner]


def group_of(session: Session) -> Group | None:
    """That of this task or thread, or else an open one that set this thread to work."""
    origins = (blocks.here(), threads.origin.get())
    inherited = (one for it in origins for one in it.variables.get(groups, ()) if not one.closed)
    return next((one for one in (*groups.get(), *inherited) if one.session is session), None)
