"""How an adapter gets from a user's `Guard` to the runs beneath it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from lameduck.api.guard import Guard
from lameduck.api.jobs import Jobs
from lameduck.api.run import Entry
from lameduck.capabilities.access import Access
from lameduck.core.policy import Policy
from lameduck.runs.session import Session


def access_of(guard: Guard) -> Access:
    if not isinstance(guard, Guard):
        raise TypeError(f"guard must be a lameduck.Guard, not a {type(guard).__name__}")
    return guard._access


def jobs_of(guard: Guard) -> Jobs:
    return guard._jobs


@asynccontextmanager
async def entered(
    guard: Guard, run: str, policy: Policy, depends: Iterable[str] = ()
) -> AsyncIterator[Session]:
    """A run's session. ``depends`` are capabilities that its work was admitted to elsewhere."""
    session = Session(guard._access, run, policy)
    session.plan.depends.update(depends)
    async with Entry(lambda: session, guard._monitor):
        yield session
