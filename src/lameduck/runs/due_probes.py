"""When a run's probes are due."""

from collections.abc import Collection

from lameduck.capabilities.access import Access
from lameduck.capabilities.probes import Watch
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.times import SECOND
from lameduck.effects.flow import Flow
from lameduck.runs.admission import Request
from lameduck.runs.session import Session

_GLANCE = 0.2
"""Seconds that entering a run waits for the probes of what it does not need."""


def for_needs(
    session: Session, added: Collection[str] = (), *, everything: bool = False
) -> Flow[None]:
    """Look at what the run needs, or has ``added``. With ``everything``, glance at the rest."""
    probes, entry, now = session.access.probes, session.entry, session.access.clock.now()
    needed = probes.among(added or session.plan.totals)
    due = [w for w in needed if w.name not in entry.probed or w.older_than(w.max_age, now)]
    entry.probed.update(watch.name for watch in due)
    yield from probes.look(due, entry.loop)
    if everything:
        others = [watch for watch in probes.watches.values() if watch not in needed]
        due = [watch for watch in others if watch.older_than(watch.every, now)]
        yield from probes.look(due, entry.loop, _GLANCE)


def before_call(session: Session, request: Request) -> Flow[None]:
    probes, now, group = session.access.probes, session.access.clock.now(), request.group
    writes, names = request.effect != "read", [request.capability]
    if group and not group.admitted:
        writes = True
        names += [*(session.plan.totals if group.needs is None else group.needs), *group.undo]
    watches = probes.among(names)
    if writes and probes.failing and not request.unplanned:
        needed = probes.among(session.plan.totals)
        watches.update(watch for watch in needed if watch.name in probes.failing)
    if due := [watch for watch in watches if _due(session, watch, writes, now)]:
        session.entry.probed.update(watch.name for watch in due)
        yield from probes.look(due, session.entry.loop)


def _due(session: Session, watch: Watch, writes: bool, now: int) -> bool:
    blind = session.plan.policy.require_monitoring and watch.name in session.access.probes.failing
    age = watch.max_age if writes or blind else watch.every
    if watch.saw and not watch.saw.granted:  # Else a real call would be let through to test it.
        age = min(watch.max_age, FIRST_BACK_OFF)
    return watch.name not in session.entry.probed or watch.older_than(age, now)


def aged(access: Access, capability: str) -> bool:
    """The store may have kept a write waiting for longer than its evidence lasts."""
    now = access.clock.now()
    for watch in access.probes.of(capability):
        if watch.older_than(SECOND, now) and watch.older_than(watch.max_age, now):
            return True
    return False
